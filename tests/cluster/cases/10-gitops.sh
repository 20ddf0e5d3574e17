# shellcheck shell=bash
# `helm template | kubectl apply --server-side` installs everything in one pass, and a second pass changes nothing.

sync_release() { helm template kubecast deploy/chart "${VALUES[@]}" | kubectl apply --server-side -f - >/dev/null; }

# Of all that the chart and the operator have written.
versions() {
  kubectl get -f "$WORK/manifests.yaml" -o json >"$WORK/objects.json"
  kubectl -n "$NS" get "$CONFIG" daemonset/kubecast-agent -o json |
    jq -r '.items[] | "\(.kind) \(.metadata.name) \(.metadata.resourceVersion) \(.webhooks[0].clientConfig.caBundle)"' \
      "$WORK/objects.json" -
}

kubectl create namespace "$NS" >/dev/null
helm template kubecast deploy/chart "${VALUES[@]}" >"$WORK/manifests.yaml"
sync_release
await_release
# Its status is written once more, when the agents have been ready for minReadySeconds.
kubectl -n "$NS" rollout status daemonset/kubecast-agent --timeout "${PATIENCE}s" >/dev/null
await "$NS" 'jsonpath={.status.currentHealthy}=2' poddisruptionbudget/kubecast
has "both CA bundles" '. .' field "$NS" "validatingwebhookconfiguration/kubecast-$NS" '{.webhooks[*].clientConfig.caBundle}'

before=$(versions)
sync_release
expect "the objects after a second apply" "$before" versions

enforce gitops "$DENY_PING"
expect "ping" blocked ping_verdict
nothing_was_forbidden

# With no Helm to run the hook, the Config goes first by hand.
kubectl -n "$NS" delete "$CONFIG" --timeout "${PATIENCE}s" >/dev/null
nodes_are_clean
kubectl delete -f "$WORK/manifests.yaml" --timeout "${PATIENCE}s" >/dev/null
await "$NS" delete pods -l "$OPERATORS"

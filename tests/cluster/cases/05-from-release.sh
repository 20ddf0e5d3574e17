# shellcheck shell=bash
# `helm upgrade` from the last release's own chart and image, and `helm rollback` to it, pass no denied packet.

if [[ -z ${KUBECAST_RELEASED:-} ]]; then
  echo "   skipped: KUBECAST_RELEASED does not name the released binary, which 'make released' builds"
  return
fi

helm uninstall kubecast --ignore-not-found >/dev/null
delete_crds
scripts/image.sh "$KUBECAST_RELEASED" "$IMAGE:released" "$WORK/released.tar" >/dev/null
load_image "$WORK/released.tar"
helm install --create-namespace kubecast "${KUBECAST_RELEASED%/*/*}/source/deploy/chart" "${VALUES[@]}" --set image.tag=released >/dev/null
# This cluster admits critical pods only under a quota, which that chart lacks.
kubectl -n "$NS" create -f - >/dev/null <<EOF
apiVersion: v1
kind: ResourceQuota
metadata: { name: by-hand }
spec:
  hard: { pods: 100 }
  scopeSelector:
    matchExpressions: [{ scopeName: PriorityClass, operator: In, values: [system-node-critical, system-cluster-critical] }]
EOF
await_release
enforce traffic "$DENY_PING, $(tcp_rule Allow "$WEB_PORT")"
uids() { kubectl -n "$NS" get "$CONFIG" ingressnodefirewall/traffic secret/kubecast-webhook-tls -o 'jsonpath={..metadata.uid}'; }
stored=$(uids)
start_flood

# settles TAG: every pod runs that image, and an edit lands.
settles() {
  await_agents .image "$IMAGE:$1"
  await_release
  enforce traffic "$DENY_PING, $(tcp_rule Deny "$WEB_PORT")"
  expect "HTTP under $1" blocked web_verdict
  enforce traffic "$DENY_PING, $(tcp_rule Allow "$WEB_PORT")"
  expect "HTTP under $1" passes web_verdict
  expect "the Config, the policy and the webhook's Secret under $1" "$stored" uids
}
install_release
settles first
helm rollback kubecast >/dev/null
settles released
install_release
settles first

end_flood
helm uninstall kubecast >/dev/null
delete_crds
kubectl delete namespace "$NS" --timeout "${PATIENCE}s" >/dev/null

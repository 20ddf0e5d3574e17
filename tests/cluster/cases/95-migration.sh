# shellcheck shell=bash
# The commands in the manual move a cluster from ingress-node-firewall and back, and never delete the shared Config.

if ! is_private; then
  echo "   skipped: it leaves the nodes detached until they reboot"
  return
fi

# follow SECTION STEP...: runs the commands of those numbered steps.
follow() {
  local step commands
  for step in "${@:2}"; do
    commands=$(sed -n "/^## $1\$/,/^##/p" docs/operators/firewall-migration.md |
      sed -n "/^$step\. /,/^$((step + 1))\. /p" | awk '/```/ { code = !code; next } code')
    [[ -n $commands ]] || fail "step $step of $1 has no commands"
    eval "$commands"
  done
}
start_upstream() {
  sed "s|@TOOLS@|$TOOLS|; s|@CONFIG_UID@|$uid|" tests/cluster/fixtures/upstream.yaml | kubectl -n "$NS" apply "$@" -f - >/dev/null
}
kubecast() { "$WORK/bin/kubecast" "$@"; }
tar -C "$WORK" -xf "$WORK/image/$(jq -r '.[0].Layers[0]' "$WORK/image/manifest.json")" bin/kubecast
# shellcheck disable=SC2034 # The manual's commands use them.
VALUES_FILE=$WORK/values.yaml WEBHOOK_FILE=$WORK/webhook.yaml
cat >"$WORK/values.yaml" <<EOF
image: {repository: $IMAGE, tag: first, pullPolicy: Never}
firewall: {agent: {container: $AGENT_CONTAINER}}
EOF

helm uninstall kubecast --ignore-not-found >/dev/null
delete_crds
kubectl create namespace "$NS" --dry-run=client -o yaml | kubectl apply --server-side -f - >/dev/null
if [[ -n ${KUBECAST_UPSTREAM:-} ]]; then
  kubectl create -f "$KUBECAST_UPSTREAM/ingress-node-firewall/crd" >/dev/null
else
  echo "   KUBECAST_UPSTREAM is not set, so kubecast's CRDs stand in for upstream's"
  kubecast crds --controllers firewall | kubectl create -f - >/dev/null
fi
eventually "the CRDs are served" kubectl get ingressnodefirewalls,ingressnodefirewallconfigs
kubectl -n "$NS" create -f - >/dev/null <<EOF
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewallConfig
metadata: {name: ingressnodefirewallconfig}
spec: {nodeSelector: {kubernetes.io/hostname: $NODE2}}
EOF
uid=$(field "$NS" "$CONFIG" '{.metadata.uid}')
INTERFACES='eth0, absent0' policy traffic "$DENY_PING"
start_upstream

follow "From upstream" 1 2 >/dev/null
refused "an install that does not take the CRDs over" 'invalid ownership metadata' helm install kubecast deploy/chart "${VALUES[@]}"
follow "From upstream" 3 >/dev/null
has "the reason why a policy is not Enforced" '^traffic .*absent0' follow "From upstream" 4
expect "ping" blocked ping_verdict
expect "the agents' nodes" "$NODE2" kubectl -n "$NS" get pods -l "$AGENTS" -o 'jsonpath={.items[*].spec.nodeName}'
follow "From upstream" 5 >/dev/null
nothing_was_forbidden

has "what upstream cannot do" '^traffic( +<none>){3}$' follow "Back to upstream" 1
has "the hooks" "^$NODE2 .*(tcx|clsact)" follow "Back to upstream" 2
follow "Back to upstream" 3 >/dev/null
has "upstream's webhook" ingress-node-firewall-validating kubectl get validatingwebhookconfigurations -o name
start_upstream --selector app=upstream-daemon
has "the nodes' status" eth0 follow "Back to upstream" 4
follow "Back to upstream" 5 6 >/dev/null
expect "the Config, and when it was deleted" "$uid" field "$NS" "$CONFIG" '{.metadata.uid}{.metadata.deletionTimestamp}'
expect "the DaemonSets" daemonset.apps/ingress-node-firewall-daemon kubectl -n "$NS" get daemonsets -o name
expect "ping, which the stand-in does not filter" passes ping_verdict

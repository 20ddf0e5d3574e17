# shellcheck shell=bash
# Ordered policies, sets, node peers and a rollout work with the chart's roles, webhook and guard on reports.

ordered() { enforce_ordered ordered "$@"; }
web="protocols: [{tcp: {destinationPort: {number: $WEB_PORT}}}]"
no_ping='{name: no-ping, action: Deny, from: [{addressSet: blocked}], protocols: [{icmp: {type: 8}}]}'

need_release
kubectl delete ingressnodefirewalls --all >/dev/null
kubectl apply -f - >/dev/null <<EOF
apiVersion: kubecast.io/v1alpha1
kind: AddressSet
metadata: {name: blocked}
spec: {networks: [$NODE1_IP]}
EOF
ordered "$no_ping, {name: cluster, action: Accept, from: [{nodes: {}}], $web}, {name: no-web, action: Deny, $web}"
expect "ping from the set" blocked ping_verdict
expect "HTTP from a node" passes web_verdict
has "the agent's metrics" '^kubecast_firewall_rule_packets_total\{.*rule="no-ping".* [1-9]' \
  scrape "$(pods "$AGENTS" --field-selector "spec.nodeName=$NODE2")"
refused "deleting a set in use" ordered kubectl delete addrset/blocked
# The agent wrote its report with its pod's token. This request is the agent's too, but names no node.
refused "a report from no node" 'only the report of its own node' \
  kubectl --as "system:serviceaccount:$NS:kubecast-agent" -n "$NS" delete "nfr/$NODE2" --dry-run=server

replicas=$(field "$NS" deployment/kubecast '{.spec.replicas}')
kubectl -n "$NS" scale deployment/kubecast --replicas 0 >/dev/null
await "$NS" delete pods -l "$OPERATORS"
kubectl patch nfp/ordered --type json -p '[{"op": "remove", "path": "/spec/ingress/0"}]' >/dev/null
eventually "an edit lands with no operator and no webhook" prints passes ping_verdict
kubectl -n "$NS" scale deployment/kubecast --replicas "$replicas" >/dev/null
await "$NS" "jsonpath={.status.readyReplicas}=$replicas" deployment/kubecast
await "$NS" condition=Enforced nfp/ordered

ordered "$no_ping, {name: no-web, action: Deny, $web}" 'rollout: {steps: ["1"], pauseSeconds: 1}'
expect "the rollout" Complete field "$NS" nfp/ordered '{.status.rollout.state}'
expect "HTTP after it" blocked web_verdict
nothing_was_forbidden

helm uninstall kubecast >"$WORK/uninstall" 2>&1 || fail "helm uninstall" "$(<"$WORK/uninstall")"
lacks "what Helm printed" 'warning: ' cat "$WORK/uninstall"
nodes_are_clean
expect "the reports" "" kubectl -n "$NS" get nfr -o name
await "$NS" delete pods -l "$OPERATORS"
kubectl delete nfp/ordered addrset/blocked >/dev/null

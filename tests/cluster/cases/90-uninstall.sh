# shellcheck shell=bash
# `helm uninstall` leaves the nodes clean and the policies stored, and names a node that does not answer.

need_release
enforce traffic "$DENY_PING"
expect "ping" blocked ping_verdict

# A Node with no kubelet, whose NodeState is as an agent that ran there would have left it.
agent_finalizers=$(field "$NS" "ingressnodefirewallnodestate/$NODE2" '{.metadata.finalizers}')
apply lost-node.yaml
await "$NS" create ingressnodefirewallnodestate/kubecast-lost
kubectl -n "$NS" patch ingressnodefirewallnodestate/kubecast-lost --type merge \
  -p "{\"metadata\": {\"finalizers\": $agent_finalizers}}" >/dev/null
nothing_was_forbidden

helm uninstall kubecast >"$WORK/uninstall" 2>&1 || fail "helm uninstall" "$(<"$WORK/uninstall")"
nodes_are_clean
has "what Helm printed" 'warning: .*kubecast-lost.*kubecast firewall detach' cat "$WORK/uninstall"
lacks "what Helm printed" "warning: .*($NODE1|$NODE2)" cat "$WORK/uninstall"
kubectl delete node kubecast-lost >/dev/null

await "$NS" delete pods -l "$OPERATORS"
expect "what is left of the release" "" kubectl get -A -o name -l app.kubernetes.io/name=kubecast \
  deployments,daemonsets,jobs,roles,clusterroles,validatingwebhookconfigurations,validatingadmissionpolicies
eventually "the webhook's keys are gone" prints "" kubectl -n "$NS" get secrets -o name
expect "the policy" Deny field "$NS" ingressnodefirewall/traffic '{.spec.ingress[0].rules[0].action}'

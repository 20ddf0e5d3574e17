# shellcheck shell=bash
# A policy that cuts a node off is rolled back, and a change that meets a real outage is not.

ready_since() { field "$NS" "node/$NODE2" '{range .status.conditions[?(@.type=="Ready")]}{.status} {.lastTransitionTime}{end}'; }
heartbeat() { field kube-node-lease "lease/$NODE2" '{.spec.renewTime}'; }
has_changed() { [[ $("${@:2}") != "$1" ]]; }

need_release
enforce traffic "$DENY_PING"
ready=$(ready_since)
has "the node's readiness" '^True' echo "$ready"
expect "the agent's boot ID" "$(field "$NS" "node/$NODE2" '{.status.nodeInfo.bootID}')" \
  field "$NS" "ingressnodefirewallnodestate/$NODE2" '{.status.enforcement.bootID}'

applied=$SECONDS
policy deny-all '{order: 100, action: Deny}' 0.0.0.0/0 2>"$WORK/warnings"
await "$NS" 'jsonpath={.status.conditions[0].reason}=RolledBack' ingressnodefirewall/deny-all
echo "   a deny-all was reported as rolled back after $((SECONDS - applied)) s"
has "the webhook's warnings" "would drop the API server's replies" cat "$WORK/warnings"
has "the NodeState" RolledBack kubectl -n "$NS" get "ingressnodefirewallnodestate/$NODE2"
expect "ping, which the earlier rules deny" blocked ping_verdict
expect "HTTP, which they do not" passes web_verdict
eventually "the kubelet reports again" has_changed "$(heartbeat)" heartbeat
expect "the node's readiness" "$ready" ready_since
kubectl delete ingressnodefirewall/deny-all >/dev/null

if ! is_private; then
  echo "   skipped the outage: only the private cluster's API server can be stopped"
  return
fi
inside() { scripts/cluster.sh node "$WORK/cluster" "$@"; }
agent_says() { inside "$NODE2" sh -c "cat /var/log/pods/${NS}_kubecast-agent-*/agent/*.log" | grep -F "$1"; }
pings() { inside "$NODE1" busybox ping -c 1 -W 1 "$NODE2_IP" >/dev/null; }

# The agent is held until the change is in its socket and the API server has stopped.
enforce traffic "$(tcp_rule Allow "$WEB_PORT")"
pings
agent=$(inside "$NODE2" pgrep -f '^[^ ]*kubecast agent')
api_server=$(inside cp pgrep -x kube-apiserver)
inside "$NODE2" kill -STOP "$agent"
policy traffic "$DENY_PING"
eventually "the change is merged" prints Deny \
  field "$NS" "ingressnodefirewallnodestate/$NODE2" '{.spec.interfaceIngressRules.eth0[0].rules[0].action}'
inside cp kill -STOP "$api_server"
inside "$NODE2" kill -CONT "$agent"
# The dropped pings are not the probe's packets, and so are no reason to roll back.
trial_is_over() { ! pings && agent_says 'not because of the new rules'; }
eventually "the agent has put it down to an outage" trial_is_over
! pings || fail "the change was undone"
inside cp kill -CONT "$api_server"
await "$NS" condition=Enforced ingressnodefirewall/traffic
expect "ping after the outage" blocked ping_verdict

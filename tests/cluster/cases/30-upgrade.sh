# shellcheck shell=bash
# While both workloads roll and the leader is deleted, no denied packet passes and every edit of a policy lands.

# The echo requests that have got through to NODE2's network stack.
echoes_received() {
  on "$NODE2" cat /proc/net/snmp | awk '/^Icmp:/ { if (at) print $at; else for (i = 1; i <= NF; i++) if ($i == "InEchos") at = i }'
}

leader() { field "$NS" lease/d902e78d.ingress-nodefw '{.spec.holderIdentity}' | cut -d_ -f1; }

# Flips HTTP between denied and allowed, in the policy that denies ping.
edits=0
edit() {
  if ((edits++ % 2 == 0)); then
    enforce traffic "$DENY_PING, $(tcp_rule Deny "$WEB_PORT")"
    expect "HTTP after edit $edits" blocked web_verdict
  else
    enforce traffic "$DENY_PING, $(tcp_rule Allow "$WEB_PORT")"
    expect "HTTP after edit $edits" passes web_verdict
  fi
}

# editing_during COMMAND...
editing_during() {
  "$@" &
  local job=$!
  edit
  while kill -0 "$job" 2>/dev/null; do edit; done
  wait "$job"
}

upgrade() {
  install_release --set image.tag=second
  await_agents .image "$IMAGE:second"
  await "$NS" delete "${old_pods[@]/#/pod/}"
}

delete_leader() {
  kubectl -n "$NS" delete pod "$(leader)" >/dev/null
  await_release
}

need_release
enforce traffic "$(tcp_rule Allow "$WEB_PORT")"
before=$(echoes_received)
expect "ping while it is allowed" passes ping_verdict
expect "the counter sees a ping that passes" $((before + 1)) echoes_received

enforce traffic "$DENY_PING"
before=$(echoes_received)
on "$NODE1" sh -c "echo \$\$ >/tmp/ping.pid; exec ping -q -i 0.002 -w 900 $NODE2_IP" >"$WORK/ping" 2>/dev/null &
flood=$!
eventually "the pings have started" on "$NODE1" test -s /tmp/ping.pid

read -ra old_pods <<<"$(pods app.kubernetes.io/name=kubecast)"
editing_during upgrade
old_leader=$(leader)
editing_during delete_leader
edit
[[ $(leader) != "$old_leader" ]] || fail "the deleted pod still holds the Lease"

# shellcheck disable=SC2016 # The node's shell expands it.
on "$NODE1" sh -c 'kill -INT "$(cat /tmp/ping.pid)" && rm /tmp/ping.pid'
wait "$flood" || :
has "the flood of pings" '^[0-9]{4,} packets transmitted, 0 packets received' cat "$WORK/ping"
expect "echo requests that got through" "$before" echoes_received
echo "   $(grep -o '^[0-9]* packets' "$WORK/ping") were denied and $edits edits landed"

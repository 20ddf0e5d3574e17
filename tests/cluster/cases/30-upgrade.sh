# shellcheck shell=bash
# While both workloads roll and the leader is deleted, no denied packet passes and every edit of a policy lands.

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
start_flood

read -ra old_pods <<<"$(pods app.kubernetes.io/name=kubecast)"
editing_during upgrade
old_leader=$(leader)
editing_during delete_leader
edit
[[ $(leader) != "$old_leader" ]] || fail "the deleted pod still holds the Lease"

end_flood
echo "   $edits edits landed"

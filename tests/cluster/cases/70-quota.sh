# shellcheck shell=bash
# Without the chart's ResourceQuota, a cluster that limits critical pods refuses the agents, and the Config says so.

if ! is_private; then
  echo "   skipped: only the private cluster is known to limit critical pods"
  return
fi

need_release
enforce traffic "$DENY_PING"
install_release --set criticalPodsQuota=false
kubectl -n "$NS" delete pods -l "$AGENTS" >/dev/null
eventually "the Config has the cause" matches '^PodsRefused: 2/2 .*insufficient quota.*system-node-critical' config_state
expect "ping with no agent" blocked ping_verdict

install_release --set criticalPodsQuota=true

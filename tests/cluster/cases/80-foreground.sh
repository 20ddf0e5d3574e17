# shellcheck shell=bash
# Deleting the Config in the foreground, as GitOps tools do, removes the rules before the agents.

need_release
enforce traffic "$DENY_PING"
expect "ping" blocked ping_verdict

kubectl -n "$NS" delete "$CONFIG" --cascade=foreground --timeout "${PATIENCE}s" >/dev/null
nodes_are_clean
expect "the agents" "" pods "$AGENTS"

# A new operator pod applies the Config again.
kubectl -n "$NS" delete pods -l "$OPERATORS" >/dev/null
await "$NS" create "$CONFIG"
await_release

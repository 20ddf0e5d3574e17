# shellcheck shell=bash
# Deleting the namespace removes the rules, and no finalizer keeps the namespace.

need_release
enforce traffic "$DENY_PING"
expect "ping" blocked ping_verdict

kubectl delete namespace "$NS" --timeout "${PATIENCE}s" >/dev/null
nodes_are_clean
has "the Node's Events" "namespace $NS is being deleted" \
  kubectl -n default get events --field-selector "involvedObject.name=$NODE2,reason=RulesRemoved"

# Helm's record went with the namespace. An install takes over what the release had outside it.
kubectl create namespace "$NS" >/dev/null
need_release

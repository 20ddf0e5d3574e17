# shellcheck shell=bash
# An upgrade to agents that cannot load their programs stops at the first node, and every node keeps its rules.

if ! is_private; then
  echo "   skipped: only the private cluster's nodes can be given a seccomp profile"
  return
fi
for node in "$NODE1" "$NODE2"; do
  scripts/cluster.sh node "$WORK/cluster" "$node" \
    install -D "$PWD/tests/cluster/fixtures/no-bpf.json" /var/lib/kubelet/seccomp/no-bpf.json
done

# agents TYPE: those with this type of seccomp profile.
agents() {
  kubectl -n "$NS" get pods -l "$AGENTS" -o json | jq -r --arg type "$1" '.items[] |
    select(.spec.containers[0].securityContext.seccompProfile.type == $type and .metadata.deletionTimestamp == null).metadata.name'
}
# The kubelet probes every 2 s, so 10 failures outlast the DaemonSet's minReadySeconds.
stays_unready() {
  kubectl -n "$NS" get events --field-selector "involvedObject.name=$1,reason=Unhealthy" -o json |
    jq -e 'any(.items[]; (.message | test("Readiness.*503")) and .count >= 10)'
}

need_release
enforce traffic "$DENY_PING"

helm upgrade kubecast deploy/chart --reuse-values \
  --set=firewall.agent.seccompProfile.{type=Localhost,localhostProfile=no-bpf.json} >/dev/null
eventually "an agent is replaced" matches . agents Localhost
bad=$(agents Localhost)
eventually "it stays unready" stays_unready "$bad"
has "its log" seccomp kubectl -n "$NS" logs "$bad"
expect "the replaced agents" "$bad" agents Localhost
expect "the Config" "RollingOut: 1/2 agents updated, 1 ready" config_state
expect "ping" blocked ping_verdict

helm get values kubecast -o json | jq '.firewall.agent.seccompProfile = {type: "Unconfined"}' >"$WORK/values.json"
helm upgrade kubecast deploy/chart --values "$WORK/values.json" >/dev/null
await_agents .securityContext.seccompProfile.type Unconfined
await_release
expect "ping" blocked ping_verdict

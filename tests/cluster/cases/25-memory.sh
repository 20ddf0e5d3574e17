# shellcheck shell=bash
# The agent's memory request covers its cgroup, with the BPF maps that the kernel charges to it.

need_release
REPLIES=true enforce traffic "$DENY_PING"

pod=pod/$(pods "$AGENTS" --field-selector "spec.nodeName=$NODE2")
container=$(field "$NS" "$pod" '{.status.containerStatuses[0].containerID}')
# The names of that file on cgroup v2 and v1.
usage=$(on "$NODE2" find /host/cgroup -path "*${container##*/}*" '(' -name memory.current -o -name memory.usage_in_bytes ')')
used=$(($(on "$NODE2" cat "$usage") >> 20))
request=$(field "$NS" "$pod" '{.spec.containers[0].resources.requests.memory}')
echo "   the agent's cgroup holds $used MiB, and it requests $request"
((used > 0 && used < ${request%Mi})) || fail "the request does not cover that"

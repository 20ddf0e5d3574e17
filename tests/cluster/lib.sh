# shellcheck shell=bash
# What the cases can use. run.sh also sets WORK, a scratch folder, and NODE1, NODE2, NODE1_IP and NODE2_IP.
# shellcheck disable=SC2034 # The cases use these.

readonly NS=kubecast-under-test TEST_NS=kubecast-fixtures
readonly IMAGE=localhost/kubecast-under-test TOOLS=localhost/kubecast-tools:test
readonly CONFIG=ingressnodefirewallconfig/ingressnodefirewallconfig
readonly OPERATORS=app.kubernetes.io/component=operator AGENTS=app.kubernetes.io/component=agent
# Where each node's tools pod serves HTTP.
readonly WEB_PORT=18080
readonly PATIENCE=120
# The groups of every CRD that a case installs.
readonly API_GROUPS='ingressnodefirewall.openshift.io|kubecast.io|k8s.plugin.opnfv.org|workload.nephio.org|cninanny.sap.cc|intel.com|projectcalico.org|k8s.cni.cncf.io'
# The values of every installation.
VALUES=(--set "image.repository=$IMAGE,image.tag=first,image.pullPolicy=Never,firewall.teardownTimeout=15")
# Nodes on this machine cannot grant a capability that it lacks, as some sandboxes do this one.
AGENT_CONTAINER={}
[[ -n ${KUBECAST_TEST_KUBECONFIG:-} || $(setpriv --dump) == *sys_resource* ]] ||
  AGENT_CONTAINER='{"securityContext": {"capabilities": {"add": ["BPF", "NET_ADMIN", "PERFMON"]}}}'
VALUES+=(--set-json "firewall.agent.container=$AGENT_CONTAINER")

source tests/cluster/assert.sh

# ---- The cluster

is_private() { [[ -z ${KUBECAST_TEST_KUBECONFIG:-} ]]; }

# Never the user's current context.
as_admin() {
  if is_private; then
    scripts/cluster.sh net "$WORK/cluster" "$@"
  else
    KUBECONFIG=$KUBECAST_TEST_KUBECONFIG KUBECACHEDIR=$WORK/kubectl command "$@"
  fi
}
kubectl() { as_admin kubectl "$@"; }
helm() { as_admin helm --namespace "$NS" "$@"; }

load_image() {
  if is_private; then
    scripts/cluster.sh load "$WORK/cluster" "$1"
  else
    sh -c "$KUBECAST_TEST_LOAD \"\$1\"" load "$1"
  fi >/dev/null
}

# apply FIXTURE: a file in fixtures/, with its @VARIABLES@ filled in.
apply() {
  sed -e "s|@TOOLS@|$TOOLS|g; s|@NODE2@|$NODE2|g; s|@WEB_PORT@|$WEB_PORT|g" "tests/cluster/fixtures/$1" |
    kubectl -n "$TEST_NS" apply -f - >/dev/null
}

# await NAMESPACE CONDITION OBJECT...
await() { kubectl -n "$1" wait --timeout "${PATIENCE}s" --for "$2" "${@:3}" >/dev/null; }

# field NAMESPACE OBJECT JSONPATH
field() { kubectl -n "$1" get "$2" -o "jsonpath=$3"; }

# pods SELECTOR [ARGUMENT...]: the names of kubecast's pods.
pods() { kubectl -n "$NS" get pods -l "$1" "${@:2}" -o 'jsonpath={.items[*].metadata.name}'; }

# ---- Nodes and traffic

# on NODE COMMAND...: runs in the node's network namespace, with its /sys/fs at /host and the agent's files at /state.
on() {
  local pod=$WORK/tools-on-$1
  [[ -s $pod ]] || kubectl -n "$TEST_NS" get pods -l app=tools --field-selector "spec.nodeName=$1" -o name >"$pod"
  kubectl -n "$TEST_NS" exec "$(<"$pod")" -- "${@:2}"
}

# These print "passes" or "blocked", from NODE1 to NODE2, and nothing if they could not try.
ping_verdict() { verdict "ping -c 1 -W 2 $NODE2_IP"; }
web_verdict() { verdict "timeout 2 wget -O - http://$NODE2_IP:$WEB_PORT/"; }
verdict() { on "$NODE1" sh -c "exec 2>/dev/null; if $1 >/dev/null; then echo passes; else echo blocked; fi"; }

pins_on() { on "$1" find /host/bpf -path '/host/bpf/kubecast/*' -type f; }

nodes_are_clean() {
  local node
  for node in "$NODE1" "$NODE2"; do
    expect "pins on $node" "" pins_on "$node"
    expect "saved rules on $node" "" on "$node" find /state -type f
    lacks "XDP on $node" xdp on "$node" ip link show
  done
  eventually "ping passes" prints passes ping_verdict
}

# The echo requests that have got through to NODE2's network stack.
echoes_received() {
  on "$NODE2" cat /proc/net/snmp | awk '/^Icmp:/ { if (at) print $at; else for (i = 1; i <= NF; i++) if ($i == "InEchos") at = i }'
}

# Floods NODE2 with pings, which a policy must deny until end_flood.
start_flood() {
  echoes_before=$(echoes_received)
  on "$NODE1" sh -c "echo \$\$ >/tmp/ping.pid; exec ping -q -i 0.002 -w 900 $NODE2_IP" >"$WORK/ping" 2>/dev/null &
  flood=$!
  eventually "the pings have started" on "$NODE1" test -s /tmp/ping.pid
}

end_flood() {
  # shellcheck disable=SC2016 # The node's shell expands it.
  on "$NODE1" sh -c 'kill -INT "$(cat /tmp/ping.pid)" && rm /tmp/ping.pid'
  wait "$flood" || :
  has "the flood of pings" '^[0-9]{4,} packets transmitted, 0 packets received' cat "$WORK/ping"
  expect "echo requests that got through" "$echoes_before" echoes_received
  echo "   $(grep -o '^[0-9]* packets' "$WORK/ping") were denied"
}

# ---- Policies

readonly DENY_PING='{order: 10, action: Deny, protocolConfig: {protocol: ICMP, icmp: {icmpType: 8, icmpCode: 0}}}'
tcp_rule() { echo "{order: 20, action: $1, protocolConfig: {protocol: TCP, tcp: {ports: $2}}}"; }

# policy NAME RULES [CIDR]: applies rules, in YAML's flow style, to what NODE1, or the CIDR, sends to NODE2.
# REPLIES=true lets replies pass, and INTERFACES names others than eth0.
policy() {
  kubectl apply -f - >/dev/null <<EOF
apiVersion: ingressnodefirewall.openshift.io/v1alpha1
kind: IngressNodeFirewall
metadata: {name: $1}
spec:
  nodeSelector: {matchLabels: {kubernetes.io/hostname: $NODE2}}
  interfaces: [${INTERFACES:-eth0}]
  ${REPLIES:+allowReplies: true}
  ingress: [{sourceCIDRs: [${3:-$NODE1_IP/32}], rules: [$2]}]
EOF
}

# enforce NAME RULES: the same, and waits until the kernel has them.
enforce() {
  policy "$@"
  await "$NS" condition=Enforced "ingressnodefirewall/$1"
}

# ---- The release

# install_release [ARGUMENT...]: installs the chart with these values, or upgrades to them.
install_release() {
  helm upgrade --install --create-namespace kubecast deploy/chart --reset-then-reuse-values "${VALUES[@]}" "$@" >/dev/null
  await_release
}

# For a case that needs kubecast installed, however.
need_release() { is_installed || install_release --set firewall.enabled=true; }
is_installed() { helm status kubecast >/dev/null 2>&1; }

# Prints the reason and the message of the Config's condition that is true.
config_state() { field "$NS" "$CONFIG" '{range .status.conditions[?(@.status=="True")]}{.reason}: {.message}{end}'; }

# await_agents JSONPATH VALUE: until the agent's container has that value, and every node runs it.
await_agents() {
  eventually "the DaemonSet has $2" prints "$2" field "$NS" daemonset/kubecast-agent "{.spec.template.spec.containers[0]$1}"
  kubectl -n "$NS" rollout status daemonset/kubecast-agent --timeout "${PATIENCE}s" >/dev/null
}

await_release() {
  kubectl -n "$NS" rollout status deployment/kubecast --timeout "${PATIENCE}s" >/dev/null
  await "$NS" condition=Available "$CONFIG"
  eventually "the webhook answers" kubectl apply --dry-run=server -f deploy/samples/firewall.yaml
}

# scrape POD
scrape() {
  local port
  port=$(field "$NS" "pod/$1" '{.spec.containers[0].ports[?(@.name=="metrics")].containerPort}')
  kubectl get --raw "/api/v1/namespaces/$NS/pods/$1:$port/proxy/metrics"
}

# Runs after every case that leaves kubecast installed. Call it yourself before replacing or removing pods.
nothing_was_forbidden() {
  local pod log component logs_read
  for component in "$OPERATORS" "$AGENTS"; do
    logs_read=0
    for pod in $(pods "$component" --field-selector status.phase=Running); do
      # A pod that is stopping may be gone by now.
      log=$(kubectl -n "$NS" logs "$pod" --all-containers 2>/dev/null) || continue
      lacks "the log of $pod" '[Ff]orbidden' echo "$log"
      [[ -z $log ]] || ((++logs_read))
    done
    ((logs_read > 0)) || fail "no pod with $component has a log to check"
  done
}

describe_cluster() {
  local pod
  kubectl get pods,jobs,daemonsets,ingressnodefirewalls -A -o wide --request-timeout 10s
  kubectl events -A --types Warning | grep -v DNS | tail -n 30
  for pod in $(kubectl -n "$NS" get pods -o name); do
    kubectl -n "$NS" logs "$pod" --all-containers --prefix --tail 25
  done
}

delete_crds() {
  local crds
  mapfile -t crds < <(kubectl get crds -o name | grep -E "\.($API_GROUPS)\$")
  ((${#crds[@]} == 0)) || kubectl delete --timeout "${PATIENCE}s" "${crds[@]}" >/dev/null
}

# Leaves somebody else's cluster as it was found, but for the images.
remove_everything() {
  helm uninstall kubecast --ignore-not-found
  delete_crds
  kubectl delete namespace "$NS" "$TEST_NS" --ignore-not-found --timeout "${PATIENCE}s"
  kubectl label node "$NODE1" kubecast.io/test-rack-
} >/dev/null

# enforce_ordered NAME RULES [FIELD]: applies rules for NODE2's main interfaces, and waits until the kernel has them.
enforce_ordered() {
  kubectl apply -f - >/dev/null <<EOF
apiVersion: kubecast.io/v1alpha1
kind: NodeFirewallPolicy
metadata: {name: $1}
spec:
  subject: {nodes: {matchLabels: {kubernetes.io/hostname: $NODE2}}}
  ingress: [$2]
  ${3:-}
EOF
  await "$NS" condition=Enforced "nfp/$1"
}

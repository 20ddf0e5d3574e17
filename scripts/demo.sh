#!/usr/bin/env bash
# Runs the firewall on a real API server and kernel, in namespaces that have no route out.
#
#   demo.sh demo    block a connection with a policy, kill the agent, delete the policy
#   demo.sh dev     keep the same world up until Ctrl-C
#
# Needs root, etcd, kube-apiserver and kubectl on PATH, and the binary's path in KUBECAST_BIN.
set -euo pipefail

readonly NODE_IP=192.0.2.1 CLIENT_IP=192.0.2.2 PORT=8080 NAMESPACE=kubecast
readonly SAMPLE=deploy/samples/policy.yaml POLICY=nodefirewallpolicy/block-web

die() {
    echo "demo: $*" >&2
    exit 1
}

# Starts this script again as the first process of new namespaces. Every process, mount, interface and
# BPF pin in them goes when it does.
enter() {
    [[ $1 == demo || $1 == dev ]] || die "usage: demo.sh demo|dev"
    [[ -x ${KUBECAST_BIN:-} ]] || die "set KUBECAST_BIN to the kubecast binary, or run: make $1"
    ((EUID == 0)) || die "loading the firewall into the kernel needs root: sudo -E env \"PATH=\$PATH\" make $1"
    for tool in etcd kube-apiserver kubectl openssl ip unshare nsenter setpriv; do
        command -v "$tool" >/dev/null || die "$tool is not on PATH"
    done
    KUBECAST_BIN=$(realpath "$KUBECAST_BIN")
    local script
    script=$(realpath "${BASH_SOURCE[0]}")
    cd "$(dirname "$script")/.."

    dir=$(mktemp -d -t kubecast-demo.XXXXXX)
    world=
    trap '[[ -z $world ]] || { kill -KILL "$world" && wait "$world"; } 2>/dev/null || true; rm -rf "$dir"' EXIT
    trap 'exit 130' INT TERM HUP
    setpriv --pdeathsig KILL unshare --net --mount --pid --fork --kill-child "$BASH" "$script" inside "$1" "$dir" &
    world=$!
    write_commands
    local status=0
    wait "$world" || status=$?
    world=
    exit "$status"
}

# Commands that reach into the namespaces from another terminal.
write_commands() {
    mkdir "$dir/bin"
    write_command kubectl --net="/proc/$world/ns/net" env KUBECACHEDIR="$dir/cache" "$(command -v kubectl)"
    write_command kubecast --net="/proc/$world/ns/net" --mount="/proc/$world/ns/mnt" --wd=. \
        env KUBECAST_PIN_DIR="$dir/private/bpf/kubecast" "$KUBECAST_BIN"
    write_command client --net="/proc/$world/root$dir/private/client"
}

write_command() {
    printf '#!%s\nKUBECONFIG=%q exec nsenter %s "$@"\n' "$BASH" "$dir/kubeconfig" "$(printf '%q ' "${@:2}")" >"$dir/bin/$1"
    chmod +x "$dir/bin/$1"
}

# start NAME COMMAND...: runs a daemon, and leaves its process id in $started.
start() {
    "${@:2}" >"$dir/$1.log" 2>&1 &
    started=$!
    disown
}

# await WHAT COMMAND...: repeats the command until it succeeds.
await() {
    local deadline=$((SECONDS + 120))
    until "${@:2}" >"$dir/last-attempt.log" 2>&1; do
        if ((SECONDS > deadline)); then
            tail -n 15 "$dir"/*.log >&2
            die "gave up waiting for $1"
        fi
        sleep 0.2
    done
}

client() { nsenter --net="$dir/private/client" "$@"; }

start_network() {
    mkdir "$dir/private"
    mount -t tmpfs tmpfs "$dir/private"
    mkdir "$dir/private/bpf"
    mount -t bpf bpf "$dir/private/bpf"
    touch "$dir/private/client"
    unshare --net="$dir/private/client" true
    ip link set lo up
    ip link add eth0 type veth peer name eth0 netns "$dir/private/client"
    ip address add "$NODE_IP/24" dev eth0
    ip link set eth0 up
    client ip address add "$CLIENT_IP/24" dev eth0
    client ip link set eth0 up
}

start_control_plane() {
    local private=$dir/private token
    token=$(openssl rand -hex 16)
    echo "$token,admin,admin,system:masters" >"$private/tokens.csv"
    openssl ecparam -name prime256v1 -genkey -noout -out "$private/accounts.key"
    start etcd etcd --data-dir "$private/etcd"
    start kube-apiserver kube-apiserver --etcd-servers http://127.0.0.1:2379 --cert-dir "$private/pki" \
        --bind-address 127.0.0.1 --advertise-address 203.0.113.1 --service-cluster-ip-range 10.96.0.0/24 \
        --token-auth-file "$private/tokens.csv" --authorization-mode RBAC \
        --service-account-issuer https://kubernetes.default.svc \
        --service-account-key-file "$private/accounts.key" --service-account-signing-key-file "$private/accounts.key"
    cat >"$KUBECONFIG" <<EOF
apiVersion: v1
kind: Config
current-context: demo
contexts: [{ name: demo, context: { cluster: demo, user: admin, namespace: $NAMESPACE } }]
clusters: [{ name: demo, cluster: { server: "https://127.0.0.1:6443", insecure-skip-tls-verify: true } }]
users: [{ name: admin, user: { token: "$token" } }]
EOF
    await "the API server" kubectl get --raw /readyz
}

start_kubecast() {
    "$KUBECAST_BIN" crds --controllers firewall | kubectl apply --server-side -f - >/dev/null
    await "the CRDs" kubectl wait --for=condition=Established crd --all
    kubectl create namespace "$NAMESPACE" >/dev/null
    kubectl create -f - >/dev/null <<<'{"apiVersion":"v1","kind":"Node","metadata":{"name":"node1","labels":{"firewall":"on"}}}'
    # As a kubelet would. A policy that names no interface goes on the one with this address.
    kubectl patch node node1 --subresource status --type merge \
        -p "{\"status\":{\"addresses\":[{\"type\":\"InternalIP\",\"address\":\"$NODE_IP\"}]}}" >/dev/null
    # The operator's health endpoint doubles as the service that the client connects to.
    start operator "$KUBECAST_BIN" operator --namespace "$NAMESPACE" \
        --health-probe-bind-address "$NODE_IP:$PORT" --metrics-bind-address 127.0.0.1:9001
    start_agent
    await "the operator" connects
}

start_agent() {
    start agent "$KUBECAST_BIN" agent --namespace "$NAMESPACE" --node-name node1 --pin-dir "$dir/private/bpf/kubecast" \
        --state-dir "$dir/state" --health-probe-bind-address 127.0.0.1:9002 --metrics-bind-address 127.0.0.1:9003
    agent=$started
}

connects() { client timeout 1 "$BASH" -c "exec 3<>/dev/tcp/$NODE_IP/$PORT" 2>/dev/null; }
is_dead() { ! kill -0 "$1"; }

# expect works|blocked: tries a connection, and ends the demo if it goes the other way.
expect() {
    local status=0 result=refused
    connects || status=$?
    ((status != 0)) || result=works
    ((status != 124)) || result=blocked
    echo "   $CLIENT_IP -> $NODE_IP:$PORT  $result"
    [[ $result == "$1" ]] || die "expected the connection to be: $1"
}

demo() {
    echo "1. No policy yet"
    expect works

    echo "2. kubectl apply -f $SAMPLE"
    kubectl apply -f "$SAMPLE" >/dev/null
    await "the policy to be enforced" kubectl wait --for=condition=Enforced --timeout=5s "$POLICY"
    kubectl get "$POLICY" | sed 's/^/   /'
    expect blocked
    await "the agent's drop event" grep 'action Drop' "$dir/agent.log"
    grep -m 1 -A 2 'action Drop' "$dir/agent.log" | sed 's/^/   agent: /'

    echo "3. Kill the agent with SIGKILL"
    kill -KILL "$agent"
    await "the agent to die" is_dead "$agent"
    expect blocked

    echo "4. Start the agent again, and kubectl delete -f $SAMPLE"
    start_agent
    kubectl delete -f "$SAMPLE" >/dev/null
    await "the rules to go" connects
    expect works
}

dev() {
    cat <<EOF
Up, with one node, node1. Its eth0 is $NODE_IP, and a client is at $CLIENT_IP. In another root shell:

  export PATH=$dir/bin:\$PATH
  kubectl apply -f $SAMPLE
  kubectl get nodefirewallpolicies
  client curl -m 1 http://$NODE_IP:$PORT/healthz
  kubecast firewall status
  kubecast firewall top

Logs are in $dir. Ctrl-C removes everything.
EOF
    sleep infinity
}

if [[ ${1:-} == inside ]]; then
    (($$ == 1)) || die "usage: demo.sh demo|dev"
    dir=$3
    export KUBECONFIG=$dir/kubeconfig KUBECACHEDIR=$dir/cache
    mount -t proc proc /proc
    echo "Starting etcd, kube-apiserver, the operator and the agent in private namespaces"
    start_network
    start_control_plane
    start_kubecast
    if [[ $2 == demo ]]; then demo; else dev; fi
else
    enter "${1:-}"
fi

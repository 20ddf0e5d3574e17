#!/busybox sh
# shellcheck shell=dash
# The first process of the emulated machine. The agent has no API server, and enforces the saved rules.json: on eth0,
# TCP ports 80 to 89 are denied to everyone, and replies pass.

/busybox mkdir -p /proc /sys /dev /tools
/busybox mount -t proc proc /proc
/busybox --install -s /tools
export PATH=/bin:/tools KUBECONFIG=/kubeconfig KUBECAST_STATE_DIR=/state
mount -t sysfs sysfs /sys
mount -t devtmpfs devtmpfs /dev
mount -t bpf bpf /sys/fs/bpf
for module in /modules/*.ko; do insmod "$module"; done

fail() {
  echo "FAILED: $*"
  cat /agent.log
  poweroff -f
}

# await WHAT COMMAND...
await() {
  local what="$1" deadline=$(($(date +%s) + 300))
  shift
  until "$@" >/dev/null 2>&1; do
    [ "$(date +%s)" -lt "$deadline" ] || fail "gave up waiting until $what"
    sleep 1
  done
}

# A process that holds the client's network namespace.
unshare -n sleep 86400 &
holder=$!
client() { nsenter -t "$holder" -n "$@"; }
is_apart() { [ "$(readlink "/proc/$holder/ns/net")" != "$(readlink /proc/1/ns/net)" ]; }
await "the client has its namespace" is_apart

ip link set lo up
ip link add eth0 type veth
ip link set veth0 netns "$holder"
sysctl -qw net.ipv6.conf.eth0.accept_dad=0
client sysctl -qw net.ipv6.conf.veth0.accept_dad=0
for address in 192.0.2.1/24 2001:db8::1/64; do ip address add "$address" dev eth0; done
for address in 192.0.2.2/24 2001:db8::2/64; do client ip address add "$address" dev veth0; done
ip link set eth0 up
client ip link set veth0 up

mkdir /www
echo hello >/www/index.html
httpd -h /www -p 80
httpd -h /www -p 90
client httpd -h /www -p 8080

passes() { client timeout 5 wget -qO /dev/null "http://$1/" 2>/dev/null; }
is_blocked() { ! passes "$1"; }

for host in 192.0.2.1 '[2001:db8::1]'; do await "$host answers with no agent" passes "$host:80"; done

cat >/kubeconfig <<EOF
{"apiVersion": "v1", "kind": "Config", "current-context": "closed",
 "clusters": [{"name": "closed", "cluster": {"server": "http://127.0.0.1:1"}}],
 "contexts": [{"name": "closed", "context": {"cluster": "closed"}}]}
EOF
kubecast agent --node-name n >/agent.log 2>&1 &
agent=$!
await "port 80 is closed" is_blocked 192.0.2.1:80

for host in 192.0.2.1 '[2001:db8::1]'; do
  is_blocked "$host:80" || fail "$host:80 is open"
  passes "$host:90" || fail "$host:90 is closed"
done
await "the agent has printed a drop" grep 'ruleId 7 action Drop' /agent.log

# The answer comes to a port that the rule denies.
printf 'GET / HTTP/1.0\r\n\r\n' | timeout 10 nc -p 85 192.0.2.2 8080 | grep -q hello || fail "a reply was dropped"

kill -KILL "$agent"
wait "$agent"
is_blocked 192.0.2.1:80 || fail "port 80 opened when the agent was killed"
kubecast firewall detach || fail "detach failed"
await "port 80 is open after detach" passes 192.0.2.1:80

echo "passed on $(uname -srm)"
poweroff -f

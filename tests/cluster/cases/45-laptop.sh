# shellcheck shell=bash
# status, events and top reach the agents through the API server and the kubelets, and leave no process behind.

laptop() { as_admin "$WORK/bin/kubecast" firewall "$@"; }
# follow SECONDS ARGUMENT...: the command is then killed, as when a laptop's lid closes.
follow() { as_admin timeout --signal KILL "$1" "$WORK/bin/kubecast" firewall "${@:2}" || (($? == 137)); }
relays() { scripts/cluster.sh node "$WORK/cluster" "$NODE2" pgrep -f '^[^ ]*kubecast firewall .*--relay'; }
no_relays() { ! relays; }

need_release
kubectl delete ingressnodefirewalls --all >/dev/null
eventually "no earlier case's policy is left" prints passes ping_verdict
tar -C "$WORK" -xf "$WORK/image/$(jq -r '.[0].Layers[0]' "$WORK/image/manifest.json")" bin/kubecast
enforce_ordered laptop "{name: ping, action: Deny, from: [{networks: [$NODE1_IP]}], protocols: [{icmp: {type: 8}}]}"
expect "ping" blocked ping_verdict

has "the status of one node" '^laptop +ingress +ping +Deny ' laptop status --node "$NODE2"
laptop status --all-nodes -o json >"$WORK/status.json"
for node in "$NODE1" "$NODE2"; do has "the nodes that answer" "^$node\$" jq -r ".nodes | keys[]" "$WORK/status.json"; done
refused "an unknown node" 'nowhere: no agent pod' laptop status --node nowhere

on "$NODE1" ping -c 25 -W 1 "$NODE2_IP" >/dev/null 2>&1 &
pinging=$!
has "the events" "$NODE2 .* rule laptop/ping" follow 8 events --all-nodes --src "$NODE1_IP"
has "top" '^laptop/ping +[1-9]' laptop top --all-nodes --count 3
wait "$pinging" || true
if is_private; then eventually "the followers have ended" no_relays; fi
kubectl delete nfp/laptop >/dev/null
eventually "ping passes" prints passes ping_verdict

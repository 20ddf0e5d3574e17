#!/usr/bin/env bash
# A real, offline Kubernetes cluster inside namespaces of its own. Needs root.
#
#   cluster.sh check                      fail, with the reason, if this machine cannot run one
#   cluster.sh up DIR                     start (NODES=2 by default); DIR is new, empty or an old cluster's
#   cluster.sh down DIR                   stop everything; DIR/log is kept
#   cluster.sh kubectl DIR ARGS...        kubectl as the cluster's admin
#   cluster.sh net DIR CMD...             run CMD on the cluster's network, with KUBECONFIG set
#   cluster.sh node DIR NODE CMD...       run CMD inside NODE (node1, node2, ... or cp)
#   cluster.sh load DIR ARCHIVE...        import image archives into every node
#
# "cp" (control plane, not a Node) holds the bridge, 10.200.0.1. nodeN is 10.200.0.(10+N) and
# its pods are 10.244.N.0/24. Services are 10.96.0.0/16. There is no route in or out, and no DNS.
set -euo pipefail

SELF=$(readlink -f "${BASH_SOURCE[0]}")
cache=${KUBECAST_CACHE:-${HOME:-}/.cache/kubecast}
PATH=$cache/bin:$PATH:/usr/sbin:/sbin
CNI_BIN=${CNI_BIN:-$cache/bin/cni}
API_IP=10.200.0.1
PAUSE=localhost/pause:local

# shellcheck source-path=SCRIPTDIR
{
  source "${SELF%/*}/cluster/archive.sh"
  source "${SELF%/*}/cluster/box.sh"
  source "${SELF%/*}/cluster/cgroups.sh"
  source "${SELF%/*}/cluster/daemons.sh"
  source "${SELF%/*}/cluster/pki.sh"
}

die() { echo "cluster.sh: $*" >&2; exit 1; }
usage() { sed -n '2,13s/^# \{0,1\}//p' "$SELF" >&2; exit 2; }
node_ip() { echo "10.200.0.$((10 + $1))"; }
start_time() { sed 's/.*) //' "/proc/$1/stat" 2>/dev/null | cut -d' ' -f20; }

wait_for() { # SECONDS WHAT CMD...
  local end=$((SECONDS + $1)) what=$2
  shift 2
  until "$@" >/dev/null 2>&1; do
    ((SECONDS < end)) || die "timed out waiting for $what; see $DIR/log"
    sleep 0.3
  done
}

# The pid of a box's init, if it is still the process that was recorded.
pid_of() {
  local pid started
  [[ -f $DIR/$1/pid ]] && read -r pid started <"$DIR/$1/pid" &&
    [[ $(start_time "$pid") == "$started" ]] && echo "$pid"
}

on_net() { # BOX CMD...
  local pid
  pid=$(pid_of "$1") || die "$1 is not up"
  KUBECONFIG=$DIR/admin.conf KUBECACHEDIR=$DIR/cp/cache NO_PROXY='*' no_proxy='*' \
    nsenter -t "$pid" -n -- "${@:2}"
}

in_box() { # BOX CMD...
  local pid
  pid=$(pid_of "$1") || die "$1 is not up"
  nsenter -t "$pid" -n -m -u -i -p -C -- "${@:2}"
}

kc() { on_net cp kubectl "$@"; }

load() {
  local archive node
  for archive; do
    for node in "$DIR"/node[1-9]; do
      in_box "${node##*/}" ctr -n k8s.io images import - <"$archive"
    done
  done
}

cluster_ready() {
  [[ $(kc get nodes -o json | jq '[.items[] | select((.spec.taints // []) == []) |
      .status.conditions[] | select(.type == "Ready" and .status == "True")] | length') == "$NODES" ]] &&
    kc get serviceaccount/default configmap/kube-root-ca.crt
}

check() {
  [[ $EUID == 0 ]] || die "the private cluster needs root"
  check_cgroups
}

up() {
  local n id
  NODES=${NODES:-2}
  [[ $NODES == [1-9] ]] || die "NODES must be 1 to 9"
  check
  case $DIR/ in /run/* | /var/lib/* | /var/log/*) die "nodes hide /run, /var/lib and /var/log: choose another DIR" ;; esac
  "${SELF%/*}/setup.sh" etcd kube-{apiserver,controller-manager,scheduler,proxy} kubelet kubectl \
    containerd runc cni busybox curl ip iptables jq nsenter openssl pgrep unshare
  [[ ! -e $DIR/cgroups ]] || die "$DIR is already up; run down first"
  if [[ -e $DIR/.cluster ]]; then
    rm -rf "$DIR/log"
  elif [[ -n $(ls -A "$DIR" 2>/dev/null) ]]; then
    die "$DIR is not empty"
  fi
  mkdir -p "$DIR/log"
  touch "$DIR/.cluster"
  trap down EXIT
  trap 'exit 1' INT TERM

  make_pki
  add_program "$DIR/pause" "$(command -v busybox)"
  pack_image "$DIR/pause" "$PAUSE" "$DIR/pause.tar" busybox sleep 2147483647

  make_cluster_cgroups
  start_box cp
  on_net cp ip -batch - <<E
link add br0 address 02:00:0a:c8:00:01 type bridge
addr add $API_IP/24 dev br0
link set br0 up
E
  for ((n = 1; n <= NODES; n++)); do
    start_box "node$n"
    on_net cp ip -batch - <<E
link add node$n type veth peer name eth0 netns $(pid_of "node$n")
link set node$n master br0 up
route add 10.244.$n.0/24 via $(node_ip "$n")
E
    on_net "node$n" ip -batch - <<E
addr add $(node_ip "$n")/24 dev eth0
link set eth0 up
route add default via $API_IP
E
    for ((id = 1; id <= NODES; id++)); do
      ((id == n)) || on_net "node$n" ip route add "10.244.$id.0/24" via "$(node_ip "$id")"
    done
    touch "$DIR/node$n/wired"
  done
  touch "$DIR/cp/wired"

  wait_for 120 "the API server" on_net cp bash "$SELF" __api_ready "$DIR"
  wait_for 120 "the nodes" cluster_ready
  trap - EXIT INT TERM
  echo "up in ${SECONDS}s with $NODES node(s); try: $0 kubectl $DIR get nodes"
}

down() {
  local box pid
  [[ -e $DIR/.cluster ]] || die "$DIR is not a cluster's folder"
  for box in "$DIR"/node[1-9] "$DIR/cp"; do
    if pid=$(pid_of "${box##*/}"); then kill -KILL "$pid"; fi
  done
  # A cgroup can be removed only when it is empty, so this also proves that no process is left.
  [[ ! -e $DIR/cgroups ]] || wait_for 60 "the cluster's processes to end" remove_cgroups
  rm -rf --one-file-system "$DIR"/{cgroups,cp,node[1-9],pki,pause,pause.tar} \
    "$DIR"/{admin,controller-manager,scheduler,proxy,node[1-9]}.conf
}

if [[ $* == check ]]; then check; exit; fi
(($# >= 2)) || usage
command=$1
DIR=$(realpath -m "$2")
shift 2
case $command in
  up) up ;;
  down) down ;;
  kubectl) kc "$@" ;;
  net) on_net cp "$@" ;;
  node) (($# >= 2)) || usage; in_box "$@" ;;
  load) load "$@" ;;
  __init) init "$1" ;;
  __api_ready) api_ready ;;
  *) usage ;;
esac

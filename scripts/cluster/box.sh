# shellcheck shell=bash
# A box is a set of net, mount, UTS, IPC, PID and cgroup namespaces, with cluster.sh as pid 1.
# Killing that pid takes every process, mount, interface and BPF pin of the box with it.

start_box() { # NAME
  local name=$1 root parent pid
  mkdir -p "$DIR/$name"
  while read -r root; do make_cgroup "$root/$name"; done <"$DIR/cgroups"
  (
    while read -r root; do echo "$BASHPID" >"$root/$name/cgroup.procs"; done <"$DIR/cgroups"
    exec env -i PATH="$PATH" CNI_BIN="$CNI_BIN" setsid \
      unshare --net --mount --uts --ipc --pid --cgroup --fork --kill-child --mount-proc \
      --propagation private bash "$SELF" __init "$DIR" "$name"
  ) </dev/null >"$DIR/log/$name-init.log" 2>&1 &
  parent=$!
  disown
  wait_for 10 "$name's namespaces" test -e "$DIR/$name/isolated"
  pid=$(pgrep -P "$parent")
  echo "$pid $(start_time "$pid")" >"$DIR/$name/pid"
  if is_cgroup_v2; then wait_for 10 "$name's cgroup" delegate_cgroup "$(<"$DIR/cgroups")/$name"; fi
}

isolate() { # NAME; runs as the box's pid 1
  local box=$DIR/$1 mount_cgroups=mount_cgroups_v1 pair key
  hostname "$1"
  ip link set lo up

  # A /sys that shows this box's interfaces, and cgroup trees rooted at this box's cgroup.
  if is_cgroup_v2; then mount_cgroups=mount_cgroups_v2; fi
  umount -Rl /sys
  mount -t sysfs sysfs /sys
  mount -o remount,bind,ro /sys
  mount -t bpf -o mode=700 bpf /sys/fs/bpf
  "$mount_cgroups"

  # Global sysctls are read-only; the ones kubelet insists on are plain files with its values.
  mount --bind /proc/sys /proc/sys
  mount --bind /proc/sys/net /proc/sys/net
  mount -o remount,bind,ro /proc/sys
  mkdir "$box/sysctl"
  for pair in vm/overcommit_memory=1 vm/panic_on_oom=0 kernel/panic=10 kernel/panic_on_oops=1 \
    kernel/keys/root_maxkeys=1000000 kernel/keys/root_maxbytes=25000000; do
    key=${pair%=*}
    echo "${pair#*=}" >"$box/sysctl/${key##*/}"
    mount --bind "$box/sysctl/${key##*/}" "/proc/sys/$key"
  done
  echo 1 >/proc/sys/net/ipv4/ip_forward

  # kubelet, containerd's shims and CNI have paths under these built in.
  mkdir "$box/run" "$box/lib" "$box/log"
  echo "nameserver 127.0.0.1" >"$box/resolv.conf"
  echo "127.0.0.1 localhost $1" >"$box/hosts"
  mount --bind "$box/resolv.conf" /etc/resolv.conf
  mount --bind "$box/hosts" /etc/hosts
  mount --bind "$box/lib" /var/lib
  mount --bind "$box/log" /var/log
  mount --bind "$box/run" /run
  mount --make-rshared / # within this namespace only: it was cut from the host's first
}

init() { # NAME
  [[ $$ == 1 ]] || die "__init is internal"
  isolate "$1"
  touch "$DIR/$1/isolated"
  wait_for 30 "the network" test -e "$DIR/$1/wired"
  if [[ $1 == cp ]]; then run_control_plane; else run_node "$1"; fi
  while :; do sleep infinity & wait $! || :; done # and reap orphans
}

# shellcheck shell=bash
# The cluster has a cgroup in each hierarchy, listed in DIR/cgroups, and each box has one below that.

is_cgroup_v2() { [[ -f /sys/fs/cgroup/cgroup.controllers ]]; }

check_cgroups() {
  local controller
  is_cgroup_v2 || return 0
  for controller in cpu memory pids; do
    grep -qw "$controller" /sys/fs/cgroup/cgroup.subtree_control ||
      die "kubelet needs a cgroup controller that is off: echo +$controller >/sys/fs/cgroup/cgroup.subtree_control"
  done
}

# "MOUNT-NAME CONTROLLERS PATH" for each v1 hierarchy that the caller is in, and for the v2 one beside them.
hierarchies() {
  local controllers path
  while IFS=: read -r _ controllers path; do
    controllers=${controllers:-unified}
    echo "${controllers#name=} $controllers $path"
  done </proc/self/cgroup
}

make_cgroup() {
  mkdir "$1"
  if ! is_cgroup_v2 && [[ -f $1/cpuset.mems ]]; then # a new v1 cpuset is empty and accepts no process
    cat "$1/../cpuset.cpus" >"$1/cpuset.cpus"
    cat "$1/../cpuset.mems" >"$1/cpuset.mems"
  fi
}

enable_controllers() { sed 's/[a-z_]\+/+&/g' "$1/cgroup.controllers" >"$1/cgroup.subtree_control"; }

# On v1 they are below the caller's, so that its limits still apply. On v2 a cgroup that has processes, as the
# caller's has, cannot give controllers to its children.
make_cluster_cgroups() {
  local id name path
  id=k8s-$(sha256sum <<<"$DIR" | cut -c1-8)
  if is_cgroup_v2; then
    make_cgroup "/sys/fs/cgroup/$id"
    echo "/sys/fs/cgroup/$id" >"$DIR/cgroups"
    enable_controllers "/sys/fs/cgroup/$id"
    return
  fi
  while read -r name _ path; do
    make_cgroup "/sys/fs/cgroup/$name${path%/}/$id"
    echo "/sys/fs/cgroup/$name${path%/}/$id" >>"$DIR/cgroups"
  done < <(hierarchies)
}

# Moves a box's processes one level down, so that its v2 cgroup can give controllers to kubelet's. This fails if one
# of them forks meanwhile, and can be repeated.
delegate_cgroup() {
  local pid
  mkdir -p "$1/init"
  while read -r pid; do echo "$pid" >"$1/init/cgroup.procs"; done <"$1/cgroup.procs"
  enable_controllers "$1"
}

mount_cgroups_v2() { mount -t cgroup2 cgroup2 /sys/fs/cgroup; }

mount_cgroups_v1() {
  local name controllers
  mount -t tmpfs -o mode=755 tmpfs /sys/fs/cgroup
  while read -r name controllers _; do
    mkdir "/sys/fs/cgroup/$name"
    case $controllers in
      unified) mount -t cgroup2 cgroup2 "/sys/fs/cgroup/$name" ;;
      name=*) mount -t cgroup -o "none,$controllers" cgroup "/sys/fs/cgroup/$name" ;;
      *) mount -t cgroup -o "$controllers" cgroup "/sys/fs/cgroup/$name" ;;
    esac
  done < <(hierarchies)
}

remove_cgroups() {
  local root
  while read -r root; do
    [[ ! -d $root ]] || find "$root" -depth -type d -exec rmdir {} + || return 1
  done <"$DIR/cgroups"
}

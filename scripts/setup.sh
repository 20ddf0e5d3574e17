#!/usr/bin/env bash
# Provides the programs that tests, demos and checks run, as links in ${KUBECAST_CACHE:-~/.cache/kubecast}/bin.
#
#   setup.sh PROGRAM...
#
# One that is on PATH is used as it is. Each of the others has one source, which `provide` names: conda-forge, through
# micromamba, or the system's apt packages.
set -euo pipefail

readonly KUBERNETES=1.34.3 HELM=4.2.0 CARGO_DENY=0.19.0

cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
mkdir -p "$cache/bin"
cache=$(cd "$cache" && pwd -P)
PATH=$cache/bin:$PATH:/usr/sbin:/sbin

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
link() { ln -sf "$1" "$cache/bin/${1##*/}"; }

# from_conda ENVIRONMENT PACKAGE...
from_conda() {
  local prefix=$cache/conda/$1
  if [[ ! -x $prefix/bin/$program ]]; then
    have micromamba || die "$program is missing: put it on PATH, or install micromamba to have it fetched"
    say "installing ${*:2}"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:2}"
  fi
  link "$prefix/bin/$program"
}

# update_apt PACKAGE...
update_apt() {
  have apt-get || die "$program is missing: install your system's package for it (Debian's is $*)"
  ((EUID == 0)) || die "$program is missing, and installing it needs root: sudo apt-get install $*"
  [[ -v apt_is_current ]] || apt-get update -qq
  apt_is_current=
}

# from_apt PACKAGE...
from_apt() {
  update_apt "$@"
  say "installing $*"
  DEBIAN_FRONTEND=noninteractive apt-get install -qq -o DPkg::Lock::Timeout=600 --no-install-recommends "$@" >/dev/null
}

# unpacked PACKAGE PATH...: links those paths of a package, whose installation would start a service or displace
# another package.
unpacked() {
  local folder=$cache/debian/$1 path
  update_apt "$1"
  say "unpacking $1"
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root "$1" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
  for path in "${@:2}"; do link "$(find "$folder" -path "*/$path" -print -quit)"; done
}

is_provided() {
  case $program in
    # The test cluster needs a folder of CNI plugins and a static busybox, which PATH cannot be relied on for.
    busybox | cni) [[ -e $cache/bin/$program ]] ;;
    *) have "$program" ;;
  esac
}

provide() {
  case $program in
    kube*)
      from_conda kubernetes "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES"
      # This one matches the server, which one on PATH may not.
      link "$cache/conda/kubernetes/bin/kubectl"
      ;;
    etcd | shellcheck) from_conda "$program" "$program" ;;
    helm) from_conda helm "kubernetes-helm=$HELM" ;;
    cargo-deny) from_conda cargo-deny "cargo-deny=$CARGO_DENY" ;;
    promtool)
      # Since Debian 13 it has a package of its own.
      update_apt prometheus
      unpacked "$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)" bin/promtool
      ;;
    containerd) unpacked containerd bin/{containerd,containerd-shim-runc-v2,ctr} ;;
    runc) unpacked runc sbin/runc ;;
    ovs-dpctl)
      from_apt openvswitch-common # for its libraries
      unpacked openvswitch-switch bin/ovs-dpctl
      ;;
    busybox) unpacked busybox-static bin/busybox ;;
    cni) unpacked containernetworking-plugins lib/cni ;;
    aarch64-linux-gnu-gcc) from_apt gcc-aarch64-linux-gnu libc6-dev-arm64-cross ;;
    llvm-*-dev) from_apt "$program" ;; # for its headers
    qemu-system-aarch64) from_apt qemu-system-arm ;;
    qemu-system-x86_64) from_apt qemu-system-x86 ;;
    ip | tc) from_apt iproute2 ;;
    nft) from_apt nftables ;;
    nsenter | prlimit | setpriv | unshare) from_apt util-linux ;;
    wg) from_apt wireguard-tools ;;
    pgrep) from_apt procps ;;
    xz) from_apt xz-utils ;;
    buildah | curl | ethtool | iptables | jq | openssl | zstd) from_apt "$program" ;;
    *) die "do not know how to provide $program" ;;
  esac
}

(($# > 0)) || die "usage: setup.sh PROGRAM..."
for program; do
  is_provided && continue
  # Several of these scripts can run at once.
  { flock 9; is_provided || provide; } 9>"$cache/setup.lock"
done

#!/usr/bin/env bash
# Provides the programs that tests, demos and checks run, as links in ${KUBECAST_CACHE:-~/.cache/kubecast}/bin.
#
#   setup.sh PROGRAM...
#
# Each is taken from KUBEBUILDER_ASSETS or PATH if it is there, else from conda-forge through micromamba, else
# from its project's release download, checked against its checksum, or from source. Network tools come from apt,
# and the test cluster's container runtime is unpacked from apt's packages.
set -euo pipefail

readonly KUBERNETES=1.34.3 ETCD_RELEASE=3.5.21 HELM=4.2.0 CARGO_DENY=0.19.0

cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
mkdir -p "$cache/bin"
cache=$(cd "$cache" && pwd -P)
PATH=$PATH:/usr/sbin:/sbin

say() { echo "setup: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }
link() { ln -sf "$1" "$cache/bin/${1##*/}"; }

architecture() {
  case $(uname -m) in
    x86_64) echo amd64 ;;
    aarch64) echo arm64 ;;
    *) die "no download for $(uname -m): put $1 on PATH" ;;
  esac
}

# from_conda PROGRAM ENVIRONMENT PACKAGE...
from_conda() {
  local prefix=$cache/conda/$2
  if [[ ! -x $prefix/bin/$1 ]]; then
    have micromamba || return 1
    say "installing ${*:3}"
    micromamba create --quiet --yes --prefix "$prefix" --override-channels --channel conda-forge "${@:3}" || return 1
  fi
  link "$prefix/bin/$1"
}

# download URL SHA256 FILE
download() {
  say "downloading $1"
  mkdir -p "${3%/*}"
  curl -fsSL --retry 3 -o "$3.part" "$1" || die "cannot download $1"
  [[ $(sha256sum <"$3.part") == "$2  -" ]] || die "$1 does not match its checksum"
  mv "$3.part" "$3"
}

from_kubernetes_release() {
  local url sum file=$cache/kubernetes-$KUBERNETES/$1
  url=https://dl.k8s.io/release/v$KUBERNETES/bin/linux/$(architecture "$1")/$1
  sum=$(curl -fsSL --retry 3 "$url.sha256") || die "cannot download $1: put it on PATH, or install micromamba"
  download "$url" "$sum" "$file"
  chmod +x "$file"
  link "$file"
}

from_etcd_release() {
  local name sum url=https://github.com/etcd-io/etcd/releases/download/v$ETCD_RELEASE
  name=etcd-v$ETCD_RELEASE-linux-$(architecture etcd)
  sum=$(curl -fsSL --retry 3 "$url/SHA256SUMS" | grep " $name.tar.gz$") ||
    die "cannot download etcd: put it on PATH, or install micromamba"
  download "$url/$name.tar.gz" "${sum%% *}" "$cache/$name.tar.gz"
  tar -C "$cache" --no-same-owner -xzf "$cache/$name.tar.gz" "$name/etcd"
  rm "$cache/$name.tar.gz"
  link "$cache/$name/etcd"
}

from_helm_release() {
  local name sum
  name=helm-v$HELM-linux-$(architecture helm)
  sum=$(curl -fsSL --retry 3 "https://get.helm.sh/$name.tar.gz.sha256sum") ||
    die "cannot download helm: put it on PATH, or install micromamba"
  download "https://get.helm.sh/$name.tar.gz" "${sum%% *}" "$cache/$name/archive"
  tar -C "$cache/$name" --no-same-owner --strip-components 1 -xzf "$cache/$name/archive"
  rm "$cache/$name/archive"
  link "$cache/$name/helm"
}

# from_source CRATE VERSION: takes some minutes.
from_source() {
  say "building $1 $2"
  cargo install --quiet --locked --root "$cache/$1" --version "$2" "$1"
  link "$cache/$1/bin/$1"
}

# prepare_apt PROGRAM PACKAGE
prepare_apt() {
  have apt-get || die "$1 is missing: install your system's $2 package"
  ((EUID == 0)) || die "$1 is missing, and installing it needs root: sudo apt-get install $2"
  [[ -v apt_is_current ]] || apt-get update -qq
  apt_is_current=
}

# from_apt PROGRAM PACKAGE
from_apt() {
  prepare_apt "$@"
  say "installing $2"
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null
}

# unpacked PROGRAM PACKAGE PATH...: links those paths of a package, whose installation would start a service or
# displace another package.
unpacked() {
  local folder=$cache/debian/$2 path
  prepare_apt "$1" "$2"
  say "unpacking $2"
  rm -rf "$folder"
  mkdir -p "$folder"
  (cd "$folder" && apt-get download -qq -o APT::Sandbox::User=root "$2" && dpkg-deb --extract ./*.deb . && rm ./*.deb)
  for path in "${@:3}"; do link "$(find "$folder" -path "*/$path" -print -quit)"; done
}

# A cloud SDK's kubectl is a dispatcher that asks every server for its version first, and may be years old.
# The test cluster's images hold busybox with no libraries.
is_usable() {
  have "$1" && case $1 in
    kubectl) ! kubectl version --client 2>/dev/null | grep -q dispatcher ;;
    busybox) ! ldd "$(command -v busybox)" >/dev/null 2>&1 ;;
  esac
}

provide() {
  if [[ -x ${KUBEBUILDER_ASSETS:-/nonexistent}/$1 ]]; then
    link "$(cd "$KUBEBUILDER_ASSETS" && pwd -P)/$1"
    return
  fi
  if [[ -x $cache/bin/$1 ]] || is_usable "$1"; then return; fi
  case $1 in
    kube*)
      from_conda "$1" kubernetes "kubernetes-server=$KUBERNETES" "kubernetes-client=$KUBERNETES" ||
        from_kubernetes_release "$1"
      ;;
    etcd) from_conda etcd etcd etcd || from_etcd_release ;;
    shellcheck) from_conda shellcheck shellcheck shellcheck || from_apt shellcheck shellcheck ;;
    helm) from_conda helm helm "kubernetes-helm=$HELM" || from_helm_release ;;
    cargo-deny) from_conda "$1" "$1" "$1=$CARGO_DENY" || from_source "$1" "$CARGO_DENY" ;;
    promtool)
      # Since Debian 13 it has a package of its own.
      prepare_apt promtool prometheus
      unpacked promtool "$(apt-cache pkgnames promtool | grep -x promtool || echo prometheus)" bin/promtool
      ;;
    containerd) unpacked containerd containerd bin/{containerd,containerd-shim-runc-v2,ctr} ;;
    runc) unpacked runc runc sbin/runc ;;
    busybox) unpacked busybox busybox-static bin/busybox ;;
    cni) unpacked cni containernetworking-plugins lib/cni ;;
    pgrep) from_apt pgrep procps ;;
    ip) from_apt ip iproute2 ;;
    nft) from_apt nft nftables ;;
    nsenter | prlimit | setpriv | unshare) from_apt "$1" util-linux ;;
    buildah | curl | iptables | jq | openssl) from_apt "$1" "$1" ;;
    *) die "do not know how to provide $1" ;;
  esac
}

(($# > 0)) || die "usage: setup.sh PROGRAM..."
for program; do provide "$program"; done

#!/usr/bin/env bash
# Provides the programs that tests, demos and checks run, as links in ${KUBECAST_CACHE:-~/.cache/kubecast}/bin.
#
#   setup.sh PROGRAM...
#
# Each is taken from KUBEBUILDER_ASSETS or PATH if it is there, else from conda-forge through micromamba, else
# from its project's release download, checked against its checksum. Network tools come from apt.
set -euo pipefail

readonly KUBERNETES=1.34.3 ETCD_RELEASE=3.5.21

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

# from_apt PROGRAM PACKAGE
from_apt() {
  have apt-get || die "$1 is missing: install your system's $2 package"
  ((EUID == 0)) || die "$1 is missing, and installing it needs root: sudo apt-get install $2"
  say "installing $2"
  apt-get update -qq
  DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "$2" >/dev/null
}

# A cloud SDK's kubectl is a dispatcher that asks every server for its version first, and may be years old.
is_usable() {
  have "$1" && { [[ $1 != kubectl ]] || ! kubectl version --client 2>/dev/null | grep -q dispatcher; }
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
    ip) from_apt ip iproute2 ;;
    nft) from_apt nft nftables ;;
    nsenter | setpriv | unshare) from_apt "$1" util-linux ;;
    curl | iptables | jq | openssl) from_apt "$1" "$1" ;;
    *) die "do not know how to provide $1" ;;
  esac
}

(($# > 0)) || die "usage: setup.sh PROGRAM..."
for program; do provide "$program"; done

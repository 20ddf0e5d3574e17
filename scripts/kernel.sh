#!/usr/bin/env bash
# Unpacks one of Debian's kernels into the cache, unless it is there, and prints its folder.
#
#   kernel.sh 5.10|6.1|6.12 [amd64|arm64]
#
# The folder has vmlinuz, a static busybox, and the modules that networking needs under lib/modules. It takes the apt
# sources of Debian 12. apt gets package lists of its own, so this needs no root and leaves the machine's lists alone.
set -euo pipefail
shopt -s inherit_errexit

version=${1:?usage: kernel.sh VERSION [ARCH]} arch=${2:-amd64}
cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
kit=$cache/kernels/$version-$arch
PATH=$cache/bin:$PATH

download() {
  local package mirror
  local apt=(-o "APT::Architecture=$arch" -o "APT::Architectures=$arch" -o "Dir::State::Lists=$PWD/lists"
    -o Dir::State::Status=/dev/null -o "Dir::Cache=$PWD" -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none
    -o Acquire::Retries=3)
  mkdir -p lists/partial
  apt-get "${apt[@]}" update -qq
  if [[ $version == 5.10 ]]; then
    # shellcheck disable=SC2016 # apt expands it.
    mirror=$(apt-get "${apt[@]}" indextargets --format '$(REPO_URI)' 'Origin: Debian' 'Label: Debian' | sed -n 1p)
    echo "deb $mirror bullseye main" >debian-11.list
    apt+=(-o "Dir::Etc::SourceList=$PWD/debian-11.list" -o Dir::Etc::SourceParts=-)
    apt-get "${apt[@]}" update -qq
  fi
  package=$(apt-cache "${apt[@]}" pkgnames "linux-image-$version." | grep -E -- "[0-9]-$arch\$" | sort -V | tail -n 1) ||
    { echo "kernel: apt has no Linux $version for $arch" >&2; exit 1; }
  apt-get "${apt[@]}" download -qq "$package" busybox-static
}

unpack() {
  local modules
  dpkg-deb --extract busybox*.deb .
  dpkg-deb --extract linux*.deb .
  mkdir -p kit/lib
  mv bin/busybox kit
  mv boot/vmlinuz-* kit/vmlinuz
  mv lib/modules kit/lib
  modules=$(echo kit/lib/modules/*)
  find "$modules/kernel" -type f -regextype egrep ! -regex \
    '.*/kernel/((net|lib|crypto|arch|fs/(9p|netfs|fscache)|drivers/(virtio|net/(bonding|wireguard|ethernet/intel/e1000e?)))/.*|drivers/net/[^/]*)' -delete
  # busybox reads only plain modules.
  find "$modules" -name '*.xz' -exec xz -d {} +
  busybox depmod -b kit "${modules##*/}"
}

"$(dirname "${BASH_SOURCE[0]}")/setup.sh" busybox xz
mkdir -p "${kit%/*}"
exec 9>"$kit.lock"
flock 9
if [[ ! -d $kit ]]; then
  echo "kernel: unpacking Linux $version for $arch" >&2
  work=$(mktemp -d "$kit.XXXXXX")
  trap 'rm -rf "$work"' EXIT
  (cd "$work"; download; unpack; mv kit "$kit") >&2
fi
echo "$kit"

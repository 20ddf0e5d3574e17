#!/usr/bin/env bash
# Boots Debian's arm64 kernels under emulation, with the image as their root, and runs guest.sh there.
#
#   run.sh ARCHIVE [KERNEL...]      ARCHIVE is from `make image ARCH=arm64`; the kernels are 6.1 and 6.12 by default
#
# The machine has no network device. The kernels and a busybox are unpacked from apt's packages for arm64.
set -euo pipefail
shopt -s inherit_errexit

archive=$(realpath -e "${1:?usage: run.sh ARCHIVE [KERNEL...]}")
kernels=("${@:2}")
((${#kernels[@]})) || kernels=(6.1 6.12)
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
PATH=$cache/bin:$PATH
scripts/setup.sh qemu-system-aarch64 busybox jq xz
source tests/cluster/assert.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

# fetch KERNEL FOLDER. apt has package lists of its own here, so the machine's stay as they are.
fetch() {
  local package work=$scratch/fetch-$1
  local apt=(-o APT::Architecture=arm64 -o APT::Architectures=arm64 -o "Dir::State::Lists=$scratch/lists"
    -o Dir::State::Status=/dev/null -o "Dir::Cache=$scratch" -o "APT::Sandbox::User=$(id -un)" -o Acquire::Languages=none)
  mkdir -p "$scratch/lists/partial" "$work/kit/modules"
  apt-get "${apt[@]}" update -qq
  package=$(apt-cache "${apt[@]}" pkgnames "linux-image-$1." | grep -E -- '[0-9]-arm64$' | sort -V | tail -n 1) ||
    fail "apt has no arm64 kernel $1; this test uses Debian 12's packages"
  (cd "$work" && apt-get "${apt[@]}" download -qq "$package" busybox-static)
  dpkg-deb --extract "$work"/busybox*.deb "$work"
  dpkg-deb --fsys-tarfile "$work"/linux*.deb |
    tar -C "$work" -x --wildcards '*/vmlinuz-*' '*/'{veth,sch_ingress,cls_bpf}'.ko*'
  find "$work" -name '*.ko.xz' -exec xz -d {} +
  find "$work"/lib -name '*.ko' -exec cp {} "$work/kit/modules" ';'
  cp "$work"/boot/vmlinuz-* "$work/kit/vmlinuz"
  cp "$work/bin/busybox" "$work/kit"
  mkdir -p "${2%/*}"
  mv "$work/kit" "$2"
}

from_image() { tar -xOf "$archive" "$(tar -xOf "$archive" manifest.json | jq -r ".[0].$1")"; }
from_image Config | expect "the image's architecture" arm64 jq -r .architecture

for kernel in "${kernels[@]}"; do
  kit=$cache/kernels-arm64/$kernel root=$scratch/root-$kernel
  [[ -d $kit ]] || fetch "$kernel" "$kit"
  mkdir -p "$root/state"
  from_image 'Layers[0]' | tar -C "$root" -x
  cp -r "$kit/busybox" "$kit/modules" "$root"
  cp tests/arm64/rules.json "$root/state"
  install -m 755 tests/arm64/guest.sh "$root/init"
  (cd "$root" && find . | busybox cpio -o -H newc) >"$scratch/initrd" 2>/dev/null

  timeout --foreground 900 qemu-system-aarch64 -machine virt -cpu cortex-a57 -m 1024 -nodefaults -nic none -display none \
    -no-reboot -serial "file:$scratch/console" -kernel "$kit/vmlinuz" -initrd "$scratch/initrd" \
    -append "console=ttyAMA0 quiet panic=-1 mitigations=off cryptomgr.notests" </dev/null || :
  has "Linux $kernel" "^passed on Linux $kernel\..* aarch64" cat "$scratch/console"
  grep '^passed on' "$scratch/console"
done

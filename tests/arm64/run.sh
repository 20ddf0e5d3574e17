#!/usr/bin/env bash
# Boots Debian's arm64 kernels under emulation, with the image as their root, and runs guest.sh there.
#
#   run.sh ARCHIVE [KERNEL...]      ARCHIVE is from `make image ARCH=arm64`; the kernels are 6.1 and 6.12 by default
#
# The machine has no network device.
set -euo pipefail
shopt -s inherit_errexit

archive=$(realpath -e "${1:?usage: run.sh ARCHIVE [KERNEL...]}")
kernels=("${@:2}")
((${#kernels[@]})) || kernels=(6.1 6.12)
cd "$(dirname "${BASH_SOURCE[0]}")/../.."
cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
PATH=$cache/bin:$PATH
scripts/setup.sh qemu-system-aarch64 busybox jq
source tests/cluster/assert.sh
scratch=$(mktemp -d)
trap 'rm -rf "$scratch"' EXIT

from_image() { tar -xOf "$archive" "$(tar -xOf "$archive" manifest.json | jq -r ".[0].$1")"; }
from_image Config | expect "the image's architecture" arm64 jq -r .architecture

for kernel in "${kernels[@]}"; do
  kit=$(scripts/kernel.sh "$kernel" arm64) root=$scratch/root-$kernel
  mkdir -p "$root/state" "$root/modules"
  from_image 'Layers[0]' | tar -C "$root" -x
  cp "$kit/busybox" "$root"
  find "$kit" '(' -name veth.ko -o -name sch_ingress.ko -o -name cls_bpf.ko ')' -exec cp {} "$root/modules" ';'
  cp tests/arm64/rules.json "$root/state"
  install -m 755 tests/arm64/guest.sh "$root/init"
  (cd "$root" && find . | busybox cpio -o -H newc) >"$scratch/initrd" 2>/dev/null

  timeout --foreground 900 qemu-system-aarch64 -machine virt -cpu cortex-a57 -m 1024 -nodefaults -nic none -display none \
    -no-reboot -serial "file:$scratch/console" -kernel "$kit/vmlinuz" -initrd "$scratch/initrd" \
    -append "console=ttyAMA0 quiet panic=-1 mitigations=off cryptomgr.notests" </dev/null || :
  has "Linux $kernel" "^passed on Linux $kernel\..* aarch64" cat "$scratch/console"
  grep '^passed on' "$scratch/console"
done

#!/usr/bin/env bash
# Runs a command as root on one of Debian's kernels, under emulation, and passes on its output and exit status.
#
#   vm.sh 5.10|6.1|6.12 [COMMAND...]      with no command, it only gets the machine ready
#
# The guest has this machine's files, read-only, and starts in this folder with PATH, CI, RUST_LOG and KUBECAST_*. It
# can write only to /run. It has no network device unless VM_ARGS gives qemu one.
# VM_SECONDS is the time limit, 600 by default. Status 125 means that the guest gave none.
set -euo pipefail
shopt -s inherit_errexit

scripts=$(dirname "${BASH_SOURCE[0]}")
PATH=${KUBECAST_CACHE:-$HOME/.cache/kubecast}/bin:$PATH:/usr/sbin:/sbin
"$scripts/setup.sh" qemu-system-x86_64 zstd
kit=$("$scripts/kernel.sh" "${1:?usage: vm.sh KERNEL [COMMAND...]}")
shift
job=$(mktemp -d)
trap 'rm -rf "$job"' EXIT

# qemu boots the bare ELF kernel directly, which spares the emulated CPU from unpacking it.
extract_elf() {
  local sectors offset size
  read -r sectors < <(od -An -tu1 -j497 -N1 "$kit/vmlinuz")
  read -r offset size < <(od -An -tu4 -j584 -N8 "$kit/vmlinuz")
  # The payload's last four bytes are its unpacked size. zstd reads xz too.
  dd if="$kit/vmlinuz" iflag=skip_bytes,count_bytes skip=$(((sectors + 1) * 512 + offset)) count=$((size - 4)) status=none |
    zstd -qdc >"$kit/vmlinux.$$"
  mv "$kit/vmlinux.$$" "$kit/vmlinux"
}
[[ -e $kit/vmlinux ]] || extract_elf
(($# > 0)) || exit 0

root=$job/initrd modules=$(cd "$kit" && echo lib/modules/*)
mkdir -p "$root"/{bin,sbin,host,job,proc}
cp "$kit/busybox" "$root/bin"
ln -s /bin/busybox "$root/sbin/modprobe"
for module in $(grep -E '/(virtio_pci|9pnet_virtio|9p)\.ko:' "$kit/$modules/modules.dep" | tr -d :) modules.dep; do
  install -D "$kit/$modules/$module" "$root/$modules/$module"
done
cat >"$root/init" <<INIT
#!/bin/busybox sh
/bin/busybox mount -t proc proc /proc
/bin/busybox --install -s /bin
export PATH=/bin
modprobe -a virtio_pci 9pnet_virtio 9p
mount -t 9p -o ro,trans=virtio,cache=loose,msize=512000 host /host
mount -t 9p -o trans=virtio,msize=512000 job /job
mount --bind /host${kit@Q}/lib/modules /lib/modules
cd /host
mount -t proc proc proc
mount -t sysfs sysfs sys
mount -t devtmpfs devtmpfs dev
mount -t bpf bpf sys/fs/bpf
mount -t cgroup2 cgroup2 sys/fs/cgroup
mount -t tmpfs tmpfs run
ln -s /proc/self/fd dev/fd
# The kernel asks for all other modules when it needs them.
modprobe -a virtio_net tun br_netfilter
ip link set lo up
exec 3>dev/ttyS1
stty raw <&3
unshare -m sh -c 'mount --move . / && exec chroot . /bin/bash -c "\$0"' "\$(cat /job/command)" <dev/null >&3 2>&3
echo \$? >/job/status
# This waits until the output has left.
stty -raw <&3
reboot -f
INIT
chmod +x "$root/init"
(cd "$root" && find . | busybox cpio -o -H newc) >"$job/initrd.cpio" 2>/dev/null
{
  for name in PATH CI RUST_LOG "${!KUBECAST_@}"; do [[ ! -v $name ]] || printf 'export %s=%q\n' "$name" "${!name}"; done
  echo "export HOME=/run TMPDIR=/run; cd ${PWD@Q} && exec ${*@Q}"
} >"$job/command"

# With -icount the guest's clock counts its instructions, so a busy host cannot make it miss a deadline.
read -ra more <<<"${VM_ARGS:-}"
timeout --foreground "${VM_SECONDS:-600}" qemu-system-x86_64 -accel tcg -icount shift=0 -cpu qemu64,+rdrand -smp 1 -m 1024 \
  -nodefaults -nic none -display none -no-reboot -kernel "$kit/vmlinux" -initrd "$job/initrd.cpio" \
  -append "console=ttyS0 quiet panic=-1 mitigations=off cryptomgr.notests init_on_alloc=0 no_timer_check tsc=reliable" \
  -serial "file:$job/console" -chardev stdio,id=out,signal=off -serial chardev:out \
  -virtfs local,path=/,mount_tag=host,security_model=none,readonly=on,multidevs=remap \
  -virtfs "local,path=$job,mount_tag=job,security_model=none" "${more[@]}" </dev/null || :
if [[ ! -s $job/status ]]; then
  tail -n 20 "$job/console" >&2
  echo "vm: the guest gave no exit status" >&2
  exit 125
fi
exit "$(<"$job/status")"

#!/usr/bin/env bash
# Builds the firewall's eBPF object, which is committed so that kubecast itself needs stable Rust only.
#
#   ebpf.sh build     rebuild ebpf/firewall.bpf.o, lint the programs, and record the checksums
#   ebpf.sh verify    lint the programs, and fail if the committed object is not what the source gives
#   ebpf.sh check     the same, unless the object and its inputs still have their recorded checksums
#
# The object depends on the source and on the three versions below, not on any path. Missing tools are
# installed under ${KUBECAST_CACHE:-~/.cache/kubecast}; LLVM comes from apt, unless LLVM_PREFIX names it.
set -euo pipefail
shopt -s inherit_errexit

readonly RUST=1.95.0 LLVM=22 BPF_LINKER=0.13.0

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
llvm=${LLVM_PREFIX:-/usr/lib/llvm-$LLVM}
unset RUSTC_WORKSPACE_WRAPPER # `make lint` sets it to Clippy, which changes the code that is generated.
target=${CARGO_TARGET_DIR:-$root/target}/ebpf
object=ebpf/firewall.bpf.o record=ebpf/firewall.sha256
linker=$cache/bpf-linker/bin/bpf-linker

say() { echo "ebpf: $*" >&2; }
die() { say "$*"; exit 1; }

# Sets `library` to the source of the standard library.
need_rust() {
    if [[ $(rustc --version) != "rustc $RUST "* ]]; then
        export RUSTUP_TOOLCHAIN=$RUST
        rustup toolchain install "$RUST" --profile minimal --component clippy --no-self-update
    fi
    library=$(rustc --print sysroot)/lib/rustlib/src/rust/library
    [[ -d $library ]] || rustup component add rust-src
}

need_llvm() {
    [[ -d $llvm/include/llvm-c ]] || scripts/setup.sh "llvm-$LLVM-dev"
}

need_linker() {
    [[ -x $linker && $("$linker" --version) == "bpf-linker $BPF_LINKER"* ]] && return
    say "installing bpf-linker $BPF_LINKER"
    # LLVM does its work, so optimising the linker itself would only take time.
    CARGO_PROFILE_DEV_DEBUG=false LLVM_PREFIX=$llvm cargo install bpf-linker --version "$BPF_LINKER" --debug --locked --root "$cache/bpf-linker" \
        --no-default-features --features "llvm-$LLVM"
}

# Runs a cargo command on the eBPF crate, for the BPF target.
bpf_cargo() {
    local flags=(
        -Ctarget-cpu=v3 -Cdebuginfo=2 "-Clinker=$linker" -Clink-arg=--btf
        -Clink-arg=--cpu-features=+allows-misaligned-mem-access
        '--cfg=bpf_target_arch="x86_64"' # The programs use nothing that differs between architectures.
        "--remap-path-prefix=$root=." "--remap-path-prefix=$library=rust"
    )
    cargo fetch --quiet --locked --target bpfel-unknown-none
    for registry in "${CARGO_HOME:-$HOME/.cargo}"/registry/src/*; do
        flags+=("--remap-path-prefix=$registry=crates")
    done
    RUSTC_BOOTSTRAP=1 CARGO_INCREMENTAL=0 CARGO_ENCODED_RUSTFLAGS=$(IFS=$'\x1f'; echo "${flags[*]}") \
        cargo "$1" --quiet --locked --package kubecast-ebpf --lib --target bpfel-unknown-none -Zbuild-std=core \
        --target-dir "$target" --profile ebpf --config 'profile.ebpf.inherits="release"' \
        --config profile.ebpf.opt-level=3 --config profile.ebpf.strip=false --config profile.ebpf.lto=false \
        --config profile.ebpf.codegen-units=1 "${@:2}"
}

# Builds the object as $target/firewall.bpf.o. BTF describes the maps; DWARF is of no use in the kernel.
build() {
    need_rust
    need_llvm
    need_linker
    # Closures too must be inlined: older verifiers take every value for significant in a program with calls.
    bpf_cargo rustc --crate-type cdylib -- -Cllvm-args=--inline{,-cold-callsite}-threshold=1000000
    "$llvm/bin/llvm-objcopy" --strip-debug "$target/bpfel-unknown-none/ebpf/libkubecast_ebpf.so" "$target/firewall.bpf.o"
    ! "$llvm/bin/llvm-objdump" --syms "$target/firewall.bpf.o" | grep -E ' l +F \.text' || die "these were not inlined"
}

# Of the object, and of all that it is made from: the source, the locked dependencies, the profile and this script.
checksums() {
    sha256sum "$object"
    {
        find ebpf/Cargo.toml ebpf/src scripts/ebpf.sh -type f | LC_ALL=C sort | xargs sha256sum
        cargo tree --quiet --locked --color never --package kubecast-ebpf --target all --edges no-dev --prefix none | cut -d' ' -f1,2
        sed -n '/^\[profile.release\]/,/^$/p' Cargo.toml
    } | sha256sum | sed 's/-$/inputs/'
}

verify() {
    build
    cmp -s "$target/firewall.bpf.o" "$object" || die "$object is stale: run make ebpf, and commit the result"
    bpf_cargo clippy -- -D warnings
}

cd "$root"
case ${1:-} in
build)
    build
    cmp -s "$target/firewall.bpf.o" "$object" || install -m 644 "$target/firewall.bpf.o" "$object"
    bpf_cargo clippy -- -D warnings
    checksums >"$record"
    ;;
verify) verify ;;
check)
    current=$(checksums)
    [[ $current != "$(<"$record")" ]] || exit 0
    say "$record is out of date, so the object is rebuilt; make ebpf records the new checksums"
    verify
    ;;
*) die "usage: ebpf.sh build|verify|check" ;;
esac

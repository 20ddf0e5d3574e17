#!/usr/bin/env bash
# Builds the firewall's eBPF object, which is committed so that kubecast itself needs stable Rust only.
#
#   ebpf.sh build    rebuild ebpf/firewall.bpf.o
#   ebpf.sh check    lint the programs, and fail if the committed object is not what the source gives
#
# The object depends on the source and on the three versions below, not on any path. Missing tools are
# installed under ${KUBECAST_CACHE:-~/.cache/kubecast}; LLVM comes from apt.
set -euo pipefail

readonly RUST=1.95.0 LLVM=22 BPF_LINKER=0.13.0

root=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd -P)
cache=${KUBECAST_CACHE:-$HOME/.cache/kubecast}
llvm=${LLVM_PREFIX:-/usr/lib/llvm-$LLVM}
target=${CARGO_TARGET_DIR:-$root/target}/ebpf
object=ebpf/firewall.bpf.o
linker=$cache/bpf-linker/bin/bpf-linker

say() { echo "ebpf: $*" >&2; }
die() { say "$*"; exit 1; }
have() { command -v "$1" >/dev/null; }

need_rust() {
    [[ $(rustc --version) == "rustc $RUST "* ]] && return
    have rustup || die "the object is built with Rust $RUST: install it, or rustup"
    export RUSTUP_TOOLCHAIN=$RUST
    rustup toolchain list | grep -q "^$RUST-" || rustup toolchain install "$RUST" --profile minimal --component clippy
}

# Sets `library` to the source of the standard library.
need_rust_src() {
    local suffix=lib/rustlib/src/rust/library
    library=$(rustc --print sysroot)/$suffix
    [[ -d $library ]] && return
    local conda=$cache/conda/rust-src
    if ! compgen -G "$conda/conda-meta/rust-src-$RUST-*" >/dev/null; then
        say "installing rust-src $RUST"
        have rustup && rustup component add rust-src && return
        have micromamba || die "rust-src is missing, and neither rustup nor micromamba can install it"
        micromamba create --quiet --yes --no-deps --prefix "$conda" --channel conda-forge "rust-src=$RUST"
    fi
    library=$conda/$suffix
    export __CARGO_TESTS_ONLY_SRC_ROOT=$library
}

need_llvm() {
    [[ -x $llvm/bin/llvm-objcopy && -d $llvm/include/llvm-c ]] && return
    have apt-get || die "install LLVM $LLVM with its headers, and set LLVM_PREFIX to where it is"
    say "installing llvm-$LLVM-dev"
    local sudo=()
    ((EUID == 0)) || sudo=(sudo)
    "${sudo[@]}" apt-get update -qq
    "${sudo[@]}" env DEBIAN_FRONTEND=noninteractive apt-get install -qq --no-install-recommends "llvm-$LLVM-dev"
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
        --config profile.ebpf.strip=false --config profile.ebpf.lto=false --config profile.ebpf.codegen-units=1 "${@:2}"
}

# Builds the object as $target/firewall.bpf.o. BTF describes the maps; DWARF is of no use in the kernel.
build() {
    need_rust
    need_rust_src
    need_llvm
    need_linker
    bpf_cargo rustc --crate-type cdylib
    "$llvm/bin/llvm-objcopy" --strip-debug "$target/bpfel-unknown-none/ebpf/libkubecast_ebpf.so" "$target/firewall.bpf.o"
}

cd "$root"
case ${1:-} in
build)
    build
    cmp -s "$target/firewall.bpf.o" "$object" || install -m 644 "$target/firewall.bpf.o" "$object"
    ;;
check)
    build
    cmp -s "$target/firewall.bpf.o" "$object" || die "$object is stale: run scripts/ebpf.sh build, and commit it"
    bpf_cargo clippy -- -D warnings
    ;;
*) die "usage: ebpf.sh build|check" ;;
esac

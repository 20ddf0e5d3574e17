#!/usr/bin/env bash
# Fuzzes our parsers with libFuzzer, one after another on one core. Needs a C++ compiler.
#
#   fuzz.sh SECONDS [TARGET...]
#
# Each target's corpus, and any input that broke an invariant, stay in target/fuzz. The parsers are safe Rust, so
# overflow checks and panics do the work of a sanitizer.
set -euo pipefail

# Cargo calls this script back as the compiler of our own crates. Only those get libFuzzer's counters, so every
# dependency is the one that the tests have built.
if [[ -v KUBECAST_FUZZ_BUILD ]]; then
  exec "$@" --cfg fuzzing -Copt-level=1 -Cdebug-assertions -Cpasses=sancov-module \
    -Cllvm-args=-sanitizer-coverage-{level=4,inline-8bit-counters,pc-table,trace-compares}
fi

seconds=${1:?usage: fuzz.sh SECONDS [TARGET...]}
targets=("${@:2}")
((${#targets[@]})) || targets=(packet watch protobuf ovsdb annotation uplink rules ordered)
cd "$(dirname "${BASH_SOURCE[0]}")/.."
build=${CARGO_TARGET_DIR:-target}

KUBECAST_FUZZ_BUILD=1 RUSTC_WORKSPACE_WRAPPER=$PWD/scripts/fuzz.sh \
  cargo build --locked --workspace --example fuzz --features libfuzzer-sys/link_libfuzzer

for target in "${targets[@]}"; do
  corpus=$build/fuzz/$target
  mkdir -p "$corpus"
  "$build/debug/examples/fuzz" -max_total_time="$seconds" -max_len=2048 -timeout=10 -rss_limit_mb=1024 \
    -artifact_prefix="$corpus-" "$corpus" 2>"$corpus.log" || { tail -n 40 "$corpus.log" && exit 1; }
  echo "$target: $(tail -n 1 "$corpus.log")"
done

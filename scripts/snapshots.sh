#!/usr/bin/env bash
# Derives the snapshots that need no running binary. tests/e2e/snapshots.rs has the others.
#
#   snapshots.sh write    rewrite them in snapshots/
#   snapshots.sh check    fail with a diff if they are stale
set -euo pipefail
shopt -s inherit_errexit
cd "$(dirname "${BASH_SOURCE[0]}")/.."
build=${CARGO_TARGET_DIR:-target}

# Every #[repr(C)] struct that the kernel and the agent share, as the compiler lays it out.
kernel-structs() {
  local names sizes name
  names=$(sed -n '/^#\[repr(C/,/struct /s/^pub struct \(\w*\).*/\1/p' ebpf/src/*.rs)
  # Only a crate that is compiled anew gets its sizes printed.
  cargo clean --quiet --package kubecast-ebpf --target-dir "$build/layout"
  sizes=$(RUSTC_BOOTSTRAP=1 cargo rustc --quiet --locked --package kubecast-ebpf --target-dir "$build/layout" -- \
    -Zprint-type-sizes -Clink-dead-code)
  for name in $names; do
    awk -v wanted="^[a-z_]+::$name(<|\$)" '
      $2 == "type:" { gsub(/^`|`:$/, "", $3); type = $3; at = 0; if (shown = type ~ wanted) { found = 1; print type, "size", $4 } }
      shown && $2 == "padding:" { at += $3 }
      shown && $2 == "field" { gsub(/[`.:]/, "", $3); print type, $3, "at", at, "size", $4; at += $4 }
      END { if (!found) { print "the compiler gave no layout for", wanted >"/dev/stderr"; exit 1 } }' <<<"$sizes"
  done | LC_ALL=C sort -s -k1,1
}

[[ ${1:-} =~ ^(write|check)$ ]] || { echo "usage: snapshots.sh write|check" >&2 && exit 1; }
# shellcheck disable=SC2043
for snapshot in kernel-structs; do
  text=$("$snapshot")
  if [[ $1 == write ]]; then
    echo "$text" >"snapshots/$snapshot.txt"
  elif ! diff -u "snapshots/$snapshot.txt" - <<<"$text"; then
    echo "snapshots/$snapshot.txt is stale: if the change breaks no promise in CONTRIBUTING.md, run make snapshots" >&2
    exit 1
  fi
done

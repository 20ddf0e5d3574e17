#!/usr/bin/env bash
# Runs the benchmarks, prints their table, and writes results.json and chart.svg in target/bench.
#
#   bench.sh [ID...]    with ids, runs only those and keeps the other results
set -euo pipefail
cd "$(dirname "${BASH_SOURCE[0]}")/.."

out=$(realpath -m "${CARGO_TARGET_DIR:-target}/bench")
results=$out/results.json
declare -A ids_of=(
  [reconcile]="cold-start memory cold-start-view events reconciles select converge urgent timers growth million handover"
  [packet]="packet packet-large packet-clustered packet-replies packet-tc packet-tc-replies packet-destination packet-egress ordered-compile ordered-memory ordered-refusal ordered-packet"
  [firewall]="edit-to-wire throughput flood fleet fleet-cpu idle idle-flows ordered-edit ordered-bytes ordered-cpu node-join"
  [admission]="review check"
  [ovn]="ovn"
)

die() { echo "bench: $*" >&2; exit 1; }
xtask() { cargo run --quiet --locked --package xtask --features run -- "$@"; }

for id; do
  [[ " ${ids_of[*]} " == *" $id "* ]] || die "no benchmark is called $id; there are: ${ids_of[*]}"
done
mkdir -p "$out"
[[ $# -gt 0 && -s $results ]] || echo '{}' >"$results"

# The etcd that this Kubernetes is released with. On an older one, the API server cannot answer a list as of now, or
# stream one, from its cache.
build_etcd() {
  command -v go >/dev/null || die "etcd and the controller-runtime peer are built with Go, which is missing"
  go build -C benches/etcd -buildvcs=false -o "$out/bin/etcd" go.etcd.io/etcd/server/v3
}
PATH=$out/bin:$PATH
unset KUBEBUILDER_ASSETS

for bench in reconcile packet firewall admission ovn; do
  wanted=()
  for id in ${ids_of[$bench]}; do
    [[ $# -gt 0 && " $* " != *" $id "* ]] || wanted+=("$id")
  done
  ((${#wanted[@]} > 0)) || continue
  [[ $bench == packet ]] || build_etcd
  if [[ $bench == reconcile ]]; then
    export KUBECAST_GO_PEER=$out/controller-runtime
    go build -C benches/controller-runtime -buildvcs=false -o "$KUBECAST_GO_PEER" .
  fi
  cargo bench --locked --profile dist --workspace --bench "$bench" -- "${wanted[@]}" | xtask bench add "$results"
done

echo
xtask bench report "$results"

//! Holds our parsers to their invariants on any bytes.
//!
//! `make fuzz` builds this with libFuzzer's `main`, `cargo test` tries seeded mutations, and
//! `cargo run --example fuzz TARGET FILE` replays an input that the fuzzer saved.
#![cfg_attr(fuzzing, no_main)]
#![allow(clippy::unwrap_used, reason = "a panic is how a finding is reported")]

mod annotation;
mod ordered;
mod ovsdb;
mod packet;
mod protobuf;
mod rules;
#[cfg(test)]
mod seeded;
mod uplink;
mod watch;

use std::{path::Path, sync::LazyLock};

struct Target {
    name: &'static str,
    /// Panics if an invariant is broken.
    check: fn(&[u8]),
    /// Well-formed inputs to start from.
    seeds: fn() -> Vec<Vec<u8>>,
}

const TARGETS: [Target; 8] = [
    packet::TARGET,
    watch::TARGET,
    protobuf::TARGET,
    ovsdb::TARGET,
    annotation::TARGET,
    uplink::TARGET,
    rules::TARGET,
    ordered::TARGET,
];

fn target(name: &str) -> &'static Target {
    let found = TARGETS.iter().find(|target| target.name == name);
    found.unwrap_or_else(|| panic!("the targets are {:?}", TARGETS.map(|target| target.name)))
}

/// libFuzzer's last argument is the corpus folder, which is named after the target.
static FUZZED: LazyLock<&Target> = LazyLock::new(|| {
    let corpus = std::env::args().next_back().unwrap();
    let target = target(corpus.rsplit('/').next().unwrap());
    for (number, seed) in (target.seeds)().iter().enumerate() {
        std::fs::write(Path::new(&corpus).join(format!("seed-{number}")), seed).unwrap();
    }
    target
});

libfuzzer_sys::fuzz_target!(init: LazyLock::force(&FUZZED), |input: &[u8]| (FUZZED.check)(input));

#[cfg(not(fuzzing))]
fn main() {
    let arguments: Vec<_> = std::env::args().skip(1).collect();
    let [name, file] = &arguments[..] else { panic!("usage: fuzz TARGET FILE") };
    (target(name).check)(&std::fs::read(file).unwrap());
}

/// Splits off the first byte, as the size of the reads in which a stream arrives.
fn chunked(input: &[u8]) -> (usize, &[u8]) {
    input.split_first().map_or((1, input), |(size, stream)| (usize::from(*size).max(1), stream))
}

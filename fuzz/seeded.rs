//! The same invariants in under a second each, on edits of the seeds that are the same in every run.

use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use crate::TARGETS;

/// A seed in which a few short stretches are replaced, by noise or by a stretch from elsewhere in it.
fn edited(seeds: Vec<Vec<u8>>) -> impl Strategy<Value = Vec<u8>> {
    let edit = (any::<(Index, Index, Option<u8>)>(), 0..4_usize, 0..4_usize);
    (select(seeds), prop::collection::vec(edit, 0..4)).prop_map(|(seed, edits)| {
        let mut input = seed.clone();
        for ((at, from, noise), removed, added) in edits {
            let at = at.index(input.len() + 1);
            let stretch =
                seed[from.index(seed.len())..].iter().take(added).map(|byte| noise.unwrap_or(*byte));
            input.splice(at..input.len().min(at + removed), stretch);
        }
        input
    })
}

#[test]
fn every_parser_keeps_its_invariants() {
    for target in TARGETS {
        let config = Config {
            cases: 2000,
            rng_seed: RngSeed::Fixed(1),
            failure_persistence: None,
            ..Config::default()
        };
        let outcome = TestRunner::new(config).run(&edited((target.seeds)()), |input| {
            (target.check)(&input);
            Ok(())
        });
        outcome.unwrap_or_else(|failure| panic!("{}: {failure}", target.name));
    }
}

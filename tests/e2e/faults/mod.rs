//! Everything at once, under random faults. `docs/reliability.md` describes the method.

mod admin;
mod api;
mod clock;
mod fault;
mod host;
mod model;
mod nfn_agent;
mod pass;
mod script;
mod stage;
mod tenure;
mod trial;
mod usage;
mod user;

use std::{str::FromStr, time::Duration};

use self::{fault::Kind, trial::Trial};

const SEED: &str = "KUBECAST_FAULT_SEED";
/// So that the short test fails for a change of the code, and not for the luck of the draw.
const SHORT_TEST_SEED: u64 = 1;
const FAULTS_A_MINUTE: usize = 12;

#[tokio::test(flavor = "multi_thread")]
async fn the_world_is_right_after_each_kind_of_fault() {
    let Some(mut trial) = Trial::start(setting(SEED).unwrap_or(SHORT_TEST_SEED)).await else { return };
    while trial.faults() < Kind::ALL.len() {
        trial.round().await;
    }
    trial.finish();
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 20 minutes; run `make soak`"]
async fn soak() {
    let minutes: usize = setting("KUBECAST_SOAK_MINUTES").unwrap_or(20);
    let seed = setting(SEED).unwrap_or_else(|| fastrand::u64(..1_000_000));
    let Some(mut trial) = Trial::start(seed).await else { return };
    let mut usage = usage::History::default();
    while trial.elapsed() < Duration::from_mins(minutes as u64) || trial.faults() < minutes * FAULTS_A_MINUTE
    {
        trial.round().await;
        usage.sample(&trial.stage).await;
    }
    trial.finish();
    usage.assert_flat();
    // One such policy can come and go while the agents are blind, but not all of them.
    assert_ne!(trial.stage.rollbacks(), 0, "no policy cut a node off");
}

fn setting<T: FromStr>(name: &str) -> Option<T> {
    let text = std::env::var(name).ok().filter(|text| !text.is_empty())?;
    Some(text.parse().unwrap_or_else(|_| panic!("{name} must be a whole number, not {text:?}")))
}

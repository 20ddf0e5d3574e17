//! The cluster side of the firewall: the real operator on a real API server, and the offline commands.
//!
//! No agent, kubelet or controller manager runs here, so the tests write what those would. `agent` has the
//! tests that go on to the kernel.

mod certificate;
mod changes;
mod check;
mod commands;
mod config;
mod demo;
mod merge;
#[path = "../../../src/firewall/fixtures/notation.rs"]
mod notation;
mod ordered;
mod status;
mod upstream;
mod webhook;
mod world;

use kubecast::firewall::{
    api::Firewall,
    model::{NodeRules, Rule},
};

//! The ingress node firewall.
//!
//! Each module imports only from those before it: `api`, `model`, `wire`, `compile`, `kernel`, `merge`, `admission`,
//! `eviction`, `agent`, `operator`, `cli`.

pub mod admission;
pub mod agent;
pub mod api;
mod cli;
pub mod compile;
pub mod eviction;
#[cfg(test)]
mod fixtures;
pub mod kernel;
pub mod merge;
pub mod model;
mod operator;
pub mod wire;

pub use api::crds;
pub use cli::Command;
pub use operator::{Options, register};

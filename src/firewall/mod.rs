//! The ingress node firewall.

pub mod admission;
pub mod agent;
pub mod api;
mod cli;
pub mod compile;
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

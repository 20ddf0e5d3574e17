//! The ingress node firewall.

pub mod admission;
pub mod agent;
pub mod api;
mod commands;
pub mod datapath;
#[cfg(test)]
mod fixtures;
pub mod merge;
mod operator;
pub mod policy;
pub mod rules;
pub mod selector;

pub use api::crds;
pub use commands::Command;
pub use operator::{Options, register};

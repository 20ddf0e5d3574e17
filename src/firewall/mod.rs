//! The ingress node firewall.

pub mod admission;
pub mod agent;
pub mod api;
pub mod datapath;
#[cfg(test)]
mod fixtures;
pub mod merge;
pub mod policy;
pub mod rules;
pub mod selector;

pub use api::crds;

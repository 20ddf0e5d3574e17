//! The ingress node firewall.

pub mod agent;
pub mod api;
pub mod datapath;
pub mod rules;

pub use api::crds;

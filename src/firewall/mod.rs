//! The ingress node firewall.

pub mod agent;
pub mod datapath;

//! End-to-end tests of the real binary on real servers. One test binary keeps link time down.
#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

mod agent;
mod bgp;
mod connection;
mod datapath;
mod faults;
mod input;
mod laptop;
mod layers;
mod operator;
mod ovn;
mod rmd;
mod snapshots;
mod support;
mod upf;
mod upgrade;
mod vm;

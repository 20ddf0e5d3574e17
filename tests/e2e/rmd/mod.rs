//! The `rmd` controller on a real API server. The daemon needs Intel RDT hardware, so it is a [`double`].

pub mod cluster;
mod deployment;
pub mod double;
mod node_states;
mod samples;
mod scale;
mod tls;
mod workloads;

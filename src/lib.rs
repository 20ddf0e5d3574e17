//! The inside of the `kubecast` binary, as a library so that its tests and benchmarks can reach it.
//!
//! None of this is a stable API. To write a controller, use `kubecast-actors`.
#![doc(hidden)]

pub mod bgp;
pub mod cli;
pub mod firewall;
pub mod ovn;
pub mod rmd;
mod support;
pub mod upf;

/// Compiles the code in the manual.
#[cfg(doctest)]
#[doc = include_str!("../README.md")]
#[doc = include_str!("../docs/authors/tutorial.md")]
struct Manual;

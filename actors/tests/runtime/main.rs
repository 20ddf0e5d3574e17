//! The runtime on a real API server. The tests share one server, and each has its own namespace.
#![allow(clippy::unwrap_used, reason = "a failed step should fail the test")]

mod accounts;
mod backends;
mod busy;
mod caches;
mod clusters;
mod controllers;
mod conversion;
mod debounce;
mod dynamic;
mod examples;
mod failures;
mod finalizers;
mod fixture;
mod isolation;
mod leases;
mod lifecycle;
mod mutation;
mod namespaces;
mod outages;
mod pacing;
mod readers;
mod reads;
mod ready;
mod rehearsal;
mod reporting;
mod singletons;
mod startup;
mod tasks;
mod webhook;
mod write_options;
mod writes;

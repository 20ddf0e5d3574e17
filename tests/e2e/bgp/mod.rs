//! The `bgp` controller on a real API server, and its probe in racks made of network namespaces.
//!
//! Calico is present as CRDs only. There is no Job controller or kubelet: a test runs a Job's arguments itself.

mod endpoints;
mod peers;
mod pipeline;
mod probe;
mod rack;
mod racks;
pub mod site;

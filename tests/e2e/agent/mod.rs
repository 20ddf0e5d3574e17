//! The node side of the firewall, on a real kernel.

pub mod bpf;
pub mod cluster;
mod failures;
mod fleet;
mod flows;
pub mod frames;
mod guard;
mod heartbeat;
pub mod interfaces;
mod migration;
mod ordered;
mod policies;
pub mod recovery;
pub mod reference;
mod removal;
mod restore;
mod rig;
mod start;
pub mod traffic;
mod verdicts;
pub mod wire;
pub mod world;
mod zero_trust;

use rustix::thread::{CapabilitySet, CapabilitySets, set_capabilities};

/// Leaves this thread, and those that it starts, only the capabilities that the DaemonSet grants.
fn with_agent_capabilities<T>(work: impl FnOnce() -> T) -> T {
    let granted = CapabilitySet::BPF | CapabilitySet::NET_ADMIN | CapabilitySet::PERFMON;
    let sets = CapabilitySets { effective: granted, permitted: granted, inheritable: CapabilitySet::empty() };
    set_capabilities(None, sets).unwrap();
    work()
}

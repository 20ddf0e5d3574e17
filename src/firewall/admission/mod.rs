//! What the webhook and `kubecast firewall check` say about a policy or a set.
//!
//! Errors come from reading the object, from conflicts and from `limits`. For most warnings, `nearby` cuts the other
//! policies down to what matters, `preview` works out the traffic that opens and closes, and `needs` and
//! `side_effects` look through that.

mod annotations;
mod candidate;
mod cluster;
mod coverage;
mod findings;
mod firewall;
mod limits;
mod longest_prefix;
mod nearby;
mod needs;
mod object;
mod ordered;
mod preview;
mod reviewer;
mod side_effects;
mod spelling;
#[cfg(test)]
mod tests;

pub use self::{
    findings::{Findings, Topic, Warning},
    object::Object,
    reviewer::{Reviewer, review, review_metadata},
};
use super::model::Transport;

/// Ports without which a node cannot be run or repaired. No Deny may name them.
const FAILSAFE_PORTS: [(Transport, u16, &str); 7] = [
    (Transport::Tcp, 6443, "Kubernetes API"),
    (Transport::Tcp, 2379, "etcd"),
    (Transport::Tcp, 2380, "etcd"),
    (Transport::Tcp, 10250, "kubelet"),
    (Transport::Tcp, 10257, "kube-controller-manager"),
    (Transport::Tcp, 10259, "kube-scheduler"),
    (Transport::Udp, 68, "DHCP"),
];

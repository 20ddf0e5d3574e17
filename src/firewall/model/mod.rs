//! Policies and rules in their checked forms. This module knows neither the kernel nor a stored format.

mod addresses;
mod bound;
mod matcher;
mod merge;
mod named;
mod ordered;
mod packet;
mod policy;
mod protocol;
mod revert;
mod rules;
mod selector;
mod spec;
mod tiers;

pub use addresses::{Addresses, Family, parse_network};
pub use bound::{BoundPolicy, Listed, revision};
pub use matcher::{FieldError, Match, PortRange, Transport, parse_cidr};
pub use merge::{Budget, Conflict, merge_interface};
pub use named::{AnyRule, Direction, NamedRule};
pub use ordered::{
    InterfacePatterns, ListName, OrderedPolicy, OrderedRule, Peer, RateLimit, Rollout, Version,
};
pub use packet::{Packet, Traffic};
pub use policy::{MAX_ERRORS, Policy, PolicyEntry};
pub use protocol::Protocol;
pub use rules::{
    InterfaceRules, LimitError, MAX_CIDRS, MAX_MERGE_ITEMS, MAX_NODE_STATE_BYTES, MAX_PROVENANCE_BYTES,
    MAX_RULES_PER_CIDR, NodeRules, Rule, RuleSet, SourceGroup, enclosing, partition,
};
pub use selector::{Labels, NodeSelector};
pub use tiers::{Decision, Policies, Tiers};

pub use super::api::{
    Action,
    ordered::{Mode, RuleAction, Tier},
};

/// The longest name that Linux can know an interface by, in bytes. Its main name has at most 15.
pub const MAX_INTERFACE_NAME: usize = 127;

/// The first `bytes` of a SHA-256 hash, in hexadecimal.
pub fn short_hash(data: &[u8], bytes: usize) -> String {
    let hash = ring::digest::digest(&ring::digest::SHA256, data);
    hash.as_ref().iter().take(bytes).map(|byte| format!("{byte:02x}")).collect()
}

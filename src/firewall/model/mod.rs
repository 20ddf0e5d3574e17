//! Policies and rules in their checked forms. This module knows neither the kernel nor a stored format.

mod matcher;
mod merge;
mod policy;
mod revert;
mod rules;
mod selector;
mod spec;

pub use matcher::{FieldError, Match, PortRange, Transport, parse_cidr};
pub use merge::{Budget, Conflict, merge_interface};
pub use policy::{MAX_ERRORS, Policy, PolicyEntry};
pub use rules::{
    InterfaceRules, LimitError, MAX_CIDRS, MAX_MERGE_ITEMS, MAX_NODE_STATE_BYTES, MAX_PROVENANCE_BYTES,
    MAX_RULES_PER_CIDR, NodeRules, Rule, RuleSet, SourceGroup, enclosing, partition,
};
pub use selector::{Labels, NodeSelector};

pub use super::api::Action;

/// The longest name that Linux can know an interface by, in bytes. Its main name has at most 15.
pub const MAX_INTERFACE_NAME: usize = 127;

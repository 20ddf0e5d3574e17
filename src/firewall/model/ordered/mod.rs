//! A `NodeFirewallPolicy`, read into checked parts.

mod interfaces;
mod read;

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
    sync::Arc,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;
use serde_json::value::RawValue;

pub use self::interfaces::InterfacePatterns;
use super::{Addresses, Direction, Family, Mode, NamedRule, NodeSelector, Protocol, RuleAction, Tier};
use crate::firewall::api::{RETRY_ANNOTATION, ordered::LimitKey};

/// One generation of one object.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Version {
    pub name: Arc<str>,
    pub uid: String,
    pub generation: i64,
    /// The retry annotation. A new value makes a new version of the same rules.
    pub retry: Option<String>,
}

impl Version {
    pub fn of(metadata: &ObjectMeta) -> Self {
        Self {
            name: metadata.name.as_deref().unwrap_or_default().into(),
            uid: metadata.uid.clone().unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            retry: metadata.annotations.as_ref().and_then(|all| all.get(RETRY_ANNOTATION)).cloned(),
        }
    }
}

/// A valid policy.
#[derive(Debug)]
pub struct OrderedPolicy {
    pub version: Version,
    /// What it was read from, which is also how it is stored.
    pub spec: Box<RawValue>,
    pub tier: Tier,
    pub priority: u16,
    pub mode: Mode,
    pub replaces: Option<String>,
    pub selector: NodeSelector,
    /// Absent for the node's main interfaces.
    pub interfaces: Option<InterfacePatterns>,
    pub rollout: Option<Rollout>,
    /// Those of both directions, as they were listed.
    pub rules: Vec<OrderedRule>,
    /// The selectors of its `nodes` peers, by their [`ListName`]'s text.
    pub node_peers: BTreeMap<String, NodeSelector>,
    /// The sets and nodes that its rules refer to.
    pub lists: BTreeSet<ListName>,
}

impl OrderedPolicy {
    pub fn name(&self) -> &Arc<str> {
        &self.version.name
    }

    /// Sorts first the policy that is tried first.
    pub fn rank(&self) -> (Tier, u16, &str) {
        (self.tier, self.priority, self.name())
    }

    pub fn sets(&self) -> impl Iterator<Item = &str> {
        self.lists.iter().filter_map(|name| if let ListName::Set(name) = name { Some(&**name) } else { None })
    }
}

impl PartialEq for OrderedPolicy {
    fn eq(&self, other: &Self) -> bool {
        self.version == other.version && self.spec.get() == other.spec.get()
    }
}

impl Eq for OrderedPolicy {}

#[derive(Debug)]
pub struct OrderedRule {
    pub named: NamedRule,
    /// `from` in ingress, and `to` in egress. Absent for any address.
    pub remote: Option<Vec<Peer>>,
    /// The other of the two.
    pub local: Option<Vec<Peer>>,
    /// Absent for any IP protocol.
    pub protocols: Option<Vec<Protocol>>,
    pub limit: Option<RateLimit>,
    pub expires: Option<Timestamp>,
}

impl OrderedRule {
    pub fn direction(&self) -> Direction {
        self.named.direction
    }

    /// Its path in the policy.
    pub fn path(&self) -> String {
        format!("spec.{}[{}]", self.direction(), self.named.place - 1)
    }

    /// Whether an ICMP error of this type about an allowed flow skips the rule.
    pub fn spares_error(&self, family: Family, kind: u8) -> bool {
        let names_it = |it: &Protocol| matches!(*it, Protocol::Icmp { family: of, kind: Some(named), .. } if (of, named) == (family, kind));
        self.named.action == RuleAction::Deny
            && self
                .protocols
                .as_ref()
                .is_none_or(|listed| self.named.allow_replies && !listed.iter().any(names_it))
    }
}

#[derive(Debug)]
pub enum Peer {
    Networks(Arc<Addresses>),
    List(ListName),
}

/// Addresses that are kept outside the policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum ListName {
    Set(String),
    /// With the text of the selector.
    Nodes(String),
}

impl fmt::Display for ListName {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Set(name) => write!(f, "set {name}"),
            Self::Nodes(selector) if selector.is_empty() => f.write_str("all nodes"),
            Self::Nodes(selector) => write!(f, "nodes with {selector}"),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub per_minute: u32,
    pub burst: u32,
    pub by: LimitKey,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Rollout {
    steps: Vec<StepSize>,
    pub pause: Duration,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StepSize {
    Nodes(usize),
    Percent(usize),
}

impl Rollout {
    /// The number of the step after the listed ones.
    pub fn step_for_all(&self) -> u32 {
        u32::try_from(self.steps.len() + 1).unwrap_or(u32::MAX)
    }

    /// How many of `total` nodes have the new generation at a step, which counts from 1.
    pub fn reach(&self, step: usize, total: usize) -> usize {
        let size = |size: &StepSize| match *size {
            StepSize::Nodes(count) => count,
            StepSize::Percent(share) => (total * share).div_ceil(100),
        };
        self.steps.get(..step).and_then(|so_far| so_far.iter().map(size).max()).unwrap_or(total).min(total)
    }
}

//! An `IngressNodeFirewall`, read into checked parts.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use ipnet::IpNet;
use k8s_openapi::jiff::Timestamp;
use kube::core::ObjectMeta;

use super::{Action, FieldError, Labels, NodeSelector, Rule, parse_cidr};
use crate::firewall::api::{Entry, Firewall, FirewallSpec, MODE_ANNOTATION};

/// The most errors of one sort that are kept for a policy. One takes a hundred times the room of its cause.
pub const MAX_ERRORS: usize = 1_000;

/// A policy, with whatever stops it from being understood.
///
/// That is less than what admission refuses: a stored policy that denies a failsafe port, say, is enforced.
#[derive(Clone, Debug)]
pub struct Policy {
    pub name: Arc<str>,
    pub uid: String,
    pub generation: i64,
    /// Absent until the policy is stored.
    pub created: Option<Timestamp>,
    pub audit: bool,
    /// Absent if it is invalid.
    pub selector: Option<NodeSelector>,
    pub interfaces: BTreeSet<String>,
    /// One for each item of `spec.ingress`.
    pub entries: Vec<PolicyEntry>,
    /// Its `/0`s, in the order of their first mention.
    pub wildcards: Vec<IpNet>,
    /// If there are any, the other fields hold only the parts that could be read.
    pub errors: Vec<FieldError>,
}

/// One item of `spec.ingress`.
#[derive(Clone, Debug, Default, Hash)]
pub struct PolicyEntry {
    /// Sorted and distinct.
    pub cidrs: Vec<IpNet>,
    /// As they were listed.
    pub rules: Vec<Rule>,
}

impl Policy {
    pub fn read(firewall: &Firewall) -> Self {
        Self::from_parts(&firewall.metadata, &firewall.spec)
    }

    pub fn from_parts(metadata: &ObjectMeta, spec: &FirewallSpec) -> Self {
        let mut errors = Vec::new();
        let mode = metadata.annotations.as_ref().and_then(|all| all.get(MODE_ANNOTATION)).map(String::as_str);
        if !matches!(mode, None | Some("enforce" | "audit")) {
            let field = format!("metadata.annotations[{MODE_ANNOTATION}]");
            errors.push(FieldError::new(field, mode, "must be enforce or audit"));
        }
        let selector = (spec.node_selector.as_ref())
            .map_or_else(|| Ok(NodeSelector::default()), NodeSelector::parse)
            .map_err(|error| errors.push(error.under("spec.nodeSelector")))
            .ok();
        if spec.interfaces.is_empty() {
            errors.push(FieldError::new("spec.interfaces", (), "needs at least one interface"));
        }
        if spec.ingress.is_empty() {
            errors.push(FieldError::new("spec.ingress", (), "needs at least one entry"));
        }
        let mut policy = Self {
            name: metadata.name.as_deref().unwrap_or_default().into(),
            uid: metadata.uid.clone().unwrap_or_default(),
            generation: metadata.generation.unwrap_or_default(),
            created: metadata.creation_timestamp.as_ref().map(|time| time.0),
            audit: mode == Some("audit"),
            selector,
            interfaces: spec.interfaces.iter().cloned().collect(),
            entries: Vec::new(),
            wildcards: Vec::new(),
            errors,
        };
        spec.ingress.iter().for_each(|entry| policy.read_entry(entry, spec.allow_replies == Some(true)));
        policy
    }

    fn read_entry(&mut self, entry: &Entry, allow_replies: bool) {
        let path = format!("spec.ingress[{}]", self.entries.len());
        let mut report = |error: FieldError| {
            if self.errors.len() < MAX_ERRORS {
                self.errors.push(error.under(&path));
            }
        };
        let mut read = PolicyEntry::default();
        if entry.source_cidrs.is_empty() {
            report(FieldError::new("sourceCIDRs", (), "needs at least one CIDR"));
        }
        for (i, text) in entry.source_cidrs.iter().enumerate() {
            match parse_cidr(text) {
                Ok(cidr) => read.cidrs.push(cidr),
                Err(reason) => report(FieldError::new(format!("sourceCIDRs[{i}]"), text, reason)),
            }
        }
        for cidr in read.cidrs.iter().filter(|cidr| cidr.prefix_len() == 0) {
            if !self.wildcards.contains(cidr) {
                self.wildcards.push(*cidr);
            }
        }
        read.cidrs.sort_unstable();
        read.cidrs.dedup();

        let mut orders = HashSet::new();
        for (i, spec) in entry.rules.iter().enumerate() {
            match Rule::parse(spec) {
                Ok(rule) if orders.insert(rule.order) => {
                    let allow_replies = allow_replies && rule.action == Action::Deny;
                    read.rules.push(Rule {
                        policy: Some(self.name.clone()),
                        audit: self.audit,
                        allow_replies,
                        ..rule
                    });
                }
                Ok(rule) => report(FieldError::new(
                    format!("rules[{i}].order"),
                    rule.order,
                    "is used twice in this entry",
                )),
                Err(error) => report(error.under(&format!("rules[{i}]"))),
            }
        }
        self.entries.push(read);
    }

    pub fn is_valid(&self) -> bool {
        self.errors.is_empty()
    }

    /// The first error, and how many follow it.
    pub fn invalidity(&self) -> Option<String> {
        FieldError::summarize(&self.errors)
    }

    pub fn selects(&self, node: &Labels) -> bool {
        self.selector.as_ref().is_some_and(|selector| selector.matches(node))
    }

    /// Sorts first the policy that keeps a contested slot: an enforced one, the older one, the lower name.
    pub fn precedence(&self) -> (bool, Timestamp, &str) {
        (self.audit, self.created.unwrap_or(Timestamp::MAX), &self.name)
    }

    /// Roughly how much of a NodeState the policy takes, in bytes.
    pub fn weight(&self) -> usize {
        let entries = self.entries.iter().map(|entry| 20 * entry.cidrs.len() + 80 * entry.rules.len());
        self.interfaces.len() * entries.sum::<usize>()
    }
}

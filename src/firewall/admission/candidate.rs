//! A valid policy under review. It is judged as if it were enforced, since that is what an audit leads up to.

use std::{collections::HashMap, net::IpAddr, sync::Arc};

use ipnet::IpNet;
use serde_json::Value;

use super::cluster::Cluster;
use crate::firewall::{
    merge::Interfaces,
    model::{AnyRule, BoundPolicy, Mode, NodeSelector, OrderedPolicy, Policy, Rule, enclosing},
};

pub enum Candidate {
    Firewall(FirewallCandidate),
    Ordered(OrderedCandidate),
}

pub struct FirewallCandidate {
    pub policy: Policy,
    pub selector: NodeSelector,
    /// The indexes of the entries that have each CIDR.
    pub entries_of: HashMap<IpNet, Vec<usize>>,
}

pub struct OrderedCandidate {
    pub bound: BoundPolicy,
    pub replaces: Option<String>,
}

impl FirewallCandidate {
    pub fn new(policy: &Policy) -> Self {
        let mut policy = Policy { audit: false, ..policy.clone() };
        let mut entries_of = HashMap::<_, Vec<_>>::new();
        for (i, entry) in policy.entries.iter_mut().enumerate() {
            entry.rules.iter_mut().for_each(|rule| rule.audit = false);
            entry.cidrs.iter().for_each(|cidr| entries_of.entry(*cidr).or_default().push(i));
        }
        Self { selector: policy.selector.clone().unwrap_or_default(), policy, entries_of }
    }

    /// The path of one of its rules for `cidr`.
    pub fn path_of(&self, cidr: IpNet, rule: &Rule) -> Option<String> {
        self.entries_of.get(&cidr)?.iter().find_map(|&i| {
            let j = self.policy.entries[i].rules.iter().position(|listed| listed == rule)?;
            Some(format!("spec.ingress[{i}].rules[{j}]"))
        })
    }

    /// Its longest CIDR that holds `source`, and the entries that have it.
    pub fn entries_for(&self, source: IpAddr) -> Option<(IpNet, &[usize])> {
        enclosing(source.into()).find_map(|cidr| Some((cidr, &self.entries_of.get(&cidr)?[..])))
    }
}

impl OrderedCandidate {
    pub fn new(policy: &Arc<OrderedPolicy>, cluster: &Cluster) -> Self {
        let enforced = || {
            let mut spec: serde_json::Map<String, Value> = serde_json::from_str(policy.spec.get()).ok()?;
            spec.retain(|field, _| !["mode", "replaces"].contains(&field.as_str()));
            OrderedPolicy::read(policy.version.clone(), &spec.into()).ok().map(Arc::new)
        };
        let enforced = (policy.mode == Mode::Audit).then(enforced).flatten();
        let bound =
            cluster.fleet.bind(enforced.as_ref().unwrap_or(policy), &Interfaces::default(), cluster.now);
        Self { bound, replaces: policy.replaces.clone() }
    }

    /// Whether `other` would not be there beside it.
    pub fn displaces(&self, other: &OrderedPolicy) -> bool {
        other.name() == self.bound.name() || self.replaces.as_deref() == Some(other.name())
    }
}

impl Candidate {
    pub fn selector(&self) -> &NodeSelector {
        match self {
            Self::Firewall(it) => &it.selector,
            Self::Ordered(it) => &it.bound.policy.selector,
        }
    }

    /// Both kinds may have a policy of one name.
    pub fn owns(&self, rule: &AnyRule) -> bool {
        match (self, rule) {
            (Self::Firewall(it), AnyRule::Merged(rule)) => rule.policy.as_ref() == Some(&it.policy.name),
            (Self::Ordered(it), AnyRule::Named(rule)) => rule.policy == *it.bound.name(),
            _ => false,
        }
    }

    /// The field to blame when `rule` decides a packet of `remote`: the rule itself if it is ours.
    pub fn blame(&self, rule: Option<&AnyRule>, remote: IpAddr) -> String {
        let path = match (self, rule.filter(|rule| self.owns(rule))) {
            (Self::Firewall(it), rule) => it.entries_for(remote).map(|(cidr, entries)| {
                let own = rule.and_then(|rule| it.path_of(cidr, rule.merged()?));
                own.unwrap_or_else(|| format!("spec.ingress[{}]", entries[0]))
            }),
            (Self::Ordered(_), rule) => {
                rule.and_then(AnyRule::named).map(|it| format!("spec.{}[{}]", it.direction, it.place - 1))
            }
        };
        path.unwrap_or_else(|| "spec".to_owned())
    }
}

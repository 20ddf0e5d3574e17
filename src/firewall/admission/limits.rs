//! Whether a node can take its policies. The operator and the agents check every node again.

use std::{cell::RefCell, cmp::Reverse, collections::HashMap, sync::Arc};

use super::cluster::{Cluster, Group, Members};
use crate::firewall::{
    compile::Compiled,
    merge::{self, Interfaces},
    model::{
        BoundPolicy, Labels, MAX_CIDRS, MAX_NODE_STATE_BYTES, MAX_RULES_PER_CIDR, NodeRules, Policy, Tiers,
    },
};
use crate::support::quote::name_some;

/// How many different sets of policies are tried for one review.
const LARGEST_COMBINATIONS: usize = 8;

/// One policy, by its index in the fleet.
#[derive(Clone, Copy)]
pub enum Member {
    Firewall(usize),
    Ordered(usize),
}

/// Who is refused when policies fit only apart.
#[derive(Clone, Copy, PartialEq)]
pub enum Blame {
    /// The one that is being added to stored ones, if those fit.
    Newcomer,
    /// Each of them, since files have no order.
    All,
}

pub struct Limits {
    blame: Blame,
    /// Each combination's result, since all the policies of a node ask about the same one.
    known: RefCell<HashMap<Members, Option<String>>>,
}

impl Members {
    fn each_alone(&self) -> impl Iterator<Item = Self> {
        let policies = self.policies.iter().map(|i| Self { policies: vec![*i], ordered: Vec::new() });
        policies.chain(self.ordered.iter().map(|i| Self { policies: Vec::new(), ordered: vec![*i] }))
    }
}

impl Limits {
    pub fn new(blame: Blame) -> Self {
        Self { blame, known: RefCell::default() }
    }

    /// The limit that some node would exceed because of `member`.
    pub fn exceeded_by(&self, cluster: &Cluster, member: Member) -> Option<String> {
        let fleet = &cluster.fleet;
        let (selector, alone, is_audit) = match member {
            Member::Firewall(i) => {
                let policy = &fleet.policies[i];
                (policy.selector.as_ref()?, Members { policies: vec![i], ordered: Vec::new() }, policy.audit)
            }
            Member::Ordered(i) => {
                (&fleet.ordered[i].selector, Members { policies: Vec::new(), ordered: vec![i] }, true)
            }
        };
        let mut groups =
            Vec::from_iter(cluster.groups_of(selector).filter(|group| cluster.is_certain(group, selector)));
        if groups.len() > LARGEST_COMBINATIONS {
            groups.sort_by_cached_key(|group| Reverse(weight(cluster, &group.members)));
        }
        groups.into_iter().take(LARGEST_COMBINATIONS).find_map(|group| {
            let mut all = group.members.clone();
            // In a merge, an audit policy gives way to an enforced one.
            all.policies.retain(|i| is_audit || !fleet.policies[*i].audit);
            let limit = self.exceeded(cluster, group, &all)?;
            self.exceeded(cluster, group, &alone).or_else(|| {
                all.policies.retain(|i| !alone.policies.contains(i));
                all.ordered.retain(|i| !alone.ordered.contains(i));
                let names = all.policies.iter().map(|i| &*fleet.policies[*i].name);
                let names = name_some(names.chain(all.ordered.iter().map(|i| &**fleet.ordered[*i].name())));
                let is_anothers_fault = match self.blame {
                    Blame::Newcomer => self.exceeded(cluster, group, &all).is_some(),
                    Blame::All => {
                        all.each_alone().any(|other| self.exceeded(cluster, group, &other).is_some())
                    }
                };
                (!is_anothers_fault).then(|| format!("together with {names}, {limit}"))
            })
        })
    }

    fn exceeded(&self, cluster: &Cluster, group: &Group, members: &Members) -> Option<String> {
        let check = || check(cluster, &group.nodes.node.labels, members).err();
        self.known.borrow_mut().entry(members.clone()).or_insert_with(check).clone()
    }
}

fn weight(cluster: &Cluster, members: &Members) -> usize {
    let ordered = members.ordered.iter().map(|i| cluster.bound(*i));
    let ordered = ordered
        .map(|it| 20 * it.all_addresses().map(|list| list.len()).sum::<usize>() + 80 * it.policy.rules.len());
    members.policies.iter().map(|i| cluster.fleet.policies[*i].weight()).chain(ordered).sum()
}

fn check(cluster: &Cluster, labels: &Labels, members: &Members) -> Result<(), String> {
    let policies = Vec::from_iter(members.policies.iter().map(|i| &*cluster.fleet.policies[*i]));
    let ordered = Vec::from_iter(members.ordered.iter().map(|i| cluster.bound(*i)));
    let interfaces = Interfaces::from_iter(cluster.fleet.interfaces(labels));
    if is_far_below(&policies, &ordered, interfaces.names.len()) {
        return Ok(());
    }
    let merged = if policies.is_empty() {
        NodeRules::default()
    } else {
        merge::check_limits(&policies).map_err(|it| it.to_string())?
    };
    if ordered.is_empty() {
        return Ok(());
    }
    let place = |policy: &&BoundPolicy| {
        Arc::new(BoundPolicy { interfaces: interfaces.of(&policy.policy), ..(*policy).clone() })
    };
    let tiers = Tiers::new(merged.into(), ordered.iter().map(place).collect());
    Compiled::new(&tiers, cluster.fleet.filter_other_protocols).map(drop).map_err(|full| full.to_string())
}

/// Whether the policies would fit even if their lists overlapped in every possible way. That spares the common case, a
/// long list beside a few rules, a merge and a compilation.
fn is_far_below(policies: &[&Policy], ordered: &[&BoundPolicy], interfaces: usize) -> bool {
    let entries = || policies.iter().flat_map(|policy| &policy.entries);
    let ordered_rules = || ordered.iter().flat_map(|it| it.all_rules());
    let ends = ordered_rules().flat_map(|rule| [&rule.remote, &rule.local]).flatten().count();
    // An audited CIDR also copies the rules of a broader one.
    let lists = ends + entries().count() * if policies.iter().any(|it| it.audit) { 2 } else { 1 };
    let rules = entries().map(|entry| entry.rules.len()).sum::<usize>()
        + ordered_rules().map(|rule| rule.protocols.as_ref().map_or(1, Vec::len)).sum::<usize>();
    if lists > 10 || (interfaces * (rules + 1)) << lists > MAX_RULES_PER_CIDR {
        return false;
    }
    let (mut cidrs, mut bytes) = (0, 0);
    for policy in policies {
        for entry in &policy.entries {
            let ipv4 = entry.cidrs.partition_point(|cidr| cidr.addr().is_ipv4());
            cidrs += policy.interfaces.len() * entry.cidrs.len();
            // The longest that a CIDR of each family is in JSON.
            bytes += policy.interfaces.len() * (21 * ipv4 + 46 * (entry.cidrs.len() - ipv4));
        }
    }
    let ranges = ordered.iter().flat_map(|it| it.all_addresses()).map(|list| list.len()).sum::<usize>();
    cidrs + ranges <= MAX_CIDRS * 4 / 5 && bytes <= MAX_NODE_STATE_BYTES * 3 / 4
}

//! Decides which ordered policies it takes on one interface.
//!
//! Each pool gets its own rules. Where pools meet, the longest CIDR wins across them, which no order of those policies
//! may reproduce. Such a combination gets a policy too, for the nodes and sources that they share, ahead of theirs.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use anyhow::Context;
use serde_json::json;

use super::{
    draft::{self, Draft, Part, Sets, Sources, Unmatched},
    pools::{self, Overlap, Pool},
    verify::{self, View},
};
use crate::firewall::{
    api::ordered::PolicySpec,
    compile::{Change, changes, group_addresses},
    model::{Addresses, BoundPolicy, Labels, ListName, Listed, OrderedPolicy, Policy, Tier, Tiers, Version},
};

/// Some pools. The greater key's policies are tried first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Key {
    size: usize,
    pub pools: Vec<usize>,
}

pub type Plan = BTreeMap<Key, Draft>;

pub struct Planner<'a> {
    pub pools: &'a [Pool],
    pub nodes: &'a [Labels],
    pub filter_other_protocols: bool,
    pub sets: Sets,
    /// A node for each combination of pools that has been planned for.
    pub examples: BTreeSet<Labels>,
}

impl<'a> Planner<'a> {
    pub fn plan(&mut self, interface: &str, view: View) -> anyhow::Result<Plan> {
        let of_pool = |pool: &'a Pool| {
            pool.policies.iter().filter(|it| it.interfaces.contains(interface) && view.has(it))
        };
        let sources = Vec::from_iter(self.pools.iter().map(|pool| pools::sources(of_pool(pool))));
        let (mut plan, mut written) = (Plan::new(), BTreeSet::new());
        for overlap in pools::overlaps(self.pools, &sources, self.nodes)? {
            let policies =
                Vec::from_iter(overlap.pools.iter().flat_map(|index| of_pool(&self.pools[*index])));
            let is_part = |key: &Key| key.pools.iter().all(|pool| overlap.pools.contains(pool));
            let later =
                plan.iter().rev().filter(|(key, _)| is_part(key)).flat_map(|(_, draft)| draft).collect();
            let new =
                policies.iter().map(|policy| &policy.name).filter(|name| written.insert(*name)).collect();
            let draft = self
                .draft(&Task { interface, view, overlap: &overlap, policies, later, new })
                .with_context(|| verify::place(&overlap.selector.to_string(), interface))?;
            self.examples.insert(overlap.selector.example());
            plan.insert(Key { size: overlap.pools.len(), pools: overlap.pools }, draft);
        }
        Ok(plan)
    }

    fn draft(&mut self, task: &Task<'_>) -> anyhow::Result<Draft> {
        let wanted = verify::merged(&task.policies, task.interface, task.view)?;
        let Some(rules) = wanted.merged_on(task.interface) else { return Ok(Draft::new()) };
        let wrong =
            Addresses::union(self.differences(task, &wanted, &[])?.iter().map(|change| &change.remote));
        let outside = task.overlap.addresses.complement();
        let is_needed = |it: &Sources<'_>| {
            // A policy whose rules change no verdict today is kept all the same.
            let is_new = it
                .group
                .rules
                .enforced
                .iter()
                .flat_map(|rule| &rule.policy)
                .any(|name| task.new.contains(name));
            it.addresses.overlaps(&wrong) || (is_new && !it.addresses.is_empty())
        };
        let sources = (rules.groups().iter().zip(group_addresses(rules)))
            .map(|(group, addresses)| Sources { group, addresses: addresses.without(&outside) });
        let (mut sources, others): (Vec<_>, Vec<_>) = sources.partition(is_needed);
        // Repeating a block list's rule is better than copying the list into a broader CIDR's exceptions.
        let listed = Addresses::from_iter(sources.iter().flat_map(|it| it.group.cidrs.iter().copied()));
        sources.extend(others.into_iter().filter(|it| it.has_catch_all() && it.addresses.overlaps(&listed)));

        let open = draft::write(&sources, Unmatched::GoesOn, self.filter_other_protocols, &mut self.sets);
        if self.differences(task, &wanted, &open)?.is_empty() {
            return Ok(open);
        }
        let closed =
            draft::write(&sources, Unmatched::LeavesTier, self.filter_other_protocols, &mut self.sets);
        verify::refuse_any(&self.differences(task, &wanted, &closed)?)?;
        Ok(closed)
    }

    fn differences(&self, task: &Task<'_>, wanted: &Tiers, first: &[Part]) -> anyhow::Result<Vec<Change>> {
        let bind = |(place, part): (usize, &Part)| {
            let version = Version { name: format!("{place:08}").into(), ..Version::default() };
            let policy = OrderedPolicy::read(version, &json!(spec(part))).map_err(verify::invalid)?;
            let list = |name: &str| {
                let addresses = self.sets.get(name)?.1.clone();
                Some((ListName::Set(name.to_owned()), Listed { addresses, version: String::new() }))
            };
            let (lists, interfaces) =
                (policy.sets().filter_map(list).collect(), [task.interface.to_owned()].into());
            Ok(Arc::new(BoundPolicy { lists, interfaces, ..BoundPolicy::new(policy.into()) }))
        };
        let ordered = first.iter().chain(task.later.iter().copied()).enumerate().map(bind);
        let ours = Tiers::new(Arc::default(), ordered.collect::<anyhow::Result<_>>()?);
        Ok(changes([wanted, &ours].map(|tiers| (tiers, self.filter_other_protocols)), task.interface)?)
    }
}

/// One combination of pools to get right.
struct Task<'a> {
    interface: &'a str,
    view: View,
    overlap: &'a Overlap,
    policies: Vec<&'a Policy>,
    /// What is planned for fewer of these pools, in the order in which it is tried.
    later: Vec<&'a Part>,
    /// The policies that nothing has been written for yet.
    new: BTreeSet<&'a Arc<str>>,
}

/// A part as a policy for all nodes. In the Admin tier, a Pass leads to where an unmatched packet went before, and no
/// half-deleted set of IngressNodeFirewalls can let in what the new policies deny.
pub fn spec(part: &Part) -> PolicySpec {
    let allow_replies = part.allow_replies.unwrap_or(true);
    PolicySpec { tier: Tier::Admin, allow_replies, ingress: part.rules.clone(), ..PolicySpec::default() }
}

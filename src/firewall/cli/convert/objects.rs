//! Turns the plans of all interfaces into named objects.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use anyhow::{Context, ensure};

use super::{
    draft::{Draft, Part, Sets, shortened, unused_name},
    plan::{self, Key, Plan, Planner},
    pools::{self, Pool},
    verify::{Converted, View},
};
use crate::firewall::{
    api::{
        AddressSet, Firewall, NodePolicy,
        ordered::{PolicySpec, Subject},
    },
    model::{Labels, Mode, NodeSelector, Policy},
};
use crate::support::quote::quoted;

/// Late in the Admin tier, which is just ahead of where IngressNodeFirewalls are tried.
const FIRST_PRIORITY: usize = 900;
const LAST_PRIORITY: usize = 1000;

#[derive(Debug)]
pub struct Objects {
    pub sets: Vec<AddressSet>,
    pub policies: Vec<NodePolicy>,
}

/// What some pools need on some interfaces.
struct Block<'a> {
    key: Key,
    enforced: Draft,
    audited: Draft,
    interfaces: BTreeSet<&'a str>,
}

/// Converts valid policies. With `nodes`, selectors that meet on none of them are taken never to meet.
pub fn convert(
    firewalls: &[&Firewall],
    nodes: &[Labels],
    filter_other_protocols: bool,
) -> anyhow::Result<Objects> {
    let pools = pools::pools(firewalls);
    let originals = Vec::from_iter(pools.iter().flat_map(|pool| &pool.policies));
    let mut views = vec![View::Enforced];
    views.extend(originals.iter().any(|policy| policy.audit).then_some(View::Audited));
    let examples = nodes.iter().cloned().collect();
    let mut planner =
        Planner { pools: &pools, nodes, filter_other_protocols, sets: Sets::default(), examples };

    let (alike, mut blocks) = (alike_interfaces(&originals)?, Vec::<Block<'_>>::new());
    for interfaces in &alike {
        let plans = views
            .iter()
            .map(|view| planner.plan(interfaces[0], *view))
            .collect::<anyhow::Result<Vec<_>>>()?;
        for key in BTreeSet::from_iter(plans.iter().flat_map(Plan::keys)) {
            let [enforced, audited] = [plans.first(), plans.last()].map(|plan| plan?.get(key).cloned());
            let (enforced, audited) = (enforced.unwrap_or_default(), audited.unwrap_or_default());
            match blocks
                .iter_mut()
                .find(|it| (&it.key, &it.enforced, &it.audited) == (key, &enforced, &audited))
            {
                Some(block) => block.interfaces.extend(interfaces),
                None => {
                    let interfaces = interfaces.iter().copied().collect();
                    blocks.push(Block { key: key.clone(), enforced, audited, interfaces });
                }
            }
        }
    }
    blocks.sort_by(|a, b| b.key.cmp(&a.key));

    let policies = name_and_rank(&blocks, &pools)?;
    let peers =
        policies.iter().flat_map(|policy| &policy.spec.ingress).flat_map(|rule| rule.from.iter().flatten());
    let used = BTreeSet::from_iter(peers.filter_map(|peer| peer.address_set.as_deref()));
    let sets = Vec::from_iter(used.into_iter().filter_map(|name| Some(planner.sets.get(name)?.0.clone())));

    let interfaces = Vec::from_iter(alike.iter().map(|names| names[0]));
    for view in views {
        let converted = Converted::read(&policies, &sets, view)?;
        converted.compare((&originals, view), &planner.examples, &interfaces, filter_other_protocols)?;
    }
    Ok(Objects { sets, policies })
}

/// The interfaces, in groups that the same policies name.
fn alike_interfaces<'a>(policies: &[&'a Policy]) -> anyhow::Result<Vec<Vec<&'a str>>> {
    let mut named_by = BTreeMap::<&str, Vec<&str>>::new();
    for policy in policies {
        for interface in &policy.interfaces {
            let cannot = |reason| {
                format!("cannot convert policy {}: interface {} {reason}", policy.name, quoted(interface))
            };
            ensure!(interface != "lo", cannot("is loopback, which a NodeFirewallPolicy never filters"));
            ensure!(!interface.contains('*'), cannot("matches nothing today, but would become a pattern"));
            named_by.entry(interface).or_default().push(&policy.name);
        }
    }
    let mut alike = BTreeMap::<_, Vec<_>>::new();
    named_by.into_iter().for_each(|(interface, policies)| alike.entry(policies).or_default().push(interface));
    Ok(alike.into_values().collect())
}

/// `blocks` are in the order in which they are to be tried.
fn name_and_rank(blocks: &[Block<'_>], pools: &[Pool]) -> anyhow::Result<Vec<NodePolicy>> {
    let members = |block: &Block<'_>| Vec::from_iter(block.key.pools.iter().map(|index| &pools[*index]));
    // Each block's selector, and the ranks that it takes: those after the blocks that it can meet on an interface.
    let mut ranked = Vec::<(NodeSelector, std::ops::Range<usize>)>::new();
    for block in blocks {
        let selector =
            members(block).iter().fold(NodeSelector::default(), |all, pool| all.and(&pool.selector));
        let met = (blocks.iter().zip(&ranked)).filter(|(earlier, (theirs, _))| {
            theirs.may_overlap(&selector) && !earlier.interfaces.is_disjoint(&block.interfaces)
        });
        let start = met.map(|(_, (_, ranks))| ranks.end).max().unwrap_or_default();
        ranked.push((selector, start..start + block.enforced.len().max(block.audited.len())));
    }
    let ranks = ranked.iter().map(|(_, ranks)| ranks.end).max().unwrap_or_default();
    let first = (LAST_PRIORITY + 1)
        .checked_sub(ranks)
        .context("the policies would need more priorities than there are")?;

    let (mut policies, mut names) = (Vec::new(), HashSet::new());
    for (block, (_, ranks)) in blocks.iter().zip(ranked) {
        let subject = Subject {
            nodes: pools::joint_selector(&members(block)),
            interfaces: Some(block.interfaces.iter().map(ToString::to_string).collect()),
        };
        for (place, rank) in ranks.enumerate() {
            let priority = (first.min(FIRST_PRIORITY) + rank) as u16;
            let spec = |part: &Part| PolicySpec { priority, subject: subject.clone(), ..plan::spec(part) };
            let (enforced, audited) = (block.enforced.get(place), block.audited.get(place));
            let stem = stem(&members(block), &block.interfaces, enforced.or(audited));
            let name = enforced.map(|_| unused_name(&stem, &mut names));
            policies.extend(name.iter().zip(enforced).map(|(name, part)| NodePolicy::new(name, spec(part))));
            if audited != enforced {
                let stem = name.as_ref().map_or_else(|| stem.clone(), |name| format!("{name}-audit"));
                let spec = PolicySpec {
                    mode: Mode::Audit,
                    replaces: name,
                    ..spec(audited.unwrap_or(&Part::default()))
                };
                policies.push(NodePolicy::new(&unused_name(&stem, &mut names), spec));
            }
        }
    }
    Ok(policies)
}

/// A name from the part's origin or, where pools meet, from the first policy that each has on these interfaces.
fn stem(pools: &[&Pool], interfaces: &BTreeSet<&str>, part: Option<&Part>) -> String {
    let is_here = |policy: &&Policy| policy.interfaces.iter().any(|name| interfaces.contains(&**name));
    let firsts =
        pools.iter().rev().filter_map(|pool| pool.policies.iter().filter(is_here).min_by_key(|it| it.audit));
    let origin = part.and_then(|part| part.origin.as_deref()).filter(|_| pools.len() == 1);
    match &origin.map_or_else(|| Vec::from_iter(firsts.map(|policy| &*policy.name)), |name| vec![name])[..] {
        [only] if only.len() <= 200 => (*only).to_owned(),
        several => Vec::from_iter(several.iter().take(4).map(|name| shortened(name))).join("-and-"),
    }
}

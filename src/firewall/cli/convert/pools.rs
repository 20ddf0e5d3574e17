//! Policies by their selector, and the ways in which those can meet on a node.

use anyhow::ensure;
use ipnet::IpNet;
use k8s_openapi::apimachinery::pkg::apis::meta::v1::LabelSelector;

use crate::firewall::{
    api::Firewall,
    model::{Addresses, Labels, NodeSelector, Policy},
};

/// The most combinations of two or more selectors that are worked through for one interface.
const MAX_OVERLAPS: usize = 1_000;

/// The policies that have one selector.
pub struct Pool {
    pub selector: NodeSelector,
    /// As the first policy spells it.
    pub spelled: LabelSelector,
    pub policies: Vec<Policy>,
}

/// Pools that can select one node, and that all have rules for some source.
#[derive(Clone)]
pub struct Overlap {
    /// Their indexes, in ascending order.
    pub pools: Vec<usize>,
    pub selector: NodeSelector,
    /// The sources that they share.
    pub addresses: Addresses,
}

/// Groups valid policies. The pool with the broadest CIDR comes first.
pub fn pools(firewalls: &[&Firewall]) -> Vec<Pool> {
    let mut pools = Vec::<Pool>::new();
    for firewall in firewalls {
        let policy = Policy::read(firewall);
        let selector = policy.selector.clone().unwrap_or_default();
        let spelled = firewall.spec.node_selector.clone().unwrap_or_default();
        match pools.iter_mut().find(|pool| pool.selector == selector) {
            Some(pool) => pool.policies.push(policy),
            None => pools.push(Pool { selector, spelled, policies: vec![policy] }),
        }
    }
    pools.iter_mut().for_each(|pool| pool.policies.sort_by(|a, b| a.name.cmp(&b.name)));
    pools.sort_by_cached_key(|pool| {
        (pool.policies.iter().flat_map(cidrs).map(|cidr| cidr.prefix_len()).min(), pool.selector.to_string())
    });
    pools
}

fn cidrs(policy: &Policy) -> impl Iterator<Item = IpNet> {
    policy.entries.iter().flat_map(|entry| entry.cidrs.iter().copied())
}

/// The sources whose verdicts some policies can bear on.
pub fn sources<'a>(policies: impl Iterator<Item = &'a Policy>) -> Addresses {
    let all = Vec::from_iter(policies.flat_map(cidrs));
    if all.iter().any(|cidr| cidr.prefix_len() == 0) {
        Addresses::everything()
    } else {
        all.into_iter().collect()
    }
}

/// Every set of pools that can be just those that bear on one packet, smallest first. `sources` has each pool's. With
/// `nodes`, pools meet only where they do on one of those.
pub fn overlaps(pools: &[Pool], sources: &[Addresses], nodes: &[Labels]) -> anyhow::Result<Vec<Overlap>> {
    let examples = Vec::from_iter(pools.iter().map(|pool| pool.selector.example()));
    let outside = Vec::from_iter(sources.iter().map(Addresses::complement));
    let alone = |index: usize| Overlap {
        pools: vec![index],
        selector: pools[index].selector.clone(),
        addresses: sources[index].clone(),
    };
    let mut all = Vec::from_iter((0..pools.len()).filter(|index| !sources[*index].is_empty()).map(alone));
    let (singles, mut next) = (all.len(), 0);
    while let Some(overlap) = all.get(next).cloned() {
        next += 1;
        for index in overlap.pools.last().map_or(0, |last| last + 1)..pools.len() {
            if !overlap.selector.may_overlap(&pools[index].selector)
                || !overlap.addresses.overlaps(&sources[index])
            {
                continue;
            }
            let selector = overlap.selector.and(&pools[index].selector);
            if nodes.is_empty() || nodes.iter().chain(&examples).any(|labels| selector.matches(labels)) {
                let addresses = overlap.addresses.clone().without(&outside[index]);
                all.push(Overlap { pools: [&overlap.pools[..], &[index]].concat(), selector, addresses });
            }
            ensure!(
                all.len() <= singles + MAX_OVERLAPS,
                "the policies' selectors can meet on a node in more than {MAX_OVERLAPS} ways; add the output of \
                 `kubectl get nodes -o yaml` to convert for the ways in which they do"
            );
        }
    }
    let always_joins = |overlap: &Overlap, index: usize| {
        !overlap.pools.contains(&index)
            && overlap.selector.implies(&pools[index].selector)
            && !overlap.addresses.overlaps(&outside[index])
    };
    all.retain(|overlap| !(0..pools.len()).any(|index| always_joins(overlap, index)));
    Ok(all)
}

/// A selector for the nodes that are in all of some pools.
pub fn joint_selector(pools: &[&Pool]) -> LabelSelector {
    let is_implied = |pool: &Pool| {
        pools.iter().any(|it| it.selector != pool.selector && it.selector.implies(&pool.selector))
    };
    let mut joint = LabelSelector::default();
    for LabelSelector { match_labels, match_expressions } in
        pools.iter().filter(|it| !is_implied(it)).map(|it| it.spelled.clone())
    {
        match_labels.into_iter().for_each(|labels| joint.match_labels.get_or_insert_default().extend(labels));
        match_expressions
            .into_iter()
            .for_each(|more| joint.match_expressions.get_or_insert_default().extend(more));
    }
    joint
}

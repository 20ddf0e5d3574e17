//! What a policy would change on each kind of node and interface that it applies to.

use std::{
    collections::{BTreeSet, HashSet},
    sync::Arc,
};

use super::{
    candidate::Candidate,
    cluster::{Cluster, Group, Members, is_control_plane},
    nearby::Nearby,
};
use crate::firewall::{
    compile::{Change, changes},
    merge::{Interfaces, MAIN_INTERFACE, NodeGroup},
    model::{AnyRule, BoundPolicy, Budget, Match, NodeRules, NodeSelector, Packet, Tiers, merge_interface},
};

/// The most combinations of other policies that one is tried with.
const MAX_PREVIEWS: usize = 256;
/// The most networks and rules in all of them together.
const MAX_ITEMS: usize = 500_000;

pub struct Preview<'a> {
    pub nodes: &'a NodeGroup,
    /// Whether these policies are bound to meet, and not only if a node gets the labels of all.
    pub is_certain: bool,
    pub is_control_plane: bool,
    /// The rules with the policy, on the one interface [`MAIN_INTERFACE`].
    pub after: Tiers,
    pub changes: Vec<Change>,
    filter_other_protocols: bool,
}

/// There was too much to try it all.
pub struct Incomplete;

impl Preview<'_> {
    /// The rule that would decide a packet.
    pub fn decide(&self, packet: Packet) -> Option<AnyRule> {
        self.after.decide(MAIN_INTERFACE, packet, self.filter_other_protocols).rule
    }

    /// Whether one of its rules is for certain protocols only.
    pub fn names_protocols(&self, rule: &AnyRule) -> bool {
        match rule {
            AnyRule::Merged(rule) => rule.matcher != Match::Any,
            AnyRule::Named(named) => (self.after.policy(&named.policy).into_iter())
                .flat_map(|policy| policy.all_rules())
                .any(|rule| rule.named == *named && rule.protocols.is_some()),
        }
    }
}

/// Shows `visit` what `after` changes, coming from `before` or from no such policy. That includes the nodes and
/// interfaces that it leaves.
pub fn for_each(
    cluster: &Cluster,
    nearby: &Nearby,
    (before, after): (Option<&Candidate>, &Candidate),
    mut visit: impl FnMut(&Preview<'_>),
) -> Result<(), Incomplete> {
    let mut groups = Vec::from_iter(cluster.groups.iter().filter_map(|group| {
        let [before, after] =
            [before, Some(after)].map(|it| it.filter(|it| it.selector().matches(&group.nodes.node.labels)));
        let selector = after.or(before)?.selector();
        Some((group, [before, after], selector, cluster.is_certain(group, selector)))
    }));
    groups.sort_by_key(|(.., is_certain)| !is_certain);

    let (mut seen, mut items) = (HashSet::new(), 0);
    for (group, versions, selector, is_certain) in groups {
        let is_control_plane = has_control_plane(cluster, group, selector);
        for interface in interfaces_of_either(nearby, group, versions) {
            let members = members(nearby, group, &interface);
            let [before, after] = versions.map(|it| it.filter(|it| is_on(it, &interface)));
            if !seen.insert((members.clone(), is_control_plane, before.is_some(), after.is_some())) {
                continue;
            }
            if seen.len() > MAX_PREVIEWS || items > MAX_ITEMS {
                // Nodes that may never exist are not worth a warning.
                return if is_certain { Err(Incomplete) } else { Ok(()) };
            }
            let (old, new) = (tiers(nearby, &members, before)?, tiers(nearby, &members, after)?);
            items += size(&old).max(size(&new));
            let filter_other_protocols = cluster.fleet.filter_other_protocols;
            let changes = changes([&old, &new].map(|it| (it, filter_other_protocols)), MAIN_INTERFACE)
                .map_err(|_| Incomplete)?;
            visit(&Preview {
                nodes: &group.nodes,
                is_certain,
                is_control_plane,
                after: new,
                changes,
                filter_other_protocols,
            });
        }
    }
    Ok(())
}

/// Where no node is known, a policy for all of them is taken to be on the control plane too.
fn has_control_plane(cluster: &Cluster, group: &Group, selector: &NodeSelector) -> bool {
    let is_for_all = group.nodes.node.is_imagined && *selector == NodeSelector::default();
    is_for_all && cluster.groups.iter().all(|it| it.nodes.node.is_imagined)
        || group.nodes.names.iter().any(|name| is_control_plane(&cluster.fleet.nodes[name].labels))
}

fn applies(policy: &BoundPolicy, interface: &str) -> bool {
    !Interfaces::from_iter([interface.to_owned()]).of(&policy.policy).is_empty()
}

fn is_on(candidate: &Candidate, interface: &str) -> bool {
    match candidate {
        Candidate::Firewall(it) => it.policy.interfaces.contains(interface),
        Candidate::Ordered(it) => applies(&it.bound, interface),
    }
}

fn interfaces_of_either(
    nearby: &Nearby,
    group: &Group,
    versions: [Option<&Candidate>; 2],
) -> BTreeSet<String> {
    let [mut old, new] = versions.map(|it| it.map(|it| interfaces(nearby, group, it)).unwrap_or_default());
    // A version that names its interfaces is taken to name the main one too.
    let was_on_main =
        matches!(versions[0], Some(Candidate::Ordered(it)) if it.bound.policy.interfaces.is_none());
    if was_on_main && !new.is_empty() {
        old.clear();
    }
    &old | &new
}

/// Those of the candidate's interfaces that some policy names. If others name any, a main interface is one of those.
fn interfaces(nearby: &Nearby, group: &Group, candidate: &Candidate) -> BTreeSet<String> {
    let ours = match candidate {
        Candidate::Firewall(it) => return it.policy.interfaces.clone(),
        Candidate::Ordered(it) => &it.bound,
    };
    let ordered = group.members.ordered.iter().filter_map(|i| nearby.ordered[*i].as_ref()).chain([ours]);
    let patterns = ordered.filter_map(|it| it.policy.interfaces.as_ref()).flat_map(|it| it.iter());
    let names = group
        .members
        .policies
        .iter()
        .filter_map(|i| nearby.policies[*i].as_ref())
        .flat_map(|it| &it.interfaces);
    let named = Interfaces::from_iter(BTreeSet::from_iter(names.chain(patterns)).into_iter().cloned())
        .of(&ours.policy);
    if named.is_empty() && ours.policy.interfaces.is_none() {
        [MAIN_INTERFACE.to_owned()].into()
    } else {
        named
    }
}

fn members(nearby: &Nearby, group: &Group, interface: &str) -> Members {
    let Members { policies, ordered } = &group.members;
    let has_policy =
        |i: &usize| nearby.policies[*i].as_ref().is_some_and(|it| it.interfaces.contains(interface));
    let has_ordered = |i: &usize| nearby.ordered[*i].as_ref().is_some_and(|it| applies(it, interface));
    Members {
        policies: policies.iter().copied().filter(has_policy).collect(),
        ordered: ordered.iter().copied().filter(has_ordered).collect(),
    }
}

fn tiers(nearby: &Nearby, members: &Members, candidate: Option<&Candidate>) -> Result<Tiers, Incomplete> {
    let mut policies = Vec::from_iter(members.policies.iter().filter_map(|i| nearby.policies[*i].as_ref()));
    let mut ordered = Vec::from_iter(members.ordered.iter().filter_map(|i| nearby.ordered[*i].as_ref()));
    match candidate {
        Some(Candidate::Firewall(it)) => policies.push(&it.policy),
        Some(Candidate::Ordered(it)) => ordered.push(&it.bound),
        None => {}
    }
    let (merged, _) = merge_interface(policies, &mut Budget::default()).map_err(|_| Incomplete)?;
    let merged = NodeRules { interfaces: [(MAIN_INTERFACE.to_owned(), merged)].into() };
    let place = |policy: &BoundPolicy| {
        Arc::new(BoundPolicy { interfaces: [MAIN_INTERFACE.to_owned()].into(), ..policy.clone() })
    };
    Ok(Tiers::new(merged.into(), ordered.into_iter().map(place).collect()))
}

fn size(tiers: &Tiers) -> usize {
    let merged = tiers.merged.interfaces.values().map(|rules| rules.cidr_count() + rules.all().count());
    let lists = tiers.ordered().iter().flat_map(|it| it.lists.values()).map(|list| list.addresses.len());
    merged.chain(lists).chain(tiers.ordered().iter().map(|it| it.all_rules().count())).sum()
}

//! Cuts the other policies down to what can bear on one, so that a review's cost follows that policy's size.
//!
//! Of a long list, it keeps what holds the policy's addresses or a landmark, and a sample of what lies inside them.

use std::sync::Arc;

use ipnet::IpNet;

use super::{candidate::Candidate, cluster::Cluster};
use crate::firewall::model::{
    Addresses, BoundPolicy, Direction, Family, Mode, NodeSelector, OrderedRule, Policy, PolicyEntry,
    Protocol, enclosing,
};

/// How many items of a long list are kept inside one range of the policy's addresses.
const SAMPLE: usize = 32;

/// The enforced policies other than the candidate, in the fleet's order. Those that do not bear on it are absent.
pub struct Nearby {
    pub policies: Vec<Option<Policy>>,
    pub ordered: Vec<Option<BoundPolicy>>,
}

impl Nearby {
    /// `versions` are of one policy, the newest first.
    pub fn new(cluster: &Cluster, versions: &[&Candidate]) -> Self {
        let (focus, ours) = (Focus::new(cluster, versions), versions[0]);
        let overlaps = |theirs: &NodeSelector| versions.iter().any(|it| theirs.may_overlap(it.selector()));
        let policy = |other: &Arc<Policy>| {
            let is_ours = matches!(ours, Candidate::Firewall(it) if it.policy.name == other.name);
            let may_meet = other.selector.as_ref().is_some_and(overlaps);
            (may_meet && !is_ours && !other.audit).then(|| focus.policy(other)).flatten()
        };
        let ordered = |index: usize| {
            let other = &cluster.fleet.ordered[index];
            let is_ours = matches!(ours, Candidate::Ordered(it) if it.displaces(other));
            let may_meet = overlaps(&other.selector);
            (may_meet && !is_ours && other.mode == Mode::Enforce)
                .then(|| focus.ordered(cluster.bound(index)))
                .flatten()
        };
        Self {
            policies: cluster.fleet.policies.iter().map(policy).collect(),
            ordered: (0..cluster.fleet.ordered.len()).map(ordered).collect(),
        }
    }
}

/// The packets whose verdict a policy could change, or more.
struct Focus {
    remote: Addresses,
    /// Those among `remote`.
    landmarks: Addresses,
    /// An absent protocol is any.
    services: Vec<(Direction, Option<Protocol>)>,
}

impl Focus {
    fn new(cluster: &Cluster, versions: &[&Candidate]) -> Self {
        let (mut lists, mut services) = (Vec::<Arc<Addresses>>::new(), Vec::new());
        for version in versions {
            match version {
                Candidate::Firewall(it) => {
                    // A /0 can cover both families, and any CIDR hides all the rules of broader ones.
                    let cidrs = it.entries_of.keys().copied();
                    let has_default = cidrs.clone().any(|cidr| cidr.prefix_len() == 0);
                    lists.push(Arc::new(if has_default { Addresses::everything() } else { cidrs.collect() }));
                    services.push((Direction::Ingress, None));
                }
                Candidate::Ordered(it) => {
                    for rule in it.bound.all_rules() {
                        match &rule.remote {
                            Some(peers) => lists.extend(it.bound.addresses(peers).cloned()),
                            None => lists.push(Addresses::everything().into()),
                        }
                        services.extend(services_of(rule));
                    }
                }
            }
        }
        lists.sort_by_key(Arc::as_ptr);
        lists.dedup_by_key(|list| Arc::as_ptr(list));
        let remote = Addresses::union(lists.iter().map(|list| &**list));
        let landmarks = cluster.landmarks.all().filter(|it| remote.contains(*it)).map(IpNet::from).collect();
        Self { remote, landmarks, services }
    }

    fn policy(&self, other: &Policy) -> Option<Policy> {
        let entry = |entry: &PolicyEntry| {
            let cidrs = self.cidrs(&entry.cidrs);
            (!cidrs.is_empty()).then(|| PolicyEntry { cidrs, rules: entry.rules.clone() })
        };
        let entries: Vec<_> = other.entries.iter().filter_map(entry).collect();
        (!entries.is_empty()).then(|| Policy {
            name: other.name.clone(),
            uid: String::new(),
            wildcards: Vec::new(),
            selector: other.selector.clone(),
            interfaces: other.interfaces.clone(),
            entries,
            errors: Vec::new(),
            ..*other
        })
    }

    fn cidrs(&self, sorted: &[IpNet]) -> Vec<IpNet> {
        if self.is_short(sorted.len()) {
            return sorted
                .iter()
                .copied()
                .filter(|cidr| cidr.prefix_len() == 0 || self.remote.meets(*cidr))
                .collect();
        }
        let mut kept = Vec::new();
        for (family, first, last) in self.ranges() {
            let start = family.address(first);
            kept.extend(enclosing(start.into()).filter(|cidr| sorted.binary_search(cidr).is_ok()));
            let inside = &sorted[sorted.partition_point(|cidr| cidr.addr() < start)..];
            kept.extend(inside.iter().take(SAMPLE).take_while(|cidr| cidr.addr() <= family.address(last)));
        }
        kept.sort_unstable();
        kept.dedup();
        kept
    }

    fn ordered(&self, other: &BoundPolicy) -> Option<BoundPolicy> {
        let bears = |rule: &OrderedRule| {
            let meets = |(direction, theirs): (Direction, Option<Protocol>)| {
                let mut ours = self.services.iter().filter(|it| it.0 == direction);
                ours.any(|(_, ours)| ours.zip(theirs).is_none_or(|(ours, theirs)| ours.may_overlap(theirs)))
            };
            services_of(rule).any(meets)
                && rule
                    .remote
                    .as_ref()
                    .is_none_or(|peers| other.addresses(peers).any(|it| it.overlaps(&self.remote)))
        };
        if !other.all_rules().any(bears) {
            return None;
        }
        let mut near = other.clone();
        near.absent.extend(
            other.policy.rules.iter().enumerate().filter(|(_, rule)| !bears(rule)).map(|(index, _)| index),
        );
        // The focus says nothing of local addresses.
        let has_local_list = near.all_rules().any(|rule| rule.local.is_some());
        for list in near.lists.values_mut().filter(|it| !has_local_list && !self.is_short(it.addresses.len()))
        {
            list.addresses = self.sample(&list.addresses).into();
        }
        Some(near)
    }

    fn sample(&self, list: &Addresses) -> Addresses {
        Addresses::from_ranges(self.ranges().flat_map(|(family, first, last)| {
            let ranges = list.ranges(family);
            let met =
                ranges[ranges.partition_point(|it| it.1 < first)..].iter().take_while(move |it| it.0 <= last);
            met.take(SAMPLE).map(move |it| (family, it.0, it.1))
        }))
    }

    /// Whether it is quicker to go through a list than to search it.
    fn is_short(&self, length: usize) -> bool {
        length <= SAMPLE * (self.remote.len() + 8)
    }

    fn ranges(&self) -> impl Iterator<Item = (Family, u128, u128)> {
        let hosts = self
            .landmarks
            .all_ranges()
            .flat_map(|(family, first, last)| (first..=last).map(move |it| (family, it, it)));
        self.remote.all_ranges().chain(hosts)
    }
}

fn services_of(rule: &OrderedRule) -> impl Iterator<Item = (Direction, Option<Protocol>)> {
    let listed = rule.protocols.iter().flatten().copied().map(Some);
    listed.chain(rule.protocols.is_none().then_some(None)).map(|protocol| (rule.direction(), protocol))
}

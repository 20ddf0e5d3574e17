//! An ordered policy, with what it means on one node at one time.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use k8s_openapi::jiff::Timestamp;

use super::{
    Addresses, Direction, ListName, OrderedPolicy, OrderedRule, Packet, Peer, RuleAction, Version, short_hash,
};

/// The contents of a list that a policy refers to.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Listed {
    pub addresses: Arc<Addresses>,
    /// Of a set, its UID and generation.
    pub version: String,
}

impl Listed {
    pub fn version_of(set: &Version) -> String {
        format!("{}/{}", set.uid, set.generation)
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct BoundPolicy {
    pub policy: Arc<OrderedPolicy>,
    /// One that is not here counts as empty.
    pub lists: BTreeMap<ListName, Listed>,
    pub interfaces: BTreeSet<String>,
    /// The indexes of the rules that count as absent.
    pub absent: BTreeSet<usize>,
}

/// What an agent reports for one generation of a policy, with its sets at these versions. Agents and operators of
/// different releases compare it, so it never changes.
pub fn revision(policy: &OrderedPolicy, version_of_set: impl Fn(&str) -> Option<String>) -> String {
    let sets = policy.sets().map(|name| version_of_set(name).unwrap_or_default());
    let parts: Vec<_> = [Listed::version_of(&policy.version)].into_iter().chain(sets).collect();
    short_hash(parts.join(" ").as_bytes(), 5)
}

impl BoundPolicy {
    /// With no lists and no interfaces yet.
    pub fn new(policy: Arc<OrderedPolicy>) -> Self {
        Self { policy, lists: BTreeMap::new(), interfaces: BTreeSet::new(), absent: BTreeSet::new() }
    }

    pub fn name(&self) -> &Arc<str> {
        self.policy.name()
    }

    pub fn revision(&self) -> String {
        revision(&self.policy, |name| Some(self.lists.get(&ListName::Set(name.into()))?.version.clone()))
    }

    /// Whether it has every list that it refers to.
    pub fn is_whole(&self) -> bool {
        self.policy.lists.iter().all(|name| self.lists.contains_key(name))
    }

    /// Without the rules that have expired by then.
    #[must_use]
    pub fn as_of(self, now: Timestamp) -> Self {
        let rules = self.policy.rules.iter().enumerate();
        let absent = rules
            .filter(|(_, rule)| rule.expires.is_some_and(|at| at <= now))
            .map(|(index, _)| index)
            .collect();
        Self { absent, ..self }
    }

    /// The rules that count, of both directions.
    pub fn all_rules(&self) -> impl Iterator<Item = &OrderedRule> {
        self.policy
            .rules
            .iter()
            .enumerate()
            .filter(|(index, _)| !self.absent.contains(index))
            .map(|(_, rule)| rule)
    }

    pub fn rules(&self, direction: Direction) -> impl Iterator<Item = &OrderedRule> {
        self.all_rules().filter(move |rule| rule.direction() == direction)
    }

    pub fn addresses<'a>(&'a self, peers: &'a [Peer]) -> impl Iterator<Item = &'a Arc<Addresses>> {
        peers.iter().filter_map(|peer| match peer {
            Peer::Networks(networks) => Some(networks),
            Peer::List(name) => self.lists.get(name).map(|list| &list.addresses),
        })
    }

    /// The address lists of its rules, some of them repeatedly.
    pub fn all_addresses(&self) -> impl Iterator<Item = &Arc<Addresses>> {
        self.all_rules()
            .flat_map(|rule| rule.remote.iter().chain(&rule.local))
            .flat_map(|peers| self.addresses(peers))
    }

    pub fn matches(&self, rule: &OrderedRule, packet: Packet) -> bool {
        let has = |peers: &Option<Vec<Peer>>, address| {
            peers.as_ref().is_none_or(|peers| self.addresses(peers).any(|list| list.contains(address)))
        };
        let is_named = match &rule.protocols {
            Some(listed) => listed.iter().any(|it| it.matches(packet.family(), packet.traffic)),
            None => !(rule.named.action == RuleAction::Deny && packet.is_upkeep()),
        };
        let spares = || {
            packet
                .error_type()
                .map_or(rule.named.allow_replies, |kind| rule.spares_error(packet.family(), kind))
        };
        rule.direction() == packet.direction
            && is_named
            && !(packet.answers() && spares())
            && has(&rule.remote, packet.remote)
            && has(&rule.local, packet.local)
    }
}

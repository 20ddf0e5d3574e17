//! The warnings that only a NodeFirewallPolicy can get.

use super::{
    candidate::OrderedCandidate,
    cluster::Cluster,
    findings::{Findings, Topic},
    nearby::Nearby,
};
use crate::firewall::model::{
    Addresses, AnyRule, BoundPolicy, ListName, OrderedRule, Peer, Protocol, RuleAction,
};

/// What it refers to that is not there.
pub fn references(cluster: &Cluster, ours: &OrderedCandidate, findings: &mut Findings) {
    let policy = &ours.bound.policy;
    for rule in &policy.rules {
        for peer in rule.remote.iter().chain(&rule.local).flatten() {
            match peer {
                Peer::List(ListName::Set(name)) if !cluster.fleet.sets.contains_key(name) => {
                    let message = format!(
                        "there is no valid AddressSet {name}; until there is, a node keeps this policy's last version, or takes the set as empty"
                    );
                    findings.warn(Topic::MissingSet, rule.path(), message);
                }
                Peer::List(list @ ListName::Nodes(text))
                    if cluster.lacks_nodes_for(&policy.node_peers[text]) =>
                {
                    findings.warn(Topic::NoNodes, rule.path(), format!("there are no {list} at present"));
                }
                _ => {}
            }
        }
    }
    if let Some(name) =
        ours.replaces.as_deref().filter(|name| cluster.fleet.ordered.iter().all(|it| **it.name() != **name))
    {
        findings.warn(
            Topic::Replaces,
            "spec.replaces",
            format!("there is no NodeFirewallPolicy {name}, so nothing is replaced"),
        );
    }
}

/// Rules all of whose packets one earlier rule takes, on every node and interface.
pub fn dead_rules(nearby: &Nearby, ours: &OrderedCandidate, findings: &mut Findings) {
    let (ours, policy) = (&ours.bound, &ours.bound.policy);
    let precedes = |other: &&BoundPolicy| {
        let other = &other.policy;
        other.rank() < policy.rank()
            && policy.selector.implies(&other.selector)
            && other.interfaces == policy.interfaces
    };
    let mut earlier: Vec<_> = (nearby.ordered.iter().flatten().filter(precedes))
        .flat_map(|other| {
            other
                .all_rules()
                .filter(|rule| rule.named.action != RuleAction::Pass || other.policy.tier == policy.tier)
        })
        .collect();
    for rule in ours.all_rules() {
        if let Some(first) = earlier.iter().find(|first| shadows(first, rule)) {
            let message = format!("never applies: it is shadowed by {}", AnyRule::Named(first.named.clone()));
            findings.warn(Topic::DeadRule, rule.path(), message);
        }
        earlier.push(rule);
    }
}

fn shadows(first: &OrderedRule, second: &OrderedRule) -> bool {
    let denies = |rule: &OrderedRule| rule.named.action == RuleAction::Deny;
    // Replies and a host's upkeep get past some Deny rules, and then meet a stricter one.
    let is_stricter = denies(first)
        && denies(second)
        && (first.named.allow_replies && !second.named.allow_replies
            || first.protocols.is_none() && second.protocols.is_some());
    let has_protocols = || match (&first.protocols, &second.protocols) {
        (Some(wide), Some(narrow)) => {
            narrow.iter().all(|narrow| wide.iter().any(|wide| includes(*wide, *narrow)))
        }
        (wide, _) => wide.is_none(),
    };
    let has_peers = |wide: &Option<Vec<Peer>>, narrow: &Option<Vec<Peer>>| match (wide, narrow) {
        (Some(wide), Some(narrow)) => {
            // Lists change, so only networks that are written out show a rule to be dead.
            let is_covered = |peer: &Peer| match peer {
                Peer::Networks(narrow) => {
                    wide.iter().any(|it| matches!(it, Peer::Networks(wide) if covers(wide, narrow)))
                }
                Peer::List(name) => wide.iter().any(|it| matches!(it, Peer::List(same) if same == name)),
            };
            narrow.iter().all(is_covered)
        }
        (wide, _) => wide.is_none(),
    };
    first.direction() == second.direction()
        && first.expires.is_none()
        && !is_stricter
        && has_protocols()
        && has_peers(&first.remote, &second.remote)
        && has_peers(&first.local, &second.local)
}

fn includes(wide: Protocol, narrow: Protocol) -> bool {
    match (wide, narrow) {
        (Protocol::Ports(ours, wide), Protocol::Ports(theirs, narrow)) => {
            ours == theirs && wide.contains(narrow.first) && wide.contains(narrow.last)
        }
        (
            Protocol::Icmp { family, kind, code },
            Protocol::Icmp { family: of, kind: its_kind, code: its_code },
        ) => family == of && (kind.is_none() || kind == its_kind) && (code.is_none() || code == its_code),
        (Protocol::Ip(_), _) => wide.may_overlap(narrow),
        _ => false,
    }
}

fn covers(wide: &Addresses, narrow: &Addresses) -> bool {
    narrow.all_ranges().all(|(family, first, last)| {
        let ranges = wide.ranges(family);
        ranges.get(ranges.partition_point(|it| it.1 < first)).is_some_and(|it| it.0 <= first && last <= it.1)
    })
}

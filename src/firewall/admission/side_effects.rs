//! What a policy does to the rules of other policies.

use std::net::IpAddr;

use ipnet::IpNet;

use super::{
    FAILSAFE_PORTS,
    candidate::{Candidate, OrderedCandidate},
    findings::{Findings, Topic},
    preview::Preview,
};
use crate::firewall::{
    compile::{Change, Effect, Scope},
    model::{Action, AnyRule, Match, OrderedRule, Packet, Peer, PortRange, Protocol, RuleAction, Traffic},
};
use crate::support::quote::name_some;

pub fn review(candidate: &Candidate, preview: &Preview<'_>, findings: &mut Findings) {
    let place = match &preview.nodes.node {
        node if node.is_imagined && node.labels.is_empty() => String::new(),
        _ => format!(" on {}", name_some(preview.nodes.names.iter().map(String::as_str))),
    };
    for change in preview.changes.iter().filter(|change| change.scope != Scope::Replies) {
        let (Some(theirs), Some((family, first, _))) = (&change.before, change.remote.all_ranges().next())
        else {
            continue;
        };
        let (remote, source) = (&change.remote, family.address(first));
        let ours = change.after.as_ref().filter(|rule| candidate.owns(rule));
        let field = || candidate.blame(ours, source);
        match (change.effect, ours, candidate) {
            (Effect::Opens, None, Candidate::Firewall(_)) => {
                let message = format!(
                    "{remote} escapes {theirs}{place}, as only the longest matching CIDR applies. That opens {}; repeat the rule here",
                    opened(change, source)
                );
                findings.warn(Topic::Escape, field(), message);
            }
            (Effect::Closes, Some(ours), _) if !is_aimed(candidate, ours, change, source) => {
                let way = if change.direction.is_ingress() { "from" } else { "to" };
                let message = format!(
                    "closes {} {way} {remote}{place}, which {theirs} allows; narrow this Deny, or allow that first",
                    change.services
                );
                findings.warn(Topic::Override, field(), message);
            }
            _ => {}
        }
    }
}

/// The services, and by name those that run a node.
fn opened(change: &Change, source: IpAddr) -> String {
    let is_opened =
        |transport, port| change.services.has(Packet::arriving(source, Traffic::Port(transport, port)));
    let mut names = Vec::from_iter(FAILSAFE_PORTS.iter().filter(|it| is_opened(it.0, it.1)).map(|it| it.2));
    names.dedup();
    let among = if names.is_empty() { String::new() } else { format!(" (with {})", names.join(", ")) };
    format!("{}{among}", change.services)
}

/// Whether a Deny is meant for just this traffic: it names the service, or is a block list of certain addresses. A Deny
/// of the rest, for all addresses or after an Accept for the same ones, is neither.
fn is_aimed(candidate: &Candidate, deny: &AnyRule, change: &Change, source: IpAddr) -> bool {
    let is_most = |ports: PortRange| ports.last - ports.first > u16::MAX / 2;
    match (candidate, deny) {
        (Candidate::Firewall(ours), AnyRule::Merged(deny)) => {
            let is_block_list = |(cidr, entries): (IpNet, &[usize])| {
                let mut rules = entries.iter().flat_map(|i| &ours.policy.entries[*i].rules);
                cidr.prefix_len() > 0 && rules.all(|rule| rule.action == Action::Deny)
            };
            let is_wide = deny.matcher == Match::Any
                || matches!(deny.matcher, Match::Ports(_, ports) if is_most(ports));
            !is_wide || ours.entries_for(source).is_some_and(is_block_list)
        }
        (Candidate::Ordered(OrderedCandidate { bound, .. }), AnyRule::Named(named)) => {
            let Some(deny) = bound.all_rules().find(|rule| rule.named == *named) else { return false };
            let accepts_them = |rule: &OrderedRule| {
                let has_them =
                    |peers: &Vec<Peer>| bound.addresses(peers).any(|it| it.overlaps(&change.remote));
                rule.named.action == RuleAction::Accept && rule.remote.as_ref().is_none_or(has_them)
            };
            let is_wide = |listed: &Vec<Protocol>| {
                listed.iter().any(|it| matches!(*it, Protocol::Ports(_, ports) if is_most(ports)))
            };
            !deny.protocols.as_ref().is_none_or(is_wide)
                || deny.remote.is_some() && !bound.rules(named.direction).any(accepts_them)
        }
        _ => false,
    }
}

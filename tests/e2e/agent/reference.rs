//! The manual's verdicts, written as naively as possible. It shares no logic with the parser or compiler.

use std::net::IpAddr;

use ipnet::IpNet;
use kubecast::firewall::model::{Action, Match, Rule, RuleSet, Transport};

use super::frames::{Described, Fragment, ICMP, ICMPV6, SCTP, TCP, UDP};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Decider<'a> {
    Rule(&'a Rule),
    Defect(&'static str),
}

impl Decider<'_> {
    pub fn drops(self) -> bool {
        !matches!(self, Self::Rule(Rule { action: Action::Allow, .. }))
    }
}

/// What decides a packet, and what would drop it if audited policies were enforced.
pub fn judge<'a>(
    sources: &'a [(IpNet, RuleSet)],
    packet: &Described,
    is_reply: bool,
    filter_other: bool,
) -> (Option<Decider<'a>>, Option<Decider<'a>>) {
    let sets: Vec<&RuleSet> = if packet.vlan_tags > 2 {
        sources.iter().map(|(_, set)| set).collect()
    } else {
        longest_prefix(sources, packet.source).into_iter().collect()
    };
    let enforced =
        first_match(sets.iter().flat_map(|set| &set.enforced).collect(), packet, is_reply, filter_other);
    if enforced.is_some_and(Decider::drops) {
        return (enforced, None);
    }
    let trial =
        first_match(sets.iter().flat_map(|set| set.with_audit()).collect(), packet, is_reply, filter_other);
    (enforced, trial.filter(|by| by.drops() && !matches!(by, Decider::Rule(Rule { audit: false, .. }))))
}

fn longest_prefix(sources: &[(IpNet, RuleSet)], source: IpAddr) -> Option<&RuleSet> {
    let own =
        sources.iter().filter(|(cidr, _)| cidr.contains(&source)).max_by_key(|(cidr, _)| cidr.prefix_len());
    own.or(sources.iter().find(|(cidr, _)| cidr.prefix_len() == 0)).map(|(_, set)| set)
}

fn first_match<'a>(
    rules: Vec<&'a Rule>,
    packet: &Described,
    is_reply: bool,
    filter_other: bool,
) -> Option<Decider<'a>> {
    let nameable = [TCP, UDP, SCTP, ICMP, ICMPV6].contains(&packet.protocol);
    if let Some(defect) = defect(packet, nameable) {
        return rules.iter().any(|rule| rule.action == Action::Deny).then_some(Decider::Defect(defect));
    }
    let v4 = packet.source.is_ipv4();
    for rule in rules {
        if rule.allow_replies && (is_reply || packet.fragment == Fragment::Later) {
            continue;
        }
        let icmp = |kind, code| packet.port.to_be_bytes() == [kind, code];
        let (same_protocol, same_port) = match rule.matcher {
            Match::Any if nameable || filter_other => return Some(Decider::Rule(rule)),
            Match::Any => continue,
            Match::Ports(Transport::Tcp, ports) => (packet.protocol == TCP, ports.contains(packet.port)),
            Match::Ports(Transport::Udp, ports) => (packet.protocol == UDP, ports.contains(packet.port)),
            Match::Ports(Transport::Sctp, ports) => (packet.protocol == SCTP, ports.contains(packet.port)),
            Match::Icmp { kind, code } => (v4 && packet.protocol == ICMP, icmp(kind, code)),
            Match::Icmpv6 { kind, code } => (!v4 && packet.protocol == ICMPV6, icmp(kind, code)),
        };
        if packet.fragment == Fragment::Later {
            if same_protocol && rule.action == Action::Allow {
                return None;
            }
        } else if same_protocol && same_port {
            return Some(Decider::Rule(rule));
        }
    }
    None
}

pub fn defect(packet: &Described, nameable: bool) -> Option<&'static str> {
    let extension_headers = packet.extras + usize::from(packet.fragment != Fragment::Whole);
    if packet.vlan_tags > 2 {
        Some("vlan_depth")
    } else if packet.source.is_ipv6() && extension_headers > 8 {
        Some("extension_headers")
    } else if packet.cut_short && nameable && packet.fragment != Fragment::Later {
        Some("short_transport_header")
    } else {
        None
    }
}

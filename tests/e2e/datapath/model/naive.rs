//! The manual's verdicts, by trying one rule after another. It uses nothing of the product.

use std::net::IpAddr;

use super::{
    probe::Probe,
    rules::{Action, Peer, Policy, Protocol, Rule, Tier},
};
use crate::agent::{
    frames::{ACK, Described, Fragment, ICMP, ICMPV6, SCTP, SYN, TCP, UDP},
    reference::defect,
};

pub struct Model {
    pub policies: Vec<Policy>,
    pub filter_other_protocols: bool,
}

/// Which policies count.
#[derive(Clone, Copy, PartialEq)]
enum World {
    Enforced,
    /// The audited ones too, less those that they replace.
    Trial,
}

#[derive(Clone, Copy, Debug)]
pub enum Decider<'a> {
    Nothing,
    Rule(&'a Rule),
    Defect(&'static str),
}

impl<'a> Decider<'a> {
    pub fn drops(self) -> bool {
        matches!(self, Self::Defect(_) | Self::Rule(Rule { action: Action::Deny, .. }))
    }

    pub fn rule(self) -> Option<&'a Rule> {
        if let Self::Rule(rule) = self { Some(rule) } else { None }
    }

    pub fn id(self) -> &'a str {
        match self {
            Self::Nothing => "(none)",
            Self::Rule(rule) => &rule.id,
            Self::Defect(name) => name,
        }
    }
}

#[derive(Debug)]
pub struct Expected<'a> {
    pub decider: Decider<'a>,
    /// The Pass rules on the way.
    pub passes: Vec<&'a Rule>,
    /// What would give the opposite verdict in the trial.
    pub audited: Option<Decider<'a>>,
    pub is_reply: bool,
    /// It passes only because it is one.
    pub is_spared: bool,
}

impl Model {
    /// `passed` has the packets that have gone through before.
    pub fn judge(&self, probe: &Probe, passed: &[Probe]) -> Expected<'_> {
        let is_reply = self.is_reply(probe, passed);
        let (stranger, _) = self.decide(probe, World::Enforced, false);
        let (decider, passes) = self.decide(probe, World::Enforced, is_reply);
        // No flow is kept for a packet that the same rule drops either way.
        let is_known = is_reply && !(stranger.drops() && stranger.id() == decider.id());
        let (trial, _) = self.decide(probe, World::Trial, is_known);
        // IngressNodeFirewalls by themselves report no would-be admissions, and nothing does for a malformed packet.
        let reports_admissions = self.is_ordered(probe) && decider.rule().is_some();
        let audited =
            (trial.drops() != decider.drops() && (trial.drops() || reports_admissions)).then_some(trial);
        Expected { decider, passes, audited, is_reply, is_spared: stranger.drops() && !decider.drops() }
    }

    /// Whether a later fragment is dropped, where the manual says.
    pub fn drops_later_fragment(&self, probe: &Probe) -> Option<bool> {
        let protocols =
            self.policies.iter().flat_map(|it| &it.rules).flat_map(|rule| rule.protocols.iter().flatten());
        let edges = protocols.flat_map(|protocol| match protocol {
            Protocol::Ports(_, ports) => [*ports.start(), ports.end().wrapping_add(1)],
            Protocol::Icmp { kind, code, .. } => {
                [u16::from_be_bytes([kind.unwrap_or(99), code.unwrap_or(99)]); 2]
            }
            Protocol::Ip(_) => [0; 2],
        });
        let is_dropped = |port| {
            let packet =
                Described { port, source_port: 0, tcp_flags: ACK, fragment: Fragment::Whole, ..probe.packet };
            let whole = Probe { packet, ..probe.clone() };
            self.decide(&whole, World::Enforced, can_answer(&whole)).0.drops()
        };
        // No ICMP error needs fragments.
        let errors: &[u16] = if probe.is_ipv6() { &[1, 2, 3, 4] } else { &[3, 11, 12] };
        let may_be_long = |port: &u16| !(probe.is_icmp() && errors.contains(&(port >> 8)));
        if !edges.chain([0, 129 << 8]).filter(may_be_long).all(is_dropped) {
            return Some(false);
        }
        (has_ports(probe) && self.is_ordered(probe)).then_some(true)
    }

    fn is_reply(&self, probe: &Probe, passed: &[Probe]) -> bool {
        let is_known = |reply: &Probe| {
            can_answer(reply) && passed.iter().any(|sent| flow(&sent.answer()) == flow(reply))
        };
        let Some(quoted) = &probe.quotes else { return is_known(probe) };
        // An error counts if the flow's replies need no Deny to spare them, or are spared by the one that they meet.
        let reply = quoted.answer();
        let (decider, _) = self.decide(&reply, World::Enforced, false);
        let is_spared = is_known(&reply) && decider.rule().is_some_and(|rule| rule.allow_replies);
        probe.destination == quoted.packet.source && can_answer(&reply) && (!decider.drops() || is_spared)
    }

    fn policies(&self, probe: &Probe, world: World) -> impl Iterator<Item = &Policy> {
        let is_replaced =
            |policy: &Policy| self.policies.iter().any(|it| it.replaces.as_ref() == Some(&policy.name));
        let counts = move |policy: &&Policy| {
            policy.audit && world == World::Trial
                || !policy.audit && (world == World::Enforced || !is_replaced(policy))
        };
        self.policies.iter().filter(|policy| policy.interfaces.contains(&probe.interface)).filter(counts)
    }

    /// Whether a NodeFirewallPolicy has a rule for this interface and direction.
    pub fn is_ordered(&self, probe: &Probe) -> bool {
        let here = self
            .policies
            .iter()
            .filter(|it| it.tier != Tier::Firewalls && it.interfaces.contains(&probe.interface));
        here.flat_map(|policy| &policy.rules).any(|rule| rule.egress == probe.egress)
    }

    fn decide(&self, probe: &Probe, world: World, is_reply: bool) -> (Decider<'_>, Vec<&Rule>) {
        let source = probe.packet.source;
        let cidrs = || self.policies(probe, world).flat_map(|policy| &policy.cidrs);
        let own = cidrs().filter(|cidr| cidr.contains(&source)).max_by_key(|cidr| cidr.prefix_len());
        let longest = own.or_else(|| cidrs().find(|cidr| cidr.prefix_len() == 0));
        let has = |peers: &Option<Vec<Peer>>, address| {
            peers.as_ref().is_none_or(|it| it.iter().any(|peer| peer.has(address)))
        };
        let applies = |rule: &&Rule| match rule.tier {
            _ if probe.packet.vlan_tags > 2 => true,
            Tier::Firewalls => {
                rule.from.iter().flatten().flat_map(|peer| &peer.networks).any(|cidr| Some(cidr) == longest)
            }
            _ => has(&rule.from, source) && has(&rule.to, probe.destination),
        };
        let all = self.policies(probe, world).flat_map(|policy| &policy.rules);
        let mut rules = Vec::from_iter(all.filter(|rule| rule.egress == probe.egress).filter(applies));
        rules.sort_by_key(|rule| (rule.tier, rule.order));

        let mut passes = Vec::<&Rule>::new();
        if let Some(defect) = defect(&probe.packet, is_nameable(probe)) {
            let denies =
                rules.iter().any(|rule| rule.action == Action::Deny || rule.json.get("rateLimit").is_some());
            return (if denies { Decider::Defect(defect) } else { Decider::Nothing }, passes);
        }
        for rule in rules {
            if passes.iter().any(|pass| pass.tier == rule.tier) || !self.matches(rule, probe, is_reply) {
                continue;
            }
            if rule.action != Action::Pass {
                return (Decider::Rule(rule), passes);
            }
            passes.push(rule);
        }
        (Decider::Nothing, passes)
    }

    fn matches(&self, rule: &Rule, probe: &Probe, is_reply: bool) -> bool {
        let (denies, is_ordered) = (rule.action == Action::Deny, rule.tier != Tier::Firewalls);
        let is_error = is_reply && probe.quotes.is_some();
        let is_skipped = denies && is_reply && rule.allow_replies;
        let Some(protocols) = &rule.protocols else {
            let is_needed = denies && is_ordered && (is_error || is_upkeep(probe));
            return !is_skipped
                && !is_needed
                && (is_ordered || is_nameable(probe) || self.filter_other_protocols);
        };
        let its_type = (probe.packet.protocol, Some(probe.packet.port.to_be_bytes()[0]));
        let names_type =
            |it: &Protocol| matches!(it, Protocol::Icmp { number, kind, .. } if (*number, *kind) == its_type);
        let is_named_error = is_ordered && is_error && protocols.iter().any(names_type);
        (!is_skipped || is_named_error) && protocols.iter().any(|protocol| protocol.has(probe))
    }
}

pub fn is_upkeep(probe: &Probe) -> bool {
    let Described { source, protocol, port, source_port, .. } = probe.packet;
    let (client, server) = if probe.is_ipv6() { (546, 547) } else { (68, 67) };
    match (source, protocol, port.to_be_bytes()) {
        (_, UDP, _) => (source_port, port) == if probe.egress { (client, server) } else { (server, client) },
        (IpAddr::V6(_), ICMPV6, [133..=136, 0]) => probe.hop_limit == 255,
        (IpAddr::V6(source), ICMPV6, [130..=132 | 143, 0]) => {
            probe.hop_limit == 1 && (source.is_unicast_link_local() || source.is_unspecified())
        }
        _ => false,
    }
}

fn has_ports(probe: &Probe) -> bool {
    [TCP, UDP, SCTP].contains(&probe.packet.protocol)
}

/// Whether a rule of an IngressNodeFirewall could name its protocol.
fn is_nameable(probe: &Probe) -> bool {
    has_ports(probe) || [ICMP, ICMPV6].contains(&probe.packet.protocol)
}

fn can_answer(probe: &Probe) -> bool {
    match probe.packet.protocol {
        TCP => probe.packet.tcp_flags != SYN,
        ICMP | ICMPV6 => probe.is_icmp() && probe.packet.port >> 8 == if probe.is_ipv6() { 129 } else { 0 },
        _ => true,
    }
}

fn flow(probe: &Probe) -> impl PartialEq + use<> {
    let Described { source, protocol, port, source_port, .. } = probe.packet;
    (probe.egress, protocol, source, probe.destination, is_nameable(probe).then_some((source_port, port)))
}

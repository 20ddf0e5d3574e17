//! Values that are valid, but do not mean what they seem to.

use ipnet::IpNet;

use super::{
    FAILSAFE_PORTS,
    findings::{Findings, Topic},
};
use crate::{
    firewall::{
        api::{Firewall, Ports, RuleSpec, ordered::PolicySpec},
        model::{Action, Direction, Match, Policy, Rule, parse_network},
    },
    support::quote::quoted,
};

/// `policy` is the valid result of reading `firewall`.
pub fn of_firewall(firewall: &Firewall, policy: &Policy, findings: &mut Findings) {
    of_loopback("spec.interfaces", &firewall.spec.interfaces, findings);
    for (i, name) in firewall.spec.interfaces.iter().enumerate() {
        if name.contains(['*', '?', '[', '+', ',', '|', '^', '$']) {
            let message = format!(
                "{} matches nothing: an IngressNodeFirewall takes exact names, one to an item; a NodeFirewallPolicy takes patterns",
                quoted(name)
            );
            findings.warn(Topic::InterfaceName, format!("spec.interfaces[{i}]"), message);
        }
    }
    for (i, (entry, read)) in firewall.spec.ingress.iter().zip(&policy.entries).enumerate() {
        of_networks(&format!("spec.ingress[{i}].sourceCIDRs"), &entry.source_cidrs, findings);
        for (j, (spec, rule)) in entry.rules.iter().zip(&read.rules).enumerate() {
            let slips = [
                (Topic::RangeEnd, range_end(spec, rule, &read.rules)),
                (Topic::IcmpDefault, icmp_default(spec, rule)),
            ];
            for (topic, message) in slips.into_iter().filter_map(|(topic, message)| Some((topic, message?))) {
                findings.warn(topic, format!("spec.ingress[{i}].rules[{j}]"), message);
            }
        }
    }
}

pub fn of_ordered(spec: &PolicySpec, findings: &mut Findings) {
    of_loopback("spec.subject.interfaces", spec.subject.interfaces.as_deref().unwrap_or_default(), findings);
    for (direction, rules) in Direction::BOTH.into_iter().zip([&spec.ingress, &spec.egress]) {
        for (i, rule) in rules.iter().enumerate() {
            for (end, peers) in [("from", &rule.from), ("to", &rule.to)] {
                for (j, peer) in peers.iter().flatten().enumerate() {
                    let path = format!("spec.{direction}[{i}].{end}[{j}].networks");
                    of_networks(&path, peer.networks.as_deref().unwrap_or_default(), findings);
                }
            }
        }
    }
}

fn of_loopback(path: &str, interfaces: &[String], findings: &mut Findings) {
    if let Some(i) = interfaces.iter().position(|name| name == "lo") {
        findings.warn(Topic::InterfaceName, format!("{path}[{i}]"), "loopback never matches");
    }
}

pub fn of_networks(path: &str, texts: &[String], findings: &mut Findings) {
    for (i, message) in texts.iter().enumerate().filter_map(|(i, text)| Some((i, prefix_length(text)?))) {
        findings.warn(Topic::PrefixLength, format!("{path}[{i}]"), message);
    }
}

/// Host bits alone are no slip: `10.0.0.1/24` is how `ip address` prints a network.
fn prefix_length(text: &str) -> Option<String> {
    if ["0.0.0.0", "0.0.0.0/32"].contains(&text) {
        return Some(format!("{text} is one address that no host has; every IPv4 address is 0.0.0.0/0"));
    }
    let (written, network) = (text.parse::<IpNet>().ok()?, parse_network(text).ok()?);
    let is_too_short = match written {
        IpNet::V4(it) => {
            it.prefix_len() < 8
                || it.addr().is_private() && !(it.network().is_private() && it.broadcast().is_private())
        }
        IpNet::V6(it) => it.prefix_len() <= 32,
    };
    let (first, last, host) = (network.network(), network.broadcast(), written.max_prefix_len());
    (written != network && is_too_short)
        .then(|| format!("{text} is {network}, which covers {first} to {last}; one host is /{host}"))
}

fn range_end(spec: &RuleSpec, rule: &Rule, entry: &[Rule]) -> Option<String> {
    let Match::Ports(transport, ports) = rule.matcher else { return None };
    let config = spec.protocol_config.as_ref()?;
    let written =
        [&config.tcp, &config.udp, &config.sctp].into_iter().flatten().find_map(|it| it.ports.as_ref())?;
    let Ports::Text(text) = written else { return None };
    let end = ports.last.checked_add(1).filter(|_| text.contains('-'))?;

    // As in 30000-32768 or 8000-9001, where the author has clearly added one.
    let is_past_the_end = [1024, 32768, 61000].contains(&end) || end % 10 == 1 && ports.first < ports.last;
    let is_failsafe =
        rule.action == Action::Deny && FAILSAFE_PORTS.iter().any(|it| (it.0, it.1) == (transport, end));
    let has_a_rule = || {
        entry.iter().any(|it| it.matcher != Match::Any && it.matcher.contains(Match::port(transport, end)))
    };
    if is_past_the_end || is_failsafe || has_a_rule() {
        return None;
    }
    let effect = if rule.action == Action::Deny { "does not deny" } else { "does not allow" };
    let remedy = end
        .checked_add(1)
        .map_or_else(|| "add a rule for it".to_owned(), |past| format!("write \"{}-{past}\"", ports.first));
    Some(format!("{text:?} {effect} {transport} {end}, as a range excludes its end; to include it, {remedy}"))
}

fn icmp_default(spec: &RuleSpec, rule: &Rule) -> Option<String> {
    let icmp = spec.protocol_config.as_ref().and_then(|config| config.icmp.or(config.icmpv6))?;
    let has_codes = matches!(
        rule.matcher,
        Match::Icmp { kind: 3 | 5 | 11 | 12, .. } | Match::Icmpv6 { kind: 1 | 3 | 4, .. }
    );
    let omitted = match (icmp.icmp_type, icmp.icmp_code) {
        (None, _) => "icmpType",
        (_, None) if has_codes => "icmpCode",
        _ => return None,
    };
    Some(format!("an omitted {omitted} means 0, not any: this matches only {}", rule.matcher))
}

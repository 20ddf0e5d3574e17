//! The surprises that follow from an IngressNodeFirewall's rule that only the longest CIDR counts.

use std::collections::{HashMap, HashSet};

use ipnet::IpNet;

use super::{
    FAILSAFE_PORTS,
    candidate::FirewallCandidate,
    cluster::Cluster,
    coverage::gets_past,
    findings::{Findings, Topic},
    firewall::{Overlap, overlap},
    nearby::Nearby,
};
use crate::firewall::model::{Action, Budget, InterfaceRules, Match, Rule, enclosing, merge_interface};

/// Neighbour solicitation and advertisement.
const NEIGHBOUR_DISCOVERY: [Match; 2] =
    [Match::Icmpv6 { kind: 135, code: 0 }, Match::Icmpv6 { kind: 136, code: 0 }];

pub fn review(cluster: &Cluster, nearby: &Nearby, candidate: &FirewallCandidate, found: &mut Findings) {
    let policy = &candidate.policy;
    let overlapping = Vec::from_iter(
        nearby.policies.iter().flatten().filter(|it| overlap(cluster, candidate, it) == Overlap::Certain),
    );
    let (mut seen, mut budget) = (HashSet::new(), Budget::default());
    for interface in &policy.interfaces {
        let here: Vec<_> =
            overlapping.iter().copied().filter(|other| other.interfaces.contains(interface)).collect();
        if !seen.insert(here.iter().map(|other| &other.name).collect::<Vec<_>>()) {
            continue;
        }
        let Ok((merged, _)) = merge_interface(here.into_iter().chain([policy]), &mut budget) else { break };
        let lookup = Lookup::new(candidate, &merged);
        lookup.catch_alls(found);
        lookup.escapes(found);
        lookup.lone_default_route(found);
        lookup.dead_rules(found);
    }
}

/// One interface as it would be with the policy enforced beside those that it overlaps.
struct Lookup<'a> {
    candidate: &'a FirewallCandidate,
    /// Each group's CIDRs and rules.
    groups: Vec<(&'a [IpNet], Vec<&'a Rule>)>,
    group_of: HashMap<IpNet, usize>,
    /// The one `/0`, if the other family has none.
    lone_default: Option<IpNet>,
}

impl<'a> Lookup<'a> {
    fn new(candidate: &'a FirewallCandidate, merged: &'a InterfaceRules) -> Self {
        let groups: Vec<_> =
            merged.groups().iter().map(|group| (&group.cidrs[..], group.rules.with_audit())).collect();
        let group_of: HashMap<_, _> = groups
            .iter()
            .enumerate()
            .flat_map(|(i, (cidrs, _))| cidrs.iter().map(move |cidr| (*cidr, i)))
            .collect();
        let defaults: Vec<_> =
            enclosing(IpNet::default()).filter(|cidr| group_of.contains_key(cidr)).collect();
        let lone_default = if let [lone] = defaults[..] { Some(lone) } else { None };
        Self { candidate, groups, group_of, lone_default }
    }

    /// The CIDR that decides for the sources in `source`, and its rules.
    fn lookup(&self, source: IpNet) -> Option<(IpNet, &[&'a Rule])> {
        enclosing(source).find_map(|cidr| Some((cidr, &self.groups[*self.group_of.get(&cidr)?].1[..])))
    }

    /// The policy's own rules for `cidr`, each with its path and the rules that go before it.
    fn own<'r>(
        &self,
        cidr: IpNet,
        rules: &'r [&'a Rule],
    ) -> impl Iterator<Item = (String, &'a Rule, &'r [&'a Rule])> {
        let own = rules
            .iter()
            .enumerate()
            .filter(|(_, rule)| rule.policy.as_ref() == Some(&self.candidate.policy.name));
        own.filter_map(move |(i, rule)| Some((self.candidate.path_of(cidr, rule)?, *rule, &rules[..i])))
    }

    fn catch_alls(&self, found: &mut Findings) {
        for (cidrs, rules) in &self.groups {
            let has_ipv6 = cidrs.iter().any(|cidr| cidr.addr().is_ipv6() || Some(*cidr) == self.lone_default);
            for (path, rule, earlier) in self.own(cidrs[0], rules) {
                if (rule.action, rule.matcher) != (Action::Deny, Match::Any) {
                    continue;
                }
                let mut blocked: Vec<_> = (FAILSAFE_PORTS.iter())
                    .map(|&(transport, port, _)| Match::port(transport, port))
                    .filter(|failsafe| gets_past(*failsafe, earlier))
                    // Denying by default is the point of such a policy, as long as the cluster has a way in.
                    .filter(|failsafe| !(rule.allow_replies && self.is_open_to_some(*failsafe)))
                    .map(|failsafe| failsafe.to_string())
                    .collect();
                if has_ipv6 && NEIGHBOUR_DISCOVERY.iter().any(|message| gets_past(*message, earlier)) {
                    blocked.push("IPv6 neighbour discovery (ICMPv6 135 and 136)".to_owned());
                }
                if !blocked.is_empty() {
                    let reason = format!(
                        "a Deny with no protocol also blocks failsafe traffic from its sources: {}",
                        blocked.join(", ")
                    );
                    found.warn(Topic::Failsafe, path, reason);
                }
            }
        }
    }

    fn is_open_to_some(&self, port: Match) -> bool {
        self.groups.iter().any(|(_, rules)| {
            let first = rules.iter().find(|rule| rule.matcher.intersection(port).is_some());
            first.is_none_or(|rule| rule.action == Action::Allow)
        })
    }

    /// Each CIDR with the next broader one, once for each pair of groups.
    fn nestings(&self) -> Vec<(IpNet, IpNet)> {
        let mut cidrs: Vec<_> = self
            .groups
            .iter()
            .enumerate()
            .flat_map(|(i, (cidrs, _))| cidrs.iter().map(move |cidr| (*cidr, i)))
            .collect();
        // Sorted, a CIDR directly follows the ones that hold it, or others that they hold.
        cidrs.sort_unstable();
        let lone = self.lone_default.map(|cidr| (cidr, self.group_of[&cidr]));
        let (mut open, mut seen, mut pairs) = (Vec::<(IpNet, usize)>::new(), HashSet::new(), Vec::new());
        for (cidr, group) in cidrs {
            while open.pop_if(|(broader, _)| !broader.contains(&cidr)).is_some() {}
            if let Some((broader, parent)) = open.last().copied().or(lone)
                && parent != group
                && seen.insert((group, parent, self.candidate.entries_of.contains_key(&cidr)))
            {
                pairs.push((cidr, broader));
            }
            open.push((cidr, group));
        }
        pairs
    }

    fn escapes(&self, found: &mut Findings) {
        let rules_of = |cidr| &self.groups[self.group_of[&cidr]].1;
        for (narrow, broad) in self.nestings() {
            if !gets_past(Match::Any, rules_of(narrow)) {
                continue;
            }
            let outer = rules_of(broad);
            for (i, deny) in outer.iter().enumerate().filter(|(_, rule)| rule.action == Action::Deny) {
                let escapes = || {
                    can_match(deny.matcher, narrow)
                        && gets_past(deny.matcher, &[&outer[..i], rules_of(narrow)].concat())
                };
                let entry = self
                    .candidate
                    .entries_of
                    .get(&narrow)
                    .map(|entries| format!("spec.ingress[{}]", entries[0]));
                let Some(path) = entry.or_else(|| self.candidate.path_of(broad, deny)).filter(|_| escapes())
                else {
                    continue;
                };
                let owner = deny.policy.as_deref().unwrap_or_default();
                let reason = format!(
                    "{narrow} escapes {deny} of policy {owner} for {broad}, as only the longest matching CIDR \
                     applies; repeat the rule for {narrow}"
                );
                found.warn(Topic::Escape, path, reason);
                break;
            }
        }
    }

    fn lone_default_route(&self, found: &mut Findings) {
        let Some((cidr, rules)) = self.lone_default.and_then(|cidr| self.lookup(cidr)) else { return };
        let Some(other) = enclosing(cidr).last() else { return };
        let mut own = self.own(cidr, rules);
        if let Some((path, ..)) =
            own.find(|(_, rule, _)| rule.action == Action::Deny && can_match(rule.matcher, other))
        {
            let family = if other.addr().is_ipv4() { "IPv4" } else { "IPv6" };
            let reason =
                format!("also applies to {family}: {cidr} covers both families unless {other} is listed too");
            found.warn(Topic::BothFamilies, path, reason);
        }
    }

    fn dead_rules(&self, found: &mut Findings) {
        for (cidrs, rules) in &self.groups {
            for (path, rule, earlier) in self.own(cidrs[0], rules) {
                // Behind a Deny that lets replies pass, a rule matters only if some Deny applies to them.
                let decides_replies = || {
                    !rule.allow_replies
                        && gets_past(rule.matcher, &for_replies(earlier))
                        && rules[earlier.len()..].iter().any(|rule| denies_replies(rule))
                };
                if gets_past(rule.matcher, earlier) || decides_replies() {
                    continue;
                }
                let overlaps = |other: &&&Rule| other.matcher.intersection(rule.matcher).is_some();
                let whole = earlier.iter().find(|other| !gets_past(rule.matcher, &[other]));
                let Some(first) = whole.or_else(|| earlier.iter().find(overlaps)) else { continue };
                let owner = first.policy.as_deref().unwrap_or_default();
                let others = if whole.is_some() { "" } else { " and others" };
                let reason = format!(
                    "{rule} never applies to {}: it is shadowed by {first} of policy {owner}{others}",
                    cidrs[0]
                );
                found.warn(Topic::DeadRule, path, reason);
            }
        }
        for (i, entry) in self.candidate.policy.entries.iter().enumerate() {
            for (j, rule) in entry.rules.iter().enumerate() {
                if !entry
                    .cidrs
                    .iter()
                    .any(|cidr| Some(*cidr) == self.lone_default || can_match(rule.matcher, *cidr))
                {
                    let reason = format!("{rule} never applies: the entry has no CIDR of its address family");
                    found.warn(Topic::DeadRule, format!("spec.ingress[{i}].rules[{j}]"), reason);
                }
            }
        }
    }
}

fn denies_replies(rule: &Rule) -> bool {
    rule.action == Action::Deny && !rule.allow_replies
}

/// Those of the rules that a reply has to get past.
fn for_replies<'a>(rules: &[&'a Rule]) -> Vec<&'a Rule> {
    rules.iter().copied().filter(|rule| !rule.allow_replies).collect()
}

/// Whether the address family of `source` has such packets.
fn can_match(matcher: Match, source: IpNet) -> bool {
    match matcher {
        Match::Icmp { .. } => source.addr().is_ipv4(),
        Match::Icmpv6 { .. } => source.addr().is_ipv6(),
        Match::Any | Match::Ports(..) => true,
    }
}

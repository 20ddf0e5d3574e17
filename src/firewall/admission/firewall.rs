//! The review of an IngressNodeFirewall.

use std::collections::{BTreeMap, HashMap, HashSet};

use ipnet::IpNet;

use super::{
    FAILSAFE_PORTS,
    candidate::FirewallCandidate,
    cluster::Cluster,
    findings::{Findings, Topic},
};
use crate::firewall::{
    api::Firewall,
    model::{
        Action, Budget, Conflict, FieldError, MAX_ERRORS, MAX_INTERFACE_NAME, Match, Policy, PolicyEntry,
        Rule, merge_interface,
    },
};

/// How much of etcd the copies of one policy may take unremarked. Its default quota is 2 GiB, old revisions included.
const MAX_COPIED_BYTES: usize = 64 << 20;

/// What is wrong with a policy whatever the cluster holds.
pub fn errors(firewall: &Firewall, policy: &Policy) -> Findings {
    let mut findings = Findings::from(policy.errors.clone());
    findings.errors.extend(interface_names(firewall).take(MAX_ERRORS));
    findings.forbidden.extend(failsafe_ports(firewall).take(MAX_ERRORS));
    findings
}

fn interface_names(firewall: &Firewall) -> impl Iterator<Item = FieldError> {
    firewall.spec.interfaces.iter().enumerate().filter_map(|(i, name)| {
        let reason = if name.is_empty() || name.len() > MAX_INTERFACE_NAME {
            "an interface name has 1 to 127 bytes"
        } else if name.starts_with(|c: char| c.is_ascii_digit()) {
            "an interface name must not start with a digit"
        } else if name == "."
            || name == ".."
            || name.contains(|c: char| "/:".contains(c) || c.is_whitespace() || c.is_control())
        {
            "Linux allows no such interface name"
        } else {
            return None;
        };
        Some(FieldError::new(format!("spec.interfaces[{i}]"), name, reason))
    })
}

fn failsafe_ports(firewall: &Firewall) -> impl Iterator<Item = FieldError> {
    let entries = firewall.spec.ingress.iter().enumerate();
    let rules =
        entries.flat_map(|(i, entry)| entry.rules.iter().enumerate().map(move |(j, spec)| (i, j, spec)));
    rules.filter_map(|(i, j, spec)| {
        let rule = Rule::parse(spec).ok()?;
        let (Action::Deny, Match::Ports(transport, ports)) = (rule.action, rule.matcher) else { return None };
        let hit = FAILSAFE_PORTS.iter().filter(|(on, port, _)| *on == transport && ports.contains(*port));
        let hit: Vec<_> = hit.map(|(_, port, service)| format!("{port} ({service})")).collect();
        let reason = format!("{rule} would block failsafe port {}", hit.join(", "));
        (!hit.is_empty()).then(|| FieldError::new(format!("spec.ingress[{i}].rules[{j}]"), (), reason))
    })
}

/// Whether two policies meet on a node.
#[derive(Clone, Copy, PartialEq)]
pub enum Overlap {
    Never,
    /// Only if a node gets the labels of both.
    Possible,
    /// On an existing node, or on every node that one of them selects.
    Certain,
}

pub fn overlap(cluster: &Cluster, ours: &FirewallCandidate, other: &Policy) -> Overlap {
    let (ours, Some(theirs)) = (&ours.selector, &other.selector) else { return Overlap::Never };
    if !ours.may_overlap(theirs) {
        Overlap::Never
    } else if ours.implies(theirs)
        || theirs.implies(ours)
        || cluster.real_nodes_of(ours).any(|it| theirs.matches(&it.labels))
    {
        Overlap::Certain
    } else {
        Overlap::Possible
    }
}

pub fn conflicts(cluster: &Cluster, ours: &FirewallCandidate, is_audit: bool, findings: &mut Findings) {
    let mut reported = HashSet::new();
    let (_, conflicts) = merge_interface([&ours.policy], &mut Budget::default()).unwrap_or_default();
    for Conflict { cidr, kept, lost } in conflicts {
        let path = ours.path_of(cidr, lost).filter(|path| reported.insert(path.clone()));
        let reason = format!("{lost} for {cidr} conflicts with {kept} in an earlier entry");
        findings.errors.extend(path.map(|path| FieldError::new(path, (), reason)));
    }
    let orders: HashSet<_> =
        ours.policy.entries.iter().flat_map(|entry| &entry.rules).map(|rule| rule.order).collect();
    for other in cluster.fleet.policies.iter().filter(|other| other.name != ours.policy.name) {
        let Some(interface) = ours.policy.interfaces.intersection(&other.interfaces).next() else { continue };
        let rivals =
            other.entries.iter().filter(|entry| entry.rules.iter().any(|rule| orders.contains(&rule.order)));
        let conflicts = conflicts_with(ours, rivals);
        if conflicts.is_empty() {
            continue;
        }
        let (is_refused, remark) = match overlap(cluster, ours, other) {
            Overlap::Never => continue,
            _ if other.audit && !is_audit => (false, ", whose audit rule gives way"),
            Overlap::Possible => (false, ", should a node ever match both selectors"),
            Overlap::Certain => (true, "; give one of them another order"),
        };
        for ((i, j), (cidr, theirs)) in conflicts {
            let (path, rule) = (format!("spec.ingress[{i}].rules[{j}]"), &ours.policy.entries[i].rules[j]);
            let reason = format!(
                "{rule} for {cidr} on {interface} conflicts with {theirs} of policy {}{remark}",
                other.name
            );
            if !is_refused {
                findings.warn(Topic::Conflict, path, reason);
            } else if findings.errors.len() < MAX_ERRORS {
                findings.errors.push(FieldError::new(path, (), reason));
            }
        }
    }
}

/// Our rules, by entry and place, that share a CIDR and an order with a different rule of `rivals`.
fn conflicts_with<'a>(
    ours: &FirewallCandidate,
    rivals: impl Iterator<Item = &'a PolicyEntry>,
) -> BTreeMap<(usize, usize), (IpNet, &'a Rule)> {
    let mut conflicts = BTreeMap::new();
    for entry in rivals {
        let mut shared: Vec<_> = if entry.cidrs.len() < ours.entries_of.len() {
            entry.cidrs.iter().filter_map(|cidr| ours.entries_of.get_key_value(cidr)).collect()
        } else {
            ours.entries_of.iter().filter(|(cidr, _)| entry.cidrs.binary_search(cidr).is_ok()).collect()
        };
        if shared.is_empty() {
            continue;
        }
        shared.sort_unstable();
        let by_order: HashMap<_, _> = entry.rules.iter().map(|rule| (rule.order, rule)).collect();
        let mut compared = HashSet::new();
        let shared = shared.into_iter().flat_map(|(cidr, indexes)| indexes.iter().map(move |i| (*cidr, *i)));
        for (cidr, i) in shared.filter(|(_, i)| compared.insert(*i)) {
            for (j, rule) in ours.policy.entries[i].rules.iter().enumerate() {
                if let Some(theirs) = by_order.get(&rule.order).filter(|theirs| !theirs.agrees_with(rule)) {
                    conflicts.entry((i, j)).or_insert((cidr, *theirs));
                }
            }
        }
    }
    conflicts
}

/// Each selected node gets a copy of the rules for each interface.
pub fn copies(cluster: &Cluster, firewall: &Firewall, ours: &FirewallCandidate, findings: &mut Findings) {
    let groups = cluster.groups_of(&ours.selector).filter(|group| !group.nodes.node.is_imagined);
    let nodes: usize = groups.map(|group| group.nodes.names.len()).sum();
    let each = serde_json::to_vec(&firewall.spec.ingress).map_or(0, |json| json.len())
        * ours.policy.interfaces.len();
    if nodes * each > MAX_COPIED_BYTES {
        let message = format!(
            "its copies for {nodes} nodes put {} MiB into etcd, and as much again at each edit of their policies; \
             `kubecast firewall convert` turns it into kinds that are stored once",
            (nodes * each) >> 20
        );
        findings.warn(Topic::EtcdSize, "spec.ingress", message);
    }
}

//! What the webhook and `kubecast firewall check` say about a policy.

mod coverage;
#[cfg(test)]
mod tests;
mod warnings;

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet, HashMap, HashSet},
    net::IpAddr,
};

use ipnet::IpNet;

use super::{
    api::Firewall,
    merge,
    model::{
        Action, Budget, Conflict, FieldError, Labels, MAX_ERRORS, MAX_INTERFACE_NAME, Match, Policy, Rule,
        Transport, merge_interface,
    },
};

/// Ports without which a node cannot be run or repaired. No Deny may name them.
const FAILSAFE_PORTS: [(Transport, u16, &str); 7] = [
    (Transport::Tcp, 6443, "Kubernetes API"),
    (Transport::Tcp, 2379, "etcd"),
    (Transport::Tcp, 2380, "etcd"),
    (Transport::Tcp, 10250, "kubelet"),
    (Transport::Tcp, 10257, "kube-controller-manager"),
    (Transport::Tcp, 10259, "kube-scheduler"),
    (Transport::Udp, 68, "DHCP"),
];

/// How many different sets of policies are tried against the limits. The merge checks every node again.
const LARGEST_COMBINATIONS: usize = 8;

/// What a policy is judged against.
#[derive(Debug, Default)]
pub struct AdmissionContext {
    /// One with the name of the judged policy is its previous version, and is ignored.
    pub policies: Vec<Policy>,
    /// By name. Empty when they are not known.
    pub nodes: BTreeMap<String, Labels>,
    /// Empty when they are not known.
    pub api_servers: Vec<IpAddr>,
}

/// What was found. An error is a reason for refusal.
#[derive(Debug, Default)]
pub struct Findings {
    pub errors: Vec<FieldError>,
    /// The ports that must stay open, kept apart because the API server calls such causes "Forbidden".
    pub forbidden: Vec<FieldError>,
    pub warnings: Vec<FieldError>,
}

impl Findings {
    /// Every reason for refusal.
    pub fn refusals(&self) -> impl Iterator<Item = &FieldError> {
        self.errors.iter().chain(&self.forbidden)
    }
}

/// Runs every check on `firewall`.
pub fn review(firewall: &Firewall, context: &AdmissionContext) -> Findings {
    let policy = Policy::read(firewall);
    let mut findings = Findings { errors: policy.errors.clone(), ..Findings::default() };
    findings.errors.extend(interface_names(firewall).take(MAX_ERRORS));
    findings.forbidden.extend(failsafe_ports(firewall).take(MAX_ERRORS));
    if !policy.is_valid() {
        return findings;
    }

    let candidate = Candidate::new(&policy, context);
    if let Some(error) = candidate.limits() {
        findings.errors.push(error);
        return findings;
    }
    candidate.conflicts(&mut findings);
    if findings.refusals().next().is_none() {
        findings.warnings.extend(warnings::all(firewall, &candidate));
    }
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
    warnings::listed_rules(firewall).filter_map(|(path, _, rule)| {
        let (Action::Deny, Match::Ports(transport, ports)) = (rule.action, rule.matcher) else { return None };
        let hit = FAILSAFE_PORTS.iter().filter(|(on, port, _)| *on == transport && ports.contains(*port));
        let hit: Vec<_> = hit.map(|(_, port, service)| format!("{port} ({service})")).collect();
        let reason = format!("{rule} would block failsafe port {}", hit.join(", "));
        (!hit.is_empty()).then(|| FieldError::new(path, (), reason))
    })
}

/// A valid policy under review.
struct Candidate<'a> {
    policy: &'a Policy,
    context: &'a AdmissionContext,
    /// The nodes that it selects.
    nodes: Vec<&'a Labels>,
    /// The other valid policies.
    others: Vec<&'a Policy>,
    /// The indexes of the entries that have each CIDR.
    entries_of: HashMap<IpNet, Vec<usize>>,
}

/// Whether two policies meet on a node.
#[derive(Clone, Copy, PartialEq)]
enum Overlap {
    Never,
    /// Only if a node gets the labels of both.
    Possible,
    /// On an existing node, or on every node that one of them selects.
    Certain,
}

impl<'a> Candidate<'a> {
    fn new(policy: &'a Policy, context: &'a AdmissionContext) -> Self {
        let mut entries_of = HashMap::<_, Vec<_>>::new();
        for (i, entry) in policy.entries.iter().enumerate() {
            entry.cidrs.iter().for_each(|cidr| entries_of.entry(*cidr).or_default().push(i));
        }
        let nodes = context.nodes.values().filter(|node| policy.selects(node)).collect();
        let others = context.policies.iter().filter(|other| other.name != policy.name && other.is_valid());
        Self { policy, context, nodes, others: others.collect(), entries_of }
    }

    fn overlap(&self, other: &Policy) -> Overlap {
        match (&self.policy.selector, &other.selector) {
            (Some(ours), Some(theirs)) if ours.may_overlap(theirs) => {
                let nested = ours.implies(theirs) || theirs.implies(ours);
                if nested || self.nodes.iter().any(|node| theirs.matches(node)) {
                    Overlap::Certain
                } else {
                    Overlap::Possible
                }
            }
            _ => Overlap::Never,
        }
    }

    /// The path of one of the policy's rules for `cidr`.
    fn path_of(&self, cidr: IpNet, rule: &Rule) -> Option<String> {
        self.entries_of.get(&cidr)?.iter().find_map(|&i| {
            let j = self.policy.entries[i].rules.iter().position(|listed| listed == rule)?;
            Some(format!("spec.ingress[{i}].rules[{j}]"))
        })
    }

    fn conflicts(&self, findings: &mut Findings) {
        let mut reported = HashSet::new();
        let (_, conflicts) = merge_interface([self.policy], &mut Budget::default()).unwrap_or_default();
        for Conflict { cidr, kept, lost } in conflicts {
            let path = self.path_of(cidr, lost).filter(|path| reported.insert(path.clone()));
            let reason = format!("{lost} for {cidr} conflicts with {kept} in an earlier entry");
            findings.errors.extend(path.map(|path| FieldError::new(path, (), reason)));
        }
        for other in &self.others {
            let Some(interface) = self.policy.interfaces.intersection(&other.interfaces).next() else {
                continue;
            };
            let (list, remark) = match self.overlap(other) {
                Overlap::Never => continue,
                _ if other.audit && !self.policy.audit => {
                    (&mut findings.warnings, ", whose audit rule gives way")
                }
                Overlap::Possible => (&mut findings.warnings, ", should a node ever match both selectors"),
                Overlap::Certain => (&mut findings.errors, "; give one of them another order"),
            };
            for (path, (cidr, ours, theirs)) in self.conflicts_with(other) {
                let name = &other.name;
                let reason = format!(
                    "{ours} for {cidr} on {interface} conflicts with {theirs} of policy {name}{remark}"
                );
                list.push(FieldError::new(path, (), reason));
            }
        }
    }

    /// Our rules, by path, that share a CIDR and an order with a different rule of `other`.
    fn conflicts_with(&self, other: &'a Policy) -> BTreeMap<String, (IpNet, &'a Rule, &'a Rule)> {
        let mut conflicts = BTreeMap::new();
        for entry in &other.entries {
            let by_order: HashMap<_, _> = entry.rules.iter().map(|rule| (rule.order, rule)).collect();
            let mut compared = HashSet::new();
            let shared = entry.cidrs.iter().filter_map(|cidr| self.entries_of.get_key_value(cidr));
            let shared = shared.flat_map(|(cidr, indexes)| indexes.iter().map(move |i| (*cidr, *i)));
            for (cidr, i) in shared.filter(|(_, i)| compared.insert(*i)) {
                for (j, ours) in self.policy.entries[i].rules.iter().enumerate() {
                    if let Some(theirs) = by_order.get(&ours.order).filter(|theirs| !theirs.agrees_with(ours))
                    {
                        conflicts
                            .entry(format!("spec.ingress[{i}].rules[{j}]"))
                            .or_insert((cidr, ours, *theirs));
                    }
                }
            }
        }
        conflicts
    }

    fn limits(&self) -> Option<FieldError> {
        let selector = self.policy.selector.as_ref()?;
        // An audit policy gives way to an enforced one.
        let competing: Vec<_> =
            self.others.iter().copied().filter(|other| self.policy.audit || !other.audit).collect();
        let those = |applies: &dyn Fn(&Policy) -> bool| {
            (0..competing.len()).filter(|&i| applies(competing[i])).collect()
        };
        let mut combinations: BTreeSet<Vec<usize>> =
            self.nodes.iter().map(|node| those(&|other| other.selects(node))).collect();
        if combinations.is_empty() {
            combinations.insert(those(&|other| {
                other.selector.as_ref().is_some_and(|theirs| selector.implies(theirs))
            }));
        }
        let mut combinations: Vec<Vec<&Policy>> =
            combinations.iter().map(|indexes| indexes.iter().map(|&i| competing[i]).collect()).collect();
        combinations
            .sort_by_cached_key(|others| Reverse(others.iter().map(|other| other.weight()).sum::<usize>()));

        combinations.iter().take(LARGEST_COMBINATIONS).find_map(|others| {
            let limit = merge::check_limits(&[others, &[self.policy][..]].concat()).err()?;
            let reason = match merge::check_limits(&[self.policy]) {
                Err(alone) => alone.to_string(),
                // Others are too large without this policy, and the merge already refuses one of them.
                Ok(()) if merge::check_limits(others).is_err() => return None,
                Ok(()) => {
                    format!("together with {}, {limit}", name_some(others.iter().map(|other| &*other.name)))
                }
            };
            Some(FieldError::new("spec.ingress", (), reason))
        })
    }
}

/// Joins the first few names and counts the rest.
pub fn name_some<'a>(names: impl IntoIterator<Item = &'a str>) -> String {
    let mut names = names.into_iter();
    let first = names.by_ref().take(5).collect::<Vec<_>>().join(", ");
    match names.count() {
        0 => first,
        more => format!("{first} and {more} more"),
    }
}

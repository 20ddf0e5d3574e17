//! The checked rules of one node: what the merge produces and the agent enforces.

use std::{
    collections::{BTreeMap, HashMap},
    fmt,
    net::IpAddr,
    sync::Arc,
};

use ipnet::IpNet;

use super::{Action, Match};

/// The most CIDRs on one node. A CIDR counts once for each interface that has it.
pub const MAX_CIDRS: usize = 50_000;
/// The most rules, audit rules included, for one CIDR on one interface.
pub const MAX_RULES_PER_CIDR: usize = 1_000;
/// The most bytes in a NodeState's spec and annotation together: 1.4 MiB, where etcd takes 1.5.
pub const MAX_NODE_STATE_BYTES: usize = 14 * 1024 * 1024 / 10;
/// The most bytes in the provenance annotation, where the API server takes 256 KiB for all annotations.
pub const MAX_PROVENANCE_BYTES: usize = 240 * 1024;

/// The most CIDRs and rules that one merge may handle, repeats included. Overlapping entries multiply, so
/// without it a policy of a few kilobytes could take gigabytes before any other limit was checked.
pub const MAX_MERGE_ITEMS: usize = 1_000_000;

/// One rule. Equal values are the same rule wherever they appear, which makes it the key of its counters.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Rule {
    /// From 1 to `i32::MAX`.
    pub order: u32,
    pub matcher: Match,
    pub action: Action,
    /// The name of the policy. Unknown in a NodeState that upstream wrote.
    pub policy: Option<Arc<str>>,
    /// Whether the policy is in audit mode.
    pub audit: bool,
    /// Whether this is a Deny that does not apply to replies.
    pub allow_replies: bool,
}

impl Rule {
    /// Whether both rules treat the same packets in the same way.
    pub fn agrees_with(&self, other: &Self) -> bool {
        (self.matcher, self.action, self.allow_replies) == (other.matcher, other.action, other.allow_replies)
    }

    /// The ports that a range really covers, since the API's spelling leaves its end out.
    pub fn covers(&self) -> Option<String> {
        let Match::Ports(_, ports) = self.matcher else { return None };
        (ports.first != ports.last).then(|| format!("ports {} to {}", ports.first, ports.last))
    }

    /// The packets that the rule applies to, in words.
    pub fn packets(&self) -> String {
        format!("{}{}", self.matcher, if self.allow_replies { " except replies" } else { "" })
    }
}

impl fmt::Display for Rule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "order {} ({} {})", self.order, self.action, self.packets())
    }
}

/// Everything that applies to a packet once its source has been looked up.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuleSet {
    /// The rules that decide the verdict, by ascending order. The first match wins; with none, the packet passes.
    pub enforced: Vec<Rule>,
    /// The rules of audit policies, by ascending order. They never change a verdict.
    pub audit: Vec<Rule>,
    /// Only audit policies name these CIDRs. So that naming them changes no verdict, `enforced` is a copy
    /// from the next broader CIDR that an enforced policy names.
    pub inherited: bool,
}

impl RuleSet {
    /// The rules that would decide if the audit policies were enforced, by ascending order.
    ///
    /// A packet *would be dropped* when `enforced` passes it and its first match here is an audit Deny.
    pub fn with_audit(&self) -> Vec<&Rule> {
        let own = if self.inherited { &[][..] } else { &self.enforced };
        let mut rules: Vec<_> = own.iter().chain(&self.audit).collect();
        rules.sort_by_key(|rule| rule.order);
        rules
    }

    /// Whether any rule, enforced or audited, lets replies pass.
    pub fn allows_replies(&self) -> bool {
        self.enforced.iter().chain(&self.audit).any(|rule| rule.allow_replies)
    }

    /// The rules that apply to replies.
    pub fn for_replies(&self) -> Self {
        let keep = |rules: &[Rule]| rules.iter().filter(|rule| !rule.allow_replies).cloned().collect();
        Self { enforced: keep(&self.enforced), audit: keep(&self.audit), inherited: self.inherited }
    }
}

/// CIDRs that have the same rules.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SourceGroup {
    /// Sorted, without host bits, never empty.
    pub cidrs: Vec<IpNet>,
    pub rules: RuleSet,
}

/// The rules of one interface. Each CIDR is in one group, and no two groups have the same rules.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct InterfaceRules {
    groups: Vec<SourceGroup>,
}

impl InterfaceRules {
    /// Brings groups into the one form that equal rules have. No CIDR may be in two of them.
    pub fn new(groups: impl IntoIterator<Item = SourceGroup>) -> Self {
        let mut by_rules = HashMap::<RuleSet, Vec<IpNet>>::new();
        for group in groups.into_iter().filter(|group| !group.cidrs.is_empty()) {
            by_rules.entry(group.rules).or_default().extend(group.cidrs);
        }
        let mut groups: Vec<_> =
            by_rules.into_iter().map(|(rules, cidrs)| SourceGroup { cidrs, rules }).collect();
        for group in &mut groups {
            group.cidrs.sort_unstable();
            group.cidrs.dedup();
        }
        groups.sort_unstable_by_key(|group| group.cidrs.first().copied());
        Self { groups }
    }

    /// The groups, sorted by their first CIDR.
    pub fn groups(&self) -> &[SourceGroup] {
        &self.groups
    }

    /// Every CIDR with its rules. A `/0` also covers the other address family, unless that has its own.
    pub fn sources(&self) -> impl Iterator<Item = (IpNet, &RuleSet)> {
        self.groups.iter().flat_map(|group| group.cidrs.iter().map(|cidr| (*cidr, &group.rules)))
    }

    /// The rules for a source: those of the longest CIDR that holds it.
    pub fn for_source(&self, source: IpAddr) -> Option<&RuleSet> {
        let listing = |cidr| self.groups.iter().find(|group| group.cidrs.binary_search(&cidr).is_ok());
        enclosing(source.into()).find_map(listing).map(|group| &group.rules)
    }

    /// Whether any rule lets replies pass, so that flows must be recorded.
    pub fn allows_replies(&self) -> bool {
        self.groups.iter().any(|group| group.rules.allows_replies())
    }

    /// Every rule, once for each group that has it.
    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.groups.iter().flat_map(|group| group.rules.enforced.iter().chain(&group.rules.audit))
    }

    /// The number of CIDRs.
    pub fn cidr_count(&self) -> usize {
        self.groups.iter().map(|group| group.cidrs.len()).sum()
    }
}

/// The rules of one node.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeRules {
    /// By interface name, which is whatever a policy said: it may not be a possible name.
    pub interfaces: BTreeMap<String, InterfaceRules>,
}

impl NodeRules {
    /// Every rule on every interface, some of them repeatedly.
    pub fn all(&self) -> impl Iterator<Item = &Rule> {
        self.interfaces.values().flat_map(InterfaceRules::all)
    }

    /// Checks the limits on CIDRs and on rules.
    pub fn check_limits(&self) -> Result<(), LimitError> {
        let count = self.interfaces.values().map(InterfaceRules::cidr_count).sum();
        if count > MAX_CIDRS {
            return Err(LimitError::Cidrs { count });
        }
        for (interface, rules) in &self.interfaces {
            for group in rules.groups() {
                let count = group.rules.enforced.len().max(group.rules.with_audit().len());
                if let Some(&cidr) = group.cidrs.first().filter(|_| count > MAX_RULES_PER_CIDR) {
                    return Err(LimitError::Rules { interface: interface.clone(), cidr, count });
                }
            }
        }
        Ok(())
    }
}

/// Rules that are more than a node can take.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum LimitError {
    #[error("{count} CIDRs, counted once per interface, exceed the limit of {MAX_CIDRS} per node")]
    Cidrs { count: usize },
    #[error("{count} rules for {cidr} on {interface} exceed the limit of {MAX_RULES_PER_CIDR} per CIDR")]
    Rules { interface: String, cidr: IpNet, count: usize },
    #[error("a NodeState of {bytes} bytes exceeds the limit of {MAX_NODE_STATE_BYTES} (1.4 MiB)")]
    Size { bytes: usize },
    #[error(
        "{bytes} bytes of policy names and audit rules exceed the limit of {MAX_PROVENANCE_BYTES} per node"
    )]
    Provenance { bytes: usize },
    #[error("the policies expand to more than the limit of {MAX_MERGE_ITEMS} CIDRs and rules per node")]
    Expansion,
    /// The compiler's reason why they do not fit the kernel's table.
    #[error("{0}")]
    Table(String),
}

/// Splits overlapping lists of CIDRs into disjoint ones, each with the indexes of the lists that have it.
///
/// Work on rules is then done once per combination, not once per CIDR.
pub fn partition<'a>(lists: impl IntoIterator<Item = &'a [IpNet]>) -> BTreeMap<Vec<usize>, Vec<IpNet>> {
    let mut mentions: Vec<(IpNet, usize)> = lists
        .into_iter()
        .enumerate()
        .flat_map(|(index, cidrs)| cidrs.iter().map(move |cidr| (*cidr, index)))
        .collect();
    mentions.sort_unstable();
    mentions.dedup();

    let mut parts = BTreeMap::<_, Vec<_>>::new();
    for run in mentions.chunk_by(|a, b| a.0 == b.0) {
        parts.entry(run.iter().map(|(_, index)| *index).collect()).or_default().push(run[0].0);
    }
    parts
}

/// `cidr` and every CIDR whose rules could apply to its sources, in the order of the lookup: ever shorter
/// prefixes, and last the other family's `/0`.
pub fn enclosing(cidr: IpNet) -> impl Iterator<Item = IpNet> {
    let other_family: IpAddr = if cidr.addr().is_ipv4() { [0u8; 16].into() } else { [0u8; 4].into() };
    std::iter::successors(Some(cidr), IpNet::supernet).chain(IpNet::new(other_family, 0))
}

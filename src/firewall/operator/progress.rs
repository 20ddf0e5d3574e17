//! How far a policy has come, summed up from its nodes' NodeStates.

use std::collections::BTreeMap;

use crate::firewall::{
    api::{Enforcement, SYNC_ERROR, SYNCHRONIZED, upstream_note},
    model::{Mode, Policy},
    wire::provenance::{MergeErrorKind, PolicyRecord},
};
use crate::support::quote::{name_some, printable};

/// What one NodeState says.
#[derive(Clone, Copy, Debug)]
pub struct NodeReport<'a> {
    pub records: &'a [PolicyRecord],
    /// The digest of the rules that the operator wrote.
    pub wanted: &'a str,
    pub enforcement: Option<&'a Enforcement>,
    /// The boot that the node's kubelet last reported.
    pub boot_id: Option<&'a str>,
    pub agent: Liveness,
}

impl<'a> NodeReport<'a> {
    /// The merge sorts the records by name.
    fn record_of(self, policy: &Policy) -> Option<&'a PolicyRecord> {
        let place = self.records.binary_search_by(|record| record.name.as_str().cmp(&policy.name)).ok()?;
        Some(&self.records[place]).filter(|record| record.is_of(policy))
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Liveness {
    /// Nothing says that it is silent.
    Presumed,
    Silent,
}

/// The state of one version of a policy in the whole cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub selected: usize,
    /// The nodes whose kernel has all of the policy.
    pub installed: usize,
    /// Absent while some node has yet to be merged and none has failed.
    pub sync_status: Option<&'static str>,
    /// The worst thing that keeps the policy from being installed everywhere, and the details.
    pub blocker: Option<(Blocker, String)>,
    /// A conflict that this policy won.
    pub contested: Option<String>,
    /// Which of the nodes upstream's program filters too.
    pub upstream: Option<String>,
}

/// Worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Blocker {
    Merge(MergeErrorKind),
    RolloutHalted,
    MissingSet,
    RolledBack,
    AgentSilent,
    NodeFailed,
    Rebooted,
    RollingOut,
    NoAgent,
    Pending,
    NoNodes,
}

impl Blocker {
    /// The reason of a condition.
    pub fn reason(self) -> String {
        match self {
            Self::Merge(reason) => format!("{reason:?}"),
            other => format!("{other:?}"),
        }
    }
}

/// A policy's nodes, counted by what keeps it from them.
#[derive(Default)]
pub struct Tally<'a> {
    pub selected: usize,
    pub installed: usize,
    blockers: BTreeMap<(Blocker, String), Vec<&'a str>>,
}

impl<'a> Tally<'a> {
    fn add(&mut self, node: &'a str, blocker: Option<(Blocker, String)>) {
        self.selected += 1;
        match blocker {
            Some(blocker) => self.blockers.entry(blocker).or_default().push(node),
            None => self.installed += 1,
        }
    }

    /// With details of the three worst, and of silent nodes in any case, since nothing else would tell of them.
    pub fn worst(&self) -> Option<(Blocker, String)> {
        if self.selected == 0 {
            return Some((Blocker::NoNodes, "the selector matches no node".to_owned()));
        }
        let details: Vec<_> = (self.blockers.iter().enumerate())
            .filter(|(rank, ((blocker, _), _))| *rank < 3 || *blocker == Blocker::AgentSilent)
            .map(|(_, ((_, message), nodes))| format!("{}: {message}", name_some(nodes.iter().copied())))
            .collect();
        self.blockers.keys().next().map(|(blocker, _)| (*blocker, details.join("; ")))
    }
}

impl<'a> FromIterator<(&'a str, Option<(Blocker, String)>)> for Tally<'a> {
    fn from_iter<I: IntoIterator<Item = (&'a str, Option<(Blocker, String)>)>>(nodes: I) -> Self {
        let mut tally = Self::default();
        nodes.into_iter().for_each(|(node, blocker)| tally.add(node, blocker));
        tally
    }
}

impl Progress {
    /// Sums up the selected `nodes`, each with its name and its NodeState if it has one.
    pub fn of<'a>(
        policy: &Policy,
        nodes: impl IntoIterator<Item = (&'a str, Option<NodeReport<'a>>)>,
    ) -> Self {
        let (mut tally, mut merged, mut contested) = (Tally::default(), 0, None);
        let mut shared = Vec::new();
        for (name, report) in nodes {
            if report.and_then(|it| it.enforcement).is_some_and(|it| !it.upstream_interfaces.is_empty()) {
                shared.push(name);
            }
            let found = report.and_then(|report| Some((report, report.record_of(policy)?)));
            merged += usize::from(found.is_some());
            let error = found.and_then(|(_, record)| record.error.as_ref());
            let blocker = match (found, error) {
                (None, _) => Some((Blocker::Pending, "waiting for the merge".to_owned())),
                (_, Some(error)) if error.reason != MergeErrorKind::Contested => {
                    Some((Blocker::Merge(error.reason), error.message.clone()))
                }
                (Some((report, _)), _) => {
                    contested = contested.or(error.map(|error| error.message.clone()));
                    kernel_blocker(policy, report)
                }
            };
            tally.add(name, blocker);
        }

        let Tally { selected, installed, .. } = tally;
        let failed = tally.blockers.keys().any(|(blocker, _)| matches!(blocker, Blocker::Merge(_)));
        let sync_status = if failed || contested.is_some() || !policy.is_valid() {
            Some(SYNC_ERROR)
        } else {
            (merged == selected).then_some(SYNCHRONIZED)
        };
        let invalid = policy.invalidity().map(|message| (Blocker::Merge(MergeErrorKind::Invalid), message));
        let blocker = invalid.or_else(|| tally.worst());
        // These quote interfaces' names and agents' messages.
        let blocker = blocker.map(|(blocker, details)| (blocker, printable(&details)));
        let contested = contested.as_deref().map(printable);
        Self { selected, installed, sync_status, blocker, contested, upstream: upstream_note(shared) }
    }

    pub fn summary(&self, policy: &Policy) -> String {
        summary(if policy.audit { Mode::Audit } else { Mode::Enforce }, self.installed, self.selected)
    }
}

/// The text of the `kubectl get` column.
pub fn summary(mode: Mode, installed: usize, selected: usize) -> String {
    let verb = if mode == Mode::Audit { "auditing" } else { "enforced" };
    format!("{verb} on {installed}/{selected} nodes")
}

pub fn no_agent() -> (Blocker, String) {
    (Blocker::NoAgent, "no agent has reported".to_owned())
}

pub fn pending() -> (Blocker, String) {
    (Blocker::Pending, "waiting for the agent".to_owned())
}

/// Why an agent's last report no longer counts, given the node's boot and the one that the report is about.
pub fn doubt(agent: Liveness, boot: Option<&str>, reported_boot: Option<&str>) -> Option<(Blocker, String)> {
    if agent == Liveness::Silent {
        let why = "its agent has been silent for two minutes or more, so its rules are unconfirmed";
        return Some((Blocker::AgentSilent, why.to_owned()));
    }
    let has_rebooted = boot.zip(reported_boot).is_some_and(|(now, then)| now != then);
    has_rebooted.then(|| (Blocker::Rebooted, "its agent has not reported since it rebooted".to_owned()))
}

fn kernel_blocker(policy: &Policy, report: NodeReport) -> Option<(Blocker, String)> {
    let Some(enforcement) = report.enforcement else { return Some(no_agent()) };
    if let Some(doubt) = doubt(report.agent, report.boot_id, enforcement.boot_id.as_deref()) {
        return Some(doubt);
    }
    // A rollback that names the policies at fault leaves all others in force, but for rules that they share with those.
    let record = report.record_of(policy);
    let is_affected =
        |held: &String| **held == *policy.name || record.is_some_and(|it| it.credited_to.contains(held));
    let is_spared = enforcement.rolled_back.as_deref() == Some(report.wanted)
        && !enforcement.held_back.is_empty()
        && !enforcement.held_back.iter().any(is_affected);
    if enforcement.digest.as_deref() != Some(report.wanted) && !is_spared {
        return Some(match (&enforcement.message, enforcement.rolled_back.as_deref()) {
            (Some(message), None) => (Blocker::NodeFailed, message.clone()),
            (Some(message), Some(digest)) if digest == report.wanted => {
                (Blocker::RolledBack, message.clone())
            }
            _ => pending(),
        });
    }
    policy.interfaces.iter().find_map(|name| {
        let status = enforcement.interfaces.iter().find(|status| status.name == *name);
        let why = status.and_then(|status| status.message.as_deref()).unwrap_or("not reported");
        let enforced = status.is_some_and(|status| status.enforced);
        (!enforced).then(|| (Blocker::NodeFailed, format!("{name}: {why}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::{api::InterfaceStatus, fixtures::firewall};

    fn agent(digest: &str, interfaces: &[(&str, bool)]) -> Enforcement {
        let status = |&(name, enforced): &(&str, bool)| InterfaceStatus {
            name: name.to_owned(),
            enforced,
            message: (!enforced).then(|| "no such interface".to_owned()),
            ..InterfaceStatus::default()
        };
        let interfaces = interfaces.iter().map(status).collect();
        Enforcement { digest: Some(digest.to_owned()), interfaces, ..Enforcement::default() }
    }

    #[test]
    fn a_node_counts_only_with_this_version_in_its_kernel_on_each_of_the_policys_interfaces() {
        let written = firewall("a", &["10.0.0.0/8"]);
        let policy = written.clone().edited().read();
        let (current, old) = ([PolicyRecord::of(&policy)], [PolicyRecord::of(&written.read())]);
        let audited = [PolicyRecord::of(&written.edited().in_mode("audit").read())];
        let good = agent("new", &[("eth0", true), ("eth9", false)]);
        let (behind, broken) = (agent("old", &[("eth0", true)]), agent("new", &[("eth0", false)]));
        let report = |records, enforcement| {
            Some(NodeReport { records, wanted: "new", enforcement, boot_id: None, agent: Liveness::Presumed })
        };
        let progress = Progress::of(
            &policy,
            [
                ("good", report(&current, Some(&good))),
                ("old", report(&old, Some(&good))),
                ("audited", report(&audited, Some(&good))),
                ("behind", report(&current, Some(&behind))),
                ("broken", report(&current, Some(&broken))),
                ("bare", report(&current, None)),
                ("new", None),
            ],
        );
        assert_eq!(
            (progress.summary(&policy).as_str(), progress.sync_status),
            ("enforced on 1/7 nodes", None)
        );
        let details =
            "broken: eth0: no such interface; bare: no agent has reported; behind: waiting for the agent";
        assert_eq!(progress.blocker, Some((Blocker::NodeFailed, details.to_owned())));
    }

    #[test]
    fn a_report_counts_only_for_its_own_boot_and_a_rollback_only_for_its_own_rules() {
        let policy = firewall("a", &["10.0.0.0/8"]).read();
        let records = [PolicyRecord::of(&policy)];
        let blocker = |enforcement: &Enforcement, wanted, boot_id| {
            let report = NodeReport {
                records: &records,
                wanted,
                enforcement: Some(enforcement),
                boot_id,
                agent: Liveness::Presumed,
            };
            Progress::of(&policy, [("n", Some(report))]).blocker.map(|(blocker, _)| blocker)
        };
        let mut report = Enforcement { boot_id: Some("first".into()), ..agent("old", &[("eth0", true)]) };
        assert_eq!(blocker(&report, "old", Some("first")), None);
        assert_eq!(blocker(&report, "old", Some("second")), Some(Blocker::Rebooted));
        (report.rolled_back, report.message) = (Some("bad".into()), Some("why".into()));
        assert_eq!(blocker(&report, "bad", None), Some(Blocker::RolledBack));
        assert_eq!(blocker(&report, "fixed", None), Some(Blocker::Pending));
    }

    #[test]
    fn both_parties_to_a_conflict_are_in_error_and_the_winner_is_enforced() {
        let policy = firewall("a", &["10.0.0.0/8"]).read();
        let good = agent("new", &[("eth0", true)]);
        for (reason, installed) in [(MergeErrorKind::Contested, 1), (MergeErrorKind::Conflict, 0)] {
            let records =
                [PolicyRecord { error: Some(reason.because("why".to_owned())), ..PolicyRecord::of(&policy) }];
            let report = NodeReport {
                records: &records,
                wanted: "new",
                enforcement: Some(&good),
                boot_id: None,
                agent: Liveness::Presumed,
            };
            let progress = Progress::of(&policy, [("n", Some(report))]);
            assert_eq!((progress.sync_status, progress.installed), (Some(SYNC_ERROR), installed));
        }
    }
}

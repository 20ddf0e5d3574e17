//! How far a policy has come, summed up from its nodes' NodeStates.

use std::collections::BTreeMap;

use crate::firewall::{
    admission::name_some,
    api::{Enforcement, SYNC_ERROR, SYNCHRONIZED},
    model::Policy,
    wire::provenance::{PolicyRecord, SetbackReason},
};

/// What one NodeState says.
#[derive(Clone, Copy, Debug)]
pub struct NodeReport<'a> {
    pub records: &'a [PolicyRecord],
    /// The digest of the rules that the operator wrote.
    pub wanted: &'a str,
    pub enforcement: Option<&'a Enforcement>,
    /// The boot that the node's kubelet last reported.
    pub boot_id: Option<&'a str>,
}

/// The state of one version of a policy in the whole cluster.
#[derive(Clone, Debug, PartialEq)]
pub struct Progress {
    pub selected: usize,
    /// The nodes whose kernel has all of the policy.
    pub installed: usize,
    /// Absent while some node has yet to be merged and none has failed.
    pub sync_status: Option<&'static str>,
    /// The gravest thing that keeps the policy from being installed everywhere, and the details.
    pub obstacle: Option<(Obstacle, String)>,
    /// A conflict that this policy won.
    pub contested: Option<String>,
}

/// Gravest first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Obstacle {
    Merge(SetbackReason),
    RolledBack,
    NodeFailed,
    Rebooted,
    NoAgent,
    Pending,
    NoNodes,
}

impl Obstacle {
    /// The reason of a condition.
    pub fn reason(self) -> String {
        match self {
            Self::Merge(reason) => format!("{reason:?}"),
            other => format!("{other:?}"),
        }
    }
}

impl Progress {
    /// Sums up the selected `nodes`, each with its name and its NodeState if it has one.
    pub fn of<'a>(
        policy: &Policy,
        nodes: impl IntoIterator<Item = (&'a str, Option<NodeReport<'a>>)>,
    ) -> Self {
        let (mut selected, mut installed, mut merged, mut contested) = (0, 0, 0, None);
        let mut obstacles = BTreeMap::<_, Vec<_>>::new();
        for (name, report) in nodes {
            selected += 1;
            let found = report.and_then(|report| Some((report, policy.find_record(report.records)?)));
            merged += usize::from(found.is_some());
            let setback = found.and_then(|(_, record)| record.setback.as_ref());
            let obstacle = match (found, setback) {
                (None, _) => Some((Obstacle::Pending, "waiting for the merge".to_owned())),
                (_, Some(setback)) if setback.reason != SetbackReason::Contested => {
                    Some((Obstacle::Merge(setback.reason), setback.message.clone()))
                }
                (Some((report, _)), _) => {
                    contested = contested.or(setback.map(|setback| setback.message.clone()));
                    kernel_obstacle(policy, report)
                }
            };
            match obstacle {
                Some(obstacle) => obstacles.entry(obstacle).or_default().push(name),
                None => installed += 1,
            }
        }

        let failed = obstacles.keys().any(|(obstacle, _)| matches!(obstacle, Obstacle::Merge(_)));
        let sync_status = if failed || contested.is_some() || !policy.is_valid() {
            Some(SYNC_ERROR)
        } else {
            (merged == selected).then_some(SYNCHRONIZED)
        };
        let details: Vec<_> = (obstacles.iter().take(3))
            .map(|((_, message), nodes)| format!("{}: {message}", name_some(nodes.iter().copied())))
            .collect();
        let obstacle = match policy.invalidity() {
            Some(message) => Some((Obstacle::Merge(SetbackReason::Invalid), message)),
            None if selected == 0 => Some((Obstacle::NoNodes, "the selector matches no node".to_owned())),
            None => obstacles.keys().next().map(|(obstacle, _)| (*obstacle, details.join("; "))),
        };
        Self { selected, installed, sync_status, obstacle, contested }
    }

    /// The text of the `kubectl get` column.
    pub fn summary(&self, audit: bool) -> String {
        let verb = if audit { "auditing" } else { "enforced" };
        format!("{verb} on {}/{} nodes", self.installed, self.selected)
    }
}

fn kernel_obstacle(policy: &Policy, report: NodeReport) -> Option<(Obstacle, String)> {
    let Some(enforcement) = report.enforcement else {
        return Some((Obstacle::NoAgent, "no agent has reported".to_owned()));
    };
    if report.boot_id.zip(enforcement.boot_id.as_deref()).is_some_and(|(now, then)| now != then) {
        return Some((Obstacle::Rebooted, "its agent has not reported since it rebooted".to_owned()));
    }
    if enforcement.digest.as_deref() != Some(report.wanted) {
        return Some(match (&enforcement.message, enforcement.rolled_back.as_deref()) {
            (Some(message), None) => (Obstacle::NodeFailed, message.clone()),
            (Some(message), Some(digest)) if digest == report.wanted => {
                (Obstacle::RolledBack, message.clone())
            }
            _ => (Obstacle::Pending, "waiting for the agent".to_owned()),
        });
    }
    policy.interfaces.iter().find_map(|name| {
        let status = enforcement.interfaces.iter().find(|status| status.name == *name);
        let why = status.and_then(|status| status.message.as_deref()).unwrap_or("not reported");
        let enforced = status.is_some_and(|status| status.enforced);
        (!enforced).then(|| (Obstacle::NodeFailed, format!("{name}: {why}")))
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::{api::InterfaceStatus, fixtures::firewall, wire::provenance::Setback};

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
        let (current, old) = ([policy.record(None)], [written.read().record(None)]);
        let audited = [written.edited().in_mode("audit").read().record(None)];
        let good = agent("new", &[("eth0", true), ("eth9", false)]);
        let (behind, broken) = (agent("old", &[("eth0", true)]), agent("new", &[("eth0", false)]));
        let report =
            |records, enforcement| Some(NodeReport { records, wanted: "new", enforcement, boot_id: None });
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
        assert_eq!((progress.summary(false).as_str(), progress.sync_status), ("enforced on 1/7 nodes", None));
        let details =
            "broken: eth0: no such interface; bare: no agent has reported; behind: waiting for the agent";
        assert_eq!(progress.obstacle, Some((Obstacle::NodeFailed, details.to_owned())));
    }

    #[test]
    fn a_report_counts_only_for_its_own_boot_and_a_rollback_only_for_its_own_rules() {
        let policy = firewall("a", &["10.0.0.0/8"]).read();
        let records = [policy.record(None)];
        let obstacle = |enforcement: &Enforcement, wanted, boot_id| {
            let report = NodeReport { records: &records, wanted, enforcement: Some(enforcement), boot_id };
            Progress::of(&policy, [("n", Some(report))]).obstacle.map(|(obstacle, _)| obstacle)
        };
        let mut report = Enforcement { boot_id: Some("first".into()), ..agent("old", &[("eth0", true)]) };
        assert_eq!(obstacle(&report, "old", Some("first")), None);
        assert_eq!(obstacle(&report, "old", Some("second")), Some(Obstacle::Rebooted));
        (report.rolled_back, report.message) = (Some("bad".into()), Some("why".into()));
        assert_eq!(obstacle(&report, "bad", None), Some(Obstacle::RolledBack));
        assert_eq!(obstacle(&report, "fixed", None), Some(Obstacle::Pending));
    }

    #[test]
    fn both_parties_to_a_conflict_are_in_error_and_the_winner_is_enforced() {
        let policy = firewall("a", &["10.0.0.0/8"]).read();
        let good = agent("new", &[("eth0", true)]);
        for (reason, installed) in [(SetbackReason::Contested, 1), (SetbackReason::Conflict, 0)] {
            let records = [policy.record(Some(Setback { reason, message: "why".to_owned() }))];
            let report =
                NodeReport { records: &records, wanted: "new", enforcement: Some(&good), boot_id: None };
            let progress = Progress::of(&policy, [("n", Some(report))]);
            assert_eq!((progress.sync_status, progress.installed), (Some(SYNC_ERROR), installed));
        }
    }
}

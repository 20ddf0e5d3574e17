//! What the nodes have reported, gathered once for all ordered policies.

use std::{
    collections::{HashMap, HashSet},
    sync::Arc,
};

use kube::{ResourceExt, core::PartialObjectMeta};

use super::{
    config,
    progress::{self, Blocker, Liveness},
    rollout::{Member, Standing},
};
use crate::firewall::{
    api::{AddressSet, Config, Place, Report, ReportSpec, ReportedProblem},
    model::{Listed, OrderedPolicy, Version, revision},
    wire::{NodeView, provenance::MergeErrorKind},
};
use crate::support::quote::printable;

/// An agent can report a message of any length, and a status goes to every other agent.
const MAX_MESSAGE_BYTES: usize = 1024;

pub struct Fleet<'a> {
    /// In order of place.
    nodes: Vec<FleetNode<'a>>,
    /// The version of each set, by name.
    sets: HashMap<String, String>,
}

/// The objects that a [`Fleet`] is read from.
pub struct Observed {
    pub nodes: Vec<Arc<NodeView>>,
    pub reports: Vec<Arc<Report>>,
    pub sets: Vec<Arc<PartialObjectMeta<AddressSet>>>,
    pub silent: HashSet<String>,
    pub config: Option<Arc<Config>>,
}

struct FleetNode<'a> {
    view: &'a NodeView,
    place: Place,
    report: Option<&'a ReportSpec>,
    revisions: HashSet<&'a str>,
    agent: Liveness,
    /// The Config gives it no agent.
    is_left_out: bool,
}

impl<'a> Fleet<'a> {
    pub fn new(Observed { nodes, reports, sets, silent, config }: &'a Observed) -> Self {
        let reports: HashMap<_, _> = reports.iter().map(|report| (report.name_any(), &report.spec)).collect();
        let node = |view: &'a Arc<NodeView>| {
            let place = view.place();
            let report = reports.get(&place.node).copied();
            FleetNode {
                view,
                report,
                revisions: report.iter().flat_map(|report| &report.revisions).map(String::as_str).collect(),
                agent: if silent.contains(&place.node) { Liveness::Silent } else { Liveness::Presumed },
                is_left_out: config.as_ref().is_some_and(|config| !config::selects(config, view)),
                place,
            }
        };
        let mut nodes: Vec<_> = nodes.iter().map(node).collect();
        nodes.sort_by(|a, b| a.place.cmp(&b.place));
        let sets = sets.iter().map(|set| (set.name_any(), Listed::version_of(&Version::of(&set.metadata))));
        Self { nodes, sets: sets.collect() }
    }

    pub fn missing_sets<'p>(&self, policy: &'p OrderedPolicy) -> Vec<&'p str> {
        policy.sets().filter(|name| !self.sets.contains_key(*name)).collect()
    }

    /// The nodes that `policy` selects, each with what keeps the policy out of its kernel.
    pub fn blockers(
        &self,
        policy: &OrderedPolicy,
    ) -> impl Iterator<Item = (&str, Option<(Blocker, String)>)> {
        let revision = self.revision(policy);
        let selected = self.nodes.iter().filter(|node| node.is_selected_by(policy));
        selected.map(move |node| (&*node.place.node, node.blocker(policy, &revision)))
    }

    /// The nodes that a rollout from `stable` to `new` changes.
    pub fn members(&self, new: &OrderedPolicy, stable: Option<&OrderedPolicy>) -> Vec<Member<'_>> {
        let (new_revision, stable) =
            (self.revision(new), stable.map(|stable| (stable, self.revision(stable))));
        let members = self.nodes.iter().filter(|node| !node.is_left_out).filter_map(|node| {
            let blocker = if node.is_selected_by(new) {
                node.blocker(new, &new_revision)
            } else {
                let (_, revision) = stable.as_ref().filter(|(stable, _)| node.is_selected_by(stable))?;
                node.removal_blocker(new, revision)
            };
            let standing = match blocker {
                None => Standing::Done,
                Some((Blocker::Pending | Blocker::NoAgent | Blocker::Rebooted, _)) => Standing::Waiting,
                Some((blocker, why)) => Standing::Failed(format!("{}: {why}", blocker.reason())),
            };
            Some(Member {
                place: &node.place,
                created: node.view.creation_timestamp().map(|time| time.0),
                unready_since: node.view.unready_since().map(|time| time.0),
                standing,
            })
        });
        members.collect()
    }

    fn revision(&self, policy: &OrderedPolicy) -> String {
        revision(policy, |name| self.sets.get(name).cloned())
    }
}

impl FleetNode<'_> {
    fn is_selected_by(&self, policy: &OrderedPolicy) -> bool {
        policy.selector.matches(self.view.labels())
    }

    fn blocker(&self, policy: &OrderedPolicy, revision: &str) -> Option<(Blocker, String)> {
        self.doubt()
            .or_else(|| self.report.is_none().then(progress::no_agent))
            .or_else(|| self.problem(policy, Some(policy.version.generation)))
            .or_else(|| (!self.revisions.contains(revision)).then(progress::pending))
    }

    /// For a node that `policy` no longer selects, and that had `old_revision`.
    fn removal_blocker(&self, policy: &OrderedPolicy, old_revision: &str) -> Option<(Blocker, String)> {
        self.doubt()
            .or_else(|| self.problem(policy, Some(policy.version.generation)))
            .or_else(|| self.problem(policy, None))
            .or_else(|| self.revisions.contains(old_revision).then(progress::pending))
    }

    fn doubt(&self) -> Option<(Blocker, String)> {
        progress::doubt(self.agent, self.view.boot_id(), self.report.and_then(|it| it.boot_id.as_deref()))
    }

    fn problem(&self, policy: &OrderedPolicy, generation: Option<i64>) -> Option<(Blocker, String)> {
        let problem = self
            .report?
            .problems
            .iter()
            .find(|it| *it.policy == **policy.name() && it.generation == generation)?;
        let blocker = match &*problem.reason {
            ReportedProblem::INVALID => Blocker::Merge(MergeErrorKind::Invalid),
            ReportedProblem::OVER_LIMIT => Blocker::Merge(MergeErrorKind::OverLimit),
            ReportedProblem::MISSING_SET => Blocker::MissingSet,
            ReportedProblem::ROLLED_BACK => Blocker::RolledBack,
            ReportedProblem::PENDING => Blocker::Pending,
            _ => Blocker::NodeFailed,
        };
        let message = &problem.message[..problem.message.floor_char_boundary(MAX_MESSAGE_BYTES)];
        Some((blocker, printable(message)))
    }
}

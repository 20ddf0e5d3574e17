//! What the map owner tells the reconcilers.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    desired::Kept,
    plan::{main_interfaces, problem},
    rollback::{Target, describe, describe_held},
};
use crate::{
    firewall::{
        api::{Enforcement, InterfaceStatus, ReportSpec, ReportedProblem},
        kernel::Synced,
        model::{BoundPolicy, ListName, NodeRules},
    },
    support::quote::printable,
};

/// These keep a report small whatever goes wrong. A policy that is left out is still not among its revisions.
const MAX_PROBLEMS: usize = 32;
const MAX_MESSAGE_BYTES: usize = 600;

const DETACHED: &str = "detached by `kubecast firewall detach`; `kubecast firewall detach --undo` ends that";

pub struct Report {
    /// Absent while that is about to be decided. The reconciler is woken when it has been.
    pub enforcement: Option<Enforcement>,
    /// What has happened since the last report.
    pub notices: Vec<Notice>,
}

pub struct PolicyReport {
    /// Absent while that is about to be decided.
    pub spec: Option<ReportSpec>,
    /// Those that the versions in force refer to, which may not be the current ones.
    pub lists: BTreeSet<ListName>,
    pub notices: Vec<Notice>,
}

/// What the kubelet reports in its Node, too.
pub fn boot_id() -> Option<String> {
    std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok().map(|id| id.trim().to_owned())
}

/// What the end of the NodeState would remove.
pub enum CurrentRules {
    None,
    /// An earlier agent's filters, whose rules cannot be read back.
    Unknown,
    Known(Arc<NodeRules>),
}

/// A Warning Event to be.
pub struct Notice {
    pub reason: &'static str,
    pub note: String,
}

/// The status for the last install, if there was one. `refusal` says why that was not of the NodeState's rules.
pub fn enforcement(
    synced: Option<&Synced>,
    refusal: Option<&str>,
    Target { rules, held }: Target,
    kept: Option<&Kept>,
) -> Enforcement {
    let mut interfaces = synced.map(|synced| synced.interfaces.clone()).unwrap_or_default();
    interfaces
        .retain(|it| rules.merged_on(&it.name).is_some() || rules.ordered_on(&it.name).next().is_none());
    let enforced = interfaces.iter().filter(|interface| interface.enforced).count();
    let summary = format!("enforcing on {enforced}/{} interfaces", interfaces.len());
    let digest = synced.and_then(|synced| synced.digest.clone());
    let error = synced.and_then(|synced| synced.error.as_ref()).map(ToString::to_string);
    let kernel = Enforcement { digest, interfaces, ..Enforcement::default() };
    match (error.or(refusal.map(Into::into)), held.merged) {
        _ if synced.is_some_and(|synced| synced.detached) => {
            Enforcement { summary: Some("detached".into()), message: Some(DETACHED.into()), ..kernel }
        }
        (None, Some(rollback)) => Enforcement {
            summary: Some(format!("RolledBack; {summary}")),
            message: Some(rollback.to_string()),
            held_back: (rollback.policies())
                .map(|held| held.into_iter().chain(kept.iter().flat_map(|it| it.policies.clone())).collect())
                .unwrap_or_default(),
            rolled_back: Some(kept.map_or(rollback.digest, |kept| kept.digest.clone())),
            ..kernel
        },
        (None, None) if let Some(Kept { digest, policies }) = kept => Enforcement {
            summary: Some(summary),
            message: Some(format!(
                "policy {} keeps its last good rules until it is fixed",
                policies.join(", ")
            )),
            held_back: policies.clone(),
            rolled_back: Some(digest.clone()),
            ..kernel
        },
        (message, _) => Enforcement { summary: Some(summary), message, ..kernel },
    }
}

/// The report on the ordered policies. `is_in_force` says whether the last install put the target into the kernel.
pub fn policies(
    synced: Option<&Synced>,
    is_in_force: bool,
    target: &Target,
    planned: &[ReportedProblem],
) -> ReportSpec {
    let statuses = synced.map_or(&[][..], |synced| &synced.interfaces);
    let status = |name: &String| statuses.iter().find(|it| it.name == *name);
    let is_open = |name: &&String| !status(name).is_some_and(|it: &InterfaceStatus| it.enforced);
    let failure = |policy: &BoundPolicy| match synced {
        Some(Synced { detached: true, .. }) => Some(DETACHED.to_owned()),
        Some(Synced { error: Some(error), .. }) => Some(error.to_string()),
        _ if !is_in_force => Some("not installed".to_owned()),
        _ if policy.interfaces.is_empty() => Some(match &policy.policy.interfaces {
            Some(_) => "no interface matches".to_owned(),
            None => "no interface has one of the Node's addresses or a default route".to_owned(),
        }),
        _ => policy.interfaces.iter().find(is_open).map(|name| {
            format!("{name}: {}", status(name).and_then(|it| it.message.as_deref()).unwrap_or("not reported"))
        }),
    };

    let (mut problems, mut revisions) = (Vec::new(), Vec::new());
    for held in target.held.ordered.iter().rev() {
        let generation = held.wanted.as_ref().map(|it| it.policy.version.generation);
        problems.push(problem(&held.name, generation, ReportedProblem::ROLLED_BACK, describe_held(held)));
    }
    problems.extend_from_slice(planned);
    for policy in target.rules.ordered() {
        let generation = Some(policy.policy.version.generation);
        match failure(policy) {
            Some(why) => problems.push(problem(policy.name(), generation, ReportedProblem::NODE_FAILED, why)),
            None if problems
                .iter()
                .any(|it| *it.policy == **policy.name() && it.generation == generation) => {}
            None => revisions.push(policy.revision()),
        }
    }
    problems.truncate(MAX_PROBLEMS);
    for ReportedProblem { message, .. } in &mut problems {
        *message = printable(&message[..message.floor_char_boundary(MAX_MESSAGE_BYTES)]);
    }
    let interfaces = BTreeSet::from_iter(target.rules.ordered().iter().flat_map(|it| &it.interfaces));
    let (open, count) = (interfaces.iter().copied().filter(is_open).count(), revisions.len());
    ReportSpec {
        summary: format!(
            "{count} {} on {}/{} interfaces",
            if count == 1 { "policy" } else { "policies" },
            interfaces.len() - open,
            interfaces.len()
        ),
        boot_id: None,
        revisions,
        main_interfaces: main_interfaces(&target.rules).into_iter().collect(),
        problems,
    }
}

/// The IngressNodeFirewalls whose rules stay although the NodeState, which would have said so, has gone.
pub fn held_removals(target: &Target) -> impl Iterator<Item = ReportedProblem> {
    target.held.merged.iter().flat_map(|rollback| &rollback.holds).take(MAX_PROBLEMS).map(|hold| {
        let name = hold.policy.as_ref().map_or("", |it| &it.name);
        let message = format!(
            "the removal of IngressNodeFirewall {name} is held back: {}",
            describe(&hold.rule, &hold.packet)
        );
        problem(name, None, ReportedProblem::ROLLED_BACK, printable(&message))
    })
}

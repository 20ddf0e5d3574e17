//! Keeps each IngressNodeFirewall's status.

use std::{
    collections::HashMap,
    sync::Once,
    time::{Duration, Instant},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kubecast_actors::{Context, Controller, Next, Reconciler, Result};

use super::{
    liveness,
    progress::{Blocker, Liveness, Progress},
    views::{self, CachedPolicy, StateSummary},
};
use crate::firewall::{
    api::FirewallStatus,
    model::{Mode, Policy},
    wire::{NodeView, provenance::PolicyRecord},
};

/// The least time between two writes that only move the count, as during a rollout to many nodes.
pub const WRITE_INTERVAL: Duration = Duration::from_secs(1);
/// An edit gets this long to reach the nodes before its status competes with it for the API server.
pub const HEAD_START: Duration = Duration::from_millis(25);
/// A count reads every NodeState, and each of their changes asks for one. Without a pause, a rollout to many nodes
/// would spend more on counting than on rolling out.
pub const PAUSE_PER_NODE: Duration = Duration::from_millis(1);
/// Among more policies than this, one that is not being edited pauses longer, so that all together cost as much as so many.
const PROMPT_POLICIES: f64 = 10.0;
/// For how long after an edit somebody may be waiting for its status.
const EDIT_SPAN: Duration = Duration::from_mins(5);

pub struct PolicyStatus {
    pruning_noticed: Once,
}

impl PolicyStatus {
    pub fn controller(namespace: &str) -> Controller<Self> {
        let controller = Controller::new("firewall-policies", Self { pruning_noticed: Once::new() });
        liveness::declare(controller, namespace)
            .cache(views::policies())
            .cache(views::nodes())
            .cache(views::node_states(namespace))
            .debounce(HEAD_START)
    }
}

/// What was last reported.
#[derive(Default)]
struct Reported {
    at: Option<Instant>,
    headline: Option<Headline>,
    warning: Option<(String, String)>,
}

/// When a generation was last found that the status did not know of.
#[derive(Default)]
struct Edited(Option<Instant>);

/// The part of a status whose changes are written at once.
#[derive(PartialEq)]
struct Headline {
    version: PolicyRecord,
    is_installed: bool,
    sync_status: Option<&'static str>,
}

impl Reconciler for PolicyStatus {
    type Resource = CachedPolicy;

    async fn reconcile(&self, cached: &CachedPolicy, cx: &mut Context) -> Result<Next> {
        let policy = cached.policy();
        let nodes = cx.list::<NodeView>().complete()?;
        let states = cx.list::<StateSummary>().complete()?;
        let states: HashMap<_, _> =
            states.iter().filter_map(|state| Some((state.metadata.name.as_deref()?, state))).collect();
        let silent = liveness::silent_nodes(cx);
        let reports = nodes.iter().filter(|node| policy.selects(node.labels())).filter_map(|node| {
            let name = node.metadata.name.as_deref()?;
            let agent = if silent.names.contains(name) { Liveness::Silent } else { Liveness::Presumed };
            Some((name, states.get(name).and_then(|state| state.report(node, agent))))
        });
        let mut neighbours = 0;
        let reports =
            reports.inspect(|(_, it)| neighbours = neighbours.max(it.map_or(0, |it| it.records.len())));
        let progress = Progress::of(policy, reports);
        let pause = PAUSE_PER_NODE.mul_f64(nodes.len() as f64 * patience(cached, neighbours, cx));
        cx.debounce(pause);

        let headline = Some(Headline {
            version: PolicyRecord::of(policy),
            is_installed: progress.blocker.is_none(),
            sync_status: progress.sync_status,
        });
        let reported = cx.state::<Reported>();
        let wait = reported.at.and_then(|at| WRITE_INTERVAL.checked_sub(at.elapsed()));
        if let Some(wait) = wait.filter(|_| reported.headline == headline) {
            return Ok(Next::After(wait));
        }

        let mut status = status(policy, &progress, cx);
        status.sync_status = status.sync_status.or_else(|| cached.status.as_ref()?.sync_status.clone());
        let written = cx.set_status(&status).await?;
        let stored = cx.get::<CachedPolicy>(&policy.name)?;
        let stored = stored
            .filter(|stored| stored.metadata.resource_version.as_deref() == Some(written.resource_version()));
        if stored.is_some_and(|stored| stored.status.as_ref().is_none_or(|status| status.summary.is_none())) {
            self.pruning_noticed.call_once(|| {
                tracing::warn!(
                    "the installed CRDs drop kubecast's extra fields. Policies are enforced all the same, but there \
                     is no Enforced condition, no node count, no report from the agents, no allowReplies, and no \
                     hook, filterOtherProtocols or lockoutGuard in the Config. To get them, apply the output of `kubecast crds`"
                );
            });
        }

        // An Event says it even where the CRD has no place for conditions.
        let warning = warning(&progress);
        if let Some((reason, note)) = warning.as_ref().filter(|_| cx.state::<Reported>().warning != warning) {
            cx.warn(reason, note);
        }
        let at = written.changed().then(Instant::now);
        *cx.state() = Reported { at, headline, warning };
        Ok(silent.recheck)
    }
}

/// How many times longer than usual a policy pauses, if it shares a node with this many.
fn patience(cached: &CachedPolicy, neighbours: usize, cx: &mut Context) -> f64 {
    let observed = cached.status.as_ref().and_then(|status| status.conditions.first()?.observed_generation);
    let Edited(edited) = cx.state();
    if observed.is_some() && observed != cached.metadata.generation {
        *edited = Some(Instant::now());
    }
    let is_awaited = edited.is_some_and(|at| at.elapsed() < EDIT_SPAN);
    if is_awaited { 1.0 } else { (neighbours as f64 / PROMPT_POLICIES).max(1.0) }
}

/// A failed merge, a rollback or a silent agent, as an Event's reason and note.
fn warning(progress: &Progress) -> Option<(String, String)> {
    match &progress.blocker {
        Some((blocker @ (Blocker::Merge(_) | Blocker::RolledBack | Blocker::AgentSilent), details)) => {
            Some((blocker.reason(), details.clone()))
        }
        _ => progress.contested.clone().map(|details| ("Contested".to_owned(), details)),
    }
}

fn status(policy: &Policy, progress: &Progress, cx: &Context) -> FirewallStatus {
    let summary = progress.summary(policy);
    let mode = if policy.audit { Mode::Audit } else { Mode::Enforce };
    let installed = match (&progress.contested, &progress.upstream) {
        (Some(details), _) => ("Contested", &**details),
        (None, Some(details)) => ("UpstreamAttached", &**details),
        (None, None) => ("Installed", &*summary),
    };
    let conditions = conditions(mode, progress.blocker.as_ref(), installed, cx);
    FirewallStatus {
        sync_status: progress.sync_status.map(str::to_owned),
        summary: Some(summary),
        selected_nodes: progress.selected.try_into().ok(),
        installed_nodes: progress.installed.try_into().ok(),
        conditions,
    }
}

/// The conditions of a policy of either kind. `installed` is the reason and the message if there is no `blocker`.
pub fn conditions(
    mode: Mode,
    blocker: Option<&(Blocker, String)>,
    installed: (&str, &str),
    cx: &Context,
) -> Vec<Condition> {
    let condition = |kind| match blocker {
        Some((blocker, details)) => cx.condition(kind, false, &blocker.reason(), details),
        None => cx.condition(kind, true, installed.0, installed.1),
    };
    match mode {
        Mode::Enforce => vec![condition("Enforced")],
        Mode::Audit => vec![
            cx.condition("Enforced", false, "AuditMode", "the policy only counts and logs"),
            condition("Auditing"),
        ],
    }
}

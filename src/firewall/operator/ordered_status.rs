//! Keeps the status of every NodeFirewallPolicy, and with it moves their rollouts on.
//!
//! One run serves all policies, because each report speaks of all of them.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::{apimachinery::pkg::apis::meta::v1::Condition, jiff::Timestamp};
use kube::{ResourceExt, core::PartialObjectMeta};
use kubecast_actors::{Cache, Context, Controller, Next, Result, Single, Singleton, Verb};

use super::{
    fleet::{Fleet, Observed},
    liveness,
    policy_status::{self, HEAD_START, PAUSE_PER_NODE, WRITE_INTERVAL},
    progress::{self, Blocker, Tally},
    rollout, views,
};
use crate::support::quote::name_some;
use crate::{
    firewall::{
        api::{AddressSet, CONFIG_NAME, Config, Report, RolloutState, StableVersion, ordered::PolicyStatus},
        model::{FieldError, Mode, OrderedPolicy},
        wire::{NodeView, StoredPolicy, provenance::MergeErrorKind},
    },
    support::quote::printable,
};

const CONCURRENT_WRITES: usize = 8;
/// While one policy's status cannot be written, the others' pauses end at most this late.
const LONGEST_RETRY: Duration = Duration::from_secs(5);

/// The reasons that do not pass by themselves.
const FAILURES: [Blocker; 7] = [
    Blocker::Merge(MergeErrorKind::Invalid),
    Blocker::Merge(MergeErrorKind::OverLimit),
    Blocker::RolloutHalted,
    Blocker::MissingSet,
    Blocker::RolledBack,
    Blocker::AgentSilent,
    Blocker::NodeFailed,
];

pub struct OrderedStatus {
    pub namespace: String,
}

impl OrderedStatus {
    pub fn controller(self) -> Controller<Single<Self>> {
        let namespace = self.namespace.clone();
        // kubectl keeps a copy of the whole set in an annotation.
        let sets = Cache::<PartialObjectMeta<AddressSet>>::new().trim(|set| set.metadata.annotations = None);
        let config_changed = |old: &Config, new: &Config| old.spec.node_selector != new.spec.node_selector;
        liveness::declare(Controller::singleton("firewall-ordered-policies", self), &namespace)
            .cache(views::ordered_policies())
            .cache(sets.optional())
            .cache(views::nodes())
            .cache(views::reports(&namespace))
            .cache(views::config(&namespace).optional().filter(config_changed))
            .permits::<StoredPolicy>([Verb::PatchStatus])
            .debounce(HEAD_START)
            .backoff(Duration::from_millis(50), LONGEST_RETRY)
    }
}

/// When each policy's status was written, by name, for as long as that holds the next write back.
#[derive(Default)]
struct RecentWrites(HashMap<String, Instant>);

impl Singleton for OrderedStatus {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        // None can be read where the CRD or the permission is missing. This runs again if that changes.
        let (mut policies, _) = cx.list::<StoredPolicy>().partial();
        policies.retain(|policy| !policy.is_deleted());
        if policies.is_empty() {
            count_failing(&[]);
            return Ok(Next::Idle);
        }
        let silent = liveness::silent_nodes(cx);
        let observed = Observed {
            nodes: cx.list::<NodeView>().complete()?,
            // A report that cannot be read counts as none.
            reports: cx.list::<Report>().partial().0,
            sets: cx.list().complete()?,
            silent: silent.names,
            config: cx.get_in(&self.namespace, CONFIG_NAME).unwrap_or_default(),
        };
        cx.debounce(PAUSE_PER_NODE.mul_f64(observed.nodes.len() as f64));

        let RecentWrites(mut recent) = std::mem::take(cx.state());
        recent.retain(|_, at| at.elapsed() < WRITE_INTERVAL);
        let mut waits =
            Vec::from_iter(if let Next::After(wait) = silent.recheck { Some(wait) } else { None });
        let fleet = Fleet::new(&observed);
        let (mut writes, mut blockers) = (Vec::new(), Vec::new());
        for policy in &policies {
            let assessment = assess(policy, &fleet, cx);
            waits.extend(assessment.wait);
            blockers.extend(assessment.blocker.as_ref().map(|(blocker, _)| *blocker));
            match recent.get(&policy.name_any()) {
                Some(at) if !is_news(&policy.status, &assessment.status) => {
                    waits.push(WRITE_INTERVAL.saturating_sub(at.elapsed()));
                }
                _ => writes.push(write(policy, assessment, cx)),
            }
        }
        count_failing(&blockers);
        let results: Vec<_> = stream::iter(writes).buffer_unordered(CONCURRENT_WRITES).collect().await;
        recent.extend(results.iter().flatten().flatten().map(|name| (name.clone(), Instant::now())));
        *cx.state() = RecentWrites(recent);
        results.into_iter().try_for_each(|result| result.map(drop))?;
        Ok(waits.into_iter().min().map_or(Next::Idle, Next::After))
    }
}

/// Takes the blocker of each policy that has one.
fn count_failing(blockers: &[Blocker]) {
    for failure in FAILURES {
        let count = blockers.iter().filter(|blocker| **blocker == failure).count();
        metrics::gauge!("kubecast_firewall_failing_policies", "reason" => failure.reason()).set(count as f64);
    }
}

struct Assessment {
    status: PolicyStatus,
    blocker: Option<(Blocker, String)>,
    /// When the status will change by itself.
    wait: Option<Duration>,
}

fn assess(stored: &StoredPolicy, fleet: &Fleet, cx: &Context) -> Assessment {
    let mut assessment = match stored.current() {
        Ok(policy) => assess_valid(stored, policy, fleet),
        Err(errors) => Assessment {
            status: PolicyStatus {
                summary: Some("invalid".to_owned()),
                stable: stored.status.stable.clone(),
                ..PolicyStatus::default()
            },
            blocker: FieldError::summarize(errors)
                .map(|why| (Blocker::Merge(MergeErrorKind::Invalid), printable(&why))),
            wait: None,
        },
    };
    let mode = stored.current().as_ref().map_or(Mode::Enforce, |policy| policy.mode);
    let installed = ("Installed", assessment.status.summary.as_deref().unwrap_or_default());
    let conditions = policy_status::conditions(mode, assessment.blocker.as_ref(), installed, cx);
    let observe = |condition| Condition { observed_generation: stored.metadata.generation, ..condition };
    assessment.status.conditions = conditions.into_iter().map(observe).collect();
    assessment
}

fn assess_valid(stored: &StoredPolicy, policy: &OrderedPolicy, fleet: &Fleet) -> Assessment {
    let (last, generation) = (&stored.status, policy.version.generation);
    let is_stable = last.stable.as_ref().is_some_and(|stable| stable.generation == generation);
    let plan = policy.rollout.as_ref().filter(|_| !is_stable).map(|spec| {
        let members = fleet.members(policy, stored.stable().and_then(|stable| stable.as_deref().ok()));
        rollout::plan(spec, &policy.version, last.rollout.as_ref(), &members, Timestamp::now())
    });
    let unfinished = plan.as_ref().filter(|plan| plan.status.state != RolloutState::Complete);

    let tally = Tally::from_iter(fleet.blockers(policy));
    let missing = fleet.missing_sets(policy);
    let blocker = match unfinished {
        Some(plan) if plan.status.state == RolloutState::Halted => {
            Some((Blocker::RolloutHalted, plan.message.clone()))
        }
        _ if !missing.is_empty() => {
            Some((Blocker::MissingSet, format!("there is no AddressSet {}", name_some(missing))))
        }
        Some(plan) => Some((Blocker::RollingOut, plan.message.clone())),
        None => tally.worst(),
    };
    let stable = match unfinished {
        Some(_) => last.stable.clone(),
        None => Some(StableVersion { generation, spec: policy.spec.get().to_owned() }),
    };
    let status = PolicyStatus {
        summary: Some(progress::summary(policy.mode, tally.installed, tally.selected)),
        selected_nodes: tally.selected.try_into().ok(),
        installed_nodes: tally.installed.try_into().ok(),
        conditions: Vec::new(),
        rollout: match &plan {
            Some(plan) => Some(plan.status.clone()),
            None => last.rollout.clone().filter(|rollout| rollout.generation == generation),
        },
        stable,
    };
    Assessment { status, blocker, wait: plan.and_then(|plan| plan.wait) }
}

/// Whether more has changed than counts and the names of nodes. Each write sends the whole policy to every agent.
fn is_news(old: &PolicyStatus, new: &PolicyStatus) -> bool {
    let reasons = |status: &PolicyStatus| {
        Vec::from_iter(status.conditions.iter().map(|it| (it.reason.clone(), it.observed_generation)))
    };
    reasons(old) != reasons(new) || old.rollout != new.rollout || old.stable != new.stable
}

/// Gives the policy's name if its status has changed.
async fn write(policy: &StoredPolicy, assessment: Assessment, cx: &Context) -> Result<Option<String>> {
    let Assessment { status, blocker, .. } = assessment;
    let written = cx.set_status_of(policy, &status).await?;
    if let Some((blocker, details)) = blocker.filter(|(blocker, _)| FAILURES.contains(blocker)) {
        let (reason, generation) = (blocker.reason(), policy.metadata.generation);
        let says_so = |it: &Condition| {
            it.reason == reason && it.message == details && it.observed_generation == generation
        };
        if written.changed() && !policy.status.conditions.iter().any(says_so) {
            cx.warn_on(policy, &reason, details);
        }
    }
    Ok(written.changed().then(|| policy.name_any()))
}

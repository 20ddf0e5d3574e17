//! Keeps the agents' DaemonSet for the Config, and takes it down in order.
//!
//! A stopped agent leaves its rules in force. So before an agent is removed, the node controller deletes its
//! NodeState, the agent drops its ordered policies and deletes its report, and this controller waits for both.
//! For the same reason the DaemonSet has no owner reference: when an owner is deleted in the foreground, the garbage
//! collector stops its pods at once.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::{Duration, Instant},
};

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Event};
use kube::ResourceExt;
use kubecast_actors::{Cache, Cleanup, Context, Controller, Next, Reconciler, Result, Verb};

use super::{
    daemon_set::{self, Overrides, Rollout},
    views::{self, AgentPod, StateSummary},
};
use crate::firewall::{
    api::{Config, ConfigStatus, Report, TEARDOWN_FINALIZER, TEARING_DOWN},
    wire::NodeView,
};
use crate::support::quote::{name_some, printable};

/// Whether the Config is being deleted and its agents are still to be removed.
pub fn is_tearing_down(config: &Config) -> bool {
    config.metadata.deletion_timestamp.is_some()
        && config.finalizers().iter().any(|name| name == TEARDOWN_FINALIZER)
}

/// Whether the Config wants an agent on `node`.
pub fn selects(config: &Config, node: &NodeView) -> bool {
    config.spec.node_selector.iter().all(|(key, value)| node.labels().get(key) == Some(value))
}

pub struct Agents {
    pub namespace: String,
    pub image: Option<String>,
    pub overrides: Overrides,
    pub teardown_timeout: Duration,
}

impl Agents {
    pub fn controller(self) -> Controller<Self> {
        let namespace = self.namespace.clone();
        let refusals = Cache::<Event>::new()
            .namespaces([&namespace])
            .field("involvedObject.name", daemon_set::NAME)
            .field("reason", "FailedCreate")
            .optional();
        Controller::new("firewall-config", self)
            .cache(views::config(&namespace))
            .cache(
                Cache::<DaemonSet>::new().namespaces([&namespace]).field("metadata.name", daemon_set::NAME),
            )
            .permits::<DaemonSet>([Verb::Apply, Verb::Delete])
            .cache(refusals)
            .cache(views::nodes())
            .cache(views::agent_pods(&namespace))
            .cache(views::node_states(&namespace))
            .cache(views::reports(&namespace))
            .permits::<Report>([Verb::Delete])
    }

    /// Says what to do next while some of these rules are still in force.
    async fn await_removal(&self, rules: &Departing, cx: &mut Context) -> Result<Option<Next>> {
        let mut waiting: BTreeSet<_> = rules.states.iter().map(|state| state.name_any()).collect();
        let WaitingSince(earlier) = std::mem::take(cx.state());
        let (mut waits, mut overdue) = (Vec::new(), Vec::new());
        for report in &rules.reports {
            let node = report.name_any();
            let since = earlier.get(&node).copied().unwrap_or_else(Instant::now);
            cx.state::<WaitingSince>().0.insert(node.clone(), since);
            match self.teardown_timeout.checked_sub(since.elapsed()) {
                Some(left) => {
                    waits.push(left);
                    waiting.insert(node);
                }
                None => overdue.push(report),
            }
        }
        for report in overdue {
            cx.delete(&**report).await?;
            let note = unconfirmed_teardown(&report.name_any(), self.teardown_timeout);
            tracing::warn!("{note}");
            cx.warn("TeardownTimedOut", note);
        }
        if waiting.is_empty() {
            return Ok(None);
        }
        let nodes = name_some(waiting.iter().map(String::as_str));
        report(
            cx,
            State::Progressing,
            TEARING_DOWN,
            &format!("waiting for the rules to be removed from {nodes}"),
        )
        .await?;
        Ok(Some(waits.into_iter().min().map_or(Next::Idle, Next::After)))
    }
}

/// What stands for the rules on nodes that are to lose their agent.
#[derive(Default)]
struct Departing {
    /// The node controller times these out.
    states: Vec<Arc<StateSummary>>,
    reports: Vec<Arc<Report>>,
}

/// Since when each node's report has been waited for.
#[derive(Default)]
struct WaitingSince(HashMap<String, Instant>);

/// For the nodes that have an agent and that the Config no longer selects.
fn departing(config: &Config, cx: &Context) -> Result<Departing> {
    let pods = cx.list::<AgentPod>().complete()?;
    let mut departing = Departing::default();
    for name in pods.iter().filter_map(|pod| pod.spec.node_name.as_ref()).collect::<BTreeSet<_>>() {
        if cx.get::<NodeView>(name)?.is_some_and(|node| !selects(config, &node)) {
            departing.states.extend(cx.get::<StateSummary>(name)?.filter(|state| state.awaits_teardown()));
            // Roles that lack reports also keep the agents from reading ordered policies.
            departing.reports.extend(cx.get::<Report>(name).unwrap_or_default());
        }
    }
    Ok(departing)
}

pub fn unconfirmed_teardown(node: &str, timeout: Duration) -> String {
    format!(
        "no agent on {node} confirmed its teardown within {} s, so its rules may still be in force; if no agent \
         returns, run `kubecast firewall detach` on that node",
        timeout.as_secs()
    )
}

impl Reconciler for Agents {
    type Resource = Config;

    const FINALIZER: Option<&'static str> = Some(TEARDOWN_FINALIZER);

    async fn reconcile(&self, config: &Config, cx: &mut Context) -> Result<Next> {
        let Some(image) = &self.image else {
            let message = "the operator needs --agent-image or DAEMONSET_IMAGE to run agents";
            return report(cx, State::Degraded, "NoImage", message).await;
        };
        let departing = departing(config, cx)?;
        if let Some(next) = self.await_removal(&departing, cx).await? {
            return Ok(next);
        }
        if let Err(why) = config.spec.check_must_reach() {
            return report(cx, State::Degraded, "InvalidAddress", &format!("mustReach: {why}")).await;
        }
        let wanted = daemon_set::wanted(&config.spec, &self.namespace, image, &self.overrides);
        if let Err(error) = cx.apply(&wanted).await {
            if !error.is_conflict() {
                report(cx, State::Degraded, "ApplyFailed", &error.to_string()).await?;
            }
            return Err(error);
        }
        let current = cx.get::<DaemonSet>(daemon_set::NAME)?.unwrap_or_default();
        if let Some(message) = refusal(&current, cx)? {
            return report(cx, State::Degraded, "PodsRefused", &message).await;
        }
        match daemon_set::rollout(&current) {
            Rollout::Done(message) | Rollout::Underway(message) if config.spec.ebpf_program_manager_mode => {
                let message = format!(
                    "ebpfProgramManagerMode is not supported, so the agents load their own programs; {message}"
                );
                report(cx, State::Degraded, "BpfmanUnsupported", &message).await
            }
            Rollout::Done(message) => report(cx, State::Available, "Available", &message).await,
            Rollout::Underway(message) => report(cx, State::Progressing, "RollingOut", &message).await,
        }
    }

    async fn finalize(&self, _: &Config, cx: &mut Context) -> Result<Cleanup> {
        let mut states = cx.list::<StateSummary>().complete()?;
        states.retain(|state| state.awaits_teardown());
        let (reports, _) = cx.list::<Report>().partial();
        if let Some(next) = self.await_removal(&Departing { states, reports }, cx).await? {
            return Ok(Cleanup::Pending(next));
        }
        if let Some(daemon_set) = cx.get::<DaemonSet>(daemon_set::NAME)? {
            cx.delete(&*daemon_set).await?;
        }

        // NodeStates return once the Config is gone, and an agent that still ran would enforce them again.
        let pods = cx.list::<AgentPod>().complete()?;
        let waited = cx.state::<Option<Instant>>().get_or_insert_with(Instant::now).elapsed();
        let nodes = name_some(pods.iter().filter_map(|pod| pod.spec.node_name.as_deref()));
        if pods.is_empty() {
            Ok(Cleanup::Done)
        } else if let Some(remaining) = self.teardown_timeout.checked_sub(waited) {
            report(
                cx,
                State::Progressing,
                TEARING_DOWN,
                &format!("waiting for the agents to stop on {nodes}"),
            )
            .await?;
            Ok(Cleanup::Pending(Next::After(remaining)))
        } else {
            let note = format!(
                "the agents on {nodes} did not stop; once they have, run `kubecast firewall detach` there"
            );
            tracing::warn!("{note}");
            cx.warn("TeardownTimedOut", note);
            Ok(Cleanup::Done)
        }
    }
}

fn refusal(current: &DaemonSet, cx: &Context) -> Result<Option<String>> {
    // An operator whose role does not let it read Events only lacks this explanation.
    let (events, _) = cx.list::<Event>().partial();
    let pods = cx.list::<AgentPod>().complete()?;
    let newest_pod = pods.iter().filter_map(|pod| pod.metadata.creation_timestamp.as_ref()).max();
    Ok(daemon_set::refusal(current, events.iter().map(|event| &**event), newest_pod))
}

/// The condition that is true.
#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Available,
    Progressing,
    Degraded,
}

async fn report(cx: &Context, state: State, reason: &str, message: &str) -> Result<Next> {
    let conditions = [State::Available, State::Progressing, State::Degraded]
        .map(|kind| cx.condition(&format!("{kind:?}"), kind == state, reason, printable(message)));
    cx.set_status(&ConfigStatus { conditions: conditions.into() }).await?;
    Ok(Next::Idle)
}

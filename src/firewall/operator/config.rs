//! Keeps the agents' DaemonSet for the Config, and takes it down in order.
//!
//! A stopped agent leaves its rules in force. So before an agent is removed, the node controller deletes its
//! NodeState, and this controller waits for that to finish. For the same reason the DaemonSet has no owner
//! reference: when an owner is deleted in the foreground, the garbage collector stops its pods at once.

use std::time::{Duration, Instant};

use k8s_openapi::api::{apps::v1::DaemonSet, core::v1::Event};
use kube::ResourceExt;
use kubecast_actors::{Cache, Cleanup, Context, Controller, Next, Reconciler, Result, Verb};

use super::{
    daemon_set::{self, Overrides, Rollout},
    views::{self, AgentPod, Node, StateSummary},
};
use crate::firewall::{
    admission::name_some,
    api::{Config, ConfigStatus, MustReach, TEARDOWN_FINALIZER, TEARING_DOWN},
};
use crate::support::quote::printable;

/// Whether the Config is being deleted and its agents are still to be removed.
pub fn is_tearing_down(config: &Config) -> bool {
    config.metadata.deletion_timestamp.is_some()
        && config.finalizers().iter().any(|name| name == TEARDOWN_FINALIZER)
}

/// Whether the Config wants an agent on `node`.
pub fn selects(config: &Config, node: &Node) -> bool {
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
    }

    /// The nodes that are to lose their agent and still have their rules.
    fn departing(&self, config: &Config, cx: &Context) -> Result<Vec<String>> {
        let mut departing = Vec::new();
        for name in cx.list::<AgentPod>().complete()?.iter().filter_map(|pod| pod.spec.node_name.as_ref()) {
            if cx.get::<Node>(name)?.is_some_and(|node| !selects(config, &node))
                && cx.get::<StateSummary>(name)?.is_some_and(|state| state.awaits_teardown())
            {
                departing.push(name.clone());
            }
        }
        Ok(departing)
    }
}

impl Reconciler for Agents {
    type Resource = Config;

    const FINALIZER: Option<&'static str> = Some(TEARDOWN_FINALIZER);

    async fn reconcile(&self, config: &Config, cx: &mut Context) -> Result<Next> {
        let Some(image) = &self.image else {
            let message = "the operator needs --agent-image or DAEMONSET_IMAGE to run agents";
            return report(cx, State::Degraded, "NoImage", message).await;
        };
        let departing = self.departing(config, cx)?;
        if !departing.is_empty() {
            return report_teardown(cx, &departing).await;
        }
        if let Err(why) = config.spec.must_reach.join(",").parse::<MustReach>() {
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
        let states = cx.list::<StateSummary>().complete()?;
        let waiting: Vec<_> =
            states.iter().filter(|state| state.awaits_teardown()).map(|state| state.name_any()).collect();
        if !waiting.is_empty() {
            return report_teardown(cx, &waiting).await.map(Cleanup::Pending);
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

async fn report_teardown(cx: &Context, nodes: &[String]) -> Result<Next> {
    let message =
        format!("waiting for the rules to be removed from {}", name_some(nodes.iter().map(String::as_str)));
    report(cx, State::Progressing, TEARING_DOWN, &message).await
}

//! Hands this node's NodeState to the map owner, and reports what came of it.

use std::time::Duration;

use kubecast_actors::{Cleanup, Context, Handle, Key, Next, Reconciler, Result};
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use super::{
    desired::Desired,
    heartbeat::ReportOwed,
    owner::Request,
    report::{CurrentRules, Notice, Report, boot_id},
    selection::standing_policy,
};
use crate::firewall::api::{AGENT_FINALIZER, Enforcement, NodeState, NodeStateSpec};
use crate::firewall::kernel::Pins;
use crate::support::quote::printable;

/// How often a node that has rules and no NodeState looks whether a policy still selects it.
const RECHECK_INTERVAL: Duration = Duration::from_secs(10);

/// How long an agent that may not list policies waits for the operator to replace its NodeState.
const SUCCESSOR_TIMEOUT: Duration = Duration::from_secs(5);

/// How long the first rules wait for the ordered policies to be listed.
const POLICIES_TIMEOUT: Duration = Duration::from_secs(10);

/// How far a NodeState's deletion has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Finalizing,
    Gone,
}

pub struct Enforcer {
    owner: Handle<Request>,
    pins: Pins,
    report: ReportOwed,
    /// Whether the map owner has heard of the ordered policies.
    knows_policies: watch::Receiver<bool>,
}

/// The agent's part of the status. The rest is the operator's.
#[derive(Serialize, Deserialize)]
struct AgentStatus {
    enforcement: Option<Enforcement>,
}

/// The note of the last Event about trouble, so that each is recorded once.
#[derive(Default)]
struct LastWarning(Option<String>);

impl Enforcer {
    pub fn new(
        owner: Handle<Request>,
        pins: Pins,
        report: ReportOwed,
        knows_policies: watch::Receiver<bool>,
    ) -> Self {
        Self { owner, pins, report, knows_policies }
    }

    /// Until then, the NodeState's rules could cut the node off for want of an Accept, and their removal could open it.
    async fn await_policies(&self) {
        let _ =
            tokio::time::timeout(POLICIES_TIMEOUT, self.knows_policies.clone().wait_for(|has| *has)).await;
    }

    /// Opens the node for want of `state`, unless a policy still selects it. Says when to look again.
    async fn remove_rules(&self, state: &NodeState, stage: Stage, cx: &mut Context) -> Result<Next> {
        self.await_policies().await;
        let (namespace, node) = (cx.key().namespace().unwrap_or_default(), cx.key().name());
        let standing = match cx.call(&self.owner, Request::CurrentRules).await? {
            CurrentRules::None => Ok(None),
            CurrentRules::Unknown => standing_policy(cx.client(), namespace, node, None).await,
            CurrentRules::Known(rules) => standing_policy(cx.client(), namespace, node, Some(&rules)).await,
        };
        match standing {
            Ok(None) => {}
            Ok(Some(policy)) => {
                let note = format!(
                    "the NodeState was deleted, but the rules stay, as policy {policy} selects the node"
                );
                if is_news(cx, Some(&note)) {
                    tracing::info!("{note}");
                    cx.warn_on(state, "RulesKept", note);
                }
                return Ok(Next::After(RECHECK_INTERVAL));
            }
            // The first release's role can never find out, and deleting the last policy must open the node.
            Err(kube::Error::Api(status)) if status.code == 403 => {
                if stage == Stage::Finalizing {
                    return Ok(Next::Idle);
                }
                // The wait is inside the run, which an uninstall's SIGTERM lets finish.
                tokio::time::sleep(SUCCESSOR_TIMEOUT).await;
                if has_successor(cx)? {
                    return Ok(Next::Idle);
                }
                let note = format!("no new NodeState has come, so the rules go: {}", status.message);
                tracing::warn!("{note}");
                cx.warn_on(state, "PoliciesUnknown", note);
            }
            Err(error) => return Err(error.into()),
        }
        let Report { notices, .. } = cx.call(&self.owner, Request::TearDown).await??;
        record(&notices, state, cx);
        Ok(Next::Idle)
    }
}

impl Reconciler for Enforcer {
    type Resource = NodeState;

    const FINALIZER: Option<&str> = Some(AGENT_FINALIZER);

    async fn reconcile(&self, state: &NodeState, cx: &mut Context) -> Result<Next> {
        self.await_policies().await;
        self.report.begin();
        let (desired, problems) = Desired::read(state);
        let left_out = (problems.first())
            .map(|first| format!("left out {} unusable CIDRs or rules, such as {first}", problems.len()));
        let warning = left_out.or(desired.warning());
        let Report { enforcement, notices } =
            cx.call(&self.owner, |reply| Request::Enforce(desired, reply)).await?;
        record(&notices, state, cx);
        let Some(mut enforcement) = enforcement else { return Ok(Next::Idle) };
        enforcement.boot_id = boot_id();
        enforcement.upstream_interfaces = self.pins.upstream_interfaces().unwrap_or_default();
        enforcement.message = enforcement.message.or(warning).as_deref().map(printable);

        // Events tell of trouble even on upstream's CRD, which has no place for it in the status.
        let trouble = enforcement.trouble().as_deref().map(printable);
        if is_news(cx, trouble.as_ref())
            && let Some(trouble) = trouble
        {
            cx.warn(if enforcement.rolled_back.is_some() { "RolledBack" } else { "NotEnforced" }, trouble);
        }
        cx.set_status(&AgentStatus { enforcement: Some(enforcement) }).await?;
        self.report.end();
        Ok(Next::Idle)
    }

    /// The finalizer goes even if the rules stay, so that the operator can make a new NodeState.
    async fn finalize(&self, state: &NodeState, cx: &mut Context) -> Result<Cleanup> {
        self.remove_rules(state, Stage::Finalizing, cx).await?;
        Ok(Cleanup::Done)
    }

    /// Covers a NodeState whose finalizer was forced off, and one that went while no agent ran.
    async fn gone(&self, key: &Key, last: Option<&NodeState>, cx: &mut Context) -> Result<Next> {
        // A successor's rules are swapped in over the old ones, with no gap.
        if has_successor(cx)? {
            return Ok(Next::Idle);
        }
        let mut stand_in = NodeState::new(key.name(), NodeStateSpec::default());
        stand_in.metadata.namespace = key.namespace().map(Into::into);
        self.remove_rules(last.unwrap_or(&stand_in), Stage::Gone, cx).await
    }
}

fn has_successor(cx: &Context) -> Result<bool> {
    Ok(cx.get::<NodeState>(cx.key().name())?.is_some_and(|state| state.metadata.deletion_timestamp.is_none()))
}

fn record(notices: &[Notice], state: &NodeState, cx: &Context) {
    for Notice { reason, note } in notices {
        cx.warn_on(state, reason, printable(note));
    }
}

fn is_news(cx: &mut Context, note: Option<&String>) -> bool {
    std::mem::replace(&mut cx.state::<LastWarning>().0, note.cloned()).as_ref() != note
}

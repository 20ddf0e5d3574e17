//! Hands this node's NodeState to the map owner, and reports what came of it.

use kubecast_actors::{Cleanup, Context, Handle, Key, Next, Reconciler, Result};
use serde::{Deserialize, Serialize};

use super::owner::{Report, Request};
use crate::firewall::{
    api::{AGENT_FINALIZER, Enforcement, NodeState},
    model::NodeRules,
};

pub struct Enforcer {
    owner: Handle<Request>,
    /// What the kubelet reports in its Node, too.
    boot_id: Option<String>,
}

impl Enforcer {
    pub fn new(owner: Handle<Request>) -> Self {
        let boot_id = std::fs::read_to_string("/proc/sys/kernel/random/boot_id").ok();
        Self { owner, boot_id: boot_id.map(|id| id.trim().to_owned()) }
    }
}

/// The agent's part of the status. The rest is the operator's.
#[derive(Serialize, Deserialize)]
struct AgentStatus {
    enforcement: Option<Enforcement>,
}

impl Reconciler for Enforcer {
    type Resource = NodeState;

    const FINALIZER: Option<&str> = Some(AGENT_FINALIZER);

    async fn reconcile(&self, state: &NodeState, cx: &mut Context) -> Result<Next> {
        let (rules, problems) = NodeRules::from_node_state(state);
        let Report { mut enforcement, complaint } =
            cx.call(&self.owner, |reply| Request::Enforce(rules, reply)).await??;
        enforcement.boot_id.clone_from(&self.boot_id);
        if let Some(complaint) = complaint {
            cx.warn("SavedRules", complaint);
        }
        if let Some(first) = problems.first() {
            let left_out = || format!("left out {} unusable CIDRs or rules, such as {first}", problems.len());
            enforcement.message.get_or_insert_with(left_out);
        }

        // Events tell of trouble even on upstream's CRD, which has no place for it in the status.
        let trouble = enforcement.trouble();
        if std::mem::replace(cx.state::<Option<String>>(), trouble.clone()) != trouble
            && let Some(trouble) = trouble
        {
            cx.warn(if enforcement.rolled_back.is_some() { "RolledBack" } else { "NotEnforced" }, trouble);
        }
        cx.set_status(&AgentStatus { enforcement: Some(enforcement) }).await?;
        Ok(Next::Idle)
    }

    async fn finalize(&self, _: &NodeState, cx: &mut Context) -> Result<Cleanup> {
        cx.call(&self.owner, Request::TearDown).await??;
        Ok(Cleanup::Done)
    }

    /// No NodeState means no rules, even if its finalizer was forced off while no agent ran.
    async fn gone(&self, key: &Key, _: Option<&NodeState>, cx: &mut Context) -> Result<Next> {
        // A successor's rules are swapped in over the old ones, with no gap.
        let successor = cx.get::<NodeState>(key.name())?;
        if successor.is_none_or(|state| state.metadata.deletion_timestamp.is_some()) {
            cx.call(&self.owner, Request::TearDown).await??;
        }
        Ok(Next::Idle)
    }
}

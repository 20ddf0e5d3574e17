//! Hands this node's NodeState to the map owner, and reports what came of it.

use kubecast_actors::{Cleanup, Context, Handle, Key, Next, Reconciler, Result};
use serde::{Deserialize, Serialize};

use super::owner::Request;
use crate::firewall::{
    api::{AGENT_FINALIZER, Enforcement, NodeState},
    rules::NodeRules,
};

pub struct Enforcer {
    pub owner: Handle<Request>,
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
        let mut enforcement = cx.call(&self.owner, |reply| Request::Enforce(rules, reply)).await??;
        if let Some(first) = problems.first() {
            let left_out = || format!("left out {} unusable CIDRs or rules, such as {first}", problems.len());
            enforcement.message.get_or_insert_with(left_out);
        }

        // Events tell of trouble even on upstream's CRD, which has no place for it in the status.
        let open = enforcement.interfaces.iter().filter(|interface| !interface.enforced);
        let trouble = enforcement.message.clone().or_else(|| {
            open.map(|it| format!("{}: {}", it.name, it.message.as_deref().unwrap_or_default())).next()
        });
        if std::mem::replace(cx.state::<Option<String>>(), trouble.clone()) != trouble
            && let Some(trouble) = trouble
        {
            tracing::warn!("{trouble}");
            cx.warn("NotEnforced", trouble);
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

//! Keeps each node's NodeState: the merge of the policies that select it.

use std::{sync::Arc, time::Duration};

use k8s_openapi::{apimachinery::pkg::apis::meta::v1::OwnerReference, jiff::Timestamp};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use kubecast_actors::{Context, Controller, Key, Next, Reconciler, Result, Verb};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    config,
    views::{self, CachedPolicy, PODS_BY_NODE, StateSummary},
};
use crate::firewall::{
    api::{AGENT_FINALIZER, CONFIG_NAME, Config, MODE_ANNOTATION, NodeState, SYNC_ERROR, SYNCHRONIZED},
    merge::merge,
    wire::{
        NodeView, Stored,
        provenance::{self, PolicyRecord},
    },
};
use crate::support::quote::printable;

/// The largest spec that is remembered, to spare the next edit a read.
const MAX_REMEMBERED_BYTES: usize = 8 << 10;

pub struct NodeStates {
    pub namespace: String,
    pub teardown_timeout: Duration,
}

impl NodeStates {
    pub fn controller(self) -> Controller<Self> {
        let namespace = self.namespace.clone();
        let policy_changed = |old: &CachedPolicy, new: &CachedPolicy| {
            old.metadata.generation != new.metadata.generation
                || old.annotations().get(MODE_ANNOTATION) != new.annotations().get(MODE_ANNOTATION)
        };
        let config_changed = |old: &Config, new: &Config| old.spec.node_selector != new.spec.node_selector;
        Controller::new("firewall-nodes", self)
            .cache(views::nodes())
            .cache(views::policies().filter(policy_changed))
            .cache(views::config(&namespace).optional().filter(config_changed))
            .cache(views::agent_pods(&namespace).optional())
            .cache(views::node_states(&namespace))
            // Finds the NodeState of a node that went while no operator ran.
            .watches(|state: &StateSummary| [Key::new(&state.name_any())])
            .permits::<NodeState>([Verb::Get, Verb::Create, Verb::Patch, Verb::PatchStatus, Verb::Delete])
            // A run can hold several copies of a large NodeState.
            .concurrency(4)
            .sharded()
    }
}

impl Reconciler for NodeStates {
    type Resource = NodeView;

    async fn reconcile(&self, node: &NodeView, cx: &mut Context) -> Result<Next> {
        let state = cx.get_in::<StateSummary>(&self.namespace, cx.key().name())?;
        if let Some(state) = state.as_deref().filter(|state| state.metadata.deletion_timestamp.is_some()) {
            return self.await_teardown(state, cx).await;
        }
        let mut policies = cx.list::<CachedPolicy>().complete()?;
        policies.retain(|policy| applies(policy, node, state.as_deref()));
        if !policies.is_empty() && !self.agent_is_leaving(node, cx)? {
            return self.converge(&policies, state.as_deref(), cx).await;
        }
        let Some(state) = state else { return Ok(Next::Idle) };
        cx.delete(&*state).await?;
        Ok(Next::Again)
    }

    async fn gone(&self, key: &Key, _: Option<&NodeView>, cx: &mut Context) -> Result<Next> {
        // A node that has registered again under the same name keeps its rules.
        if cx.get::<NodeView>(key.name())?.is_some() {
            return Ok(Next::Idle);
        }
        let Some(state) = cx.get_in::<StateSummary>(&self.namespace, key.name())? else {
            return Ok(Next::Idle);
        };
        if state.metadata.deletion_timestamp.is_none() {
            cx.delete(&*state).await?;
            return Ok(Next::Again);
        }
        release(&state, cx).await?;
        Ok(Next::Idle)
    }
}

/// A policy whose selector has become invalid stays on the nodes where it was.
fn applies(cached: &CachedPolicy, node: &NodeView, state: Option<&StateSummary>) -> bool {
    let policy = cached.policy();
    let was_here =
        || state.is_some_and(|state| state.owner_references().iter().any(|owner| owner.uid == policy.uid));
    cached.metadata.deletion_timestamp.is_none()
        && (policy.selects(node.labels()) || (policy.selector.is_none() && was_here()))
}

/// The operator's part of a NodeState's status.
#[derive(Clone, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct MergeStatus {
    sync_status: Option<String>,
    sync_error_message: Option<String>,
}

impl MergeStatus {
    fn new(warnings: impl IntoIterator<Item = String>) -> Self {
        let message = warnings.into_iter().take(5).reduce(|all, next| format!("{all}; {next}"));
        let status = if message.is_some() { SYNC_ERROR } else { SYNCHRONIZED };
        Self { sync_status: Some(status.to_owned()), sync_error_message: message.as_deref().map(printable) }
    }
}

/// The last merge, so that a change to some other node's policy costs this one no merge and no request.
#[derive(Default)]
struct LastMerge {
    inputs: Vec<PolicyRecord>,
    /// The NodeState as the merge left it. The generation stands for the spec.
    result: Option<ObjectMeta>,
    /// That spec as JSON, if it is small.
    spec: Option<Box<[u8]>>,
    status: MergeStatus,
}

impl LastMerge {
    fn still_holds(&self, inputs: &[PolicyRecord], now: &ObjectMeta) -> bool {
        self.inputs == inputs
            && self.result_with_spec_of(now).is_some_and(|then| {
                (&then.annotations, &then.owner_references) == (&now.annotations, &now.owner_references)
            })
    }

    fn result_with_spec_of(&self, now: &ObjectMeta) -> Option<&ObjectMeta> {
        self.result.as_ref().filter(|then| (&then.uid, then.generation) == (&now.uid, now.generation))
    }

    /// The NodeState that has this metadata, unless its spec has changed or was too large to keep.
    fn recall(&self, now: &ObjectMeta) -> Option<NodeState> {
        self.result_with_spec_of(now)?;
        let spec = serde_json::from_slice(self.spec.as_ref()?).ok()?;
        Some(NodeState { metadata: now.clone(), spec, status: None })
    }
}

impl NodeStates {
    /// A stopped agent leaves its rules in force, so one that is about to be stopped must lose them first.
    fn agent_is_leaving(&self, node: &NodeView, cx: &Context) -> Result<bool> {
        let Some(config) = cx.get_in::<Config>(&self.namespace, CONFIG_NAME)? else { return Ok(false) };
        Ok(config::is_tearing_down(&config)
            || (!config::selects(&config, node)
                && !cx.lookup(&PODS_BY_NODE, &node.name_any()).complete()?.is_empty()))
    }

    async fn converge(
        &self,
        policies: &[Arc<CachedPolicy>],
        state: Option<&StateSummary>,
        cx: &mut Context,
    ) -> Result<Next> {
        let key = Key::namespaced(&self.namespace, cx.key().name());
        let inputs: Vec<_> = policies.iter().map(|cached| PolicyRecord::of(cached.policy())).collect();
        if !state.is_some_and(|state| cx.state::<LastMerge>().still_holds(&inputs, &state.metadata)) {
            let mut current = state.and_then(|state| cx.state::<LastMerge>().recall(&state.metadata));
            if state.is_some() && current.is_none() {
                current = cx.fetch::<NodeState>(&key).await?;
            }
            let MergeResult { version, spec, status } = merge_into(&key, current, policies, cx).await?;
            let stored = cx.get_in::<StateSummary>(&self.namespace, key.name())?;
            let result =
                stored.map(|stored| stored.metadata.clone()).filter(|now| now.resource_version == version);
            *cx.state() = LastMerge { inputs, result, spec, status };
        }
        if let Some(state) = cx.get_in::<StateSummary>(&self.namespace, key.name())? {
            let status = cx.state::<LastMerge>().status.clone();
            cx.set_status_of(&*state, &status).await?;
        }
        Ok(Next::Idle)
    }

    async fn await_teardown(&self, state: &StateSummary, cx: &Context) -> Result<Next> {
        let Some(deleted) = state.metadata.deletion_timestamp.as_ref().filter(|_| state.awaits_teardown())
        else {
            return Ok(Next::Idle);
        };
        let waited = Duration::try_from(Timestamp::now().duration_since(deleted.0)).unwrap_or_default();
        if waited < self.teardown_timeout {
            return Ok(Next::After(self.teardown_timeout - waited));
        }
        let config = cx.get_in::<Config>(&self.namespace, CONFIG_NAME)?;
        release(state, cx).await?;
        let note = config::unconfirmed_teardown(cx.key().name(), self.teardown_timeout);
        tracing::warn!("{note}");
        config.iter().for_each(|config| cx.warn_on(&**config, "TeardownTimedOut", &note));
        cx.warn("TeardownTimedOut", note);
        Ok(Next::Again)
    }
}

/// Removes the agent's finalizer in its stead.
async fn release(state: &StateSummary, cx: &Context) -> Result<()> {
    if state.awaits_teardown() {
        let others: Vec<_> = state.finalizers().iter().filter(|name| *name != AGENT_FINALIZER).collect();
        cx.merge_patch(state, &json!({ "metadata": { "finalizers": others } })).await?;
    }
    Ok(())
}

/// The NodeState after a merge, and the status that it should have.
struct MergeResult {
    version: Option<String>,
    spec: Option<Box<[u8]>>,
    status: MergeStatus,
}

/// Merges and writes.
async fn merge_into(
    key: &Key,
    current: Option<NodeState>,
    cached: &[Arc<CachedPolicy>],
    cx: &Context,
) -> Result<MergeResult> {
    let policies: Vec<_> = cached.iter().map(|cached| cached.policy().clone()).collect();
    let (merged, current) = tokio::task::spawn_blocking(move || {
        (merge(&policies.iter().map(Arc::as_ref).collect::<Vec<_>>(), current.as_ref()), current)
    })
    .await?;
    let unchanged = current.as_ref().and_then(ResourceExt::resource_version);
    let merged = match merged {
        Ok(merged) => merged,
        Err(limit) => {
            cx.warn("OverLimit", printable(&format!("the firewall's rules stay as they are: {limit}")));
            return Ok(MergeResult {
                version: unchanged,
                spec: None,
                status: MergeStatus::new([limit.to_string()]),
            });
        }
    };
    let status = MergeStatus::new(merged.warnings());
    let spec = json_if_small(&merged.stored.spec);
    let owners: Vec<_> = cached.iter().filter_map(|cached| cached.owner_ref(&())).collect();
    let written = match &current {
        Some(current) => match patch(current, merged.stored, &owners) {
            Some(patch) => cx.merge_patch(current, &patch).await?,
            None => return Ok(MergeResult { version: unchanged, spec, status }),
        },
        None => {
            let mut state = merged.stored.into_node_state(key.name());
            state.metadata.namespace = key.namespace().map(str::to_owned);
            state.metadata.owner_references = Some(owners);
            cx.create(&state).await?
        }
    };
    Ok(MergeResult { version: Some(written.resource_version().to_owned()), spec, status })
}

/// Gives up at [`MAX_REMEMBERED_BYTES`], so that a large spec costs no more than a small one.
fn json_if_small(spec: &impl Serialize) -> Option<Box<[u8]>> {
    let mut buffer = [0; MAX_REMEMBERED_BYTES];
    let mut room = buffer.as_mut_slice();
    serde_json::to_writer(&mut room, spec).ok()?;
    let length = MAX_REMEMBERED_BYTES - room.len();
    Some(buffer[..length].into())
}

/// What differs, if anything does. Unlike an apply, this also removes interfaces that upstream wrote.
fn patch(current: &NodeState, wanted: Stored, owners: &[OwnerReference]) -> Option<serde_json::Value> {
    if current.spec == wanted.spec
        && current.annotations().get(provenance::ANNOTATION) == Some(&wanted.provenance)
        && current.owner_references() == owners
    {
        return None;
    }
    let (old, new) = (&current.spec.interface_ingress_rules, &wanted.spec.interface_ingress_rules);
    let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    let interfaces: serde_json::Map<_, _> =
        changed.map(|name| (name.clone(), json!(new.get(name)))).collect();
    Some(json!({
        "metadata": { "annotations": { provenance::ANNOTATION: wanted.provenance }, "ownerReferences": owners },
        "spec": { "interfaceIngressRules": interfaces },
    }))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_spec_is_remembered_whole_or_not_at_all() {
        let fills_it = "x".repeat(MAX_REMEMBERED_BYTES - 2);
        assert_eq!(json_if_small(&"x").as_deref(), Some(&br#""x""#[..]));
        assert_eq!(json_if_small(&fills_it).as_deref(), Some(format!("\"{fills_it}\"").as_bytes()));
        assert_eq!(json_if_small(&(fills_it + "x")), None);
    }
}

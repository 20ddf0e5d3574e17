//! Keeps each node's NodeState: the merge of the policies that select it.

use std::{
    collections::BTreeMap,
    sync::{Arc, Weak},
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, core::ObjectMeta};
use kubecast_actors::{Context, Controller, Key, Next, Object, Reconciler, Result, Verb};
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::{
    config,
    merges::{Merge, Merges},
    views::{self, CachedPolicy, PODS_BY_NODE, StateSummary},
};
use crate::firewall::{
    api::{
        AGENT_FINALIZER, CONFIG_NAME, Config, MODE_ANNOTATION, NodeState, NodeStateSpec, SYNC_ERROR,
        SYNCHRONIZED,
    },
    model::LimitError,
    wire::{NodeView, provenance},
};
use crate::support::quote::printable;

pub struct NodeStates {
    pub namespace: String,
    pub teardown_timeout: Duration,
    pub merges: Merges,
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
            return self.converge(&policies, state, cx).await;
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
    fn new(warnings: &[String]) -> Self {
        let message = warnings.iter().take(5).cloned().reduce(|all, next| format!("{all}; {next}"));
        let status = if message.is_some() { SYNC_ERROR } else { SYNCHRONIZED };
        Self { sync_status: Some(status.to_owned()), sync_error_message: message.as_deref().map(printable) }
    }
}

/// The last merge, so that a change to some other node's policy costs this one no merge and no request.
#[derive(Default)]
struct LastMerge {
    versions: Vec<u64>,
    /// The NodeState as the merge left it. The generation stands for the spec.
    result: Option<Arc<StateSummary>>,
    /// While that is kept for other nodes, the next edit needs no read.
    merge: Weak<Merge>,
    status: MergeStatus,
}

impl LastMerge {
    fn still_holds(&self, versions: &[u64], now: &ObjectMeta) -> bool {
        self.versions == versions
            && self.result_with_spec_of(now).is_some_and(|then| {
                (&then.annotations, &then.owner_references) == (&now.annotations, &now.owner_references)
            })
    }

    fn result_with_spec_of(&self, now: &ObjectMeta) -> Option<&ObjectMeta> {
        let then = &self.result.as_ref()?.metadata;
        ((&then.uid, then.generation) == (&now.uid, now.generation)).then_some(then)
    }

    /// What has the spec of the NodeState with this metadata.
    fn recall(&self, now: &ObjectMeta) -> Option<Arc<Merge>> {
        self.result_with_spec_of(now).and_then(|_| self.merge.upgrade())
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
        state: Option<Arc<StateSummary>>,
        cx: &mut Context,
    ) -> Result<Next> {
        let key = Key::namespaced(&self.namespace, cx.key().name());
        let versions: Vec<_> = policies.iter().map(|cached| cached.version()).collect();
        if !state
            .as_ref()
            .is_some_and(|state| cx.state::<LastMerge>().still_holds(&versions, &state.metadata))
        {
            let last = state.as_ref().and_then(|state| cx.state::<LastMerge>().recall(&state.metadata));
            let (merge, version) = match (self.merges.shared(policies).await?, state, last) {
                (Some(merge), Some(state), Some(last)) => {
                    let version = update(&*state, &last.stored.spec, &merge, cx).await?;
                    (Ok(merge), version)
                }
                (shared, state, _) => {
                    let current = if state.is_some() { cx.fetch::<NodeState>(&key).await? } else { None };
                    merge_into(&key, current.map(Arc::new), shared, policies, cx).await?
                }
            };
            let stored = cx.get_in::<StateSummary>(&self.namespace, key.name())?;
            let result = stored.filter(|now| now.metadata.resource_version == version);
            let (merge, status) = match merge {
                Ok(merge) => (Arc::downgrade(&merge), MergeStatus::new(&merge.warnings)),
                Err(limit) => {
                    cx.warn(
                        "OverLimit",
                        printable(&format!("the firewall's rules stay as they are: {limit}")),
                    );
                    (Weak::new(), MergeStatus::new(&[limit.to_string()]))
                }
            };
            *cx.state() = LastMerge { versions, result, merge, status };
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

/// Merges, unless that is `shared` with other nodes, and writes. Also gives the NodeState's version after that.
async fn merge_into(
    key: &Key,
    current: Option<Arc<NodeState>>,
    shared: Option<Arc<Merge>>,
    policies: &[Arc<CachedPolicy>],
    cx: &Context,
) -> Result<(Result<Arc<Merge>, LimitError>, Option<String>)> {
    let merge = match shared {
        Some(merge) => Ok(merge),
        None => Merge::of(policies, current.clone()).await?,
    };
    let version = match (&merge, current) {
        (Err(_), current) => current.and_then(|current| current.resource_version()),
        (Ok(merge), Some(current)) => update(&*current, &current.spec, merge, cx).await?,
        (Ok(merge), None) => {
            let mut state = merge.stored.clone().into_node_state(key.name());
            state.metadata.namespace = key.namespace().map(str::to_owned);
            state.metadata.owner_references = Some(merge.owners.clone());
            Some(cx.create(&state).await?.resource_version().to_owned())
        }
    };
    Ok((merge, version))
}

/// Patches what differs, if anything does. Unlike an apply, this also removes interfaces that upstream wrote.
async fn update(
    state: &impl Object,
    spec: &NodeStateSpec,
    wanted: &Merge,
    cx: &Context,
) -> Result<Option<String>> {
    let (old, new) = (&spec.interface_ingress_rules, &wanted.stored.spec.interface_ingress_rules);
    let changed = old.keys().chain(new.keys()).filter(|name| old.get(*name) != new.get(*name));
    let interfaces: BTreeMap<_, _> = changed.map(|name| (name, new.get(name))).collect();
    let has_owners = state.owner_references() == wanted.owners;
    if interfaces.is_empty()
        && has_owners
        && state.annotations().get(provenance::ANNOTATION) == Some(&wanted.stored.provenance)
    {
        return Ok(state.resource_version());
    }
    let mut patch = json!({
        "metadata": { "annotations": { provenance::ANNOTATION: wanted.stored.provenance } },
        "spec": { "interfaceIngressRules": interfaces },
    });
    if !has_owners {
        patch["metadata"]["ownerReferences"] = json!(wanted.owners);
    }
    Ok(Some(cx.merge_patch(state, &patch).await?.resource_version().to_owned()))
}

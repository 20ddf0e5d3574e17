//! Places each `RmdWorkload` on its target nodes, and takes it off all others.

use std::{
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
    time::Duration,
};

use futures::{StreamExt, stream};
use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::ResourceExt;
use kubecast_actors::{Cache, Cleanup, Context, Controller, Index, Next, Reconciler, Result, Unknown};

use super::{
    entries::{Call, Entries, States, claim},
    locate::{Locator, Missing, Node},
    upstream,
};
use crate::rmd::{
    api::{CONFIG_NAME, READY, RmdConfig, RmdNodeState, RmdWorkload, WorkloadStatus, node_state_name},
    backend::{
        client::{Client, TIMED_OUT},
        sync::{LastApplied, NodeSync},
    },
    plan::{claim::Claimant, desired::Desired},
};

const RESYNC_INTERVAL: Duration = Duration::from_mins(1);
/// While a daemon cannot be reached, or a removal is outstanding.
const RETRY_INTERVAL: Duration = Duration::from_secs(10);
const CONCURRENT_NODES: usize = 64;
/// Each target takes an entry in status, and the whole object must fit in etcd.
const MAX_TARGETS: usize = 2000;

const BY_NAME: Index<RmdWorkload> = Index::new("name", |workload| vec![workload.name_any()]);
const STATES_BY_WORKLOAD: Index<RmdNodeState> =
    Index::new("workload", |state| state.status.iter().flat_map(|it| it.workloads.keys().cloned()).collect());

type Nodes = BTreeSet<String>;

#[derive(Clone, Copy)]
enum Goal<'a> {
    /// On these nodes, and on no others.
    Place { wanted: &'a Desired, targets: &'a Nodes },
    /// On no node.
    Clear,
}

impl<'a> Goal<'a> {
    /// What `node` should hold.
    fn on(self, node: &str) -> Option<&'a Desired> {
        match self {
            Self::Place { wanted, targets } => targets.contains(node).then_some(wanted),
            Self::Clear => None,
        }
    }
}

pub struct Workloads {
    locator: Locator,
    client: Client,
}

pub fn controller(locator: &Locator, client: &Client, watched: &[&str]) -> Controller<Workloads> {
    let workloads = Cache::new().index(&BY_NAME);
    let configs = Cache::<RmdConfig>::new().namespaces([&locator.namespace]);
    Controller::new("rmd-workload", Workloads { locator: locator.clone(), client: client.clone() })
        .cache(if watched.is_empty() { workloads } else { workloads.namespaces(watched.iter().copied()) })
        .cache(configs.filter(|old, new| old.spec != new.spec))
        .cache(Cache::new().namespaces([&locator.namespace]).index(&STATES_BY_WORKLOAD))
        .cache(locator.pods())
        .cache(Node::cache())
        .cache(upstream::lock(&locator.namespace))
        // Long enough for the most targets, all of them stalled.
        .timeout(Duration::from_mins(5))
}

impl Reconciler for Workloads {
    type Resource = RmdWorkload;

    const FINALIZER: Option<&str> = Some("kubecast.io/rmd-workload");

    async fn reconcile(&self, workload: &RmdWorkload, cx: &mut Context) -> Result<Next> {
        if upstream::is_running(&self.locator.namespace, cx).await? {
            return Ok(Next::Idle);
        }
        let targets = self.targets(workload, cx)?;
        if targets.len() > MAX_TARGETS {
            let message = format!("there are {} target nodes, and the limit is {MAX_TARGETS}", targets.len());
            cx.set_condition(cx.condition(READY, false, "InvalidSpec", message)).await?;
            return Ok(Next::Idle);
        }
        let wanted = match Desired::new(&workload.spec) {
            Ok(wanted) => wanted,
            Err(invalid) => return report_invalid(workload, &targets, format!("{invalid:#}"), cx).await,
        };
        let entries = self.converge(workload, Goal::Place { wanted: &wanted, targets: &targets }, cx).await?;
        let condition = match entries.first_failure() {
            Some(failure) => cx.condition(READY, false, "NodesFailing", failure),
            None if targets.is_empty() => {
                cx.condition(READY, false, "NoTargets", "no node is named or selected")
            }
            None if wanted.lacks_cap => {
                let message = "it is placed with no cap, since the daemon ignores rdt.mba beside a policy; \
                    remove one of the two";
                cx.condition(READY, false, "CapIgnored", message)
            }
            None => cx.condition(READY, true, "Placed", format!("nodes that hold it: {}", targets.len())),
        };
        publish(entries.states, condition, cx).await?;
        Ok(Next::After(if entries.should_retry { RETRY_INTERVAL } else { RESYNC_INTERVAL }))
    }

    async fn finalize(&self, workload: &RmdWorkload, cx: &mut Context) -> Result<Cleanup> {
        let mut entries = self.converge(workload, Goal::Clear, cx).await?;
        // A node that only an old poll connects with the workload was worth one try, but is not waited for.
        entries.states.retain(|_, state| state.may_hold());
        let Some(failure) = entries.first_failure() else {
            // Another finalizer may keep the object, and its claims must not outlast the workload.
            cx.set_status(&WorkloadStatus::default()).await?;
            return Ok(Cleanup::Done);
        };
        publish(entries.states, cx.condition(READY, false, "Deleting", failure), cx).await?;
        Ok(Cleanup::Pending(Next::After(RETRY_INTERVAL)))
    }
}

impl Workloads {
    fn targets(&self, RmdWorkload { spec, .. }: &RmdWorkload, cx: &Context) -> Result<Nodes, Unknown> {
        if spec.node_selector.is_empty() {
            return Ok(spec.nodes.iter().cloned().collect());
        }
        let config = cx.get_in::<RmdConfig>(&self.locator.namespace, CONFIG_NAME)?;
        let mut labels = config.map(|config| config.spec.rmd_node_selector.clone()).unwrap_or_default();
        labels.extend(spec.node_selector.clone());
        Ok(Node::matching(&labels, cx)?.iter().map(|node| node.name_any()).collect())
    }

    /// Brings every node in line, each on its own.
    async fn converge(&self, workload: &RmdWorkload, goal: Goal<'_>, cx: &mut Context) -> Result<Entries> {
        let mut recorded = workload.status.clone().unwrap_or_default();
        let mut entries = Entries { states: recorded.workload_states.clone(), should_retry: false };
        let mut calls = self.plan(workload, goal, &mut entries, cx)?;

        // Recorded before any request, so that the finalizer knows the node even if this run gets no further.
        claim(&mut recorded.workload_states, &calls);
        if workload.status.clone().unwrap_or_default() != recorded {
            cx.set_status(&recorded).await?;
        }

        // Nodes that failed last time must not keep the others waiting.
        calls.sort_by_key(|call| entries.has_failed(&call.node));
        let name = workload.name_any();
        let history = cx.state::<BTreeMap<String, LastApplied>>();
        let syncs: Vec<_> = calls
            .into_iter()
            .map(|call| {
                let last_applied = history.get(&call.node).cloned().unwrap_or_default();
                let sync = NodeSync::new(self.client.session(call.address), &name, last_applied);
                call.make(sync)
            })
            .collect();
        let mut syncs = stream::iter(syncs).buffer_unordered(CONCURRENT_NODES);
        while let Some((call, sync, result)) = syncs.next().await {
            entries.record(&call, &sync, result);
            history.insert(call.node, sync.last_applied);
        }
        history.retain(|node, _| goal.on(node).is_some());

        // A node that has left the cluster will never answer, and must not hold up a deletion.
        for node in entries.states.keys().filter(|node| goal.on(node).is_none()).cloned().collect::<Vec<_>>()
        {
            if cx.get::<Node>(&node)?.is_none() {
                entries.states.remove(&node);
            }
        }
        Ok(entries)
    }

    /// Returns the daemons to call. The other nodes get their final entry here.
    fn plan<'a>(
        &self,
        workload: &RmdWorkload,
        goal: Goal<'a>,
        entries: &mut Entries,
        cx: &Context,
    ) -> Result<Vec<Call<'a>>, Unknown> {
        let same_named = same_named(workload, cx)?;
        let rivals: Vec<_> = same_named.iter().map(|it| self.claimant(it, cx)).collect::<Result<_, _>>()?;
        let ourselves = self.claimant(workload, cx)?;

        // This read is also what wakes the workload when a poll finds it changed or gone.
        let (listing_it, _) = cx.lookup(&STATES_BY_WORKLOAD, &workload.name_any()).partial();
        entries.states.retain(|node, state| goal.on(node).is_some() || state.may_hold());
        let mut nodes: Nodes = listing_it.iter().map(|state| state.spec.node.clone()).collect();
        nodes.extend(entries.states.keys().cloned());
        if let Goal::Place { targets, .. } = goal {
            nodes.extend(targets.iter().cloned());
        }

        let mut calls = Vec::new();
        for node in nodes {
            let wanted = goal.on(&node);
            if let Some(holder) = ourselves.yields_to(&rivals, &node) {
                entries.states.remove(&node);
                if wanted.is_some() {
                    let namespace = holder.namespace().unwrap_or_default();
                    entries.fail(
                        &node,
                        format!("the RmdWorkload of this name in namespace {namespace} has this node"),
                    );
                }
                continue;
            }
            let state = cx.get_in::<RmdNodeState>(&self.locator.namespace, &node_state_name(&node))?;
            match (wanted, self.locator.find(&node, cx)?, state.as_deref().and_then(stall)) {
                // With neither a daemon nor a state, the node has been taken out of RMD's hands.
                (None, Err(Missing::Pod { .. }), _) if state.is_none() => drop(entries.states.remove(&node)),
                (_, Err(missing), _) => entries.fail(&node, missing),
                (_, _, Some(stall)) => entries.fail(&node, stall),
                (_, Ok(address), None) => calls.push(Call { node, address, wanted }),
            }
        }
        Ok(calls)
    }

    fn claimant<'a>(&self, object: &'a RmdWorkload, cx: &Context) -> Result<Claimant<'a>, Unknown> {
        let is_active = object.metadata.deletion_timestamp.is_none() && Desired::new(&object.spec).is_ok();
        let wants = if is_active { self.targets(object, cx)? } else { Nodes::new() };
        Ok(Claimant { object, wants: if wants.len() <= MAX_TARGETS { wants } else { Nodes::new() } })
    }
}

/// Reports an invalid spec and calls no daemon. Half of the edit, the removal from former targets, would leave the
/// workload nowhere.
async fn report_invalid(
    workload: &RmdWorkload,
    targets: &Nodes,
    invalid: String,
    cx: &Context,
) -> Result<Next> {
    let mut states = workload.status.clone().unwrap_or_default().workload_states;
    states.retain(|_, state| state.may_hold());
    let nodes: Nodes = targets.iter().chain(states.keys()).cloned().collect();
    let mut entries = Entries { states, should_retry: false };
    nodes.iter().for_each(|node| entries.fail(node, &invalid));
    publish(entries.states, cx.condition(READY, false, "InvalidSpec", invalid), cx).await?;
    Ok(Next::Idle)
}

/// The other objects with this one's name. An unreadable object matters only if it may be one of them.
fn same_named(workload: &RmdWorkload, cx: &Context) -> Result<Vec<Arc<RmdWorkload>>, Unknown> {
    let name = workload.name_any();
    let (mut found, gaps) = cx.lookup(&BY_NAME, &name).partial();
    found.retain(|other| other.metadata.namespace != workload.metadata.namespace);
    gaps.into_iter().find(|gap| gap.key().is_none_or(|key| key.name() == name)).map_or(Ok(found), Err)
}

/// The poll's error, if the daemon is not answering. Waiting for it again would tie up a run for each of the
/// node's workloads, and the poll that gets through wakes them all.
fn stall(state: &RmdNodeState) -> Option<&str> {
    let stalled =
        state.status.as_ref()?.conditions.iter().find(|it| it.type_ == READY && it.reason == TIMED_OUT);
    stalled.map(|condition| condition.message.as_str())
}

async fn publish(workload_states: States, condition: Condition, cx: &Context) -> Result<()> {
    let written =
        cx.set_status(&WorkloadStatus { workload_states, conditions: vec![condition.clone()] }).await?;
    if written.changed() && condition.status == "False" {
        cx.warn(&condition.reason, &condition.message);
    }
    Ok(())
}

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
    api::{CONFIG_NAME, READY, RmdConfig, RmdNodeState, RmdWorkload, WorkloadStatus, node_state_name},
    claim::Contender,
    daemon::{Dialer, TIMED_OUT},
    locate::{Locator, Missing, Node},
    round::{Round, States, Stop, claim},
    visit::{Memory, Visit},
    wanted::Wanted,
};

const RECHECK: Duration = Duration::from_mins(1);
/// While a daemon cannot be reached, or a removal is outstanding.
const RETRY: Duration = Duration::from_secs(10);
const CONCURRENT_VISITS: usize = 64;
/// Each target takes an entry in status, and the whole object must fit in etcd.
const MAX_TARGETS: usize = 2000;

const NAMESAKES: Index<RmdWorkload> = Index::new("name", |workload| vec![workload.name_any()]);
const STATES_BY_WORKLOAD: Index<RmdNodeState> =
    Index::new("workload", |state| state.status.iter().flat_map(|it| it.workloads.keys().cloned()).collect());

type Nodes = BTreeSet<String>;

#[derive(Clone, Copy)]
enum Goal<'a> {
    /// On these nodes, and on no others.
    Place { wanted: &'a Wanted, targets: &'a Nodes },
    /// On no node.
    Clear,
}

impl<'a> Goal<'a> {
    /// What `node` should hold.
    fn on(self, node: &str) -> Option<&'a Wanted> {
        match self {
            Self::Place { wanted, targets } => targets.contains(node).then_some(wanted),
            Self::Clear => None,
        }
    }
}

pub struct Placer {
    locator: Locator,
    dialer: Dialer,
}

pub fn controller(locator: &Locator, dialer: &Dialer, watched: &[&str]) -> Controller<Placer> {
    let workloads = Cache::new().index(&NAMESAKES);
    let configs = Cache::<RmdConfig>::new().namespaces([&locator.namespace]);
    Controller::new("rmd-workload", Placer { locator: locator.clone(), dialer: dialer.clone() })
        .cache(if watched.is_empty() { workloads } else { workloads.namespaces(watched.iter().copied()) })
        .cache(configs.filter(|old, new| old.spec != new.spec))
        .cache(Cache::new().namespaces([&locator.namespace]).index(&STATES_BY_WORKLOAD))
        .cache(locator.pods())
        .cache(Node::cache())
        // Long enough for the most targets, all of them stalled.
        .timeout(Duration::from_mins(5))
}

impl Reconciler for Placer {
    type Resource = RmdWorkload;

    const FINALIZER: Option<&str> = Some("kubecast.io/rmd-workload");

    async fn reconcile(&self, workload: &RmdWorkload, cx: &mut Context) -> Result<Next> {
        let targets = self.targets(workload, cx)?;
        if targets.len() > MAX_TARGETS {
            let message = format!("there are {} target nodes, and the limit is {MAX_TARGETS}", targets.len());
            cx.set_condition(cx.condition(READY, false, "InvalidSpec", message)).await?;
            return Ok(Next::Idle);
        }
        let wanted = match Wanted::new(&workload.spec) {
            Ok(wanted) => wanted,
            Err(invalid) => return hold(workload, &targets, format!("{invalid:#}"), cx).await,
        };
        let round = self.converge(workload, Goal::Place { wanted: &wanted, targets: &targets }, cx).await?;
        let condition = match round.first_failure() {
            Some(failure) => cx.condition(READY, false, "NodesFailing", failure),
            None if targets.is_empty() => {
                cx.condition(READY, false, "NoTargets", "no node is named or selected")
            }
            None => cx.condition(READY, true, "Placed", format!("nodes that hold it: {}", targets.len())),
        };
        publish(round.states, condition, cx).await?;
        Ok(Next::After(if round.should_retry { RETRY } else { RECHECK }))
    }

    async fn finalize(&self, workload: &RmdWorkload, cx: &mut Context) -> Result<Cleanup> {
        let mut round = self.converge(workload, Goal::Clear, cx).await?;
        // A node that only an old poll connects with the workload was worth one try, but is not waited for.
        round.states.retain(|_, state| state.may_hold());
        let Some(failure) = round.first_failure() else {
            // Another finalizer may keep the object, and its claims must not outlast the workload.
            cx.set_status(&WorkloadStatus::default()).await?;
            return Ok(Cleanup::Done);
        };
        publish(round.states, cx.condition(READY, false, "Deleting", failure), cx).await?;
        Ok(Cleanup::Pending(Next::After(RETRY)))
    }
}

impl Placer {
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
    async fn converge(&self, workload: &RmdWorkload, goal: Goal<'_>, cx: &mut Context) -> Result<Round> {
        let mut recorded = workload.status.clone().unwrap_or_default();
        let mut round = Round { states: recorded.workload_states.clone(), should_retry: false };
        let mut stops = self.plan(workload, goal, &mut round, cx)?;

        // Recorded before any request, so that the finalizer knows the node even if this run gets no further.
        if claim(&mut recorded.workload_states, &stops) {
            cx.set_status(&recorded).await?;
        }

        // Nodes that failed last time must not keep the others waiting.
        stops.sort_by_key(|stop| round.has_failed(&stop.node));
        let name = workload.name_any();
        let memories = cx.state::<BTreeMap<String, Memory>>();
        let visits: Vec<_> = stops
            .into_iter()
            .map(|stop| {
                let memory = memories.get(&stop.node).cloned().unwrap_or_default();
                let visit = Visit::new(self.dialer.session(stop.address), &name, memory);
                stop.make(visit)
            })
            .collect();
        let mut visits = stream::iter(visits).buffer_unordered(CONCURRENT_VISITS);
        while let Some((stop, visit, result)) = visits.next().await {
            round.record(&stop, &visit, result);
            memories.insert(stop.node, visit.memory);
        }
        memories.retain(|node, _| goal.on(node).is_some());

        // A node that has left the cluster will never answer, and must not hold up a deletion.
        for node in round.states.keys().filter(|node| goal.on(node).is_none()).cloned().collect::<Vec<_>>() {
            if cx.get::<Node>(&node)?.is_none() {
                round.states.remove(&node);
            }
        }
        Ok(round)
    }

    /// Settles in `round` the nodes that need or allow no request, and returns the rest.
    fn plan<'a>(
        &self,
        workload: &RmdWorkload,
        goal: Goal<'a>,
        round: &mut Round,
        cx: &Context,
    ) -> Result<Vec<Stop<'a>>, Unknown> {
        let namesakes = namesakes(workload, cx)?;
        let rivals: Vec<_> = namesakes.iter().map(|it| self.contender(it, cx)).collect::<Result<_, _>>()?;
        let ourselves = self.contender(workload, cx)?;

        // This read is also what wakes the workload when a poll finds it changed or gone.
        let (listing_it, _) = cx.lookup(&STATES_BY_WORKLOAD, &workload.name_any()).partial();
        round.states.retain(|node, state| goal.on(node).is_some() || state.may_hold());
        let mut nodes: Nodes = listing_it.iter().map(|state| state.spec.node.clone()).collect();
        nodes.extend(round.states.keys().cloned());
        if let Goal::Place { targets, .. } = goal {
            nodes.extend(targets.iter().cloned());
        }

        let mut stops = Vec::new();
        for node in nodes {
            let wanted = goal.on(&node);
            if let Some(holder) = ourselves.yields_to(&rivals, &node) {
                round.states.remove(&node);
                if wanted.is_some() {
                    let namespace = holder.namespace().unwrap_or_default();
                    round.fail(
                        &node,
                        format!("the RmdWorkload of this name in namespace {namespace} has this node"),
                    );
                }
                continue;
            }
            let state = cx.get_in::<RmdNodeState>(&self.locator.namespace, &node_state_name(&node))?;
            match (wanted, self.locator.find(&node, cx)?, state.as_deref().and_then(stall)) {
                // With neither a daemon nor a state, the node has been taken out of RMD's hands.
                (None, Err(Missing::Pod { .. }), _) if state.is_none() => drop(round.states.remove(&node)),
                (_, Err(missing), _) => round.fail(&node, missing),
                (_, _, Some(stall)) => round.fail(&node, stall),
                (_, Ok(address), None) => stops.push(Stop { node, address, wanted }),
            }
        }
        Ok(stops)
    }

    fn contender<'a>(&self, object: &'a RmdWorkload, cx: &Context) -> Result<Contender<'a>, Unknown> {
        let is_active = object.metadata.deletion_timestamp.is_none() && Wanted::new(&object.spec).is_ok();
        let wants = if is_active { self.targets(object, cx)? } else { Nodes::new() };
        Ok(Contender { object, wants: if wants.len() <= MAX_TARGETS { wants } else { Nodes::new() } })
    }
}

/// Reports an invalid spec and calls no daemon. Half of the edit, the removal from former targets, would leave the
/// workload nowhere.
async fn hold(workload: &RmdWorkload, targets: &Nodes, invalid: String, cx: &Context) -> Result<Next> {
    let mut states = workload.status.clone().unwrap_or_default().workload_states;
    states.retain(|_, state| state.may_hold());
    let nodes: Nodes = targets.iter().chain(states.keys()).cloned().collect();
    let mut round = Round { states, should_retry: false };
    nodes.iter().for_each(|node| round.fail(node, &invalid));
    publish(round.states, cx.condition(READY, false, "InvalidSpec", invalid), cx).await?;
    Ok(Next::Idle)
}

/// The other objects with this one's name. An unreadable object matters only if it may be one of them.
fn namesakes(workload: &RmdWorkload, cx: &Context) -> Result<Vec<Arc<RmdWorkload>>, Unknown> {
    let name = workload.name_any();
    let (mut found, gaps) = cx.lookup(&NAMESAKES, &name).partial();
    found.retain(|other| other.metadata.namespace != workload.metadata.namespace);
    gaps.into_iter().find(|gap| gap.key().is_none_or(|key| key.name() == name)).map_or(Ok(found), Err)
}

/// The poll's complaint, if the daemon is not answering. Waiting for it again would tie up a run for each of the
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

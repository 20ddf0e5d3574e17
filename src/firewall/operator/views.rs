//! What the firewall's controllers cache. They declare the same views, and so share one watch for each.

use std::{
    collections::BTreeMap,
    hash::{BuildHasher, RandomState},
    sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, Weak},
};

use k8s_openapi::{api::core::v1::Pod, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use kubecast_actors::{Cache, Index};
use serde::{Deserialize, Serialize};

use super::{
    daemon_set,
    progress::{Liveness, NodeReport},
};
use crate::firewall::{
    api::{
        AGENT_FINALIZER, CONFIG_NAME, Config, Firewall, FirewallStatus, Heartbeat, MODE_ANNOTATION,
        NodeState, NodeStateStatus, Report,
    },
    model::Policy,
    wire::{
        NodeView, StoredPolicy,
        provenance::{self, Provenance},
    },
};

static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);

pub fn nodes() -> Cache<NodeView> {
    Cache::new().trim(NodeView::trim).keep_decoded()
}

/// Optional, like every kind that upstream's CRDs and those of earlier releases lack.
pub fn ordered_policies() -> Cache<StoredPolicy> {
    Cache::new().keep_decoded().optional()
}

pub fn reports(namespace: &str) -> Cache<Report> {
    Cache::new().namespaces([namespace]).keep_decoded().optional()
}

/// A policy that is read as it is decoded, once for all the nodes that it selects. Its text would take several times the room.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = Firewall)]
#[serde(from = "Firewall")]
pub struct CachedPolicy {
    pub metadata: ObjectMeta,
    pub status: Option<FirewallStatus>,
    #[serde(skip)]
    policy: Arc<Policy>,
    #[serde(skip)]
    version: u64,
}

impl From<Firewall> for CachedPolicy {
    fn from(firewall: Firewall) -> Self {
        let policy = Arc::new(Policy::read(&firewall));
        let Policy { name, uid, generation, audit, interfaces, entries, wildcards, .. } = &*policy;
        let version = HASHER.hash_one((
            name,
            uid,
            generation,
            audit,
            interfaces,
            entries,
            wildcards,
            policy.invalidity(),
        ));
        let Firewall { mut metadata, status, .. } = firewall;
        // kubectl keeps a copy of the whole policy in one.
        metadata.annotations.iter_mut().for_each(|all| all.retain(|key, _| key == MODE_ANNOTATION));
        Self { metadata, status, policy, version }
    }
}

impl CachedPolicy {
    pub fn policy(&self) -> &Arc<Policy> {
        &self.policy
    }

    /// Stands for all that a merge reads. The generation would not do, as a restore of etcd takes that back.
    pub fn version(&self) -> u64 {
        self.version
    }
}

pub fn policies() -> Cache<CachedPolicy> {
    Cache::new().keep_decoded()
}

/// A NodeState without its spec, which can be over a megabyte on each of thousands of nodes.
#[derive(Default, Resource, Serialize, Deserialize)]
#[resource(inherit = NodeState)]
#[serde(default)]
pub struct StateSummary {
    pub metadata: ObjectMeta,
    pub status: NodeStateStatus,
    #[serde(skip)]
    provenance: OnceLock<Arc<Provenance>>,
}

impl StateSummary {
    /// Nothing for one that is being deleted, as its rules are on their way out.
    pub fn report<'a>(&'a self, node: &'a NodeView, agent: Liveness) -> Option<NodeReport<'a>> {
        let provenance = self.provenance.get_or_init(|| records_in(&self.metadata));
        self.metadata.deletion_timestamp.is_none().then(|| NodeReport {
            records: &provenance.policies,
            wanted: &provenance.digest,
            enforcement: self.status.enforcement.as_ref(),
            boot_id: node.boot_id(),
            agent,
        })
    }

    /// Whether an agent may still have these rules in its kernel.
    pub fn awaits_teardown(&self) -> bool {
        self.metadata.deletion_timestamp.is_none()
            || self.finalizers().iter().any(|name| name == AGENT_FINALIZER)
    }
}

/// Nodes with the same rules share one copy, which a count over them all then finds in the CPU's cache.
fn records_in(metadata: &ObjectMeta) -> Arc<Provenance> {
    static SHARED: Mutex<BTreeMap<u64, Weak<Provenance>>> = Mutex::new(BTreeMap::new());
    let text = HASHER.hash_one(metadata.annotations.as_ref().and_then(|all| all.get(provenance::ANNOTATION)));
    let mut shared = SHARED.lock().unwrap_or_else(PoisonError::into_inner);
    shared.get(&text).and_then(Weak::upgrade).unwrap_or_else(|| {
        let Provenance { digest, policies, .. } = Provenance::of(metadata).unwrap_or_default();
        let records = Arc::new(Provenance { digest, policies, ..Provenance::default() });
        shared.retain(|_, other| other.strong_count() > 0);
        shared.insert(text, Arc::downgrade(&records));
        records
    })
}

pub fn node_states(namespace: &str) -> Cache<StateSummary> {
    Cache::new().namespaces([namespace]).trimmed().keep_decoded()
}

/// Where an agent's pod runs, since when, and whether it is ready.
#[derive(Default, Resource, Serialize, Deserialize)]
#[resource(inherit = Pod)]
#[serde(default)]
pub struct AgentPod {
    pub metadata: ObjectMeta,
    pub spec: Placement,
    pub status: PodStatus,
}

impl AgentPod {
    pub fn is_ready(&self) -> bool {
        self.status.conditions.iter().any(|it| it.type_ == "Ready" && it.status == "True")
    }

    pub fn unready_since(&self) -> Option<&Time> {
        let unready = self.status.conditions.iter().find(|it| it.type_ == "Ready" && it.status != "True");
        unready?.last_transition_time.as_ref()
    }
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct PodStatus {
    pub start_time: Option<Time>,
    conditions: Vec<PodCondition>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct PodCondition {
    #[serde(rename = "type")]
    type_: String,
    status: String,
    last_transition_time: Option<Time>,
}

#[derive(Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Placement {
    pub node_name: Option<String>,
}

pub const PODS_BY_NODE: Index<AgentPod> =
    Index::new("node", |pod| pod.spec.node_name.iter().cloned().collect());

pub fn agent_pods(namespace: &str) -> Cache<AgentPod> {
    let labels = daemon_set::POD_LABELS.into_iter().collect();
    Cache::new().namespaces([namespace]).labels(labels).trimmed().index(&PODS_BY_NODE)
}

/// Optional, since upstream's CRDs and those of earlier releases lack the kind.
pub fn heartbeats(namespace: &str) -> Cache<Heartbeat> {
    Cache::new().namespaces([namespace]).optional()
}

pub fn config(namespace: &str) -> Cache<Config> {
    Cache::new().namespaces([namespace]).field("metadata.name", CONFIG_NAME)
}

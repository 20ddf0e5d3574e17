//! Ordered policies, sets and Nodes as the API server has them. Each decodes whatever its spec holds, so that one that
//! cannot be understood is still known by name.

use std::{
    net::IpAddr,
    sync::{Arc, OnceLock},
};

use k8s_openapi::{api::core::v1::Node, apimachinery::pkg::apis::meta::v1::Time};
use kube::{Resource, ResourceExt, core::ObjectMeta};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::firewall::{
    api::{AddressSet, NodePolicy, Place, ordered::PolicyStatus},
    model::{Addresses, FieldError, Listed, OrderedPolicy, Version},
};

/// The most addresses of one Node that count. Its kubelet can write any number.
const MAX_NODE_ADDRESSES: usize = 1024;

type Read<T> = Result<T, Vec<FieldError>>;

#[derive(Clone, Debug, Default, Resource, Serialize, Deserialize)]
#[resource(inherit = NodePolicy)]
#[serde(default)]
pub struct StoredPolicy {
    pub metadata: ObjectMeta,
    pub spec: Value,
    pub status: PolicyStatus,
    #[serde(skip)]
    current: OnceLock<Read<Arc<OrderedPolicy>>>,
    #[serde(skip)]
    stable: OnceLock<Option<Read<Arc<OrderedPolicy>>>>,
}

impl StoredPolicy {
    pub fn new(metadata: ObjectMeta, spec: Value) -> Self {
        Self { metadata, spec, ..Self::default() }
    }

    pub fn is_deleted(&self) -> bool {
        self.metadata.deletion_timestamp.is_some()
    }

    pub fn current(&self) -> &Read<Arc<OrderedPolicy>> {
        self.current
            .get_or_init(|| OrderedPolicy::read(Version::of(&self.metadata), &self.spec).map(Arc::new))
    }

    /// The last generation that went to all nodes, if that is an earlier one.
    pub fn stable(&self) -> Option<&Read<Arc<OrderedPolicy>>> {
        let read = || {
            let stable =
                self.status.stable.as_ref().filter(|it| Some(it.generation) != self.metadata.generation)?;
            let version = Version { generation: stable.generation, ..Version::of(&self.metadata) };
            Some(
                OrderedPolicy::read(version, &serde_json::from_str(&stable.spec).unwrap_or_default())
                    .map(Arc::new),
            )
        };
        self.stable.get_or_init(read).as_ref()
    }

    /// Whether a rollout keeps the current generation from the node at this place.
    pub fn is_withheld_from(&self, place: &Place) -> bool {
        let generation = self.metadata.generation.unwrap_or_default();
        !self.spec["rollout"].is_null()
            && self.status.stable.as_ref().is_none_or(|it| it.generation != generation)
            && !self.status.rollout.as_ref().is_some_and(|it| it.has_reached(generation, place))
    }

    /// The generation that is meant for the node at this place, if any is.
    pub fn meant_for(&self, place: &Place) -> Option<&Read<Arc<OrderedPolicy>>> {
        if self.is_withheld_from(place) { self.stable() } else { Some(self.current()) }
    }
}

/// A set that is read as it is decoded, so that its text is not kept a second time.
#[derive(Clone, Debug, Resource, Serialize, Deserialize)]
#[resource(inherit = AddressSet)]
#[serde(from = "RawSet")]
pub struct StoredSet {
    pub metadata: ObjectMeta,
    #[serde(skip)]
    pub listed: Read<Listed>,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct RawSet {
    metadata: ObjectMeta,
    spec: Value,
}

impl From<RawSet> for StoredSet {
    fn from(RawSet { metadata, spec }: RawSet) -> Self {
        Self::new(metadata, &spec)
    }
}

impl StoredSet {
    pub fn new(mut metadata: ObjectMeta, spec: &Value) -> Self {
        // kubectl keeps a copy of the whole set here.
        metadata.annotations = None;
        let version = Listed::version_of(&Version::of(&metadata));
        let addresses = FieldError::decode(spec, "spec")
            .map_err(|error| vec![error])
            .and_then(|spec| Addresses::of_set(&spec));
        Self { metadata, listed: addresses.map(|addresses| Listed { addresses: addresses.into(), version }) }
    }
}

/// A node's name, labels, addresses, boot and readiness.
#[derive(Clone, Debug, Default, Resource, Serialize, Deserialize)]
#[resource(inherit = Node)]
#[serde(default)]
pub struct NodeView {
    pub metadata: ObjectMeta,
    status: NodeStatus,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeStatus {
    node_info: NodeInfo,
    addresses: Vec<NodeAddress>,
    conditions: Vec<NodeCondition>,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeInfo {
    #[serde(rename = "bootID")]
    boot_id: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default)]
struct NodeAddress {
    r#type: String,
    address: String,
}

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
struct NodeCondition {
    r#type: String,
    status: String,
    last_transition_time: Option<Time>,
}

impl NodeView {
    /// Drops what the firewall has no use for.
    pub fn trim(&mut self) {
        self.metadata.annotations = None;
        self.status.addresses.retain(NodeAddress::is_ip);
        self.status.conditions.retain(NodeCondition::is_unready);
    }

    /// Absent until a kubelet has reported.
    pub fn boot_id(&self) -> Option<&str> {
        Some(&*self.status.node_info.boot_id).filter(|id| !id.is_empty())
    }

    /// The internal and external ones.
    pub fn addresses(&self) -> impl Iterator<Item = IpAddr> {
        let listed = self.status.addresses.iter().filter(|it| it.is_ip()).take(MAX_NODE_ADDRESSES);
        listed.filter_map(|it| it.address.parse().ok()).map(|address: IpAddr| address.to_canonical())
    }

    pub fn unready_since(&self) -> Option<&Time> {
        self.status.conditions.iter().find(|it| it.is_unready())?.last_transition_time.as_ref()
    }

    pub fn place(&self) -> Place {
        Place::of(&self.name_any(), self.labels())
    }
}

impl NodeAddress {
    fn is_ip(&self) -> bool {
        matches!(&*self.r#type, "InternalIP" | "ExternalIP")
    }
}

impl NodeCondition {
    fn is_unready(&self) -> bool {
        self.r#type == "Ready" && self.status != "True"
    }
}

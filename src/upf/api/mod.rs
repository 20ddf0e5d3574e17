//! Nephio's `UPFDeployment` and `NFDeployment`, and Multus's `NetworkAttachmentDefinition`.

mod quantity;

use std::{borrow::Cow, marker::PhantomData};

use k8s_openapi::{
    NamespaceResourceScope, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt, Resource, core::ObjectMeta};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use self::quantity::Quantity;

/// The `provider` of the NFDeployments that are ours.
pub const PROVIDER: &str = "upf.free5gc.io";

/// The UPF to run.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "workload.nephio.org",
    version = "v1alpha1",
    kind = "UPFDeployment",
    root = "UpfDeployment",
    doc = "A free5GC user plane function.",
    namespaced,
    status = "Status",
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Reconciling\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct UpfDeploymentSpec {
    #[serde(flatten)]
    pub function: Function,
    /// Stored and not used.
    pub config_refs: Option<Vec<ConfigRef>>,
}

/// The network function to run.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "workload.nephio.org",
    version = "v1alpha1",
    kind = "NFDeployment",
    root = "NfDeployment",
    doc = "A network function, run by the operator that its provider names.",
    namespaced,
    status = "Status",
    printcolumn = r#"{"name":"Provider","type":"string","jsonPath":".spec.provider"}"#,
    printcolumn = r#"{"name":"Available","type":"string","jsonPath":".status.conditions[?(@.type==\"Available\")].status"}"#,
    printcolumn = r#"{"name":"Reason","type":"string","jsonPath":".status.conditions[?(@.type==\"Reconciling\")].reason"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NfDeploymentSpec {
    /// `upf.free5gc.io` asks for a free5GC UPF. Any other value is for another operator.
    pub provider: Option<String>,
    #[serde(flatten)]
    pub function: Function,
    /// Stored and not used for a UPF.
    pub parameters_refs: Option<Vec<ParametersRef>>,
}

// What the two kinds have in common.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Function {
    /// The load to plan for.
    pub capacity: Option<Capacity>,
    /// The pod's secondary interfaces. A UPF needs `n3`, `n4` and `n6`, and may have `n9`.
    pub interfaces: Option<Vec<Interface>>,
    /// Routing domains. A UPF serves the data networks of those that list `n6`.
    pub network_instances: Option<Vec<NetworkInstance>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Capacity {
    /// Bits per second towards subscribers. Above `5G`, a UPF gets twice the CPU and memory.
    pub max_downlink_throughput: Option<Quantity>,
    /// Stored and not used for a UPF.
    pub max_uplink_throughput: Option<Quantity>,
    /// Stored and not used for a UPF.
    pub max_sessions: Option<i64>,
    /// Stored and not used for a UPF.
    pub max_subscribers: Option<i64>,
    /// Stored and not used for a UPF.
    #[serde(rename = "maxNFConnections")]
    #[schemars(range(min = 0, max = 65535))]
    pub max_nf_connections: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Interface {
    /// The name in the pod. Its NetworkAttachmentDefinition is `<resource name>-<name>`.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Required on every interface that a UPF uses.
    pub ipv4: Option<Addressing>,
    /// Stored and not used for a UPF.
    pub ipv6: Option<Addressing>,
    /// Stored and not used for a UPF. The attachment definition chooses the VLAN.
    #[serde(rename = "vlanID")]
    #[schemars(range(min = 0, max = 65535))]
    pub vlan_id: Option<i64>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Addressing {
    /// An address with its prefix length.
    pub address: String,
    /// The next hop.
    pub gateway: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NetworkInstance {
    /// A name for people to read.
    #[schemars(length(min = 1, max = 253))]
    pub name: String,
    /// Names from `spec.interfaces`.
    pub interfaces: Option<Vec<String>>,
    /// The networks that subscribers reach through this instance.
    pub data_networks: Option<Vec<DataNetwork>>,
    /// Stored and not used for a UPF.
    pub peers: Option<Vec<Peer>>,
    /// Stored and not used for a UPF.
    pub bgp: Option<Bgp>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct DataNetwork {
    /// The data network name (DNN) that subscribers ask for.
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    /// Where subscribers' addresses come from. A UPF needs at least one IPv4 pool.
    pub pool: Option<Vec<Pool>>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Pool {
    /// An IPv4 or IPv6 CIDR.
    pub prefix: String,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Peer {
    #[schemars(length(min = 1, max = 253))]
    pub name: Option<String>,
    pub ipv4: Option<Addressing>,
    pub ipv6: Option<Addressing>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Bgp {
    #[serde(rename = "routerID")]
    pub router_id: String,
    pub autonomous_system: i64,
    pub bgp_neighbors: Vec<BgpNeighbor>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct BgpNeighbor {
    pub address: String,
    #[serde(rename = "peerAS")]
    pub peer_as: i64,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ParametersRef {
    pub api_version: Option<String>,
    pub kind: Option<String>,
    pub name: Option<String>,
}

#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct ConfigRef {
    #[serde(flatten)]
    pub object: ParametersRef,
    pub namespace: Option<String>,
    pub uid: Option<String>,
    pub resource_version: Option<String>,
    pub field_path: Option<String>,
}

/// How far the operator has got.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Status {
    /// The generation of this resource that the conditions describe.
    pub observed_generation: i32,
    /// For a UPF: `Reconciling`, `Stalled` and `Available`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// Only its existence matters.
#[derive(CustomResource, Clone, Debug, Serialize, Deserialize)]
#[kube(
    group = "k8s.cni.cncf.io",
    version = "v1",
    kind = "NetworkAttachmentDefinition",
    plural = "network-attachment-definitions",
    namespaced,
    schema = "disabled"
)]
pub struct NetworkAttachmentDefinitionSpec {}

/// The CRD of either kind. kube's derive requires `spec`, and Nephio does not.
pub fn crd<K: CustomResourceExt>() -> CustomResourceDefinition {
    let mut crd = K::crd();
    for version in &mut crd.spec.versions {
        if let Some(root) = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut()) {
            root.required = None;
        }
    }
    crd
}

/// An object of either kind `K`, as the reconciler reads it.
#[derive(Serialize, Deserialize)]
#[serde(bound = "")]
pub struct Workload<K> {
    pub metadata: ObjectMeta,
    #[serde(default)]
    pub spec: NfDeploymentSpec,
    pub status: Option<Status>,
    #[serde(skip)]
    kind: PhantomData<K>,
}

impl<K: Resource<DynamicType = ()>> Resource for Workload<K> {
    type DynamicType = ();
    type Scope = NamespaceResourceScope;

    fn kind(_: &()) -> Cow<'_, str> {
        K::kind(&())
    }

    fn group(_: &()) -> Cow<'_, str> {
        K::group(&())
    }

    fn version(_: &()) -> Cow<'_, str> {
        K::version(&())
    }

    fn plural(_: &()) -> Cow<'_, str> {
        K::plural(&())
    }

    fn meta(&self) -> &ObjectMeta {
        &self.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.metadata
    }
}

//! `LabelDiscovery`, `BgpPeerDiscovery`, their labels, and the view of a Node.

pub mod calico;
pub mod rack;

use std::collections::BTreeMap;

use k8s_openapi::{
    api::core::v1::Node, apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    CustomResource, CustomResourceExt, Resource, ResourceExt,
    core::{ObjectMeta, PartialObjectMeta},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

const MANAGED_BY: &str = "app.kubernetes.io/managed-by";
const MANAGER: &str = "cni-nanny";
/// Holds a rack's true label value, which an object's name cannot always do.
pub const RACK_LABEL: &str = "topology.cninanny.sap.cc/value";

/// The labels of an object that we make.
pub fn labels(component: &str) -> BTreeMap<String, String> {
    [(MANAGED_BY, MANAGER), ("app.kubernetes.io/component", component)]
        .map(|(key, value)| (key.to_owned(), value.to_owned()))
        .into()
}

pub fn is_managed(object: &impl ResourceExt) -> bool {
    object.labels().get(MANAGED_BY).is_some_and(|manager| manager == MANAGER)
}

/// How nodes are grouped into racks.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "topology.cninanny.sap.cc",
    version = "v1alpha1",
    kind = "LabelDiscovery",
    root = "LabelDiscoveryKind",
    doc = "The cluster's racks, and whether each has its BGP peers.",
    namespaced,
    status = "LabelDiscoveryStatus",
    printcolumn = r#"{"name":"Label","type":"string","jsonPath":".spec.topology_label"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct LabelDiscoverySpec {
    /// The node label whose value names a rack. The operator keeps it equal to its flag.
    pub topology_label: String,
}

/// The racks that have nodes.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LabelDiscoveryStatus {
    /// Each rack's progress, by the value of its node label.
    pub discovered_topology_values: BTreeMap<String, Progress>,
}

/// How far one rack has come.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Progress {
    /// True once Calico has a BGPPeer for each of the rack's routers. The rack is probed until then.
    pub finalized: bool,
}

/// Empty: the object's name says which rack it is for.
#[derive(CustomResource, Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "bgp.cninanny.sap.cc",
    version = "v1alpha1",
    kind = "BgpPeerDiscovery",
    root = "BgpPeerDiscoveryKind",
    doc = "The routers of the rack that this object is named after.",
    namespaced,
    status = "BgpPeerDiscoveryStatus",
    printcolumn = r#"{"name":"Peers","type":"string","jsonPath":".status.discovered_peers"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
pub struct BgpPeerDiscoverySpec {}

/// What the probe found.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct BgpPeerDiscoveryStatus {
    /// The addresses of the rack's first-hop routers.
    pub discovered_peers: Vec<String>,
}

// The derived `..Kind` types insist on a `spec`, which stored objects may lack, so these two are what is read.

#[derive(Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = LabelDiscoveryKind)]
#[serde(default)]
pub struct LabelDiscovery {
    pub metadata: ObjectMeta,
    pub spec: LabelDiscoverySpec,
    pub status: Option<LabelDiscoveryStatus>,
}

impl LabelDiscovery {
    pub fn unfinalized_racks(&self) -> impl Iterator<Item = &String> {
        let values = self.status.iter().flat_map(|status| &status.discovered_topology_values);
        values.filter(|(_, progress)| !progress.finalized).map(|(value, _)| value)
    }
}

#[derive(Resource, Clone, Debug, Default, Serialize, Deserialize)]
#[resource(inherit = BgpPeerDiscoveryKind)]
#[serde(default)]
pub struct BgpPeerDiscovery {
    pub metadata: ObjectMeta,
    pub status: Option<BgpPeerDiscoveryStatus>,
}

pub fn crds() -> Vec<CustomResourceDefinition> {
    let mut crds = vec![LabelDiscoveryKind::crd(), BgpPeerDiscoveryKind::crd()];
    let versions = crds.iter_mut().flat_map(|crd| &mut crd.spec.versions);
    for schema in versions.filter_map(|version| version.schema.as_mut()?.open_api_v3_schema.as_mut()) {
        schema.required = None;
    }
    crds
}

pub type NodeLabels = PartialObjectMeta<Node>;

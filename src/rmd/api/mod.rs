//! The kinds of `intel.com/v1alpha1`.
//!
//! The schemas set no ranges or enums, so that whatever upstream stored stays readable; the plan checks a spec.

pub mod cpus;
pub mod daemon;

use std::collections::BTreeMap;

use k8s_openapi::{
    apiextensions_apiserver::pkg::apis::apiextensions::v1::{
        CustomResourceColumnDefinition, CustomResourceDefinition, JSON,
    },
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{CustomResource, CustomResourceExt};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The name of the one `RmdConfig` that counts.
pub const CONFIG_NAME: &str = "rmdconfig";
/// The type of every kind's one condition.
pub const READY: &str = "Ready";

pub type Labels = BTreeMap<String, String>;

pub fn node_state_name(node: &str) -> String {
    format!("rmd-node-state-{node}")
}

pub fn crds() -> Vec<CustomResourceDefinition> {
    let column = |(name, type_, path): (&str, &str, &str)| CustomResourceColumnDefinition {
        name: name.into(),
        type_: type_.into(),
        json_path: path.into(),
        ..Default::default()
    };
    let columns = [
        ("Ready", "string", ".status.conditions[0].status"),
        ("Status", "string", ".status.conditions[0].message"),
        ("Age", "date", ".metadata.creationTimestamp"),
    ];
    let mut crds = vec![RmdConfig::crd(), RmdNodeState::crd(), RmdWorkload::crd()];
    for version in crds.iter_mut().flat_map(|crd| &mut crd.spec.versions) {
        version.additional_printer_columns = Some(columns.map(column).into());
        // Upstream lets a spec be left out. The default also fills it in for objects that are already stored.
        let root = version.schema.as_mut().and_then(|schema| schema.open_api_v3_schema.as_mut());
        let spec = root.and_then(|root| root.properties.as_mut()?.get_mut("spec"));
        if let Some(spec) = spec.filter(|spec| spec.required.is_none()) {
            spec.default = Some(JSON(serde_json::json!({})));
        }
    }
    crds
}

/// Which nodes run the daemon.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "intel.com", version = "v1alpha1", kind = "RmdConfig", namespaced, status = "ConfigStatus")]
#[kube(doc = "Keeps an RmdNodeState for each node that runs RMD. Only the one named rmdconfig counts.")]
#[serde(default, rename_all = "camelCase")]
pub struct ConfigSpec {
    /// The image of the DaemonSet `rmd`. Without it, you deploy the daemon yourself.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub rmd_image: String,
    /// Has no effect: kubecast has no node agent for RMD.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub deploy_node_agent: bool,
    /// The labels of the nodes that run the daemon. When empty, all do.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub rmd_node_selector: Labels,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ConfigStatus {
    /// The nodes that match.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// Ready, when each of them has its RmdNodeState.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// Which node to report on.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(group = "intel.com", version = "v1alpha1", kind = "RmdNodeState", namespaced, status = "NodeStatus")]
#[kube(doc = "The workloads that one node's RMD holds.")]
#[serde(rename_all = "camelCase")]
pub struct NodeSpec {
    /// The node's name.
    pub node: String,
    /// The node's UID, for information. May be empty.
    pub node_uid: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NodeStatus {
    /// What the daemon last listed, by uuid. A workload without one is filed as id:N.
    pub workloads: BTreeMap<String, Labels>,
    /// Ready, when the latest poll succeeded.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// What to allocate, and on which nodes.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "intel.com",
    version = "v1alpha1",
    kind = "RmdWorkload",
    namespaced,
    status = "WorkloadStatus"
)]
#[kube(doc = "Gives a group of cores a share of the L3 cache and of memory bandwidth, through RMD.")]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadSpec {
    /// CPU numbers and ranges, such as "6" and "0-3".
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub core_ids: Vec<String>,
    /// Takes all of a node's CPUs but reservedCoreIds, in place of coreIds.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub all_cores: bool,
    /// The CPUs that allCores leaves out.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub reserved_core_ids: Vec<String>,
    /// A policy of the daemon, such as gold. Its values override rdt and plugins.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub policy: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdt: Option<Rdt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugins: Option<Plugins>,
    /// The older place of rdt.cache, used when that is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheWays>,
    /// The older place of plugins.pstate, used when that is absent.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pstate: Option<PState>,
    /// The target nodes, by name.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub nodes: Vec<String>,
    /// The target nodes by label, on top of the RmdConfig's selector. Unless it is empty, nodes is ignored.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub node_selector: Labels,
}

/// Resource Director Technology settings.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Rdt {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub cache: Option<CacheWays>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mba: Option<Bandwidth>,
}

/// L3 cache ways. Equal numbers are guaranteed, a range is best effort, and two zeros mean the shared pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct CacheWays {
    /// The most ways to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max: Option<i64>,
    /// The fewest ways to use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub min: Option<i64>,
}

/// A cap on memory bandwidth, in the one unit that the daemon is set up for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Bandwidth {
    /// From 1 to 100.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub percentage: Option<i64>,
    /// The daemon's absolute unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mbps: Option<i64>,
}

/// Settings for the daemon's plugins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Plugins {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pstate: Option<PState>,
}

/// Settings for the P-state plugin, which the daemon must have loaded.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct PState {
    /// A decimal number in quotes, such as "1.5".
    #[serde(skip_serializing_if = "String::is_empty")]
    pub ratio: String,
    /// "on" or "off", in quotes.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub monitoring: String,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadStatus {
    /// An entry for each target, and for each former target that is yet to be cleared.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub workload_states: BTreeMap<String, WorkloadState>,
    /// Ready, when the targets, and no other nodes, hold the workload as specified.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

/// The workload as one node's daemon last listed it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct WorkloadState {
    /// "Pending", "Success: " and an HTTP status, or "Fail: " and the cause.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub response: String,
    /// Set before the first request: the node may hold the workload, and its name there is this object's.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub claimed: bool,
    /// The daemon's number for the workload. It changes when the workload is created again.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub id: String,
    /// The class of service.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub cos_name: String,
    /// The daemon's verdict, normally Successful.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub status: String,
    /// The policy in force.
    #[serde(skip_serializing_if = "String::is_empty")]
    pub policy: String,
    /// The CPUs in force.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub core_ids: Vec<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rdt: Option<Rdt>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub plugins: Option<Plugins>,
}

impl WorkloadState {
    /// Upstream records an id but no claim.
    pub fn may_hold(&self) -> bool {
        self.claimed || !self.id.is_empty()
    }
}

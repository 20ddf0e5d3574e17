//! The `Network` and `ProviderNetwork` resources, the annotations of pods, and the names of rows.

pub mod invalid;
pub mod mac;
pub mod names;
pub mod reply;
pub mod request;
mod selector;
pub mod subnet;
pub mod uplink;

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Condition;
use kube::CustomResource;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The only `cniType`, and the only `type` of a pod's request, that this controller serves.
pub const CNI_TYPE: &str = "ovn4nfv";
/// The state of a network whose switch is as its spec says.
pub const CREATED: &str = "Created";

/// A logical switch for pods, routed to every other Network.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "k8s.plugin.opnfv.org",
    version = "v1alpha1",
    kind = "Network",
    doc = "An OVN logical switch for pods, routed to every other Network.",
    namespaced,
    status = "NetworkStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Subnet","type":"string","jsonPath":".spec.ipv4Subnets[0].subnet"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct NetworkSpec {
    /// Must be `ovn4nfv`.
    pub cni_type: String,
    /// The first element addresses the network. Any others are stored and not used.
    pub ipv4_subnets: Vec<IpSubnet>,
    /// Stored and not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub ipv6_subnets: Option<Vec<IpSubnet>>,
    /// Stored and not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub routes: Option<Vec<Route>>,
    /// Stored and not used.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub dns: Option<Dns>,
}

/// A logical switch for pods, bridged to a physical network.
#[derive(CustomResource, Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[kube(
    group = "k8s.plugin.opnfv.org",
    version = "v1alpha1",
    kind = "ProviderNetwork",
    doc = "An OVN logical switch for pods, bridged to a physical network.",
    namespaced,
    status = "NetworkStatus",
    derive = "PartialEq",
    printcolumn = r#"{"name":"Subnet","type":"string","jsonPath":".spec.ipv4Subnets[0].subnet"}"#,
    printcolumn = r#"{"name":"Type","type":"string","jsonPath":".spec.providerNetType"}"#,
    printcolumn = r#"{"name":"State","type":"string","jsonPath":".status.state"}"#,
    printcolumn = r#"{"name":"Age","type":"date","jsonPath":".metadata.creationTimestamp"}"#
)]
#[serde(rename_all = "camelCase")]
pub struct ProviderNetworkSpec {
    #[serde(flatten)]
    pub network: NetworkSpec,
    /// How nodes reach the physical network.
    pub provider_net_type: ProviderNetType,
    /// The node side of a `VLAN` network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan: Option<Vlan>,
    /// The node side of a `DIRECT` network.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct: Option<Direct>,
}

impl ProviderNetwork {
    pub fn chosen_node(&self) -> Option<&str> {
        self.status.as_ref()?.node.as_deref()
    }
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IpSubnet {
    /// A label for people to read.
    pub name: String,
    /// The subnet in CIDR notation.
    pub subnet: String,
    /// The gateway, with or without a prefix length. Defaults to the subnet's first host address.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gateway: Option<String>,
    /// Addresses and `first..last` ranges that are never handed out, separated by spaces.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub exclude_ips: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Route {
    /// The destination in CIDR notation.
    pub dst: String,
    /// The next hop.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gw: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Dns {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nameservers: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub domain: Option<String>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<Vec<String>>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub options: Option<Vec<String>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum ProviderNetType {
    Vlan,
    Direct,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Vlan {
    /// The VLAN tag, as a string.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan_id: Option<String>,
    /// Which nodes join: `all`, `any` or `specific`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub vlan_node_selector: Option<String>,
    /// The labels of the nodes that `specific` means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_label_list: Option<Vec<String>>,
    /// The node's physical interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_interface_name: Option<String>,
    /// The VLAN interface on top of it. Defaults to the network's name, a dot and the tag.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub logical_interface_name: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Direct {
    /// Which nodes join: `all`, `any` or `specific`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub direct_node_selector: Option<String>,
    /// The labels of the nodes that `specific` means.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node_label_list: Option<Vec<String>>,
    /// The node's physical interface.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub provider_interface_name: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct NetworkStatus {
    /// `Created`, `CreateInternalError` or `DeleteInternalError`.
    pub state: String,
    /// The node that joins a ProviderNetwork whose node selector is `any`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub node: Option<String>,
    /// The `Ready` condition says what stands in the way.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub conditions: Vec<Condition>,
}

//! Lists of addresses that rules refer to: `AddressSet`, which people write, and `NodeAddressSlice`, which the operator does.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resource::resource;

/// The most entries in one list of a set. etcd's limit on an object usually comes first.
pub const MAX_NETWORKS: usize = 100_000;

// It has no status, because each write of one would send the whole list to every agent again.
resource! {
    /// A named list of networks, for the rules of NodeFirewallPolicies.
    AddressSet { spec: AddressSetSpec, status: () }
    group = "kubecast.io", kind = "AddressSet", plural = "addresssets", short = "addrset",
    scope = ClusterResourceScope,
    columns = [
        { "name": "First", "type": "string", "jsonPath": ".spec.networks[0]" },
        { "name": "Generation", "type": "integer", "jsonPath": ".metadata.generation" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// The addresses in the set.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct AddressSetSpec {
    /// IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
    #[serde(default)]
    #[schemars(length(max = MAX_NETWORKS), inner(length(max = 49), pattern(r"^[0-9a-fA-F:.]+(/[0-9]{1,3})?$")))]
    pub networks: Vec<String>,
    /// Networks and addresses to take out of those.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_NETWORKS), inner(length(max = 49), pattern(r"^[0-9a-fA-F:.]+(/[0-9]{1,3})?$")))]
    pub except: Vec<String>,
}

resource! {
    /// Some addresses of the nodes that a rule's peer selects. The operator writes it; do not edit it.
    AddressSlice { spec: AddressSliceSpec, status: () }
    group = "kubecast.io", kind = "NodeAddressSlice", plural = "nodeaddressslices",
    scope = NamespaceResourceScope,
    columns = [
        { "name": "Selector", "type": "string", "jsonPath": ".spec.selector" },
        { "name": "Index", "type": "integer", "jsonPath": ".spec.index" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// One part of one selector's addresses.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AddressSliceSpec {
    /// The selector, as kubectl would take it. It is empty for all nodes.
    pub selector: String,
    /// The slice's place among those of its selector, from 0.
    pub index: u32,
    /// In slice 0, how many slices there are. Agents use none of them while one is missing.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub count: Option<u32>,
    /// Internal and external addresses of Nodes.
    pub addresses: Vec<String>,
}

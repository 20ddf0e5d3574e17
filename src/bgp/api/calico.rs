//! The fields that we manage in Calico's public API. Objects are only ever patched, so the others stay.

use kube::CustomResource;
use serde::{Deserialize, Serialize};

/// As a merge patch, this removes the fields that are `None`.
#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "projectcalico.org", version = "v3", kind = "BGPPeer", root = "BgpPeer", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct BgpPeerSpec {
    #[serde(rename = "peerIP")]
    pub peer_ip: Option<String>,
    pub as_number: Option<i64>,
    pub node_selector: Option<String>,
    pub filters: Option<Vec<String>>,
}

#[derive(CustomResource, Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[kube(group = "projectcalico.org", version = "v3", kind = "HostEndpoint", schema = "disabled")]
#[serde(rename_all = "camelCase")]
pub struct HostEndpointSpec {
    pub node: Option<String>,
    pub interface_name: Option<String>,
}

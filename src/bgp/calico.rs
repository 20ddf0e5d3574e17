//! The fields that we manage in Calico's public API. Objects are only ever patched, so the others stay.

use kube::CustomResource;
use kubecast_actors::{Context, Error, Object, Result};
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

/// Fails, saying why, unless `K` can be read. Either way the run is woken when that changes.
pub fn require<K: Object>(cx: &Context) -> Result<()> {
    let cause = match cx.is_served::<K>() {
        Ok(true) => return Ok(()),
        Ok(false) => format!("the cluster does not serve {} in {}", K::plural(&()), K::api_version(&())),
        Err(unknown) => unknown.to_string(),
    };
    Err(Error::msg(cause).context("waiting for Calico's API"))
}

/// The Event reason for a failed request.
pub fn reason(error: &Error) -> &'static str {
    match error.status().map(|status| status.code) {
        Some(400 | 401 | 403 | 422) => "CalicoRefused",
        _ => "CalicoUnavailable",
    }
}

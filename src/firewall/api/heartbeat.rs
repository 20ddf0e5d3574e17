//! `IngressNodeFirewallHeartbeat`: whether a node's agent is still there.
//!
//! It is apart from the NodeState, because each write stores a whole object again. It is not a Lease, because an agent
//! that may write Leases could take the operator's, and because each election lists all Leases in the namespace.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::Time;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resource::resource;

/// How long an agent may be silent before its last report stops counting.
pub const HEARTBEAT_TIMEOUT_SECONDS: u16 = 120;

resource! {
    /// When the agent of the node with the same name was last heard from. The agent writes it; do not edit it.
    Heartbeat { spec: HeartbeatSpec, status: HeartbeatStatus }
    group = "ingressnodefirewall.openshift.io",
    kind = "IngressNodeFirewallHeartbeat", plural = "ingressnodefirewallheartbeats",
    scope = NamespaceResourceScope,
    columns = [
        { "name": "Renewed", "type": "date", "jsonPath": ".spec.renewTime" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// What the agent says.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatSpec {
    /// The time of the last renewal, by the node's clock.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub renew_time: Option<Time>,
    /// How long the operator waits for the next renewal. The default and the most is 120.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 120))]
    pub timeout_seconds: Option<u16>,
}

/// What the operator has seen.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct HeartbeatStatus {
    /// The last generation that no other followed in time. The agent is silent while this is the present one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expired_generation: Option<i64>,
}

impl Heartbeat {
    pub fn is_silent(&self) -> bool {
        self.status
            .as_ref()
            .and_then(|status| status.expired_generation)
            .is_some_and(|it| Some(it) == self.metadata.generation)
    }
}

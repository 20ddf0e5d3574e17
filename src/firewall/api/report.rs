//! `NodeFirewallReport`: what one node's kernel has of the ordered policies.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::resource::resource;

resource! {
    /// What the node with the same name enforces of the NodeFirewallPolicies. Its agent writes it; do not edit it.
    Report { spec: ReportSpec, status: () }
    group = "kubecast.io", kind = "NodeFirewallReport", plural = "nodefirewallreports", short = "nfr",
    scope = NamespaceResourceScope,
    columns = [
        { "name": "Kernel", "type": "string", "jsonPath": ".spec.summary" },
        { "name": "Problem", "type": "string", "jsonPath": ".spec.problems[0].reason" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// The agent's latest word.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, rename_all = "camelCase")]
pub struct ReportSpec {
    /// The state in a few words, such as "3 policies on 2/2 interfaces".
    pub summary: String,
    /// The boot that this report is about. A reboot empties the kernel.
    #[serde(rename = "bootID", skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// For each policy in the kernel, a hash of its UID and generation and those of its sets.
    pub revisions: Vec<String>,
    /// The interfaces of the policies that name none.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub main_interfaces: Vec<String>,
    /// The policies that are not enforced as they are written.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub problems: Vec<ReportedProblem>,
}

/// Why one policy is not enforced.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ReportedProblem {
    /// The policy's name.
    pub policy: String,
    /// The generation that it is about. Absent for a policy whose deletion is held back.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub generation: Option<i64>,
    /// A reason of the policy's Enforced condition.
    pub reason: String,
    /// The details.
    pub message: String,
}

impl ReportedProblem {
    pub const INVALID: &str = "Invalid";
    pub const MISSING_SET: &str = "MissingSet";
    pub const NODE_FAILED: &str = "NodeFailed";
    pub const OVER_LIMIT: &str = "OverLimit";
    pub const PENDING: &str = "Pending";
    pub const ROLLED_BACK: &str = "RolledBack";
}

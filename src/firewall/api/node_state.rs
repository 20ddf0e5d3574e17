//! `IngressNodeFirewallNodeState`: the merged rules of one node, and what its kernel enforces.

use std::collections::BTreeMap;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::support::quote::{name_some, printable};

use super::{Entry, resource::resource};

/// Held by a node's agent until it has taken the rules out of the kernel.
pub const AGENT_FINALIZER: &str = "ingressnodefirewall.openshift.io/finalizer";

/// A new value has the agent try rules again that it rolled back.
pub const RETRY_ANNOTATION: &str = "kubecast.io/retry";

resource! {
    /// The merged firewall rules of the node with the same name. The operator writes it; do not edit it.
    NodeState { spec: NodeStateSpec, status: NodeStateStatus }
    group = "ingressnodefirewall.openshift.io",
    kind = "IngressNodeFirewallNodeState", plural = "ingressnodefirewallnodestates",
    scope = NamespaceResourceScope,
    columns = [
        { "name": "Kernel", "type": "string", "jsonPath": ".status.enforcement.summary" },
        { "name": "Sync", "type": "string", "jsonPath": ".status.syncStatus" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// What the node should enforce.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStateSpec {
    /// The rules of each interface, by its name.
    pub interface_ingress_rules: BTreeMap<String, Vec<Entry>>,
}

/// The result of the merge, from the operator, and the state of the kernel, from the node's agent.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct NodeStateStatus {
    /// Synchronized when every policy for this node merged cleanly, else Error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_status: Option<String>,
    /// What could not be merged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_error_message: Option<String>,
    /// The agent's latest report. Absent until an agent has run on the node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub enforcement: Option<Enforcement>,
}

/// What a node's kernel enforces.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct Enforcement {
    /// The state in a few words, such as "enforcing on 1/2 interfaces".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// Identifies the rules that are in the kernel. Absent when there are none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub digest: Option<String>,
    /// Identifies rules that the agent took out again, because they cut the node off from the API server.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<String>,
    /// The policies whose changes that rollback keeps out. If any are named, all others are in the kernel.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub held_back: Vec<String>,
    /// The boot that this report is about. A reboot empties the kernel.
    #[serde(rename = "bootID", default, skip_serializing_if = "Option::is_none")]
    pub boot_id: Option<String>,
    /// Why the kernel does not have the rules of the spec, or which of them had to be left out.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
    /// Every interface that the spec names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub interfaces: Vec<InterfaceStatus>,
    /// The interfaces on which ingress-node-firewall's daemon has pinned a program, which filters as well.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub upstream_interfaces: Vec<String>,
}

/// What to tell a user if upstream has a program on any `places`, which are interfaces or nodes.
pub fn upstream_note<'a>(places: impl IntoIterator<Item = &'a str>) -> Option<String> {
    let places = printable(&name_some(places));
    (!places.is_empty()).then(|| {
        format!(
            "ingress-node-firewall's program also filters on {places}; once its daemon is gone, remove that with \
             `kubecast firewall detach --upstream` in the agent's pod"
        )
    })
}

impl Enforcement {
    /// The first thing that is wrong, if anything is.
    pub fn trouble(&self) -> Option<String> {
        let open = self.interfaces.iter().find(|interface| !interface.enforced);
        let of_interface =
            |it: &InterfaceStatus| format!("{}: {}", it.name, it.message.as_deref().unwrap_or_default());
        self.message.clone().or_else(|| open.map(of_interface))
    }
}

/// What the kernel enforces on one interface.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct InterfaceStatus {
    /// The interface's name in the spec.
    pub name: String,
    /// Whether packets that arrive here are judged by the rules.
    pub enforced: bool,
    /// Where the program is attached, if that is XDP or TCX.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub hook: Option<Hook>,
    /// How the program is attached: tcx, clsact, xdp or xdp-generic.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub attachment: Option<String>,
    /// How many source CIDRs are installed.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub cidrs: Option<u32>,
    /// Why the interface is not enforced, or why it is not on the preferred hook.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub message: Option<String>,
}

/// A place in the kernel where the program can run.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Hook {
    Xdp,
    Tcx,
}

//! `IngressNodeFirewall`: a policy as its author writes it.

use std::{borrow::Cow, fmt};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector};
use schemars::{JsonSchema, Schema, SchemaGenerator, json_schema};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use super::resource::resource;

/// Chooses between `enforce`, the default, and `audit`. It is an annotation because a CRD that prunes
/// unknown fields would silently turn an audit policy into an enforced one.
pub const MODE_ANNOTATION: &str = "kubecast.io/mode";

resource! {
    /// Rules for the packets that arrive at some interfaces of some nodes.
    Firewall { spec: FirewallSpec, status: FirewallStatus }
    group = "ingressnodefirewall.openshift.io",
    kind = "IngressNodeFirewall", plural = "ingressnodefirewalls", scope = ClusterResourceScope,
    columns = [
        { "name": "Status", "type": "string", "jsonPath": ".status.summary" },
        { "name": "Sync", "type": "string", "jsonPath": ".status.syncStatus" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// Where the policy applies, and its rules.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirewallSpec {
    /// The nodes to protect. An empty or absent selector selects every node.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub node_selector: Option<LabelSelector>,
    /// The names of the network interfaces to filter on each selected node.
    #[schemars(length(min = 1))]
    pub interfaces: Vec<String>,
    /// Rules by source address. Only the longest CIDR that holds a packet's source is consulted.
    #[schemars(length(min = 1))]
    pub ingress: Vec<Entry>,
    /// Lets the replies to what a node sends or forwards out of the interface, and their ICMP errors, pass this
    /// policy's Deny rules.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub allow_replies: Option<bool>,
}

/// Some sources and the rules for their packets.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct Entry {
    /// IPv4 or IPv6 networks, each with its prefix length, such as 192.0.2.0/24.
    #[serde(rename = "sourceCIDRs")]
    #[schemars(length(min = 1))]
    pub source_cidrs: Vec<String>,
    /// Tried by ascending order; the first match decides. A packet that matches none passes.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["order"]))]
    pub rules: Vec<RuleSpec>,
}

/// What to do with one kind of packet.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct RuleSpec {
    /// The rule's place among all rules for the same CIDR, lowest first.
    #[schemars(with = "i32", range(min = 1))]
    pub order: i64,
    /// The packets to match. When absent, the rule matches every protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub protocol_config: Option<ProtocolConfig>,
    /// Allow passes the packet and Deny drops it silently. When absent, Allow.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub action: Option<Action>,
}

/// The fate of a matching packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum Action {
    Allow,
    Deny,
}

impl fmt::Display for Action {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

/// A protocol, and the one member that goes with it.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[schemars(extend("x-kubernetes-validations" = member_validations()))]
pub struct ProtocolConfig {
    /// The protocol to match. The empty string matches every protocol.
    pub protocol: Protocol,
    /// Set when the protocol is TCP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tcp: Option<PortsConfig>,
    /// Set when the protocol is UDP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub udp: Option<PortsConfig>,
    /// Set when the protocol is SCTP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sctp: Option<PortsConfig>,
    /// Set when the protocol is ICMP.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmp: Option<IcmpConfig>,
    /// Set when the protocol is ICMPv6.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmpv6: Option<IcmpConfig>,
}

impl ProtocolConfig {
    /// Each protocol's name, and whether its member, which has that name in lower case, is present.
    pub fn members(&self) -> [(Protocol, &'static str, bool); 5] {
        [
            (Protocol::Tcp, "TCP", self.tcp.is_some()),
            (Protocol::Udp, "UDP", self.udp.is_some()),
            (Protocol::Sctp, "SCTP", self.sctp.is_some()),
            (Protocol::Icmp, "ICMP", self.icmp.is_some()),
            (Protocol::Icmpv6, "ICMPv6", self.icmpv6.is_some()),
        ]
    }
}

fn member_validations() -> Value {
    let validations = ProtocolConfig::default().members().map(|(_, protocol, _)| {
        let member = protocol.to_lowercase();
        json!({
            "rule": format!("has(self.{member}) == (self.protocol == '{protocol}')"),
            "message": format!("set {member} if, and only if, the protocol is {protocol}"),
        })
    });
    json!(validations)
}

/// A protocol that rules can name.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "UPPERCASE")]
pub enum Protocol {
    Icmp,
    #[serde(rename = "ICMPv6")]
    Icmpv6,
    Tcp,
    Udp,
    Sctp,
    #[default]
    #[serde(rename = "")]
    Any,
}

/// Destination ports.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct PortsConfig {
    /// One destination port, or a range such as "8000-9000", which covers 8000 to 8999: the end is excluded.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(with = "Ports")]
    pub ports: Option<Ports>,
}

/// An integer or a string. Wider than Kubernetes' own, so that an absurd port is reported, not unreadable.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(untagged, expecting = "expected one port, or one range such as \"8000-9000\"")]
pub enum Ports {
    Number(i64),
    Text(String),
}

impl JsonSchema for Ports {
    fn schema_name() -> Cow<'static, str> {
        "Ports".into()
    }

    fn json_schema(_: &mut SchemaGenerator) -> Schema {
        json_schema!({ "anyOf": [{ "type": "integer" }, { "type": "string" }], "x-kubernetes-int-or-string": true })
    }
}

/// One kind of ICMP message.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct IcmpConfig {
    /// The message type. When absent it is 0, not "any".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmp_type: Option<u8>,
    /// The message code. When absent it is 0, not "any".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmp_code: Option<u8>,
}

/// How far the policy has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct FirewallStatus {
    /// Synchronized when the policy merged cleanly for every selected node, else Error.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sync_status: Option<String>,
    /// The state in a few words, such as "enforced on 48/50 nodes".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// How many nodes the selector matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selected_nodes: Option<u32>,
    /// How many of them have all of this generation in their kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed_nodes: Option<u32>,
    /// Enforced, and for a policy in audit mode also Auditing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
}

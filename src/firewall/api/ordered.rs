//! `NodeFirewallPolicy`: an ordered policy as its author writes it.
//!
//! A spec with a field that these types lack does not decode, so that no agent enforces half of a policy.

use k8s_openapi::apimachinery::pkg::apis::meta::v1::{Condition, LabelSelector, Time};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{RolloutSpec, RolloutStatus, StableVersion, resource::resource};

/// The most rules for one direction of one policy.
pub const MAX_RULES: usize = 1_000;
/// The most items in a rule's `from`, `to` or `protocols`, and in a policy's `interfaces`.
pub const MAX_ITEMS: usize = 256;
/// The most networks in one peer. Longer lists belong in a set.
pub const MAX_INLINE_NETWORKS: usize = 1_000;

resource! {
    /// Ordered rules for the packets that enter and leave some nodes. The first Accept or Deny is final.
    NodePolicy { spec: PolicySpec, status: PolicyStatus }
    group = "kubecast.io", kind = "NodeFirewallPolicy", plural = "nodefirewallpolicies", short = "nfp",
    scope = ClusterResourceScope,
    columns = [
        { "name": "Tier", "type": "string", "jsonPath": ".spec.tier" },
        { "name": "Priority", "type": "integer", "jsonPath": ".spec.priority" },
        { "name": "Status", "type": "string", "jsonPath": ".status.summary" },
        { "name": "Reason", "type": "string", "jsonPath": ".status.conditions[?(@.type==\"Enforced\")].reason" },
        { "name": "Age", "type": "date", "jsonPath": ".metadata.creationTimestamp" },
    ]
}

/// Where the policy applies, its place among others, and its rules.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "!has(self.replaces) || self.mode == 'Audit'", "message": "replaces needs mode Audit" },
]))]
pub struct PolicySpec {
    /// Admin policies are tried first, then IngressNodeFirewalls, and then Baseline policies.
    #[serde(default)]
    pub tier: Tier,
    /// The policy's place in its tier, lowest first. Policies of equal priority go by name.
    #[serde(default = "default_priority")]
    #[schemars(range(min = 0, max = 1000))]
    pub priority: u16,
    /// An Audit policy changes no verdict. It counts and logs what it would change.
    #[serde(default)]
    pub mode: Mode,
    /// In Audit mode, the policy that this one would take the place of.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub replaces: Option<String>,
    /// Whether replies skip this policy's Deny rules.
    #[serde(default = "default_allow_replies")]
    pub allow_replies: bool,
    pub subject: Subject,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutSpec>,
    /// Rules for packets that arrive, tried as they are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RULES))]
    pub ingress: Vec<RuleSpec>,
    /// Rules for packets that leave, tried as they are listed.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(length(max = MAX_RULES))]
    pub egress: Vec<RuleSpec>,
}

fn default_priority() -> u16 {
    500
}

fn default_allow_replies() -> bool {
    true
}

impl Default for PolicySpec {
    fn default() -> Self {
        Self {
            tier: Tier::default(),
            priority: default_priority(),
            mode: Mode::default(),
            replaces: None,
            allow_replies: default_allow_replies(),
            subject: Subject::default(),
            rollout: None,
            ingress: Vec::new(),
            egress: Vec::new(),
        }
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, JsonSchema)]
pub enum Tier {
    Admin,
    #[default]
    Baseline,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum Mode {
    #[default]
    Enforce,
    Audit,
}

/// The nodes and interfaces to protect.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Subject {
    /// The nodes. An empty selector selects every node.
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub nodes: LabelSelector,
    /// Names, in which * stands for any characters. When absent, the interfaces that have one of the Node's addresses
    /// or a default route.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ITEMS), inner(length(min = 1, max = 127)))]
    pub interfaces: Option<Vec<String>>,
}

/// What to do with some packets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "!has(self.rateLimit) || self.action == 'Accept'", "message": "rateLimit needs action Accept" },
]))]
pub struct RuleSpec {
    /// Names the rule in counters, events and messages.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 63), pattern(r"^[A-Za-z0-9]([-A-Za-z0-9_.]*[A-Za-z0-9])?$"))]
    pub name: Option<String>,
    /// Accept and Deny are final. Pass skips the rest of the tier.
    pub action: RuleAction,
    /// The packet's source is in any of these. When absent, any source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ITEMS))]
    pub from: Option<Vec<PeerSpec>>,
    /// The packet's destination is in any of these. When absent, any destination.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ITEMS))]
    pub to: Option<Vec<PeerSpec>>,
    /// The packet is any of these. When absent, any IP protocol.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = MAX_ITEMS))]
    pub protocols: Option<Vec<ProtocolSpec>>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<RateLimitSpec>,
    /// From this time on, the rule is as if absent.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Time>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub enum RuleAction {
    Accept,
    Deny,
    Pass,
}

/// Some addresses, given in exactly one way.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct PeerSpec {
    /// IPv4 or IPv6 networks, such as 192.0.2.0/24. A bare address is one host.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(
        length(min = 1, max = MAX_INLINE_NETWORKS),
        inner(length(max = 49), pattern(r"^[0-9a-fA-F:.]+(/[0-9]{1,3})?$"))
    )]
    pub networks: Option<Vec<String>>,
    /// The name of an AddressSet.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(length(min = 1, max = 253))]
    pub address_set: Option<String>,
    /// The internal and external addresses of the Nodes that this selects.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(extend("x-kubernetes-map-type" = "atomic"))]
    pub nodes: Option<LabelSelector>,
}

/// Exactly one protocol.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct ProtocolSpec {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tcp: Option<TransportSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub udp: Option<TransportSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub sctp: Option<TransportSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmp: Option<IcmpSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub icmpv6: Option<IcmpSpec>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub ip: Option<IpSpec>,
}

/// A protocol with ports. With no port given, every port.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct TransportSpec {
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub destination_port: Option<PortSpec>,
}

/// One port or one range.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("minProperties" = 1, "maxProperties" = 1))]
pub struct PortSpec {
    /// One port.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1))]
    pub number: Option<u16>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub range: Option<RangeSpec>,
}

/// The ports from start to end, both included.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
#[schemars(extend("x-kubernetes-validations" = [
    { "rule": "self.start <= self.end", "message": "start must not be above end" },
]))]
pub struct RangeSpec {
    /// The first port.
    #[schemars(range(min = 1))]
    pub start: u16,
    /// The last port.
    #[schemars(range(min = 1))]
    pub end: u16,
}

/// ICMP messages: icmp in IPv4, and icmpv6 in IPv6.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IcmpSpec {
    /// When absent, any type.
    #[serde(rename = "type", default, skip_serializing_if = "Option::is_none")]
    pub kind: Option<u8>,
    /// When absent, any code.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub code: Option<u8>,
}

/// Any packet of one IP protocol.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct IpSpec {
    /// The number in the IP header, such as 4 for IPIP or 112 for VRRP.
    pub number: u8,
}

/// Limits new TCP connections, and the packets of other protocols. The excess is dropped and counted.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, rename_all = "camelCase")]
pub struct RateLimitSpec {
    /// The steady rate.
    #[schemars(range(min = 1, max = 1_000_000_000))]
    pub per_minute: u32,
    /// How many may come at once. When absent, 5 or a second's worth, whichever is more.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    #[schemars(range(min = 1, max = 10_000_000))]
    pub burst: Option<u32>,
    /// Source gives each IPv4 address and each IPv6 /64 the whole allowance. Rule shares it among all.
    #[serde(default)]
    pub by: LimitKey,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub enum LimitKey {
    #[default]
    Source,
    Rule,
}

/// How far the policy has come.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "camelCase")]
pub struct PolicyStatus {
    /// The state in a few words, such as "enforced on 48/50 nodes".
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub summary: Option<String>,
    /// How many nodes the selector matches.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub selected_nodes: Option<u32>,
    /// How many of them have this generation, with its sets as they are now, in their kernel.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub installed_nodes: Option<u32>,
    /// Enforced, and for a policy in Audit mode also Auditing.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    #[schemars(extend("x-kubernetes-list-type" = "map", "x-kubernetes-list-map-keys" = ["type"]))]
    pub conditions: Vec<Condition>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rollout: Option<RolloutStatus>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub stable: Option<StableVersion>,
}

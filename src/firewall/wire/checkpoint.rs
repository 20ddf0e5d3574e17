//! The agent's state, as the pin `intent-v1` and `rules.json` hold it. Earlier releases ignore the fields they lack.

use std::{collections::BTreeSet, net::SocketAddr, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::firewall::model::NodeRules;

/// It is pinned before the kernel gets the rules, so that the next agent carries on with no API server, even from the
/// middle of a trial.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
#[doc(alias = "intent")]
pub struct Checkpoint {
    pub rules: Arc<NodeRules>,
    /// The last confirmed rules, for as long as `rules` are on trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Arc<NodeRules>>,
    /// The digest of the rules that `rules` stand in for, because they cut the node off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<String>,
    /// The interfaces that were not being filtered when the rules were confirmed.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub untried: BTreeSet<String>,
    /// Why `rules` differ from those with the digest `rolled_back`. The first release did not say.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub holds: Vec<Hold>,
    /// The value that the retry annotation had at the rollback.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry: Option<String>,
}

/// A change that is kept out of the kernel.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Hold {
    /// Absent if the change could not be traced to a policy, so that all of it is held back.
    pub policy: Option<PolicyVersion>,
    pub packet: DroppedPacket,
    /// The rule that dropped the packet, in words.
    pub rule: String,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct PolicyVersion {
    pub name: Arc<str>,
    /// Of its rules on this node.
    pub digest: String,
}

/// A packet that the node needed.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct DroppedPacket {
    pub interface: String,
    /// A port of zero stands for any.
    pub source: SocketAddr,
    /// The number in the IP header.
    pub protocol: u8,
    /// The destination port, or the ICMPv6 type.
    pub port: u16,
    /// Whether `allowReplies` would let it pass.
    pub reply: bool,
}

impl DroppedPacket {
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;
}

//! The agent's state, as the pin `intent-v1` and `rules.json` hold it. Earlier releases ignore the fields they lack.

use std::{
    collections::BTreeSet,
    net::{IpAddr, SocketAddr},
    sync::Arc,
};

use serde::{Deserialize, Serialize};

use crate::firewall::model::{
    BoundPolicy, Direction, NodeRules, Packet, Policies, Tiers, Traffic, Transport,
};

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
    #[serde(default, skip_serializing_if = "OrderedCheckpoint::is_empty")]
    pub ordered: OrderedCheckpoint,
}

impl Checkpoint {
    pub fn tiers(&self) -> Tiers {
        Tiers::new(self.rules.clone(), self.ordered.policies.clone())
    }
}

/// The ordered policies that go with a checkpoint's rules.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct OrderedCheckpoint {
    pub policies: Policies,
    /// Those that go with the fallback.
    pub fallback: Policies,
    pub held: Vec<HeldPolicy>,
    /// In place of the checkpoint's own, which is then for earlier releases.
    pub untried: Option<BTreeSet<String>>,
}

impl OrderedCheckpoint {
    fn is_empty(&self) -> bool {
        *self == Self::default()
    }
}

/// A change to an ordered policy that is kept out of the kernel.
#[derive(Clone, Debug, PartialEq)]
pub struct HeldPolicy {
    pub name: Arc<str>,
    /// Absent if the change is that the node should no longer have it.
    pub wanted: Option<Arc<BoundPolicy>>,
    pub packet: DroppedPacket,
    /// The rule that dropped the packet, in words.
    pub rule: String,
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
    /// The remote end, even of a packet that was leaving. A port of zero stands for any.
    pub source: SocketAddr,
    /// The number in the IP header.
    pub protocol: u8,
    /// The local port, or the ICMPv6 type.
    pub port: u16,
    /// Whether `allowReplies` would let it pass.
    pub reply: bool,
    /// The node's own address.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub local: Option<IpAddr>,
    #[serde(default, skip_serializing_if = "Direction::is_ingress")]
    pub direction: Direction,
}

impl DroppedPacket {
    pub const TCP: u8 = 6;
    pub const UDP: u8 = 17;
    pub const ICMPV6: u8 = 58;

    pub fn packet(&self) -> Packet {
        let port = if self.direction.is_ingress() { self.port } else { self.source.port() };
        let traffic = match self.protocol {
            Self::TCP => Traffic::Port(Transport::Tcp, port),
            Self::UDP => Traffic::Port(Transport::Udp, port),
            _ => Traffic::Icmp { kind: self.port as u8, code: 0 },
        };
        let plain = Packet::arriving(self.source.ip(), traffic);
        Packet {
            direction: self.direction,
            local: self.local.unwrap_or(plain.local),
            is_reply: self.reply,
            ..plain
        }
    }
}

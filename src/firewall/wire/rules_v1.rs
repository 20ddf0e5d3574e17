//! Version 1 of rules as JSON. `rules.json` and the pins hold it, and the digest is its hash.
//!
//! Operators and agents of different releases compare digests, so the bytes of these types never change. What the
//! model gains later needs a field that is left out at its default, or a version 2.

use std::{borrow::Cow, collections::BTreeMap, sync::Arc};

use ipnet::IpNet;
use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};

use crate::firewall::{
    api::Action,
    model::{InterfaceRules, Match, NodeRules, PortRange, Rule, RuleSet, SourceGroup, Transport, short_hash},
};

#[derive(Serialize, Deserialize)]
struct GroupV1<'a> {
    cidrs: Cow<'a, [IpNet]>,
    rules: RuleSetV1<'a>,
}

#[derive(Serialize, Deserialize)]
struct RuleSetV1<'a> {
    enforced: Cow<'a, [Rule]>,
    audit: Cow<'a, [Rule]>,
    inherited: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct RuleV1 {
    order: u32,
    r#match: MatchV1,
    action: Action,
    policy: Option<Arc<str>>,
    audit: bool,
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    allow_replies: bool,
}

#[derive(Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum MatchV1 {
    Any,
    Ports(#[serde(with = "TransportV1")] Transport, PortRangeV1),
    Icmp { kind: u8, code: u8 },
    Icmpv6 { kind: u8, code: u8 },
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "Transport", rename_all = "lowercase")]
enum TransportV1 {
    Tcp,
    Udp,
    Sctp,
}

#[derive(Serialize, Deserialize)]
struct PortRangeV1 {
    first: u16,
    last: u16,
}

impl Serialize for Rule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // No `..`, so that a new field of the model does not compile until it has a stored form.
        let Self { order, matcher, action, policy, audit, allow_replies } = self.clone();
        let r#match = match matcher {
            Match::Any => MatchV1::Any,
            Match::Ports(on, PortRange { first, last }) => MatchV1::Ports(on, PortRangeV1 { first, last }),
            Match::Icmp { kind, code } => MatchV1::Icmp { kind, code },
            Match::Icmpv6 { kind, code } => MatchV1::Icmpv6 { kind, code },
        };
        RuleV1 { order, r#match, action, policy, audit, allow_replies }.serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for Rule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let RuleV1 { order, r#match, action, policy, audit, allow_replies } =
            RuleV1::deserialize(deserializer)?;
        let matcher = match r#match {
            MatchV1::Any => Match::Any,
            MatchV1::Ports(_, PortRangeV1 { first, last }) if first > last => {
                return Err(Error::custom("a range of ports ends before it starts"));
            }
            MatchV1::Ports(on, PortRangeV1 { first, last }) => Match::Ports(on, PortRange { first, last }),
            MatchV1::Icmp { kind, code } => Match::Icmp { kind, code },
            MatchV1::Icmpv6 { kind, code } => Match::Icmpv6 { kind, code },
        };
        Ok(Self { order, matcher, action, policy, audit, allow_replies })
    }
}

impl Serialize for NodeRules {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        fn group(SourceGroup { cidrs, rules }: &SourceGroup) -> GroupV1<'_> {
            let RuleSet { enforced, audit, inherited } = rules;
            let rules = RuleSetV1 { enforced: enforced.into(), audit: audit.into(), inherited: *inherited };
            GroupV1 { cidrs: cidrs.into(), rules }
        }
        let groups = |(name, rules)| (name, Vec::from_iter(InterfaceRules::groups(rules).iter().map(group)));
        serializer.collect_map(self.interfaces.iter().map(groups))
    }
}

impl<'de> Deserialize<'de> for NodeRules {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let group = |GroupV1 { cidrs, rules: RuleSetV1 { enforced, audit, inherited } }| SourceGroup {
            cidrs: cidrs.into(),
            rules: RuleSet { enforced: enforced.into(), audit: audit.into(), inherited },
        };
        let stored = BTreeMap::<String, Vec<GroupV1>>::deserialize(deserializer)?.into_iter();
        let interfaces =
            stored.map(|(name, groups)| (name, InterfaceRules::new(groups.into_iter().map(group))));
        Ok(Self { interfaces: interfaces.collect() })
    }
}

impl NodeRules {
    /// Identifies these rules, with their policies' names.
    pub fn digest(&self) -> String {
        short_hash(&serde_json::to_vec(self).expect("rules have only string keys"), 16)
    }
}

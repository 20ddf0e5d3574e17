//! Version 1 of ordered policies in `rules.json` and the pins. A policy is stored as its spec, and each list of
//! addresses once, however many policies use it.

use std::{
    borrow::Cow,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

use serde::{Deserialize, Deserializer, Serialize, Serializer, de::Error};
use serde_json::{Value, value::RawValue};

use super::{DroppedPacket, HeldPolicy, OrderedCheckpoint};
use crate::firewall::model::{
    Addresses, AnyRule, BoundPolicy, FieldError, ListName, Listed, NamedRule, OrderedPolicy, Rule, Version,
    short_hash,
};

#[derive(Serialize, Deserialize)]
struct CheckpointV1<'a, Spec> {
    /// CIDRs with spaces between, by their digest.
    addresses: BTreeMap<Cow<'a, str>, Cow<'a, str>>,
    policies: Vec<PolicyV1<Spec>>,
    fallback: Vec<PolicyV1<Spec>>,
    held: Vec<HeldV1<Spec>>,
    untried: Option<BTreeSet<String>>,
}

#[derive(Serialize, Deserialize)]
struct PolicyV1<Spec> {
    name: Arc<str>,
    uid: String,
    generation: i64,
    retry: Option<String>,
    spec: Spec,
    /// Of the spec, to notice damage that is still valid JSON.
    digest: String,
    lists: Vec<ListV1>,
    interfaces: BTreeSet<String>,
    absent: BTreeSet<usize>,
}

#[derive(Serialize, Deserialize)]
struct ListV1 {
    #[serde(with = "ListNameV1")]
    name: ListName,
    version: String,
    /// A key of `addresses`.
    addresses: String,
}

#[derive(Serialize, Deserialize)]
#[serde(remote = "ListName", rename_all = "lowercase")]
enum ListNameV1 {
    Set(String),
    Nodes(String),
}

#[derive(Serialize, Deserialize)]
struct HeldV1<Spec> {
    name: Arc<str>,
    wanted: Option<PolicyV1<Spec>>,
    packet: DroppedPacket,
    rule: String,
}

fn store(bound: &Arc<BoundPolicy>) -> PolicyV1<&RawValue> {
    let BoundPolicy { policy, lists, interfaces, absent } = &**bound;
    let Version { name, uid, generation, retry } = policy.version.clone();
    let list = |(name, Listed { addresses, version }): (&ListName, &Listed)| ListV1 {
        name: name.clone(),
        version: version.clone(),
        addresses: addresses.digest().to_owned(),
    };
    let (digest, lists) = (short_hash(policy.spec.get().as_bytes(), 8), lists.iter().map(list).collect());
    let (interfaces, absent) = (interfaces.clone(), absent.clone());
    PolicyV1 { name, uid, generation, retry, spec: &policy.spec, digest, lists, interfaces, absent }
}

impl Serialize for OrderedCheckpoint {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let Self { policies, fallback, held, untried } = self;
        let all = policies.iter().chain(fallback).chain(held.iter().flat_map(|it| &it.wanted));
        let lists = all.flat_map(|it| it.lists.values()).map(|it| &it.addresses);
        let held = held.iter().map(|HeldPolicy { name, wanted, packet, rule }| HeldV1 {
            name: name.clone(),
            wanted: wanted.as_ref().map(store),
            packet: packet.clone(),
            rule: rule.clone(),
        });
        CheckpointV1 {
            addresses: lists.map(|it| (it.digest().into(), it.text().into())).collect(),
            policies: policies.iter().map(store).collect(),
            fallback: fallback.iter().map(store).collect(),
            held: held.collect(),
            untried: untried.clone(),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for OrderedCheckpoint {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let stored = CheckpointV1::<Value>::deserialize(deserializer)?;
        let damaged = || Error::custom("a policy or its addresses do not match their digest");
        let mut lists = BTreeMap::new();
        for (digest, text) in stored.addresses {
            let addresses: Addresses =
                text.split_whitespace().map(str::parse).collect::<Result<_, _>>().map_err(Error::custom)?;
            lists.insert(
                digest.clone(),
                Arc::new(Some(addresses).filter(|it| it.digest() == digest).ok_or_else(damaged)?),
            );
        }
        let load = |PolicyV1 {
                        name,
                        uid,
                        generation,
                        retry,
                        spec,
                        digest,
                        lists: used,
                        interfaces,
                        absent,
                    }: PolicyV1<Value>| {
            if short_hash(spec.to_string().as_bytes(), 8) != digest {
                return Err(damaged());
            }
            let list = |ListV1 { name, version, addresses }| {
                Ok((name, Listed { addresses: lists.get(&*addresses).ok_or_else(damaged)?.clone(), version }))
            };
            let lists = used.into_iter().map(list).collect::<Result<_, _>>()?;
            // A later release may have stored a field that this one lacks. The other policies still hold.
            let policy = OrderedPolicy::read(Version { name: name.clone(), uid, generation, retry }, &spec)
                .inspect_err(|errors| {
                    tracing::warn!(
                        "left out the stored policy {name}: {}",
                        FieldError::summarize(errors).unwrap_or_default()
                    );
                });
            Ok(policy
                .ok()
                .map(|policy| Arc::new(BoundPolicy { policy: policy.into(), lists, interfaces, absent })))
        };
        let load_all = |stored: Vec<_>| {
            stored.into_iter().filter_map(|it| load(it).transpose()).collect::<Result<_, _>>()
        };
        let held = stored.held.into_iter().map(|HeldV1 { name, wanted, packet, rule }| {
            Ok(HeldPolicy { name, wanted: wanted.map(load).transpose()?.flatten(), packet, rule })
        });
        Ok(Self {
            policies: load_all(stored.policies)?,
            fallback: load_all(stored.fallback)?,
            held: held.collect::<Result<_, _>>()?,
            untried: stored.untried,
        })
    }
}

/// A rule in the pinned manifest. That of an IngressNodeFirewall is as it was before there were others.
#[derive(Serialize, Deserialize)]
#[serde(untagged)]
enum AnyRuleV1<'a> {
    Merged(Cow<'a, Rule>),
    Named(Cow<'a, NamedRule>),
}

impl Serialize for AnyRule {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        match self {
            Self::Merged(rule) => AnyRuleV1::Merged(Cow::Borrowed(rule)),
            Self::Named(rule) => AnyRuleV1::Named(Cow::Borrowed(rule)),
        }
        .serialize(serializer)
    }
}

impl<'de> Deserialize<'de> for AnyRule {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        Ok(match AnyRuleV1::deserialize(deserializer)? {
            AnyRuleV1::Merged(rule) => Self::Merged(rule.into_owned()),
            AnyRuleV1::Named(rule) => Self::Named(rule.into_owned()),
        })
    }
}

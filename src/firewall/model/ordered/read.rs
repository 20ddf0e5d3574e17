//! Checks a policy's spec. Admission, the operator and the agent all use this one definition.

use std::{
    collections::{BTreeMap, BTreeSet, HashSet},
    sync::Arc,
    time::Duration,
};

use serde_json::Value;

use super::{
    InterfacePatterns, ListName, OrderedPolicy, OrderedRule, Peer, RateLimit, Rollout, StepSize, Version,
};
use crate::{
    firewall::{
        api::{
            RolloutSpec,
            ordered::{
                MAX_INLINE_NETWORKS, MAX_ITEMS, MAX_RULES, PeerSpec, PolicySpec, RateLimitSpec, RuleSpec,
            },
        },
        model::{
            Addresses, Direction, FieldError, MAX_ERRORS, Mode, NamedRule, NodeSelector, Protocol,
            RuleAction, matcher::decimal,
        },
    },
    support::names::{is_label_value, is_object_name},
};

/// Each write of the status, which holds a copy, sends both to every agent.
const MAX_SPEC_BYTES: usize = 256 << 10;
const MAX_STEPS: usize = 16;

impl OrderedPolicy {
    pub fn read(version: Version, spec: &Value) -> Result<Self, Vec<FieldError>> {
        let text = serde_json::value::to_raw_value(spec).expect("a value is JSON");
        if text.get().len() > MAX_SPEC_BYTES {
            let reason = format!(
                "{} bytes exceed the limit of 256 KiB; put long lists in an AddressSet",
                text.get().len()
            );
            return Err(vec![FieldError::new("spec", (), reason)]);
        }
        let spec: PolicySpec = FieldError::decode(spec, "spec").map_err(|error| vec![error])?;
        let mut reader = Reader::default();
        reader.require(spec.priority <= 1000, "spec.priority", spec.priority, "must be from 0 to 1000");
        if let Some(replaced) = &spec.replaces {
            reader.require(spec.mode == Mode::Audit, "spec.replaces", replaced, "needs mode Audit");
            let is_another = is_object_name(replaced) && **replaced != *version.name;
            reader.require(
                is_another,
                "spec.replaces",
                replaced,
                "must be the name of another NodeFirewallPolicy",
            );
        }
        let selector = reader.take("spec.subject.nodes.", NodeSelector::parse(&spec.subject.nodes));
        let interfaces = spec.subject.interfaces.as_ref().and_then(|patterns| {
            reader.count("spec.subject.interfaces", patterns, MAX_ITEMS);
            reader.take("spec.subject.interfaces", InterfacePatterns::parse(patterns))
        });
        let rollout = spec.rollout.as_ref().map(|rollout| reader.rollout(rollout));
        let mut rules = Vec::new();
        for (direction, listed) in Direction::BOTH.into_iter().zip([&spec.ingress, &spec.egress]) {
            let reason = format!("{} rules exceed the limit of {MAX_RULES}", listed.len());
            reader.require(listed.len() <= MAX_RULES, &format!("spec.{direction}"), (), &reason);
            rules.extend(
                (1..).zip(listed).map(|(place, rule)| reader.rule(&version, &spec, (direction, place), rule)),
            );
        }
        let Reader { errors, lists, node_peers, .. } = reader;
        let Some(selector) = selector.filter(|_| errors.is_empty()) else { return Err(errors) };
        let PolicySpec { tier, priority, mode, replaces, .. } = spec;
        Ok(Self {
            version,
            spec: text,
            tier,
            priority,
            mode,
            replaces,
            selector,
            interfaces,
            rollout,
            rules,
            node_peers,
            lists,
        })
    }
}

#[derive(Default)]
struct Reader {
    errors: Vec<FieldError>,
    names: HashSet<(Direction, Arc<str>)>,
    lists: BTreeSet<ListName>,
    node_peers: BTreeMap<String, NodeSelector>,
}

impl Reader {
    fn require(&mut self, holds: bool, field: &str, value: impl serde::Serialize, reason: &str) {
        if !holds && self.errors.len() < MAX_ERRORS {
            self.errors.push(FieldError::new(field, value, reason));
        }
    }

    /// Puts `prefix` before the error's field.
    fn take<T>(&mut self, prefix: &str, result: Result<T, FieldError>) -> Option<T> {
        result.map_err(|it| self.require(false, &format!("{prefix}{}", it.field), it.value, &it.reason)).ok()
    }

    fn count<T>(&mut self, field: &str, items: &[T], most: usize) {
        self.require(!items.is_empty(), field, (), "must not be empty");
        self.require(
            items.len() <= most,
            field,
            (),
            &format!("{} items exceed the limit of {most}", items.len()),
        );
    }

    fn rollout(&mut self, RolloutSpec { steps, pause_seconds }: &RolloutSpec) -> Rollout {
        self.count("spec.rollout.steps", steps, MAX_STEPS);
        self.require(
            *pause_seconds <= 604_800,
            "spec.rollout.pauseSeconds",
            pause_seconds,
            "must be at most a week",
        );
        let step = |(i, text): (usize, &String)| {
            let size = match text.strip_suffix('%') {
                _ if text.starts_with('0') || text.len() > 7 => None,
                Some(share) => decimal(share).filter(|share| *share <= 100).map(StepSize::Percent),
                None => decimal(text).map(StepSize::Nodes),
            };
            let reason = "must be a number of nodes such as \"1\", or a share such as \"10%\"";
            self.require(size.is_some(), &format!("spec.rollout.steps[{i}]"), text, reason);
            size
        };
        Rollout {
            steps: steps.iter().enumerate().filter_map(step).collect(),
            pause: Duration::from_secs((*pause_seconds).into()),
        }
    }

    fn rule(
        &mut self,
        version: &Version,
        policy: &PolicySpec,
        (direction, place): (Direction, u32),
        spec: &RuleSpec,
    ) -> OrderedRule {
        let path = format!("spec.{direction}[{}]", place - 1);
        let name: Arc<str> = spec.name.as_deref().unwrap_or(&path["spec.".len()..]).into();
        let is_proper = spec.name.as_ref().is_none_or(|name| !name.is_empty() && is_label_value(name));
        let field = format!("{path}.name");
        self.require(is_proper, &field, &name, "must be 1 to 63 letters, digits and inner '-', '_' or '.'");
        let is_new = self.names.insert((direction, name.clone()));
        self.require(is_new, &field, &name, "is also the name of an earlier rule");

        let from = spec.from.as_ref().map(|peers| self.peers(&format!("{path}.from"), peers));
        let to = spec.to.as_ref().map(|peers| self.peers(&format!("{path}.to"), peers));
        let protocols = spec.protocols.as_ref().map(|listed| {
            self.count(&format!("{path}.protocols"), listed, MAX_ITEMS);
            let read = |(i, spec)| self.take(&format!("{path}.protocols[{i}]"), Protocol::parse(spec));
            listed.iter().enumerate().filter_map(read).collect::<Vec<_>>()
        });
        let limit = spec.rate_limit.map(|limit| self.limit(&format!("{path}.rateLimit"), spec.action, limit));

        let allow_replies = policy.allow_replies && spec.action == RuleAction::Deny;
        let packets = describe(protocols.as_deref(), from.as_deref(), to.as_deref(), allow_replies).into();
        let (audit, policy) = (policy.mode == Mode::Audit, version.name.clone());
        let named =
            NamedRule { policy, direction, place, name, action: spec.action, audit, allow_replies, packets };
        let (remote, local) = if direction.is_ingress() { (from, to) } else { (to, from) };
        OrderedRule {
            named,
            remote,
            local,
            protocols,
            limit,
            expires: spec.expires_at.as_ref().map(|time| time.0),
        }
    }

    fn limit(
        &mut self,
        path: &str,
        action: RuleAction,
        RateLimitSpec { per_minute, burst, by }: RateLimitSpec,
    ) -> RateLimit {
        self.require(action == RuleAction::Accept, path, (), "needs action Accept");
        let burst = burst.unwrap_or((per_minute / 60).clamp(5, 10_000_000));
        for (field, value, most) in [("perMinute", per_minute, 1_000_000_000), ("burst", burst, 10_000_000)] {
            self.require(
                (1..=most).contains(&value),
                &format!("{path}.{field}"),
                value,
                &format!("must be from 1 to {most}"),
            );
        }
        RateLimit { per_minute, burst, by }
    }

    fn peers(&mut self, path: &str, peers: &[PeerSpec]) -> Vec<Peer> {
        self.count(path, peers, MAX_ITEMS);
        peers.iter().enumerate().filter_map(|(i, peer)| self.peer(&format!("{path}[{i}]"), peer)).collect()
    }

    fn peer(&mut self, path: &str, peer: &PeerSpec) -> Option<Peer> {
        let list = match peer {
            PeerSpec { networks: Some(networks), address_set: None, nodes: None } => {
                let path = format!("{path}.networks");
                self.count(&path, networks, MAX_INLINE_NETWORKS);
                let refuse = |errors: Vec<_>| {
                    errors.into_iter().for_each(|error| _ = self.take::<()>(&path, Err(error)))
                };
                return Addresses::parse(networks).map_err(refuse).ok().map(|set| Peer::Networks(set.into()));
            }
            PeerSpec { networks: None, address_set: Some(name), nodes: None } => {
                self.require(
                    is_object_name(name),
                    &format!("{path}.addressSet"),
                    name,
                    "must be the name of an AddressSet",
                );
                ListName::Set(name.clone())
            }
            PeerSpec { networks: None, address_set: None, nodes: Some(selector) } => {
                let selector = self.take(&format!("{path}.nodes."), NodeSelector::parse(selector))?;
                let text = selector.to_string();
                self.node_peers.insert(text.clone(), selector);
                ListName::Nodes(text)
            }
            _ => {
                self.require(
                    false,
                    path,
                    (),
                    "needs exactly one of networks, addressSet and nodes; for every node, write nodes: {}",
                );
                return None;
            }
        };
        self.lists.insert(list.clone());
        Some(Peer::List(list))
    }
}

/// A rule's packets, in few enough words for a line of a table.
fn describe(
    protocols: Option<&[Protocol]>,
    from: Option<&[Peer]>,
    to: Option<&[Peer]>,
    allow_replies: bool,
) -> String {
    fn some(mut items: impl ExactSizeIterator<Item = String>) -> String {
        let first = Vec::from_iter(items.by_ref().take(3)).join(", ");
        if items.len() == 0 { first } else { format!("{first} and {} more", items.len()) }
    }
    let peer = |peer: &Peer| match peer {
        Peer::Networks(networks) => networks.to_string(),
        Peer::List(name) => name.to_string(),
    };
    let end = |word: &str, peers: Option<&[Peer]>| {
        peers.map(|it| format!(" {word} {}", some(it.iter().map(peer)))).unwrap_or_default()
    };
    let what =
        protocols.map_or_else(|| "all".to_owned(), |listed| some(listed.iter().map(ToString::to_string)));
    format!(
        "{what}{}{}{}",
        end("from", from),
        end("to", to),
        if allow_replies { " except replies" } else { "" }
    )
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn errors(rule: Value) -> Vec<String> {
        let spec = json!({"subject": {"nodes": {}}, "ingress": [{"name": "first", "action": "Pass"}, rule]});
        let errors = OrderedPolicy::read(Version::default(), &spec).err().unwrap_or_default();
        errors.iter().map(|error| error.to_string().replace("spec.ingress[1]", "")).collect()
    }

    #[test]
    fn each_mistake_is_named_with_its_field() {
        let deny = |field: &str, value: Value| json!({"action": "Deny", field: value});
        let port = |port: Value| deny("protocols", json!([{"tcp": {"destinationPort": port}}]));
        for (rule, error) in [
            (deny("name", json!("first")), ".name: \"first\": is also the name of an earlier rule"),
            (deny("name", json!("a b")), ".name: \"a b\": must be 1 to 63"),
            (deny("from", json!([])), ".from: must not be empty"),
            (deny("from", json!([{}])), ".from[0]: needs exactly one of networks"),
            (
                deny("to", json!([{"networks": ["10.0.0.0/33"]}])),
                ".to[0].networks[0]: \"10.0.0.0/33\": the prefix length",
            ),
            (
                deny("to", json!([{"nodes": {"matchLabels": {"a b": "c"}}}])),
                ".to[0].nodes.matchLabels: \"a b\"",
            ),
            (deny("protocols", json!([{"tcp": {}, "udp": {}}])), ".protocols[0]: needs exactly one of tcp"),
            (port(json!({"range": {"start": 9, "end": 8}})), ".protocols[0].tcp.destinationPort: {"),
            (port(json!({"number": 65_536})), ".protocols[0].tcp.destinationPort.number: invalid value"),
            (deny("rateLimit", json!({"perMinute": 1})), ".rateLimit: needs action Accept"),
            (deny("log", json!(true)), ".log: unknown field `log`"),
            (json!({"action": "Allow"}), ".action: unknown variant `Allow`"),
        ] {
            assert!(
                matches!(&errors(rule.clone())[..], [only] if only.starts_with(error)),
                "{:?}",
                errors(rule)
            );
        }
    }

    #[test]
    fn a_rollouts_steps_never_shrink_and_end_with_all_nodes() {
        let spec = json!({"subject": {"nodes": {}}, "rollout": {"steps": ["3", "10%", "50%"]}});
        let rollout = OrderedPolicy::read(Version::default(), &spec).unwrap().rollout.unwrap();
        assert_eq!([1, 2, 3, 4].map(|step| rollout.reach(step, 11)), [3, 3, 6, 11]);
        assert_eq!(rollout.reach(1, 2), 2);
    }
}

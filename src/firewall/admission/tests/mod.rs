mod annotations;
mod firewall;
mod needs;
mod ordered;

use std::{net::IpAddr, sync::Arc};

use serde_json::{Value, json};

use super::{Findings, Object, Reviewer, review};
use crate::firewall::{
    api::Firewall,
    fixtures::{firewall, hosts},
    merge::{Fleet, FleetNode},
};

const NONE: [&str; 0] = [];

#[derive(Clone, Default)]
struct Context {
    fleet: Fleet,
    api_servers: Vec<IpAddr>,
    old: Option<Object>,
}

impl Context {
    fn with(mut self, object: impl Into<Object>) -> Self {
        object.into().put_into(&mut self.fleet);
        self
    }

    fn replacing(self, old: impl Into<Object>) -> Self {
        let old = old.into();
        Self { old: Some(old.clone()), ..self.with(old) }
    }

    fn with_api_server(self, address: &str) -> Self {
        Self { api_servers: vec![address.parse().unwrap()], ..self }
    }

    fn with_node(mut self, address: &str, labels: &[&str]) -> Self {
        let labels = labels.iter().map(|key| (key.to_string(), String::new())).collect();
        let node = FleetNode { labels, addresses: address.parse().into_iter().collect(), is_imagined: false };
        self.fleet.nodes.insert(format!("node-{}", self.fleet.nodes.len()), node.into());
        self
    }

    fn review(&self, object: impl Into<Object>) -> Findings {
        review(&object.into(), self.old.as_ref(), self.fleet.clone(), self.api_servers.clone())
    }

    /// The names of the warnings about an object that is admitted.
    fn topics(&self, object: impl Into<Object>) -> Vec<&'static str> {
        let findings = self.review(object);
        assert_eq!(findings.refusals().next(), None);
        let mut names = Vec::from_iter(findings.warnings().map(|warning| warning.topic.name()));
        names.dedup();
        names
    }
}

impl From<&Firewall> for Object {
    fn from(firewall: &Firewall) -> Self {
        Self::Firewall(firewall.clone().into())
    }
}

impl From<&Self> for Object {
    fn from(object: &Self) -> Self {
        object.clone()
    }
}

/// A NodeFirewallPolicy, for every node unless `spec`, which is YAML, says otherwise.
fn ordered(name: &str, spec: &str) -> Object {
    let mut spec: serde_json::Map<String, Value> = serde_saphyr::from_str(spec).unwrap();
    spec.entry("subject").or_insert(json!({ "nodes": {} }));
    Object::Ordered(serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap())
}

fn set(name: &str, networks: &str) -> Object {
    let spec = json!({ "networks": Vec::from_iter(networks.split(' ')) });
    Object::Set(serde_json::from_value(json!({ "metadata": { "name": name }, "spec": spec })).unwrap())
}

/// An item of `protocols`.
fn port(protocol: &str, number: u16) -> String {
    format!("{{ {protocol}: {{ destinationPort: {{ number: {number} }} }} }}")
}

fn among(others: &[&Firewall]) -> Context {
    others.iter().fold(Context::default(), |context, other| context.with(*other))
}

fn with_node(context: Context, labels: &[&str]) -> Context {
    context.with_node("", labels)
}

fn refusals(object: impl Into<Object>, context: &Context) -> Vec<String> {
    context.review(object).refusals().map(ToString::to_string).collect()
}

/// The warnings that have `word` in them, about an object that is admitted.
fn warnings(word: &str, object: impl Into<Object>, context: &Context) -> Vec<String> {
    let findings = context.review(object);
    assert_eq!(findings.refusals().next(), None);
    findings.warnings().map(ToString::to_string).filter(|warning| warning.contains(word)).collect()
}

//! For each controller: the objects that users give it, and what the manual says must come of them.
//!
//! Nothing here calls kubecast's code. The model and the world each give a set of named facts, so a fact that
//! only the world has is a leak.

mod bgp;
pub mod firewall;
pub mod leases;
mod ordered;
pub mod ovn;
pub mod rmd;
mod upf;

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;
use kube::Result;
use serde_json::{Value, json};

use super::{
    api::*,
    script::{Change::*, Family, Inputs, numbered},
    stage::{HOSTS, Stage},
};

/// Values of the node label `tier`, which policies and workloads select by.
const TIERS: [&str; 2] = ["front", "back"];

pub fn operator_flags() -> String {
    [firewall::FLAGS, ovn::FLAGS, bgp::FLAGS].join(" ")
}

pub fn families(stage: &Stage) -> Vec<Family> {
    let nodes = [
        Family::new(NODE, HOSTS, &[Edit], |random, _| node(random, true)),
        Family::new(NODE, spares(), &[Edit, Delete, Recreate], |random, _| node(random, false)),
    ];
    [
        nodes.into(),
        firewall::families(),
        ordered::families(),
        ovn::families(),
        upf::families(),
        bgp::families(),
        rmd::families(stage),
    ]
    .into_iter()
    .flatten()
    .collect()
}

/// Nodes that exist only in the API.
fn spares() -> Vec<String> {
    numbered("spare", 3)
}

fn node(random: &mut Rng, is_host: bool) -> Value {
    let mut labels = json!({"tier": random.choice(TIERS), bgp::RACK_LABEL: random.choice(bgp::racks())});
    labels["host"] = json!(is_host.to_string());
    if is_host || random.bool() {
        labels["rdt"] = json!("true");
    }
    // Two of these are the hosts' peers, which a `nodes` peer then covers.
    let address =
        if is_host { "10.3.0.1" } else { random.choice(["10.1.0.2", "10.2.0.2", "10.3.0.2"]).unwrap() };
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}], "conditions": [{"type": "Ready", "status": "True"}]});
    json!({"metadata": {"labels": labels}, "status": status})
}

/// Where the world is not as the model says.
pub async fn differences(stage: &Stage, api: &Api, inputs: &Inputs) -> Result<Vec<String>> {
    let mut facts = Facts::default();
    inputs_are_intact(api, inputs, &mut facts).await?;
    let nodes = api.list(NODE).await?;
    firewall::compare(stage, api, &nodes, &mut facts).await?;
    ovn::compare(stage, api, &nodes, &mut facts).await?;
    upf::compare(api, &mut facts).await?;
    bgp::compare(api, &nodes, &mut facts).await?;
    rmd::compare(stage, api, &nodes, &mut facts).await?;
    leases::compare(api, &mut facts).await?;
    Ok(facts.differences())
}

/// With this, the rest can start from the stored objects, which have UIDs, ages and generations.
async fn inputs_are_intact(api: &Api, inputs: &Inputs, facts: &mut Facts) -> Result<()> {
    for (kind, name) in inputs.keys() {
        facts.want(format!("{} {name} as written", kind.name), true);
    }
    for kind in BTreeSet::from_iter(inputs.keys().map(|(kind, _)| *kind)) {
        for (name, stored) in api.list(kind).await? {
            let is_intact = inputs.get(&(kind, name.clone())).is_some_and(|it| includes(&stored, &it.object))
                && stored["metadata"]["deletionTimestamp"].is_null();
            facts.find(format!("{} {name} as written", kind.name), is_intact);
        }
    }
    Ok(())
}

fn includes(whole: &Value, part: &Value) -> bool {
    match (whole, part) {
        (_, Value::Object(part)) => part.iter().all(|(key, part)| includes(&whole[key], part)),
        (Value::Array(whole), Value::Array(part)) => {
            whole.len() == part.len() && whole.iter().zip(part).all(|(whole, part)| includes(whole, part))
        }
        _ => whole == part,
    }
}

#[derive(Default)]
struct Facts {
    wanted: BTreeMap<String, Value>,
    found: BTreeMap<String, Vec<Value>>,
}

impl Facts {
    fn want(&mut self, name: String, value: impl Into<Value>) {
        self.wanted.insert(name, value.into());
    }

    /// To find a fact twice is wrong too.
    fn find(&mut self, name: String, value: impl Into<Value>) {
        self.found.entry(name).or_default().push(value.into());
    }

    fn expect(&mut self, name: String, wanted: impl Into<Value>, found: impl Into<Value>) {
        self.want(name.clone(), wanted);
        self.find(name, found);
    }

    fn differences(&self) -> Vec<String> {
        let difference =
            |name: &String| match (self.wanted.get(name), self.found.get(name).map(Vec::as_slice)) {
                (Some(wanted), Some([found])) if wanted == found => None,
                (Some(wanted), Some([found])) => Some(format!("{name}: {found}, and should be {wanted}")),
                (Some(_), Some(several)) => Some(format!("{name}: doubled: {}", json!(several))),
                (Some(wanted), None) => Some(format!("{name}: missing, and should be {wanted}")),
                (None, found) => Some(format!("{name}: leaked: {}", json!(found))),
            };
        BTreeSet::from_iter(self.wanted.keys().chain(self.found.keys()))
            .into_iter()
            .filter_map(difference)
            .collect()
    }
}

fn uid(object: &Value) -> &Value {
    &object["metadata"]["uid"]
}

fn owners(object: &Value) -> BTreeSet<&str> {
    items(&object["metadata"]["ownerReferences"]).map(|owner| text(&owner["uid"])).collect()
}

fn has_labels(object: &Value, labels: &Value) -> bool {
    fields(labels).all(|(key, value)| object["metadata"]["labels"][key] == *value)
}

/// Null unless there is one of this type for the object's present generation.
fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    items(&object["status"]["conditions"])
        .find(|it| it["type"] == type_ && it["observedGeneration"] == object["metadata"]["generation"])
        .unwrap_or(&Value::Null)
}

fn status_of(holds: bool) -> &'static str {
    if holds { "True" } else { "False" }
}

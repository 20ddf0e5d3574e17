//! The operator's part in ordered policies. The tests write the reports that agents would.

mod installation;
mod peers;
mod schema;
mod status;

use kube::Api;
use kubecast::firewall::{
    api::{AddressSet, NodePolicy},
    model::{Listed, Version, revision},
    wire::StoredPolicy,
};
use kubecast_actors::testing::eventually;
use serde_json::{Value, json};

use super::world::World;

pub fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({ "apiVersion": "kubecast.io/v1alpha1", "kind": kind, "metadata": { "name": name }, "spec": spec })
}

/// A policy for all nodes, unless `spec` has a subject.
fn policy(name: &str, mut spec: Value) -> Value {
    spec.as_object_mut().unwrap().entry("subject").or_insert(json!({ "nodes": {} }));
    object("NodeFirewallPolicy", name, spec)
}

fn denying(port: u16) -> Value {
    json!([{ "action": "Deny", "protocols": [{ "tcp": { "destinationPort": { "number": port } } }] }])
}

fn report(world: &World, node: &str, spec: Value) {
    world.apply(&object("NodeFirewallReport", node, spec));
}

/// What an agent reports for the policy and its sets as they are now.
async fn current_revision(world: &World, name: &str) -> String {
    let policy = Api::<StoredPolicy>::all(world.client.clone()).get(name).await.unwrap();
    let sets = Api::<AddressSet>::all(world.client.clone()).list(&Default::default()).await.unwrap();
    let version_of = |name: &str| {
        let set = sets.iter().find(|set| set.metadata.name.as_deref() == Some(name))?;
        Some(Listed::version_of(&Version::of(&set.metadata)))
    };
    revision(policy.current().as_ref().unwrap(), version_of)
}

async fn install(world: &World, node: &str, policy: &str) {
    report(world, node, json!({ "revisions": [current_revision(world, policy).await] }));
}

async fn stored(world: &World, name: &str) -> NodePolicy {
    Api::all(world.client.clone()).get(name).await.unwrap()
}

/// Waits until "SUMMARY, TYPE=STATUS REASON: MESSAGE" of the last condition starts with `wanted`, at the current generation.
async fn await_status(world: &World, name: &str, wanted: &str) -> NodePolicy {
    let mut last = String::new();
    eventually(&format!("{name} is {wanted}"), async || {
        let policy = stored(world, name).await;
        let status = policy.status.as_ref()?;
        let it =
            status.conditions.last().filter(|it| it.observed_generation == policy.metadata.generation)?;
        let found =
            format!("{}, {}={} {}: {}", status.summary.as_ref()?, it.type_, it.status, it.reason, it.message);
        if found != last {
            eprintln!("{name}: {found}");
            last = found;
        }
        last.starts_with(wanted).then_some(policy)
    })
    .await
}

/// The nodes `a` and `b`, and an operator.
async fn with_nodes() -> World {
    let mut world = World::start().await;
    world.node("a", json!({ "pool": "edge" }));
    world.node("b", json!({}));
    world.start_operator(&[]).await;
    world
}

//! The firewall as a whole: the real operator and agent, API server and kernel.
//!
//! It prints progress on stderr, and on stdout the JSON `{"<id>": {...}}`. Name ids to run only those. It needs root.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]
#![allow(dead_code, unused_imports, reason = "it uses only a part of the tests' tools")]

mod edit;
#[path = "../reconcile/figures.rs"]
mod figures;
mod fleet;
mod flood;
mod idle;
mod ordered;
#[path = "../../tests/e2e/support/mod.rs"]
mod support;
mod throughput;
mod tools;
#[path = "../../tests/e2e/agent/wire.rs"]
mod wire;
#[path = "../../tests/e2e/agent/world.rs"]
mod world;

use serde_json::{Map, Value, json};

use self::{
    figures::Row,
    world::{World, policy},
};

#[tokio::main]
async fn main() {
    let ids: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |id: &str| ids.is_empty() || ids.iter().any(|wanted| wanted == id);
    if support::netns::Netns::new().is_none() {
        return;
    }
    let mut results = Map::new();
    if ["idle", "idle-flows", "edit-to-wire", "throughput", "flood", "fleet"].into_iter().any(wanted) {
        results.extend(with_ingress_node_firewalls(wanted).await);
    }
    if wanted("fleet-cpu") {
        results.extend([fleet::fleet_cpu().await]);
    }
    if ["ordered-edit", "node-join", "ordered-bytes", "ordered-cpu"].into_iter().any(wanted) {
        results.extend(ordered::run(wanted).await);
    }
    println!("{}", Value::Object(results));
}

async fn with_ingress_node_firewalls(wanted: impl Fn(&str) -> bool) -> Vec<Row> {
    let world = World::start(None).await.unwrap();
    let node = world.node("worker").await;
    let (operator, agent) = (world.operator().await, node.agent(&["--event-format=off"]));
    world.enforce(&policy("edited", &node, edit::denying(tools::PORT))).await;

    let mut rows = Vec::new();
    if wanted("idle") {
        let [operator, agent] = [&operator, &agent].map(support::Daemon::resident_mib);
        let summary = format!("operator {operator:.1} MiB, agent {agent:.1} MiB resident");
        rows.push(("idle".into(), json!({"ratio": operator.max(agent) / 14.0, "operatorMiB": operator, "agentMiB": agent, "summary": summary})));
    }
    if wanted("idle-flows") {
        rows.push(idle::idle_flows(&world).await);
    }
    if wanted("edit-to-wire") {
        rows.push(edit::edit_to_wire(&world, &node).await);
    }
    if wanted("throughput") {
        rows.push(throughput::throughput(&world).await);
    }
    if wanted("flood") {
        rows.push(flood::flood(&world, &node, &agent).await);
    }
    if wanted("fleet") {
        rows.push(fleet::fleet(&world, &operator).await);
    }
    rows
}

//! One edit of an IngressNodeFirewall that many nodes have.

use std::{pin::pin, time::Instant};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kubecast::firewall::api::{Firewall, SYNCHRONIZED};
use kubecast_actors::testing::until;
use serde_json::json;

use crate::{
    figures::{Figures, Row},
    support::Daemon,
    tools::{PORT, changes, cpu_seconds, patch},
    world::{self, World, rule},
};

/// From sending one policy's edit until a watch has seen every node's new NodeState. These nodes have no agents.
pub async fn fleet(world: &World, operator: &Daemon) -> Row {
    let figures = edit_one_of(20, "fleet", world, operator).await;
    let (id, mut row) = figures.absolute("fleet", "s");
    row["summary"] =
        format!("{:.1} s for one edit across 1000 nodes with 20 policies", figures.median("s", "kubecast"))
            .into();
    (id, row)
}

/// The same edit among 100 policies, and the operator's CPU time until the policy's status has caught up.
pub async fn fleet_cpu() -> Row {
    let world = World::start(None).await.unwrap();
    edit_one_of(100, "fleet-cpu", &world, &world.operator().await).await.absolute("fleet-cpu", "CPU s")
}

async fn edit_one_of(count: u16, id: &str, world: &World, operator: &Daemon) -> Figures {
    const NODES: usize = 1000;
    const BATCH: usize = 250;
    let (nodes, policies) =
        (Api::<Node>::all(world.server.client()), Api::<Firewall>::all(world.server.client()));
    let entries = |index: u16, port: u16| json!([{"sourceCIDRs": [format!("10.200.{index}.0/24")], "rules": [rule(1, "Deny", "TCP", port)]}]);
    for index in 0..count {
        let spec = json!({"nodeSelector": {"matchLabels": {"fleet": "yes"}}, "interfaces": ["eth0"], "ingress": entries(index, PORT)});
        let policy = json!({"apiVersion": world::API_VERSION, "kind": "IngressNodeFirewall", "metadata": {"name": format!("fleet-{index}")}, "spec": spec});
        world.apply(&policy).await;
    }
    let create = async |index| {
        let node = serde_json::from_value(
            json!({"metadata": {"name": format!("fleet-{index}"), "labels": {"fleet": "yes"}}}),
        );
        nodes.create(&Default::default(), &node.unwrap()).await.unwrap();
    };
    let is_merged =
        async |nodes: usize| {
            let policy = policies.get("fleet-0").await.unwrap();
            let status = policy.status.unwrap_or_default();
            status.conditions.first().is_some_and(|it| {
                it.observed_generation == policy.metadata.generation && it.reason == "NoAgent"
            }) && !status.conditions[0].message.contains("waiting for the merge")
                && (status.selected_nodes, status.sync_status.as_deref())
                    == (nodes.try_into().ok(), Some(SYNCHRONIZED))
        };
    for batch in (0..NODES).step_by(BATCH) {
        stream::iter(batch..batch + BATCH).for_each_concurrent(16, create).await;
        until("every node has its NodeState", async || is_merged(batch + BATCH).await).await;
    }

    let api = world.states();
    let (mut states, mut port) = (pin!(changes(&api).await), PORT);
    Figures::gather(id, vec!["kubecast"], async |_| {
        port += 1;
        let (cpu, sent) = (cpu_seconds(operator), Instant::now());
        patch(&policies, "fleet-0", json!({"ingress": entries(0, port)})).await;
        let is_new =
            |state: &_| std::future::ready(json!(state).to_string().contains(&format!("\"ports\":{port}")));
        states.as_mut().filter(is_new).take(NODES).count().await;
        let seconds = sent.elapsed().as_secs_f64();
        until("the status has caught up", async || is_merged(NODES).await).await;
        [("s", seconds), ("CPU s", cpu_seconds(operator) - cpu)]
    })
    .await
}

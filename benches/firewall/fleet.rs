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
    tools::{PORT, changes, patch},
    world::{self, World, rule},
};

/// From sending one policy's edit until a watch has seen every node's new NodeState. These nodes have no agents.
pub async fn fleet(world: &World) -> Row {
    const NODES: usize = 1000;
    const BATCH: usize = 250;
    let (nodes, policies) =
        (Api::<Node>::all(world.server.client()), Api::<Firewall>::all(world.server.client()));
    let entries = |index: u16, port: u16| json!([{"sourceCIDRs": [format!("10.200.{index}.0/24")], "rules": [rule(1, "Deny", "TCP", port)]}]);
    for index in 0..20 {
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
    for batch in (0..NODES).step_by(BATCH) {
        stream::iter(batch..batch + BATCH).for_each_concurrent(16, create).await;
        let is_merged = async || {
            let status = policies.get("fleet-0").await.unwrap().status.unwrap_or_default();
            (status.selected_nodes, status.sync_status.as_deref())
                == ((batch + BATCH).try_into().ok(), Some(SYNCHRONIZED))
        };
        until("every node has its NodeState", is_merged).await;
    }

    let api = world.states();
    let (mut states, mut port) = (pin!(changes(&api).await), PORT);
    let figures = Figures::gather("fleet", vec!["kubecast"], async |_| {
        port += 1;
        let sent = Instant::now();
        patch(&policies, "fleet-0", json!({"ingress": entries(0, port)})).await;
        let is_new =
            |state: &_| std::future::ready(json!(state).to_string().contains(&format!("\"ports\":{port}")));
        states.as_mut().filter(is_new).take(NODES).count().await;
        [("s", sent.elapsed().as_secs_f64())]
    })
    .await;
    let (id, mut row) = figures.row("fleet", "s", "kubecast", &["kubecast"]);
    let seconds = figures.median("s", "kubecast");
    (row["ratio"], row["against"]) = (seconds.into(), "one second".into());
    row["summary"] = format!("{seconds:.1} s for one edit across {NODES} nodes with 20 policies").into();
    (id, row)
}

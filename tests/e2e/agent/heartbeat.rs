//! A policy's status vouches only for agents that are still there.

use std::time::Duration;

use kubecast_actors::testing::{Fault, Proxy, until};
use serde_json::json;

use super::{
    cluster,
    world::{API_VERSION, Node, World, rule},
};
use crate::support::Daemon;

/// Starts an agent, and waits until it enforces a policy of the node's name.
async fn enforcing(world: &World, node: &Node) -> Daemon {
    let agent = node.agent(&[]);
    let spec = json!({
        "nodeSelector": {"matchLabels": {"kubernetes.io/hostname": node.name}}, "interfaces": ["eth0"],
        "ingress": [{"sourceCIDRs": ["192.0.2.0/24"], "rules": [rule(1, "Deny", "UDP", 53)]}],
    });
    let metadata = json!({"name": node.name});
    world.enforce(&json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewall", "metadata": metadata, "spec": spec})).await;
    let renewed = format!("get ingressnodefirewallheartbeat/{} --ignore-not-found", node.name);
    until("it has a Heartbeat", async || !world.kubectl(&renewed).await.is_empty()).await;
    agent
}

async fn await_reason(world: &World, node: &Node, reason: &str, seconds: u32) {
    let condition = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
    world.kubectl(&format!("wait {condition} --timeout={seconds}s ingressnodefirewall/{}", node.name)).await;
}

#[tokio::test]
async fn a_killed_agent_is_named_until_another_starts() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("killed").await;
    drop(enforcing(&world, &node).await);
    world
        .kubectl(r#"patch ingressnodefirewallheartbeat/killed --type=merge -p {"spec":{"timeoutSeconds":1}}"#)
        .await;
    await_reason(&world, &node, "AgentSilent", 90).await;

    let _agent = node.agent(&[]);
    await_reason(&world, &node, "Installed", 90).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_cannot_write_its_report_is_silent() {
    let Some(world) = cluster::operated().await else { return };
    let mut node = world.node("mute").await;
    let proxy = Proxy::for_kubeconfig(&node.kubeconfig).await;
    node.kubeconfig = proxy.kubeconfig();
    node.relay = Some(node.namespace.relay(proxy.port()));
    let _agent = enforcing(&world, &node).await;

    let refusal = proxy.inject(Fault::Status(500), |request| request.path.ends_with("/status"));
    node.namespace.ip("link del eth0");
    until("a report is refused", async || {
        proxy.take_finished_requests().iter().any(|it| it.code == Some(500))
    })
    .await;
    world
        .kubectl(r#"patch ingressnodefirewallheartbeat/mute --type=merge -p {"spec":{"timeoutSeconds":3}}"#)
        .await;
    await_reason(&world, &node, "AgentSilent", 90).await;
    drop(refusal);
    await_reason(&world, &node, "NodeFailed", 90).await;
}

#[tokio::test]
#[ignore = "waits for the real timeout, twice; `make release-check` runs it"]
async fn a_living_agent_counts_with_no_write_to_its_node_state_and_a_dead_one_for_two_minutes() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("patient").await;
    let agent = enforcing(&world, &node).await;
    let versions = "get ingressnodefirewall/patient ingressnodefirewallnodestate/patient -o jsonpath={.items[*].metadata.resourceVersion}";
    let before = world.kubectl(versions).await;
    tokio::time::sleep(Duration::from_secs(135)).await;
    assert_eq!(world.kubectl(versions).await, before);

    drop(agent);
    await_reason(&world, &node, "AgentSilent", 125).await;
}

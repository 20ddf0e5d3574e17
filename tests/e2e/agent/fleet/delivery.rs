//! Edits, peers and the teardown reach the kernel.

use kubecast::firewall::api::CONFIG_NAME;
use kubecast_actors::testing::until;
use serde_json::json;

use super::{enforce, policy, turn, udp};
use crate::agent::{
    wire::Probe::Udp,
    world::{API_VERSION, Node, World},
};

#[tokio::test]
async fn a_node_that_joins_is_admitted_by_its_peers_and_one_that_leaves_is_shut_out() {
    let Some(world) = turn().await else { return };
    let node = world.node("member").await;
    let _daemons = (world.operator().await, node.agent(&[]));
    let mut from_nodes = udp("Accept", 4789);
    from_nodes["from"] = json!([{"nodes": {}}]);
    enforce(&world, json!({"ingress": [from_nodes, udp("Deny", 4789)]})).await;
    let stranger = node.eth0.alias("192.0.2.9");
    assert!(!node.eth0.passes(Udp(4789)));

    let addresses =
        [false, true].map(|ipv6| json!({"type": "InternalIP", "address": node.eth0.host(2, ipv6)}));
    let joiner = json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": "joiner"}, "status": {"addresses": addresses}});
    world.kubectl.feed(&["create", "-f", "-"], &joiner.to_string()).await.ok();
    node.eth0.until(Udp(4789), true).await;
    assert!(node.eth0.passes(Udp(4789)) && !node.eth0.passes_from(stranger, Udp(4789)));

    world.kubectl("delete node/joiner").await;
    node.eth0.until(Udp(4789), false).await;
    assert!(!node.eth0.passes(Udp(4789)));
}

#[tokio::test]
async fn an_edit_lands_while_the_operator_is_down() {
    let Some(world) = turn().await else { return };
    let node = world.node("unattended").await;
    let (operator, _agent) = (world.operator().await, node.agent(&[]));
    enforce(&world, json!({"ingress": [udp("Deny", 53)]})).await;
    operator.terminate().await;

    world.apply(&policy(json!({"ingress": [udp("Deny", 54)]}))).await;
    node.eth0.until(Udp(54), false).await;
    assert!(node.eth0.passes(Udp(53)));
    assert_eq!(
        world.kubectl("get nfp/fleet -o jsonpath={.status.conditions[0].observedGeneration}").await,
        "1"
    );
}

/// Stands in for the DaemonSet controller.
async fn add_pod(world: &World, node: &Node) {
    let labels = json!({"app.kubernetes.io/name": "kubecast", "app.kubernetes.io/component": "agent"});
    let spec = json!({"nodeName": node.name, "containers": [{"name": "agent", "image": "none"}]});
    world.apply(&json!({"apiVersion": "v1", "kind": "Pod", "metadata": {"name": node.name, "labels": labels}, "spec": spec})).await;
}

#[tokio::test]
async fn nodes_lose_their_rules_before_the_config_takes_their_agents() {
    let Some(world) = turn().await else { return };
    let nodes = [world.node("kept").await, world.node("dropped").await];
    let _operator =
        world.operator_with(&["--agent-image=example.com/kubecast", "--teardown-timeout=600"]).await;
    let config = |selector| {
        json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewallConfig", "metadata": {"name": CONFIG_NAME},
            "spec": {"nodeSelector": selector}})
    };
    world.kubectl("label nodes --all firewall=on").await;
    world.apply(&config(json!({"firewall": "on"}))).await;
    let agents = nodes.each_ref().map(|node| node.agent(&[]));
    for node in &nodes {
        add_pod(&world, node).await;
    }
    enforce(&world, json!({"ingress": [udp("Deny", 53)]})).await;

    world.apply(&config(json!({"kubernetes.io/hostname": "kept"}))).await;
    let daemon_set = async || world.kubectl("get daemonsets -o jsonpath={..nodeSelector}").await;
    until("the DaemonSet is narrowed", async || daemon_set().await.contains("kept")).await;
    assert_eq!(nodes.each_ref().map(|node| node.eth0.passes(Udp(53))), [false, true]);

    world.kubectl("delete ingressnodefirewallconfigs --all --wait=false").await;
    until("the DaemonSet is gone", async || daemon_set().await.is_empty()).await;
    for node in &nodes {
        assert!(node.eth0.passes(Udp(53)) && !node.saved_rules().exists(), "{}", node.name);
    }
    drop(agents);
    world.kubectl("delete pods --all --force").await;
    until("the Config is gone", async || {
        world.kubectl("get ingressnodefirewallconfigs -o name").await.is_empty()
    })
    .await;
}

//! A new generation goes from node to node.

use kubecast_actors::testing::{eventually, until};
use serde_json::json;

use super::{enforce, policy, turn, udp};
use crate::{
    agent::{
        recovery::remote_node,
        wire::Probe::Udp,
        world::{Node, World},
    },
    support::Daemon,
};

/// Three nodes that reach the API server through the filtered interface, and deny port 53.
async fn with_three_nodes(world: &World) -> ([Node; 3], [Daemon; 3], Daemon) {
    let nodes =
        [remote_node(world, "n1").await, remote_node(world, "n2").await, remote_node(world, "n3").await];
    let (agents, operator) = (nodes.each_ref().map(|node| node.agent(&[])), world.operator().await);
    enforce(world, json!({"ingress": [udp("Deny", 53)]})).await;
    (nodes, agents, operator)
}

async fn await_message(world: &World, wanted: &str) -> String {
    let message = async || world.kubectl("get nfp/fleet -o jsonpath={.status.conditions[0].message}").await;
    eventually(wanted, async || Some(message().await).filter(|it| it.contains(wanted))).await
}

#[tokio::test]
async fn a_bad_change_halts_at_the_first_node_and_the_others_never_get_it() {
    let Some(world) = turn().await else { return };
    let ([first, others @ ..], _agents, _operator) = with_three_nodes(&world).await;
    let streams = others.each_ref().map(|node| node.eth0.stream(53, 54));

    let cuts_off =
        json!({"allowReplies": false, "ingress": [{"action": "Deny"}], "rollout": {"steps": ["1"]}});
    world.apply(&policy(cuts_off)).await;
    await_message(&world, "halted at step 1 of 2 by n1: RolledBack").await;
    first.eth0.until(Udp(54), true).await;
    assert!(!first.eth0.passes(Udp(53)));
    let problems = async || world.kubectl("get nfr/n1 -o jsonpath={.spec.problems}").await;
    until("no old problem would halt a retry", async || problems().await.is_empty()).await;

    let late = remote_node(&world, "n0").await;
    let _agent = late.agent(&[]);
    late.eth0.until(Udp(53), false).await;
    assert!(late.eth0.passes(Udp(54)), "a node that joins gets the stable generation");

    enforce(&world, json!({"ingress": [udp("Deny", 53), udp("Deny", 55)], "rollout": {"steps": ["1"]}}))
        .await;
    assert!(others.iter().chain([&first, &late]).all(|node| !node.eth0.passes(Udp(55))));
    assert!(streams.into_iter().all(|stream| stream.end() > 0));
}

#[tokio::test]
async fn a_good_change_reaches_all_nodes_in_order_through_an_operator_restart() {
    let Some(world) = turn().await else { return };
    let (nodes, agents, operator) = with_three_nodes(&world).await;
    let has_it = || nodes.each_ref().map(|node| !node.eth0.passes(Udp(55)));
    let streams = nodes.each_ref().map(|node| node.eth0.stream(53, 54));

    // A stopped agent holds the rollout at its step for as long as the test needs.
    agents[1].signal(rustix::process::Signal::STOP);
    let rollout = json!({"steps": ["1", "2"], "pauseSeconds": 1});
    world.apply(&policy(json!({"ingress": [udp("Deny", 53), udp("Deny", 55)], "rollout": rollout}))).await;
    await_message(&world, "step 2 of 3: waiting for n2").await;
    assert_eq!(has_it(), [true, false, false]);

    drop(operator);
    agents[1].signal(rustix::process::Signal::CONT);
    nodes[1].eth0.until(Udp(55), false).await;
    assert_eq!(has_it(), [true, true, false]);

    let _operator = world.operator().await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s nfp/fleet").await;
    assert_eq!(has_it(), [true; 3]);
    let state = "get nfp/fleet -o jsonpath={.status.rollout.state},{.status.stable.generation}";
    assert_eq!(world.kubectl(state).await, "Complete,2");
    assert!(streams.into_iter().all(|stream| stream.end() > 0));
}

#[tokio::test]
async fn a_rollout_that_a_missing_set_has_halted_completes_on_a_retry() {
    let Some(world) = turn().await else { return };
    let node = world.node("early").await;
    let _daemons = (world.operator().await, node.agent(&[]));
    let mut from_set = udp("Deny", 53);
    from_set["from"] = json!([{"addressSet": "late"}]);
    world.apply(&policy(json!({"ingress": [from_set], "rollout": {"steps": ["1"]}}))).await;
    await_message(&world, "halted at step 1 of 2 by early: MissingSet").await;

    let spec = json!({"networks": [node.eth0.host(2, false), node.eth0.host(2, true)]});
    world.apply(&json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "AddressSet", "metadata": {"name": "late"}, "spec": spec})).await;
    until("the node is without the policy", async || world.kubectl("get nfr -o name").await.is_empty()).await;
    assert!(node.eth0.passes(Udp(53)));
    world.kubectl("annotate nfp/fleet kubecast.io/retry=1").await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s nfp/fleet").await;
    assert!(!node.eth0.passes(Udp(53)));
}

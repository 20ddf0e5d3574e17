//! Takes a node over from the first release's own agent, whose binary `KUBECAST_RELEASED` names. That agent's programs
//! load only on a very recent kernel.

use kubecast::firewall::kernel::Attachment;
use kubecast_actors::testing::until;

use super::{ALLOWED, DENIED, REPLIES, assert_enforced};
use crate::{
    agent::world::{Node, World, from_anywhere, policy, rule},
    support::{Daemon, KUBECAST, released_binary},
};

/// A node on which the released agent enforces the usual rules, and has saved them.
async fn released_node(world: &World) -> (Node, Daemon) {
    let mut node = world.node("old").await;
    node.binary = released_binary();
    let agent = node.agent(&[]);
    let closed = [rule(1, "Deny", "TCP", DENIED), rule(2, "Deny", "UDP", DENIED)];
    let mut stateful = policy("stateful", &node, from_anywhere(&[rule(3, "Deny", "UDP", REPLIES)]));
    stateful["spec"]["allowReplies"] = true.into();
    world.enforce(&policy("closed", &node, from_anywhere(&closed))).await;
    world.enforce(&stateful).await;
    let is_saved =
        || std::fs::read_to_string(node.saved_rules()).is_ok_and(|saved| saved.contains("stateful"));
    until("the rules are saved", async || is_saved()).await;
    assert_enforced(&node.eth0);
    node.binary = KUBECAST.into();
    (node, agent)
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_released_agents_pins_are_taken_over_with_no_open_moment() {
    let world = World::start(None).await.unwrap();
    let _operator = world.operator().await;
    let (mut node, old) = released_node(&world).await;
    assert!(node.namespace.ip("link show eth0").contains("xdp"), "auto meant XDP");
    assert!(node.pins("maps").contains(&"flows-v1".into()));
    let requests = [false, true].map(|ipv6| node.eth0.request(ipv6, REPLIES));
    let denied = node.snapshot().totals.denied.packets;
    let stream = node.eth0.stream(DENIED, ALLOWED);
    stream.flows().await;

    // Only the pins are left to go by.
    old.terminate().await;
    node.relay = None;
    std::fs::remove_file(node.saved_rules()).unwrap();
    let _agent = node.synced_agent(&[]).await;
    until("XDP is let go", async || !node.namespace.ip("link show eth0").contains("xdp")).await;
    stream.flows().await;
    let rounds = stream.end();
    assert_eq!(node.snapshot().totals.denied.packets, denied + rounds, "the counters go on");
    assert_eq!(node.pinned_interface("eth0").1, Some(Attachment::Tcx));
    requests.iter().for_each(|request| request.is_answered());
    assert!(!node.pins("maps").contains(&"flows-v1".into()));
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn connections_that_open_during_the_takeover_get_their_replies() {
    let world = World::start(None).await.unwrap();
    let _operator = world.operator().await;
    let (node, old) = released_node(&world).await;
    let requests = node.eth0.requests(REPLIES);
    old.terminate().await;
    let _agent = node.synced_agent(&[]).await;
    requests.end();
    assert_enforced(&node.eth0);
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_released_agent_takes_a_node_back_with_no_open_moment() {
    let world = World::start(None).await.unwrap();
    let _operator = world.operator().await;
    let (mut node, old) = released_node(&world).await;
    old.terminate().await;
    let new = node.synced_agent(&[]).await;
    let stream = node.eth0.stream(DENIED, ALLOWED);
    new.terminate().await;
    node.relay = None;
    node.binary = released_binary();
    let _agent = node.synced_agent(&[]).await;
    stream.flows().await;
    stream.end();
    assert!(node.pins("maps").contains(&"table-v1".into()));
    assert_enforced(&node.eth0);
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn the_released_agents_saved_rules_are_enforced_after_a_reboot() {
    let world = World::start(None).await.unwrap();
    let _operator = world.operator().await;
    let (before, _old) = released_node(&world).await;
    let mut after = Node::alone().unwrap();
    after.name.clone_from(&before.name);
    std::fs::copy(before.saved_rules(), after.saved_rules()).unwrap();
    let _agent = after.synced_agent(&[]).await;
    assert_enforced(&after.eth0);
}

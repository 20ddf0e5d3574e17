//! The choice of hook.

use kubecast::firewall::kernel::Attachment;
use serde_json::Value;

use super::{ALLOWED, DENIED, REPLIES, assert_enforced, gear, sh};
use crate::agent::{
    traffic::{connect, transfer},
    wire::Probe::{BigUdp, Udp},
    world::Node,
};

#[tokio::test]
async fn xdp_is_there_for_those_who_ask() {
    let Some(node) = Node::alone() else { return };
    let _agent = node.filter(&["eth0"], &["--hook=xdp"]).await;
    assert_eq!(node.pinned_interface("eth0").1, Some(Attachment::Xdp));
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn a_node_moves_from_hook_to_hook_with_no_open_moment() {
    let Some(node) = Node::alone() else { return };
    drop(node.filter(&["eth0"], &["--hook=xdp"]).await);
    let stream = node.eth0.stream(DENIED, ALLOWED);
    for hook in ["auto", "clsact", "auto"] {
        let _agent = node.synced_agent(&["--hook", hook]).await;
        stream.flows().await;
        assert!(!node.namespace.ip("link show eth0").contains("xdp"));
    }
    stream.end();
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn bulk_tcp_arrives_in_about_as_many_packets_as_with_no_firewall() {
    let Some(node) = Node::alone() else { return };
    let received = || {
        let links: Value = serde_json::from_str(&node.namespace.ip("-json -stats link show eth0")).unwrap();
        links[0]["stats64"]["rx"]["packets"].as_u64().unwrap()
    };
    let packets = || {
        let [client, server] = connect(&node.eth0.peer, None, &node.namespace, (node.eth0.host(1, false), 0));
        let before = received();
        transfer(&client, &server, 32 << 20);
        received() - before
    };
    let open = packets();
    let _agent = node.filter(&["eth0"], &[]).await;
    let filtered = packets();
    println!("32 MiB took {open} packets with no firewall, and {filtered} with it");
    // The sender sizes its segments by its pace, so the count varies. Without offloads it is 40 times as high.
    assert!(filtered < 4 * open);
}

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn xdp_on_virtio_with_jumbo_frames() {
    let node = Node::alone().unwrap();
    let wire = gear::virtio(&node.namespace, 1, 9000);
    let _agent = node.filter(&["virtio0"], &["--hook=xdp"]).await;
    println!("attached as {}", node.pinned_interface("virtio0").1.unwrap());
    assert_enforced(&wire);
    assert_eq!([DENIED, ALLOWED].map(|port| wire.passes(BigUdp(port))), [false, true]);
}

/// With that MTU some drivers refuse to let go of the program, and the kernel reports success.
#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn detach_opens_virtio_whose_mtu_rose_under_xdp() {
    let node = Node::alone().unwrap();
    let wire = gear::virtio(&node.namespace, 2, 1500);
    drop(node.filter(&["virtio0"], &["--hook=xdp"]).await);
    println!("attached as {}", node.pinned_interface("virtio0").1.unwrap());
    assert_enforced(&wire);
    node.namespace.ip("link set virtio0 mtu 9000");
    node.firewall("detach").await.ok();
    assert!(wire.passes(Udp(DENIED)));
}

/// The new member inherits the bond's program and runs it under its own index, as Azure's virtual functions do with
/// their parent's.
#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_member_that_inherits_xdp_is_filtered_with_no_agent() {
    let node = Node::alone().unwrap();
    let wire = gear::bond(&node.namespace, "bond0", 2);
    drop(node.filter(&["bond0"], &["--hook=xdp"]).await);
    println!("attached as {}", node.pinned_interface("bond0").1.unwrap());
    gear::replace_member(&wire, "bond0");
    assert_enforced(&wire);
}

async fn a_new_flow_table_loses_no_reply(hook: &str) {
    let Some(node) = Node::alone() else { return };
    drop(node.filter(&["eth0"], &["--hook", hook]).await);
    let requests = node.eth0.requests(REPLIES);
    let _agent = node.synced_agent(&["--hook", hook, "--max-flows=1000000"]).await;
    requests.end();
    assert_eq!(node.snapshot().flows.unwrap().limit, 1_000_000);
    let filters =
        sh(&node.namespace, "tc filter show dev eth0 ingress; tc filter show dev eth0 egress").await;
    assert_eq!(node.pins("links").len() + filters.matches(" handle ").count(), 2, "one program each way");
}

#[tokio::test]
async fn a_new_flow_table_loses_no_reply_on_the_default_hook() {
    a_new_flow_table_loses_no_reply("auto").await;
}

#[tokio::test]
async fn a_new_flow_table_loses_no_reply_on_clsact() {
    a_new_flow_table_loses_no_reply("clsact").await;
}

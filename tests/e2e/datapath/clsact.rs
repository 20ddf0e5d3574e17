//! Legacy tc, beside the filters that CNIs put there.

use std::os::fd::AsFd;

use kubecast::firewall::{
    api::Hook,
    kernel::{Attachment, sys},
};
use kubecast_actors::testing::until;

use super::{ALLOWED, DENIED, REPLIES, assert_enforced, sh, usual_rules};
use crate::agent::{
    bpf::{TCX_PASS, constant_program},
    wire::Probe::Udp,
    world::Node,
};

const CLSACT: [&str; 1] = ["--hook=clsact"];

/// Like Cilium's and Calico's, these filters have priority 1 and end the chain, in both directions.
async fn add_cni_filters(node: &Node) {
    let program = constant_program(Hook::Tcx, TCX_PASS);
    node.namespace.run(|| sys::pin(program.as_fd(), "/sys/fs/bpf/cni".as_ref())).unwrap();
    let script = "tc qdisc replace dev eth0 clsact; for way in ingress egress; do
        tc filter replace dev eth0 $way priority 1 handle 1 bpf direct-action pinned /sys/fs/bpf/cni; done";
    sh(&node.namespace, script).await;
}

/// Whose the filters are, in the order in which they run.
async fn owners(node: &Node, way: &str) -> Vec<&'static str> {
    let listed = sh(&node.namespace, &format!("tc filter show dev eth0 {way}")).await;
    let filters = listed.lines().filter(|line| line.contains(" handle "));
    filters.map(|line| if line.contains("kubecast") { "ours" } else { "theirs" }).collect()
}

async fn ours_lead(node: &Node) {
    for way in ["ingress", "egress"] {
        until(&format!("ours leads on {way}"), async || owners(node, way).await == ["ours", "theirs"]).await;
    }
}

#[tokio::test]
async fn ours_goes_ahead_of_a_cnis_filter() {
    let Some(node) = Node::alone() else { return };
    add_cni_filters(&node).await;
    let _agent = node.filter(&["eth0"], &CLSACT).await;
    assert_eq!(node.pinned_interface("eth0").1, Some(Attachment::Clsact));
    ours_lead(&node).await;
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn ours_takes_the_lead_back_from_a_later_filter() {
    let Some(node) = Node::alone() else { return };
    let _agent = node.filter(&["eth0"], &CLSACT).await;
    add_cni_filters(&node).await;
    ours_lead(&node).await;
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn what_we_pass_goes_on_to_the_next_filter() {
    let Some(node) = Node::alone() else { return };
    let _agent = node.filter(&["eth0"], &CLSACT).await;
    // A classic program that drops IPv4 packets to the allowed port, and leaves the rest.
    let code = format!("4,40 0 0 36,21 0 1 {ALLOWED},6 0 0 2,6 0 0 0");
    sh(
        &node.namespace,
        &format!("tc filter add dev eth0 ingress priority 9 bpf direct-action bytecode '{code}'"),
    )
    .await;
    let passes = |port| node.eth0.passes_from(node.eth0.host(2, false), Udp(port));
    assert_eq!([DENIED, ALLOWED, ALLOWED + 1].map(passes), [false, false, true]);
}

#[tokio::test]
async fn a_restart_adopts_the_filters_and_leaks_nothing() {
    let Some(node) = Node::alone() else { return };
    add_cni_filters(&node).await;
    drop(node.filter(&["eth0"], &CLSACT).await);
    let stream = node.eth0.stream(DENIED, ALLOWED);
    let _agent = node.synced_agent(&CLSACT).await;
    stream.flows().await;
    assert_eq!(stream.end(), node.snapshot().totals.denied.packets);
    ours_lead(&node).await;
}

#[tokio::test]
async fn detach_removes_our_filters_and_no_others() {
    let Some(node) = Node::alone() else { return };
    add_cni_filters(&node).await;
    drop(node.filter(&["eth0"], &CLSACT).await);
    node.firewall("detach").await.ok();
    assert_eq!([owners(&node, "ingress").await, owners(&node, "egress").await], [["theirs"]; 2]);
    assert!(node.eth0.passes(Udp(DENIED)));
}

#[tokio::test]
async fn a_deleted_qdisc_is_put_back() {
    let Some(node) = Node::alone() else { return };
    let _agent = node.filter(&["eth0"], &CLSACT).await;
    sh(&node.namespace, "tc qdisc delete dev eth0 clsact").await;
    // Linux stops a device's queues while it adds a qdisc, so a probe that is sent meanwhile can be lost.
    until("ours is back", async || owners(&node, "ingress").await == ["ours"]).await;
    node.eth0.until(Udp(DENIED), false).await;
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn status_tells_of_a_filter_that_went_while_no_agent_ran() {
    let Some(node) = Node::alone() else { return };
    drop(node.filter(&["eth0"], &CLSACT).await);
    sh(&node.namespace, "tc filter delete dev eth0 ingress").await;
    assert_eq!(node.firewall("status -o json").await.json()["interfaces"][0]["enforced"], false);
}

#[tokio::test]
async fn status_tells_of_a_filter_that_was_overtaken_while_no_agent_ran() {
    let Some(node) = Node::alone() else { return };
    drop(node.filter(&["eth0"], &CLSACT).await);
    add_cni_filters(&node).await;
    assert_eq!(node.firewall("status -o json").await.json()["interfaces"][0]["enforced"], false);
}

#[tokio::test]
async fn a_filter_that_we_cannot_get_ahead_of_is_reported() {
    let Some(node) = Node::alone() else { return };
    let script =
        "tc qdisc add dev eth0 clsact; tc filter add dev eth0 ingress priority 1 u32 match ip dport 1 0xffff";
    sh(&node.namespace, script).await;
    node.save(&["eth0"], usual_rules());
    let _agent = node.synced_agent(&CLSACT).await;
    let (status, _) = node.pinned_interface("eth0");
    assert!(!status.enforced && status.message.as_ref().unwrap().contains("has priority 1"), "{status:?}");
    assert_enforced(&node.eth0);
}

#[tokio::test]
async fn a_device_that_cannot_record_flows_holds_up_no_other_policy() {
    let Some(node) = Node::alone() else { return };
    sh(&node.namespace, "tc qdisc add dev eth0 ingress").await;
    node.save(&["eth0"], usual_rules());
    let _agent = node.synced_agent(&CLSACT).await;
    let (status, _) = node.pinned_interface("eth0");
    let message = status.message.unwrap();
    assert!(
        !status.enforced && message.contains("stateful lets in") && message.contains("ingress qdisc"),
        "{message}"
    );
    assert_eq!([DENIED, ALLOWED].map(|port| node.eth0.passes(Udp(port))), [false, true]);
    node.eth0.request(false, REPLIES).is_answered();
}

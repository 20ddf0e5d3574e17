//! What every change must keep true on every kernel.

use kubecast::firewall::kernel::{Program, Programs};

use super::{ALLOWED, DENIED, REPLIES, assert_enforced};
use crate::{
    agent::{wire::Probe::Udp, world::Node},
    support::netns::Netns,
};

/// The verifier gives up at four times this. The rest is room for other verifiers and later features.
const MAX_VERIFIED_INSTRUCTIONS: u32 = 250_000;

#[test]
fn each_program_loads_far_below_the_verifiers_limit() {
    let Some(_root) = Netns::new() else { return };
    let programs = Programs::new(None, 1024).unwrap();
    for program in [Program::Ingress, Program::Egress, Program::Xdp { ifindex: 1 }] {
        let count = programs.verified_instructions(program).unwrap();
        println!("{program:?}: {count} instructions verified");
        assert!(count < MAX_VERIFIED_INSTRUCTIONS);
    }
}

#[tokio::test]
async fn both_families_are_filtered_and_replies_pass_until_detach() {
    let Some(node) = Node::alone() else { return };
    let _agent = node.filter(&["eth0"], &[]).await;
    assert_enforced(&node.eth0);
    let status = node.firewall("status -o json").await.json();
    assert!(matches!(status["interfaces"][0]["hook"].as_str(), Some("tcx" | "clsact")), "{status}");
    assert_eq!((&status["packets"]["denied"], &status["packets"]["replies"]), (&6.into(), &2.into()));

    node.firewall("detach").await.ok();
    assert!(node.eth0.passes(Udp(DENIED)));
}

#[tokio::test]
async fn a_restart_leaks_no_packet_and_loses_no_flow() {
    let Some(node) = Node::alone() else { return };
    let agent = node.filter(&["eth0"], &[]).await;
    let requests = [false, true].map(|ipv6| node.eth0.request(ipv6, REPLIES));
    let stream = node.eth0.stream(DENIED, ALLOWED);
    stream.flows().await;

    drop(agent);
    // The pins alone must carry the next agent.
    std::fs::remove_file(node.saved_rules()).unwrap();
    stream.flows().await;
    let _agent = node.synced_agent(&[]).await;
    stream.flows().await;
    let rounds = stream.end();
    assert_eq!(node.snapshot().totals.denied.packets, rounds, "each drop is counted once");
    requests.iter().for_each(|request| request.is_answered());
}

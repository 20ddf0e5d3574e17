//! As many interfaces as a table serves.

use kubecast_actors::testing::until;
use kubecast_ebpf::table::BINDINGS;

use super::{assert_enforced, sh, usual_rules};
use crate::agent::world::Node;

async fn the_most_interfaces_are_filtered_and_one_more_is_refused(hook: &str) {
    let Some(node) = Node::alone() else { return };
    // With eth0, these fill the table. a1 comes later.
    let pairs = format!("seq -f 'link add a%g type veth' 2 {BINDINGS}");
    sh(&node.namespace, &format!("{pairs} | ip -batch -")).await;
    let names = Vec::from_iter((1..=BINDINGS).map(|number| format!("a{number}")));
    node.save(&Vec::from_iter(names.iter().map(String::as_str).chain(["eth0"])), usual_rules());

    // That is the soft limit which containerd 2 and systemd give.
    let agent = node.limited_agent("--nofile=1024:", &["--hook", hook]);
    agent.cap_memory(256);
    until("the agent has synced", async || agent.log().contains("enforcing on")).await;
    assert!(agent.log().contains("enforcing on 1024/1025"));
    assert_enforced(&node.eth0);

    node.namespace.ip("link add a1 type veth");
    until("the limit is named", async || agent.log().contains("exceed the limit of 1024 per node")).await;
    assert_enforced(&node.eth0);
}

#[tokio::test]
#[ignore = "so many devices hold up other tests' changes to theirs"]
async fn on_the_default_hook() {
    the_most_interfaces_are_filtered_and_one_more_is_refused("auto").await;
}

#[tokio::test]
#[ignore = "so many devices hold up other tests' changes to theirs"]
async fn on_clsact() {
    the_most_interfaces_are_filtered_and_one_more_is_refused("clsact").await;
}

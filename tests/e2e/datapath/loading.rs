//! An agent whose programs cannot load says why, and is not ready.

use std::os::fd::AsFd;

use kubecast::firewall::kernel::{
    TcHook,
    sys::{self, MapSpec},
};
use kubecast_actors::testing::until;

use super::{assert_enforced, usual_rules};
use crate::{
    agent::world::{Node, PIN_DIR},
    support::Daemon,
};

async fn assert_refuses(node: &Node, agent: &Daemon, reason: &str) {
    until(&format!("the log says {reason}"), async || agent.log().contains(reason)).await;
    let answer = node.get(agent, "health", "/readyz").await;
    assert!(answer.contains(" 503 ") && answer.contains(reason), "{answer}");
}

#[tokio::test]
async fn a_refusal_quotes_the_verifier() {
    let Some(node) = Node::alone() else { return };
    // The programs write beyond the end of this map's values.
    node.namespace.run(|| {
        let too_small = sys::create_map("totals", MapSpec::mappable_array(8, 1), None).unwrap();
        std::fs::create_dir_all(format!("{PIN_DIR}/maps")).unwrap();
        sys::pin(too_small.as_fd(), format!("{PIN_DIR}/maps/totals-v1").as_ref()).unwrap();
    });
    node.save(&["eth0"], usual_rules());
    assert_refuses(&node, &node.agent(&[]), "invalid access to map value").await;
}

#[tokio::test]
async fn a_hook_that_the_kernel_lacks_is_named() {
    let Some(node) = Node::alone() else { return };
    node.save(&["eth0"], usual_rules());
    let agent = node.agent(&["--hook=tcx"]);
    if TcHook::probe() == TcHook::Clsact {
        assert_refuses(&node, &agent, "this kernel lacks TCX").await;
    } else {
        until("the agent has synced", async || agent.log().contains("enforcing on 1/1")).await;
        assert!(!node.get(&agent, "health", "/readyz").await.contains("TCX"));
    }
}

fn agent_with_little_locked_memory(node: &Node) -> Daemon {
    node.save(&["eth0"], usual_rules());
    node.limited_agent("--memlock=65536", &[])
}

#[tokio::test]
#[ignore = "needs a kernel that charges maps to the limit"]
async fn the_memory_lock_limit_is_lifted() {
    let node = Node::alone().unwrap();
    let agent = agent_with_little_locked_memory(&node);
    until("the agent has synced", async || agent.log().contains("enforcing on 1/1")).await;
    assert_enforced(&node.eth0);
}

#[tokio::test]
#[ignore = "needs a kernel that charges maps to the limit"]
async fn the_memory_lock_limit_is_named_if_it_cannot_be_lifted() {
    let mut node = Node::alone().unwrap();
    node.capabilities = "+bpf,+net_admin,+perfmon";
    assert_refuses(&node, &agent_with_little_locked_memory(&node), "memory-lock limit of 64 KiB").await;
}

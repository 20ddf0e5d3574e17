//! An agent's first moments, and what it says of its health.

use std::{
    io::Write,
    net::{TcpListener, TcpStream},
};

use kubecast_actors::testing::until;

use super::{
    cluster,
    interfaces::{assert_filtered, deny_dns},
    recovery::{reboot, saved},
    world::{Node, World},
};
use crate::support::Daemon;

const ETH0_ENFORCED: &str = r#"kubecast_firewall_interface_enforced{interface="eth0"}"#;

async fn readyz(node: &Node, agent: &Daemon) -> String {
    let address = agent.address("health").await;
    let mut stream = node.namespace.run(|| TcpStream::connect(address)).unwrap();
    stream.write_all(b"GET /readyz HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(stream).unwrap()
}

/// A node that has saved rules and an empty kernel.
async fn rebooted_node(world: &World, name: &str) -> Node {
    let node = world.node(name).await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.agent(&[]);
    until("the rules are saved", async || saved(&node).is_some()).await;
    drop(agent);
    reboot(&node).await;
    node
}

#[tokio::test]
async fn an_agent_with_no_rules_is_ready_only_if_its_programs_load() {
    let Some(world) = cluster::unoperated().await else { return };
    let mut node = world.node("idle").await;
    let agent = node.agent(&[]);
    until("it is ready", async || readyz(&node, &agent).await.contains(" 200 ")).await;

    drop(agent);
    node.capabilities = "+net_admin,+perfmon";
    let agent = node.agent(&[]);
    until("it has read the cluster", async || agent.log().contains("caches are synced")).await;
    let answer = readyz(&node, &agent).await;
    assert!(
        answer.contains(" 503 ") && answer.contains("not ready: firewall: the agent lacks CAP_BPF"),
        "{answer}"
    );
    assert!(agent.log().contains("lacks CAP_BPF"), "{}", agent.log());
}

#[tokio::test]
async fn an_agent_that_cannot_enforce_its_rules_is_not_ready_and_its_metric_reads_zero() {
    let Some(world) = cluster::unoperated().await else { return };
    let mut node = world.node("unready").await;
    node.capabilities = "+bpf,+net_admin";
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.agent(&[]);
    node.interface("eth0", false).await;
    let answer = readyz(&node, &agent).await;
    assert!(answer.contains(" 503 ") && answer.contains("lacks CAP_PERFMON"), "{answer}");
    assert_eq!(node.metric(&agent, ETH0_ENFORCED).await, Some(0));
}

#[tokio::test]
async fn the_metric_of_a_detached_interface_reads_zero() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("zeroed").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.synced_agent(&[]).await;
    assert_eq!(node.metric(&agent, ETH0_ENFORCED).await, Some(1));
    node.firewall("detach").await.ok();
    assert_eq!(node.metric(&agent, ETH0_ENFORCED).await, Some(0));
}

#[tokio::test]
async fn saved_rules_are_in_force_before_any_port_is_bound() {
    let Some(world) = cluster::unoperated().await else { return };
    let mut node = rebooted_node(&world, "early").await;
    node.relay = None;
    // While the pin folder is locked, no rules can go in.
    let lock = node.namespace.run(|| {
        std::fs::create_dir(super::world::PIN_DIR).unwrap();
        std::fs::File::open(super::world::PIN_DIR).unwrap()
    });
    lock.lock().unwrap();
    let agent = node.agent(&[]);
    let waiter = format!("-> FLOCK  ADVISORY  WRITE {} ", agent.pid());
    until("the agent waits for it", async || {
        std::fs::read_to_string("/proc/locks").unwrap().contains(&waiter)
    })
    .await;
    assert!(!agent.log().contains("serving"), "{}", agent.log());

    lock.unlock().unwrap();
    until("a port is bound", async || agent.log().contains("serving")).await;
    assert_filtered(&node.eth0);
}

#[tokio::test]
async fn a_taken_port_is_retried_while_the_rules_are_enforced() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = rebooted_node(&world, "crowded").await;
    let taken = [39400, 39401, 39402]
        .map(|port| node.namespace.run(|| TcpListener::bind(("127.0.0.1", port))).unwrap());
    let mut command = node.confined(crate::support::KUBECAST);
    command.env("KUBECONFIG", &node.kubeconfig).args(["agent", "--node-name=crowded", "--namespace=default"]);
    let agent = Daemon::spawn(command);
    until("it has read the cluster", async || agent.log().contains("caches are synced")).await;
    assert_filtered(&node.eth0);
    assert!(!agent.log().contains("serving"), "{}", agent.log());

    drop(taken);
    for (server, port) in [("health", 39400), ("metrics", 39401), ("debug", 39402)] {
        assert_eq!(agent.address(server).await.port(), port);
    }
}

//! What the nodes' agents are told, by the real operator.

use std::net::SocketAddr;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::Api;
use kubecast::ovn::api::names::node_port;
use kubecast::ovn::ovsdb::TlsFiles;
use kubecast_actors::testing::until;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use serde_json::{Value, json};
use tokio::io::AsyncReadExt;
use tokio::net::TcpStream;

use super::nfn::Agent;
use super::transport::credentials;
use super::world::{World, network, node};
use crate::support::Daemon;

const ARGUMENTS: [&str; 2] = ["--controllers=ovn", "--namespace=default"];

async fn serve(world: &World, flags: &[&str]) -> (Daemon, SocketAddr) {
    let arguments = [&ARGUMENTS, flags].concat();
    let operator = world.operator(&world.account(&arguments).await, &arguments);
    operator.ready().await;
    let address = operator.address("ovn-agents").await;
    (operator, address)
}

async fn add_nodes(world: &World, names: &[&str]) {
    for name in names {
        world.apply(&node(name)).await;
    }
}

/// An agent that has been told that its node has nothing.
async fn synced(address: SocketAddr, node: &str) -> Agent {
    let mut agent = Agent::subscribe(address, node).await;
    agent.hears(&["sync"]).await;
    agent
}

fn provider(name: &str, kind: &str, block: Value) -> Value {
    let mut object = network(name, "192.0.2.0/24");
    object["kind"] = json!("ProviderNetwork");
    object["spec"]["providerNetType"] = json!(kind.to_uppercase());
    object["spec"][kind] = block;
    object
}

fn direct(name: &str, interface: &str, nodes: &str) -> Value {
    provider(name, "direct", json!({"providerInterfaceName": interface, "directNodeSelector": nodes}))
}

fn vlan(name: &str, id: &str) -> Value {
    let block = json!({"vlanId": id, "providerInterfaceName": "eth1", "vlanNodeSelector": "specific", "nodeLabelList": ["rack=a"]});
    provider(name, "vlan", block)
}

async fn reports(world: &World, network: &str, reason: &str, message: &str) {
    let (object, state) = (format!("providernetwork/{network}"), format!("Created/{reason}"));
    until(&format!("{network} says {message}"), async || {
        world.state(&object, &state).await.contains(message)
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_hears_of_its_port_once_that_has_an_address() {
    let Some(mut world) = World::shared().await else { return };
    world.ovn.kill("northd");
    add_nodes(&world, &["one"]).await;
    let (_operator, address) = serve(&world, &["--ovn-subnet=10.64.0.0/18"]).await;
    let mut agent = Agent::subscribe(address, "one").await;
    until("the node has a port", async || world.ovn.ports().contains_key(&node_port("one"))).await;

    world.ovn.start_northd();
    let heard = agent.next().await;
    let addresses = world.ovn.ports()[&node_port("one")]["dynamic_addresses"].clone();
    let (mac, ip) = addresses.split_once(' ').unwrap();
    assert_eq!(heard, format!("sync 1={ip}/18 2={mac}"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_network_follows_its_selector_and_is_ready_once_its_nodes_are_told() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one", "two"]).await;
    let (_operator, address) = serve(&world, &[]).await;
    let mut one = synced(address, "one").await;
    world.apply(&vlan("blue", "100")).await;
    reports(&world, "blue", "NoNodes", "no node matches").await;

    world.kubectl("label node one two rack=a").await;
    one.hears(&["create 1=blue 2={1=100 2=eth1 3=blue.100}"]).await;
    reports(&world, "blue", "NodesNotTold", "nfn-agent of two").await;
    let mut two = Agent::subscribe(address, "two").await;
    two.hears(&["create 1=blue", "sync", "create 1=blue 2={1=100 2=eth1 3=blue.100}"]).await;
    reports(&world, "blue", "Created", "nodes told: 2").await;

    world.kubectl("label node two rack-").await;
    two.hears(&["remove 1=blue 2=blue.100"]).await;
    world.apply(&vlan("blue", "200")).await;
    one.hears(&["remove 1=blue 2=blue.100", "create 1=blue 2={1=200 2=eth1 3=blue.200}"]).await;
    world.kubectl("delete providernetwork blue").await;
    one.hears(&["remove 1=blue 2=blue.200"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes a minute"]
async fn a_network_past_a_nodes_limit_is_refused_and_the_others_stay() {
    const LIMIT: usize = 512;
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    let numbered = |number| direct(&format!("n{number}"), &format!("eth{number}"), "all");
    for number in 0..LIMIT {
        world.apply(&numbered(number)).await;
    }
    let (_operator, address) = serve(&world, &[]).await;
    let _agent = Agent::subscribe(address, "one").await;
    let created = async || {
        let reasons = world.kubectl("get providernetworks -o jsonpath={..conditions[*].reason}").await;
        reasons.matches("Created").count()
    };
    until("all are ready", async || created().await == LIMIT).await;

    world.apply(&numbered(LIMIT)).await;
    let events = "get events -o name --field-selector=involvedObject.name=n512,reason=TooManyNetworks";
    until("the next is refused", async || !world.kubectl(events).await.is_empty()).await;
    reports(&world, "n512", "NodesNotTold", "one").await;
    assert_eq!(created().await, LIMIT);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_standby_serves_and_keeps_its_streams_when_it_takes_over() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    let (leader, _) = serve(&world, &["--leader-elect"]).await;
    world.apply(&direct("blue", "eth1", "all")).await;
    reports(&world, "blue", "NodesNotTold", "one").await;

    let (_standby, address) = serve(&world, &["--leader-elect"]).await;
    let mut agent = Agent::subscribe(address, "one").await;
    agent.hears(&["create 1=blue", "sync", "create 1=blue 3={1=eth1}"]).await;
    reports(&world, "blue", "Created", "nodes told: 1").await;

    leader.terminate().await;
    world.kubectl("delete providernetwork blue").await;
    agent.hears(&["remove 1=blue 3=eth1"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_agent_that_was_away_is_told_what_went_meanwhile() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    world.kubectl("label node one rack=a").await;
    let (operator, address) = serve(&world, &[]).await;
    let agent = synced(address, "one").await;
    world.apply(&vlan("blue", "100")).await;
    reports(&world, "blue", "Created", "nodes told: 1").await;
    drop((agent, operator));

    let (_operator, address) = serve(&world, &[]).await;
    world.kubectl("delete providernetwork blue").await;
    Agent::subscribe(address, "one").await.hears(&["sync", "remove 1=blue 2=blue.100"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn any_means_one_node_for_as_long_as_it_exists() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["a", "b"]).await;
    let (_operator, address) = serve(&world, &[]).await;
    world.apply(&direct("blue", "eth1", "any")).await;
    reports(&world, "blue", "NoNodes", "has subscribed").await;
    let mut b = synced(address, "b").await;
    b.hears(&["create 1=blue 3={1=eth1}"]).await;

    let mut a = synced(address, "a").await;
    world.apply(&direct("red", "eth2", "all")).await;
    a.hears(&["create 1=red 3={1=eth2}"]).await;
    b.hears(&["create 1=red 3={1=eth2}"]).await;
    reports(&world, "red", "Created", "nodes told: 2").await;
    assert_eq!(world.kubectl("get providernetwork blue -o jsonpath={.status.node}").await, "b");

    world.kubectl("delete node b").await;
    b.hears(&["status 5"]).await;
    a.hears(&["create 1=blue 3={1=eth1}"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_bad_edit_or_a_rival_takes_no_bridge_away() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    let (_operator, address) = serve(&world, &[]).await;
    let mut agent = synced(address, "one").await;
    world.apply(&direct("blue", "eth1", "all")).await;
    reports(&world, "blue", "Created", "nodes told: 1").await;

    world.apply(&direct("amber", "eth1", "all")).await;
    assert_eq!(
        world.warning("amber", "InterfaceConflict").await,
        "on node one, network blue has interface eth1"
    );
    world.apply(&direct("blue", "--help", "all")).await;
    reports(&world, "blue", "InvalidSpec", "spec.direct.providerInterfaceName").await;
    world.apply(&direct("red", "eth2", "all")).await;
    agent.hears(&["create 1=blue 3={1=eth1}", "create 1=red 3={1=eth2}"]).await;
    reports(&world, "amber", "NodesNotTold", "one").await;
    Agent::subscribe(address, "one").await.hears(&["create 1=blue", "create 1=red", "sync"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_requests_are_refused_and_an_idle_connection_is_closed() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    let (operator, address) = serve(&world, &[]).await;
    let mut idle = TcpStream::connect(address).await.unwrap();
    let mut agents = Vec::new();
    for _ in 0..4 {
        agents.push(synced(address, "one").await);
    }
    for (node, code) in [("", 3), ("a/b", 3), ("absent", 5), ("one", 8), (&"a".repeat(5000), 11)] {
        assert_eq!(Agent::subscribe(address, node).await.next().await, format!("status {code}"));
    }
    let other = Agent::over(TcpStream::connect(address).await.unwrap(), "/nfnNotify/Other", "one").await;
    other.unwrap().hears(&["status 12"]).await;

    agents.truncate(1);
    until("three places are free", async || operator.metric("kubecast_ovn_agent_streams", &[]).await == 1.0)
        .await;
    let closed = tokio::time::timeout(super::driver::DEADLINE, idle.read_to_end(&mut Vec::new())).await;
    assert!(closed.is_ok());
    world.apply(&direct("blue", "eth1", "all")).await;
    agents[0].hears(&["create 1=blue 3={1=eth1}"]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "takes 8,192 sockets"]
async fn the_most_agents_are_served_and_one_more_waits_for_a_place() {
    const NODES: usize = 8192 / 4;
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    let Some(world) = World::start("ovn").await else { return };
    let nodes = Api::<Node>::all(world.client.clone());
    let create = async |number| {
        let node = serde_json::from_value(node(&format!("n{number}"))).unwrap();
        nodes.create(&Default::default(), &node).await.unwrap();
    };
    stream::iter(0..=NODES).for_each_concurrent(8, create).await;
    let (operator, address) = serve(&world, &[]).await;
    operator.cap_memory(512);
    let subscribe = async |number| synced(address, &format!("n{}", number % NODES)).await;
    let mut agents: Vec<_> = stream::iter(0..4 * NODES).map(subscribe).buffered(64).collect().await;

    let last = tokio::spawn(async move { Agent::subscribe(address, &format!("n{NODES}")).await });
    world.apply(&direct("blue", "eth1", "all")).await;
    for agent in &mut agents {
        agent.hears(&["create 1=blue 3={1=eth1}"]).await;
    }
    assert!(!last.is_finished());
    agents.pop();
    let served = tokio::time::timeout(super::driver::DEADLINE, last).await;
    served.unwrap().unwrap().hears(&["create 1=blue", "sync"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn with_tls_only_a_client_of_the_ca_is_served() {
    let Some(world) = World::shared().await else { return };
    add_nodes(&world, &["one"]).await;
    // As in Nodus, both ends show one certificate, which names the Service's address.
    let [ours, foreign] = ["ours", "foreign"].map(|name| credentials(&world.ovn, name, &["127.0.0.1"]));
    let flags = [
        ("private-key", &ours.private_key),
        ("certificate", &ours.certificate),
        ("ca-cert", &ours.ca_certificate),
    ]
    .map(|(flag, file)| format!("--ovn-agent-{flag}={}", file.display()));
    let (operator, address) = serve(&world, &flags.each_ref().map(String::as_str)).await;
    let subscribe = async |files: &TlsFiles| {
        let connector = files.client(|builder, ca| builder.with_root_certificates(ca)).await.unwrap();
        let stream = connector.connect(address.ip().into(), TcpStream::connect(address).await.unwrap()).await;
        Agent::over(stream.unwrap(), "/nfnNotify/Subscribe", "one").await
    };

    assert!(subscribe(&TlsFiles { ca_certificate: ours.ca_certificate.clone(), ..foreign }).await.is_err());
    until("the log has the cause", async || operator.log().contains("UnknownIssuer")).await;
    assert!(
        Agent::over(TcpStream::connect(address).await.unwrap(), "/nfnNotify/Subscribe", "one").await.is_err()
    );
    subscribe(&ours).await.unwrap().hears(&["sync"]).await;

    let renewed = credentials(&world.ovn, "ours", &["127.0.0.1"]);
    subscribe(&renewed).await.unwrap().hears(&["sync"]).await;
}

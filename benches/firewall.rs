//! The firewall as a whole: the real operator and agent, API server and kernel.
//!
//! It prints progress on stderr, and on stdout the JSON `{"<id>": {...}}`. Name ids to run only those. It needs root.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]
#![allow(dead_code, unused_imports, reason = "it uses only a part of the tests' tools")]

#[path = "reconcile/figures.rs"]
mod figures;
#[path = "../tests/e2e/support/mod.rs"]
mod support;
#[path = "../tests/e2e/agent/wire.rs"]
mod wire;
#[path = "../tests/e2e/agent/world.rs"]
mod world;

use std::{
    fmt::Debug,
    net::{Ipv4Addr, SocketAddr, UdpSocket},
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, TryStreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, ResourceExt,
    api::{ListParams, Patch, PatchParams, WatchEvent, WatchParams},
};
use kubecast::firewall::api::{Firewall, SYNCHRONIZED};
use kubecast_actors::{Object, testing::until};
use serde_json::{Map, Value, json};
use socket2::{Domain, Protocol, Socket, Type};
use tokio::{sync::oneshot, task::JoinHandle};

use self::{
    figures::{Figures, Row, percentile},
    wire::{Probe, Wire},
    world::{World, from_anywhere, policy, rule},
};

const PORT: u16 = 9000;
/// Where [`Wire`] puts the node on subnet 1.
const NODE: Ipv4Addr = Ipv4Addr::new(10, 1, 0, 1);

#[tokio::main]
async fn main() {
    let ids: Vec<String> = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
    let wanted = |id: &str| ids.is_empty() || ids.iter().any(|wanted| wanted == id);
    let Some(world) = World::start(None).await else { return };
    let node = world.node("worker").await;
    let (operator, agent) = (world.operator().await, node.agent(&["--event-format=off"]));
    world.enforce(&policy("edited", &node, from_anywhere(&[rule(1, "Deny", "UDP", PORT)]))).await;

    let mut results = Map::new();
    if wanted("idle") {
        let [operator, agent] = [&operator, &agent].map(support::Daemon::resident_mib);
        let summary = format!("operator {operator:.1} MiB, agent {agent:.1} MiB resident");
        results.insert("idle".into(), json!({"ratio": operator.max(agent) / 20.0, "operatorMiB": operator, "agentMiB": agent, "summary": summary}));
    }
    if wanted("idle-flows") {
        results.extend([idle_flows(&world).await]);
    }
    if wanted("edit-to-wire") {
        results.extend([edit_to_wire(&world, &node).await]);
    }
    if wanted("flood") {
        results.extend([flood(&world, &node, &agent).await]);
    }
    if wanted("fleet") {
        results.extend([fleet(&world).await]);
    }
    println!("{}", Value::Object(results));
}

/// What an agent costs while nothing changes, with an empty flow table and with a full one.
async fn idle_flows(world: &World) -> Row {
    const IDLE: Duration = Duration::from_secs(60);
    const SCRAPES: u32 = 200;
    let node = world.node("stateful").await;
    let agent = node.agent(&["--event-format=off"]);
    let entries = json!([{"sourceCIDRs": ["10.7.0.0/24"], "rules": [rule(1, "Deny", "UDP", PORT)]}]);
    let mut policy = policy("stateful", &node, entries);
    policy["spec"]["allowReplies"] = true.into();
    world.enforce(&policy).await;
    node.namespace.ip("route add 10.7.0.0/24 via 10.1.0.2");
    let sender = node.namespace.run(|| UdpSocket::bind((NODE, PORT))).unwrap();
    let cpu_ms = || {
        let stat = std::fs::read_to_string(format!("/proc/{}/stat", agent.pid())).unwrap();
        // User and system time, in hundredths of a second.
        stat.split(' ').skip(13).take(2).map(|ticks| ticks.parse::<f64>().unwrap() * 10.0).sum::<f64>()
    };

    let (mut row, mut summary) = (json!({}), Vec::new());
    for (table, hosts) in [("empty", 0), ("full", 4)] {
        for (host, port) in (1..=hosts).flat_map(|host| (1..=50_000).map(move |port| (host, port))) {
            sender.send_to(b"?", (Ipv4Addr::new(10, 7, 0, host), port)).unwrap();
        }
        let began = cpu_ms();
        tokio::time::sleep(IDLE).await;
        let (rested, mut flows) = (cpu_ms(), 0);
        for _ in 0..SCRAPES {
            flows = node.metric(&agent, "kubecast_firewall_flows").await.unwrap();
        }
        let (millicores, scrape) =
            ((rested - began) / IDLE.as_secs_f64(), (cpu_ms() - rested) / f64::from(SCRAPES));
        let resident = agent.resident_mib();
        summary.push(format!(
            "{flows} flows: {millicores:.1} millicores, {scrape:.1} ms a scrape, {resident:.1} MiB"
        ));
        row[table] =
            json!({"flows": flows, "millicores": millicores, "scrapeMs": scrape, "residentMiB": resident});
    }
    world.kubectl("delete ingressnodefirewall/stateful node/stateful").await;
    row["summary"] = summary.join("; ").into();
    ("idle-flows".into(), row)
}

fn denying(port: u16) -> Value {
    from_anywhere(&[rule(1, "Deny", "UDP", port)])
}

async fn patch<K: Object + Clone + Debug>(api: &Api<K>, name: &str, spec: Value) {
    api.patch(name, &PatchParams::default(), &Patch::Merge(json!({"spec": spec}))).await.unwrap();
}

/// The objects that change from now on.
async fn changes<K: Object + Clone + Debug>(api: &Api<K>) -> impl futures::Stream<Item = K> + use<K> {
    // The newest object's version, since the watch cache may not have heard of any later one.
    let newest = api.list_metadata(&ListParams::default()).await.unwrap();
    let newest =
        newest.iter().filter_map(|object| object.resource_version()?.parse::<u64>().ok()).max().unwrap();
    let events = api.watch(&WatchParams::default(), &newest.to_string()).await.unwrap();
    events.filter_map(
        async |event| if let WatchEvent::Modified(object) = event.unwrap() { Some(object) } else { None },
    )
}

/// From sending an edit that opens a port until a datagram gets through, beside the least that two hops through the
/// API server can take: the same two objects written on a server with no controllers, each until its watch event.
async fn edit_to_wire(world: &World, node: &world::Node) -> Row {
    const EDITS: u16 = 21;
    const REST: Duration = Duration::from_millis(60);
    let bare = World::start(None).await.unwrap();
    let (states, bare_states) = (world.states(), bare.states());
    let bare_node = bare.node("worker").await;
    bare.apply(&policy("edited", &bare_node, denying(PORT))).await;
    bare_node.set_rules(&["eth0"], &denying(PORT)).await;
    let [policies, bare_policies] = [world, &bare].map(|world| Api::<Firewall>::all(world.server.client()));
    let (mut bare_policy_changes, mut bare_state_changes) =
        (pin!(changes(&bare_policies).await), pin!(changes(&bare_states).await));
    let mut state_changes = pin!(changes(&states).await);

    let mut port = PORT;
    let figures = Figures::gather("edit-to-wire", vec!["kubecast", "bare writes"], async |side| {
        let mut times = Vec::new();
        for _ in 0..EDITS {
            let before = states.get_metadata("worker").await.unwrap().metadata.generation;
            tokio::time::sleep(REST).await;
            let took = if side == "kubecast" {
                let (begin_knocking, opens) = first_arrival(node, port);
                port += 1;
                let sent = Instant::now();
                // Knocking takes CPU time from the API server, so it waits until the agent can have the edit.
                let knock = async {
                    while state_changes.next().await.unwrap().metadata.generation <= before {}
                    begin_knocking.send(()).unwrap();
                };
                tokio::join!(patch(&policies, "edited", json!({"ingress": denying(port)})), knock);
                let took = opens.await.unwrap() - sent;
                // The status writes that follow are no part of the next edit.
                world.kubectl("wait --for=condition=Enforced ingressnodefirewall/edited").await;
                took
            } else {
                let entries = denying(PORT + 1 + times.len() as u16);
                let (sent, rules) = (Instant::now(), json!({"interfaceIngressRules": {"eth0": entries}}));
                let second = async {
                    bare_policy_changes.next().await;
                    tokio::join!(patch(&bare_states, "worker", rules), async {
                        bare_state_changes.next().await.map(|_| sent.elapsed())
                    })
                    .1
                };
                tokio::join!(patch(&bare_policies, "edited", json!({"ingress": entries})), second).1.unwrap()
            };
            times.push(took.as_secs_f64() * 1e3);
        }
        [("ms", percentile(&times, 0.5))]
    });
    figures.await.row("edit-to-wire", "ms", "kubecast", &["bare writes"])
}

/// Once told to, knocks on a closed port about every 0.2 ms, and gives the time at which it was first found open.
fn first_arrival(node: &world::Node, port: u16) -> (oneshot::Sender<()>, JoinHandle<Instant>) {
    assert!(!node.eth0.passes(Probe::Udp(port)), "the port is open before the edit");
    let receiver = node.namespace.run(|| UdpSocket::bind((NODE, port))).unwrap();
    let sender = node.eth0.peer.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    receiver.set_nonblocking(true).unwrap();
    let (begin, told) = oneshot::channel();
    let opens = tokio::task::spawn_blocking(move || {
        told.blocking_recv().unwrap();
        let knock = |_| {
            std::thread::sleep(Duration::from_micros(150));
            sender.send_to(b"?", (NODE, port)).unwrap();
            receiver.recv(&mut [0]).ok().map(|_| Instant::now())
        };
        (0..100_000).find_map(knock).expect("the port never opened")
    });
    (begin, opens)
}

/// One thread sends datagrams from 1,000 networks across a veth, and the same core drops them.
async fn flood(world: &World, node: &world::Node, agent: &support::Daemon) -> Row {
    const PACKETS: u32 = 500_000;
    let network = |index: u32| Ipv4Addr::from_bits(0x0a80_0000 + ((index % 1000) << 9));
    let cidrs: Vec<String> = (0..1000).map(|index| format!("{}/24", network(index))).collect();
    world.kubectl("delete ingressnodefirewall/edited").await;
    world
        .enforce(&policy(
            "flooded",
            node,
            json!([{"sourceCIDRs": cidrs, "rules": [rule(1, "Deny", "UDP", PORT)]}]),
        ))
        .await;

    let other = support::netns::Netns::new().unwrap();
    let other_wire = Wire::new(&other, "eth0", 1, "");
    let nft = async |arguments: &[&str], input: &str| {
        let mut command = other.command("nft");
        command.args(arguments);
        support::run(command, input).await.ok()
    };
    let ruleset = format!(
        "table ip bench {{\n set sources {{ type ipv4_addr; flags interval; elements = {{ {} }}; }}\n \
         chain early {{ type filter hook prerouting priority -450; ip saddr @sources udp dport {PORT} counter drop; }}\n}}\n",
        cidrs.join(", ")
    );
    nft(&["-f", "-"], &ruleset).await;

    let dropped = async |side| match side {
        "kubecast" => node.metric(agent, "ingressnodefirewall_node_packet_deny_total").await.unwrap(),
        _ => {
            let listing = nft(&["list", "chain", "ip", "bench", "early"], "").await;
            listing.split_once("packets ").unwrap().1.split(' ').next().unwrap().parse().unwrap()
        }
    };
    let figures = Figures::gather("flood", vec!["kubecast", "nftables"], async |side| {
        let before = dropped(side).await;
        let took = if side == "kubecast" { &node.eth0 } else { &other_wire }.peer.run(|| {
            let socket =
                Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW))).unwrap();
            // IPv4 and UDP headers. The kernel fills in the length and the checksum.
            let mut packet = [
                &[0x45, 0, 0, 0, 0, 1, 0, 0, 64, 17, 0, 0, 0, 0, 0, 0][..],
                &NODE.octets(),
                &[4, 0],
                &PORT.to_be_bytes(),
                &[0, 8, 0, 0],
            ]
            .concat();
            let (to, began) = (SocketAddr::from((NODE, 0)).into(), Instant::now());
            for index in 0..PACKETS {
                packet[12..16]
                    .copy_from_slice(&(network(index * 7).to_bits() + index % 251 + 1).to_be_bytes());
                socket.send_to(&packet, &to).unwrap();
            }
            began.elapsed()
        });
        [("thousand drops per second", (dropped(side).await - before) as f64 / took.as_secs_f64() / 1e3)]
    })
    .await;
    let [ours, theirs] =
        ["kubecast", "nftables"].map(|side| figures.median("thousand drops per second", side));
    let (id, mut row) = figures.row("flood", "thousand drops per second", "kubecast", &["nftables"]);
    row["summary"] = format!("{ours:.0} thousand drops per second; nftables {theirs:.0}").into();
    (id, row)
}

/// From sending one policy's edit until a watch has seen every node's new NodeState. These nodes have no agents.
async fn fleet(world: &World) -> Row {
    const NODES: usize = 1000;
    const BATCH: usize = 250;
    let (nodes, policies) =
        (Api::<Node>::all(world.server.client()), Api::<Firewall>::all(world.server.client()));
    let entries = |index: u16, port: u16| json!([{"sourceCIDRs": [format!("10.200.{index}.0/24")], "rules": [rule(1, "Deny", "TCP", port)]}]);
    for index in 0..20 {
        let spec = json!({"nodeSelector": {"matchLabels": {"fleet": "yes"}}, "interfaces": ["eth0"], "ingress": entries(index, PORT)});
        let policy = json!({"apiVersion": world::API_VERSION, "kind": "IngressNodeFirewall", "metadata": {"name": format!("fleet-{index}")}, "spec": spec});
        world.apply(&policy).await;
    }
    let create = async |index| {
        let node = serde_json::from_value(
            json!({"metadata": {"name": format!("fleet-{index}"), "labels": {"fleet": "yes"}}}),
        );
        nodes.create(&Default::default(), &node.unwrap()).await.unwrap();
    };
    for batch in (0..NODES).step_by(BATCH) {
        stream::iter(batch..batch + BATCH).for_each_concurrent(16, create).await;
        let is_merged = async || {
            let status = policies.get("fleet-0").await.unwrap().status.unwrap_or_default();
            (status.selected_nodes, status.sync_status.as_deref())
                == ((batch + BATCH).try_into().ok(), Some(SYNCHRONIZED))
        };
        until("every node has its NodeState", is_merged).await;
    }

    let api = world.states();
    let (mut states, mut port) = (pin!(changes(&api).await), PORT);
    let figures = Figures::gather("fleet", vec!["kubecast"], async |_| {
        port += 1;
        let sent = Instant::now();
        patch(&policies, "fleet-0", json!({"ingress": entries(0, port)})).await;
        let is_new =
            |state: &_| std::future::ready(json!(state).to_string().contains(&format!("\"ports\":{port}")));
        states.as_mut().filter(is_new).take(NODES).count().await;
        [("s", sent.elapsed().as_secs_f64())]
    })
    .await;
    let (id, mut row) = figures.row("fleet", "s", "kubecast", &["kubecast"]);
    let seconds = figures.median("s", "kubecast");
    (row["ratio"], row["against"]) = (seconds.into(), "one second".into());
    row["summary"] = format!("{seconds:.1} s for one edit across {NODES} nodes with 20 policies").into();
    (id, row)
}

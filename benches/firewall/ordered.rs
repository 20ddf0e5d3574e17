//! A NodeFirewallPolicy that refers to a large set and to all nodes.

use std::{
    net::Ipv4Addr,
    pin::pin,
    time::{Duration, Instant},
};

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Node;
use kube::{
    Api, Resource, ResourceExt,
    api::{Patch, PatchParams},
};
use kubecast::firewall::api::{NodePolicy, Report};
use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use crate::{
    figures::{Figures, Row, percentile},
    support::{Daemon, http_get},
    tools::{PORT, changes, cpu_seconds, first_arrival, patch, time_to_open},
    wire::Probe,
    world::{self, NAMESPACE, World},
};

const CIDRS: u32 = 30_000;
const NODES: u32 = 1_000;
/// Open only to nodes.
const CLUSTER_PORT: u16 = 4789;
const NAME: &str = "edited";

pub async fn run(wanted: impl Fn(&str) -> bool) -> Vec<Row> {
    let world = World::start(None).await.unwrap();
    let node = world.node("worker").await;
    let (operator, _agent) = (world.operator().await, node.agent(&["--event-format=off"]));
    // No two are adjacent, so none merge.
    let networks: Vec<_> =
        (0..CIDRS).map(|index| format!("{}/24", Ipv4Addr::from_bits(0x6400_0000 + (index << 9)))).collect();
    world.apply(&object("AddressSet", "threats", json!({"networks": networks}))).await;
    world.apply(&policy()).await;
    await_enforced(&world).await;

    let mut rows = Vec::new();
    if wanted("ordered-edit") {
        rows.push(edit_to_wire(&world, &node).await);
    }
    if !["node-join", "ordered-bytes", "ordered-cpu"].into_iter().any(&wanted) {
        return rows;
    }
    let fleet = Fleet::create(&world).await;
    if wanted("ordered-bytes") || wanted("ordered-cpu") {
        rows.extend(cost_of_an_edit(&world, &fleet, &operator).await);
    }
    if wanted("node-join") {
        rows.push(node_join(&world, &node).await);
    }
    rows
}

fn object(kind: &str, name: &str, spec: Value) -> Value {
    json!({"apiVersion": "kubecast.io/v1alpha1", "kind": kind, "metadata": {"name": name}, "spec": spec})
}

fn policy() -> Value {
    object("NodeFirewallPolicy", NAME, denying(PORT))
}

fn denying(port: u16) -> Value {
    let udp = |port| json!([{"udp": {"destinationPort": {"number": port}}}]);
    json!({"subject": {"nodes": {}, "interfaces": ["eth0"]}, "ingress": [
        {"name": "threats", "action": "Deny", "from": [{"addressSet": "threats"}]},
        {"name": "cluster", "action": "Accept", "from": [{"nodes": {}}], "protocols": udp(CLUSTER_PORT)},
        {"name": "strangers", "action": "Deny", "protocols": udp(CLUSTER_PORT)},
        {"name": "edited", "action": "Deny", "protocols": udp(port)},
    ]})
}

async fn await_enforced(world: &World) {
    world.kubectl(&format!("wait --for=condition=Enforced --timeout=90s nfp/{NAME}")).await;
}

/// From sending an edit that opens a port until a datagram gets through, beside the same write on a server with no
/// controllers, until its watch event.
async fn edit_to_wire(world: &World, node: &world::Node) -> Row {
    const EDITS: u16 = 21;
    const REST: Duration = Duration::from_millis(60);
    let bare = World::start(None).await.unwrap();
    bare.apply(&policy()).await;
    let [policies, bare_policies] = [world, &bare].map(|world| Api::<NodePolicy>::all(world.server.client()));
    let (mut seen, mut bare_seen) = (pin!(changes(&policies).await), pin!(changes(&bare_policies).await));

    let (mut port, mut bare_port) = (PORT, PORT);
    let figures = Figures::gather("ordered-edit", vec!["kubecast", "bare write"], async |side| {
        let mut times = Vec::new();
        for _ in 0..EDITS {
            let before = policies.get_metadata(NAME).await.unwrap().metadata.generation;
            tokio::time::sleep(REST).await;
            let took = if side == "kubecast" {
                let edit = patch(&policies, NAME, denying(port + 1));
                let took = time_to_open(node, port, edit, &mut seen, before).await;
                port += 1;
                await_enforced(world).await;
                took
            } else {
                bare_port += 1;
                let sent = Instant::now();
                let event = async { bare_seen.next().await.map(|_| sent.elapsed()) };
                tokio::join!(patch(&bare_policies, NAME, denying(bare_port)), event).1.unwrap()
            };
            times.push(took.as_secs_f64() * 1e3);
        }
        [("ms", percentile(&times, 0.5))]
    });
    figures.await.row("ordered-edit", "ms", "kubecast", &["bare write"])
}

/// The nodes that have no agent. Each repeats the report of the one real agent.
struct Fleet {
    nodes: Vec<Node>,
    reports: Api<Report>,
}

impl Fleet {
    async fn create(world: &World) -> Self {
        let api = Api::<Node>::all(world.server.client());
        let create = async |index: u32| {
            let node = node_at(&format!("fleet-{index}"), Ipv4Addr::from_bits(0x0ac8_0000 + 2 * index));
            api.create(&Default::default(), &node).await.unwrap()
        };
        let nodes = stream::iter(1..NODES).map(create).buffer_unordered(16).collect().await;
        let fleet = Self { nodes, reports: Api::namespaced(world.server.client(), NAMESPACE) };
        fleet.repeat(&fleet.real_report().await, world).await;
        fleet
    }

    async fn real_report(&self) -> Report {
        self.reports.get("worker").await.unwrap()
    }

    /// Writes as the agent does: a forced apply with an owner, under its field manager. Then waits for the status.
    async fn repeat(&self, real: &Report, world: &World) {
        let params = PatchParams::apply(real.managed_fields()[0].manager.as_ref().unwrap()).force();
        let write = async |node: &Node| {
            let mut report = Report::new(&node.name_any(), real.spec.clone());
            report.metadata.owner_references = Some(Vec::from_iter(node.owner_ref(&())));
            self.reports.patch(&node.name_any(), &params, &Patch::Apply(&report)).await.unwrap();
        };
        stream::iter(&self.nodes).for_each_concurrent(16, write).await;
        let policies = Api::<NodePolicy>::all(world.server.client());
        until("every node enforces it", async || {
            let NodePolicy { metadata, status, .. } = policies.get(NAME).await.unwrap();
            let status = status.unwrap();
            status.installed_nodes == Some(NODES)
                && status.conditions[0].observed_generation == metadata.generation
        })
        .await;
    }
}

fn node_at(name: &str, address: Ipv4Addr) -> Node {
    let status = json!({"addresses": [{"type": "InternalIP", "address": address}]});
    serde_json::from_value(json!({"metadata": {"name": name}, "status": status})).unwrap()
}

/// The keys and values that etcd has been given so far, by anyone.
async fn bytes_put(world: &World) -> f64 {
    let (_, metrics) = http_get((Ipv4Addr::LOCALHOST, world.server.etcd_port()).into(), "/metrics").await;
    let total =
        metrics.lines().find_map(|line| line.strip_prefix("etcd_debugging_mvcc_total_put_size_in_bytes "));
    total.unwrap().parse().unwrap()
}

/// From before an edit of one rule until the status says that every node has it.
async fn cost_of_an_edit(world: &World, fleet: &Fleet, operator: &Daemon) -> [Row; 2] {
    let (policies, mut port) = (Api::<NodePolicy>::all(world.server.client()), 20_000);
    let figures = Figures::gather("ordered-bytes, ordered-cpu", vec!["kubecast"], async |_| {
        port += 1;
        let old = fleet.real_report().await.spec.revisions;
        let (bytes, cpu, began) = (bytes_put(world).await, cpu_seconds(operator), Instant::now());
        patch(&policies, NAME, denying(port)).await;
        let is_new = |report: &Report| report.spec.revisions != old;
        let real =
            eventually("the agent reports", async || Some(fleet.real_report().await).filter(is_new)).await;
        fleet.repeat(&real, world).await;
        [
            ("KiB per node", (bytes_put(world).await - bytes) / 1024.0 / f64::from(NODES)),
            ("CPU s", cpu_seconds(operator) - cpu),
            ("s", began.elapsed().as_secs_f64()),
        ]
    })
    .await;
    [figures.absolute("ordered-bytes", "KiB per node"), figures.absolute("ordered-cpu", "CPU s")]
}

/// From sending a new Node until a datagram from its address gets through to its peer. The worst of each round.
async fn node_join(world: &World, node: &world::Node) -> Row {
    const JOINS: usize = 5;
    let nodes = Api::<Node>::all(world.server.client());
    let joiner = node_at("joiner", Ipv4Addr::new(10, 1, 0, 2));
    let figures = Figures::gather("node-join", vec!["kubecast"], async |_| {
        let mut worst = Duration::ZERO;
        for _ in 0..JOINS {
            let (begin_knocking, opens) = first_arrival(node, CLUSTER_PORT);
            let sent = Instant::now();
            nodes.create(&Default::default(), &joiner).await.unwrap();
            begin_knocking.send(()).unwrap();
            worst = worst.max(opens.await.unwrap() - sent);
            nodes.delete("joiner", &Default::default()).await.unwrap();
            node.eth0.until(Probe::Udp(CLUSTER_PORT), false).await;
        }
        [("s", worst.as_secs_f64())]
    })
    .await;
    figures.absolute("node-join", "s")
}

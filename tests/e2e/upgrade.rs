//! A cluster that the last release has filled is upgraded under traffic, in both orders, and then taken back.
//!
//! `KUBECAST_RELEASED` names that release's binary, whose programs load only on a very recent kernel.

use std::{collections::BTreeMap, process::Command};

use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use crate::{
    agent::{
        interfaces::deny_dns,
        recovery::{deny_all, has_reason, remote_node},
        traffic::{connect, transfer},
        wire::Probe::Udp,
        world::{NAMESPACE, Node, World, from_anywhere, policy, rule},
    },
    bgp::site::install_calico,
    ovn::{central::Central, world::REPLY},
    rmd::{
        cluster::daemon_pod,
        double::{Double, Setup},
    },
    support::{self, Daemon, KUBECAST, released_binary},
    upf::cluster::install_attachment_crd,
};

const DENIED: u16 = 53;
const ALLOWED: u16 = 54;
const AUDITED: u16 = 55;
/// All that users wrote, and all that the controllers made of it.
const KINDS: &str = "ingressnodefirewalls,ingressnodefirewallnodestates,networks,providernetworks,pods,nfdeployments,\
    deployments,configmaps,rmdconfigs,rmdworkloads,rmdnodestates,jobs,hostendpoints,labeldiscoveries";

#[derive(Clone, Copy)]
enum Part {
    Operator,
    Agents,
}

struct Cluster {
    world: World,
    ovn: Central,
    rmd: Double,
    /// The second has rolled a policy back.
    nodes: [Node; 2],
    operator: Option<Daemon>,
    agents: Vec<Daemon>,
}

impl Cluster {
    async fn filled_by_the_release() -> Self {
        let world = World::start(None).await.unwrap();
        world.kubectl("delete crds --all").await;
        install_crds(&world, &released_binary()).await;
        install_attachment_crd(&world.server).await;
        install_calico(&world.server).await;
        let nodes = [world.node("busy").await, remote_node(&world, "locked").await];
        let (ovn, rmd) = (Central::start().unwrap(), Double::start(Setup::default()));
        let mut cluster = Self { world, ovn, rmd, nodes, operator: None, agents: Vec::new() };
        for part in [Part::Operator, Part::Agents] {
            cluster.replace(part, &released_binary()).await;
        }
        cluster.add_policies().await;
        cluster.add_the_rest().await;
        cluster
    }

    async fn add_policies(&self) {
        let (world, [busy, locked]) = (&self.world, &self.nodes);
        let closed = [rule(1, "Deny", "UDP", DENIED), rule(2, "Deny", "TCP", "32768-65535")];
        let mut stateful = policy("stateful", busy, from_anywhere(&closed));
        stateful["spec"]["allowReplies"] = true.into();
        let mut audit = policy("audit", busy, from_anywhere(&[rule(3, "Deny", "UDP", AUDITED)]));
        audit["metadata"]["annotations"] = json!({"kubecast.io/mode": "audit"});
        world.apply(&audit).await;
        world.enforce(&stateful).await;
        world.enforce(&policy("locked-dns", locked, deny_dns())).await;
        world.apply(&deny_all(locked)).await;
        has_reason(world, "locked-all", "RolledBack").await;
    }

    async fn add_the_rest(&self) {
        let world = &self.world;
        let labels = "topology.kubernetes.io/zone=rack feature.node.kubernetes.io/cpu-rdt.RDTL3CA=true";
        world.kubectl(&format!("label node busy {labels}")).await;
        let mut daemon = daemon_pod("busy", self.rmd.address().port());
        (daemon["apiVersion"], daemon["kind"], daemon["metadata"]["name"]) =
            ("v1".into(), "Pod".into(), "rmd".into());
        world.apply(&daemon).await;
        let running = json!({"status": {"phase": "Running", "podIP": self.rmd.address().ip()}});
        world.kubectl(&format!("patch pod rmd --subresource=status --type=merge -p {running}")).await;
        for sample in ["ovn", "upf-attachments", "upf", "rmd"] {
            world
                .kubectl(&format!("apply -f {}/deploy/samples/{sample}.yaml", env!("CARGO_MANIFEST_DIR")))
                .await;
        }
        world.kubectl("wait --for=condition=Ready --timeout=90s rmdworkload/database").await;
        let made = [
            "Deployment/edge",
            "Job/bgp-peer-discovery-rack",
            "HostEndpoint/busy",
            "RmdNodeState/rmd-node-state-busy",
        ];
        until("the release has done its work", async || {
            let stored = self.stored().await;
            made.iter().all(|it| stored.contains_key(*it))
                && ["Pod/proxy", "Pod/store"].iter().all(|it| stored[*it]["reply"].is_string())
        })
        .await;
    }

    /// Returns once the new daemons have done a round of their work.
    async fn replace(&mut self, part: Part, binary: &str) {
        match part {
            Part::Operator => {
                if let Some(old) = self.operator.take() {
                    old.terminate().await;
                }
                let mut command = Command::new(binary);
                command
                    .env_clear()
                    .env("KUBECONFIG", self.world.server.kubeconfig())
                    .envs([Daemon::FREE_AGENT_PORT]);
                command.args([
                    "operator",
                    "--controllers=firewall,ovn,upf,bgp,rmd",
                    "--leader-elect",
                    "--namespace",
                    NAMESPACE,
                ]);
                command.args([
                    "--bgp-remote-as=64512",
                    "--bgp-host-endpoint-interface=eth0",
                    "--ovn-nb",
                    &self.ovn.address(),
                ]);
                command.args(Daemon::FREE_PORTS);
                let operator = self.operator.insert(Daemon::spawn(command));
                operator.ready().await;
            }
            Part::Agents => {
                for old in self.agents.drain(..) {
                    old.terminate().await;
                }
                for node in &mut self.nodes {
                    node.binary = binary.into();
                    self.agents.push(node.agent(&[]));
                }
            }
        }
    }

    /// By kind and name. A Deployment whose generation stays has restarted no pod.
    async fn stored(&self) -> BTreeMap<String, Value> {
        let list: Value = self.world.kubectl(&format!("get {KINDS} -o json")).await.parse().unwrap();
        let essence = |object: &Value| {
            let metadata = &object["metadata"];
            let kept = json!({"uid": metadata["uid"], "generation": metadata["generation"], "spec": object["spec"],
                "data": object["data"], "reply": metadata["annotations"][REPLY]});
            (format!("{}/{}", object["kind"].as_str().unwrap(), metadata["name"].as_str().unwrap()), kept)
        };
        list["items"].as_array().unwrap().iter().map(essence).collect()
    }

    /// Until the present operator has run each of its controllers and has nothing queued, and the agents have synced.
    async fn settle(&self) {
        let operator = self.operator.as_ref().unwrap();
        for controller in ["firewall-nodes", "ovn-pods", "nfdeployment", "bgp-racks", "rmd-workload"] {
            let label = format!("controller=\"{controller}\"");
            let runs = async || operator.metric("controller_runtime_reconcile_total", &[&label]).await;
            until(&format!("{controller} has run"), async || runs().await > 0.0).await;
        }
        let pending = async |gauge| operator.metric(gauge, &[]).await;
        until("the operator is idle", async || {
            pending("workqueue_depth").await + pending("controller_runtime_active_workers").await == 0.0
        })
        .await;
        for agent in &self.agents {
            until("the agent has synced", async || agent.log().contains("enforcing on")).await;
        }
    }
}

async fn install_crds(world: &World, binary: &str) {
    let mut command = Command::new(binary);
    command.arg("crds");
    let crds = support::run(command, "").await.ok();
    world.kubectl.feed(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).await.ok();
    world.kubectl("wait --for=condition=Established crds --all").await;
}

async fn upgrade_and_go_back(order: [Part; 2]) {
    let mut cluster = Cluster::filled_by_the_release().await;
    cluster.settle().await;
    let (stored, rows) =
        (cluster.stored().await, ["Logical_Switch", "Logical_Switch_Port"].map(|it| cluster.ovn.rows(it)));
    let (wire, workloads) = (cluster.nodes[0].eth0.clone(), cluster.rmd.workloads());
    let [ours, theirs] = connect(&wire.node, None, &wire.peer, (wire.host(2, false), 0));
    let streams = cluster.nodes.each_ref().map(|node| node.eth0.stream(DENIED, ALLOWED));
    let mut counted = 0;

    // The chart applies the CRDs first, and they stay on the way back.
    install_crds(&cluster.world, KUBECAST).await;
    let released = released_binary();
    let steps = order.map(|part| (part, KUBECAST)).into_iter().chain(order.map(|part| (part, &*released)));
    for (step, (part, binary)) in steps.enumerate() {
        println!("step {step}");
        cluster.replace(part, binary).await;
        cluster.settle().await;
        for stream in &streams {
            stream.flows().await;
        }
        transfer(&theirs, &ours, 1 << 20);
        assert!(wire.passes(Udp(AUDITED)));
        let status = cluster.nodes[0].firewall("status -o json").await.json();
        let now = status["packets"]["denied"].as_u64().unwrap();
        assert!(
            now > counted && status["packets"]["audited"].as_u64() > Some(step as u64),
            "the counters go on: {status}"
        );
        counted = now;
        has_reason(&cluster.world, "stateful", "Installed").await;
        has_reason(&cluster.world, "locked-all", "RolledBack").await;
        assert_eq!(cluster.nodes[1].firewall("status -o json").await.json()["rolledBack"], true);
        let unchanged = async || Some(cluster.stored().await).filter(|now| now.len() == stored.len());
        for (name, object) in eventually("as many objects are stored", unchanged).await {
            assert_eq!(Some(&object), stored.get(&name), "{name}");
        }
        assert_eq!(["Logical_Switch", "Logical_Switch_Port"].map(|it| cluster.ovn.rows(it)), rows);
        assert_eq!(cluster.rmd.workloads(), workloads);
    }
    let datagrams: u64 = streams.map(|stream| stream.end()).iter().sum();
    println!("{} objects were kept, and {datagrams} denied datagrams dropped", stored.len());
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the released binary"]
async fn the_operator_first() {
    upgrade_and_go_back([Part::Operator, Part::Agents]).await;
}

#[tokio::test(flavor = "multi_thread")]
#[ignore = "needs the released binary"]
async fn the_agents_first() {
    upgrade_and_go_back([Part::Agents, Part::Operator]).await;
}

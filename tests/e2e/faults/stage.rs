//! The processes under test and the servers around them. Each daemon reaches the API server by a proxy of its own.

use std::{cell::RefCell, collections::BTreeMap, path::Path, process::Command};

use kubecast_actors::testing::{ApiServer, Proxy};
use tokio::sync::Mutex;

use super::{
    model::{self, firewall::Editions},
    tenure::Tenures,
};
use crate::{
    agent::{
        wire::Wire,
        world::{NAMESPACE, Node, World},
    },
    bgp::site::install_calico,
    ovn::central::Central,
    rmd::double::{Double, Setup},
    support::{Daemon, KUBECAST, Kubectl, netns::Netns},
    upf::cluster::install_attachment_crd,
};

pub const LEASE_SECONDS: u64 = 5;
/// The replica and the agent at this index are never killed, so that a leak has time to show.
pub const ELDER: usize = 0;
pub const MORTAL: usize = 1;
/// The nodes that have a kernel, an agent and an RMD.
pub const HOSTS: [&str; 2] = ["host0", "host1"];

/// Watches of these kinds go straight to etcd, and so feel a compaction.
const UNCACHED: &str = "--watch-cache-sizes=pods#0,nodes#0,configmaps#0,deployments.apps#0";

/// A fault holds the lock on what it breaks, so that faults overlap but never undo each other.
pub struct Stage {
    pub replicas: [Replica; 2],
    pub hosts: [Host; 2],
    pub ovn: Mutex<Central>,
    pub server: ApiServer,
    pub api_server_turn: Mutex<()>,
    pub etcd_turn: Mutex<()>,
    /// How often etcd has been restored. The user holds this while writing, and so learns of a restore first.
    pub restores: Mutex<usize>,
    pub tenures: RefCell<Tenures>,
    pub editions: RefCell<Editions>,
    /// How many answers of each status the daemons got.
    pub answers: RefCell<BTreeMap<u16, usize>>,
    /// The logs of killed daemons.
    pub old_logs: RefCell<Vec<(String, String)>>,
}

pub struct Replica {
    pub daemon: Mutex<Daemon>,
    pub proxy: Proxy,
    arguments: Vec<String>,
}

pub struct Host {
    pub agent: Mutex<Daemon>,
    pub proxy: Proxy,
    pub node: Node,
    pub eth1: Wire,
    pub rmd: Double,
}

impl Stage {
    /// `None` without root or OVN.
    pub async fn start() -> Option<Self> {
        Netns::new()?;
        let ovn = Central::start()?;
        let server = ApiServer::start_with(&[UNCACHED]).await;
        let kubectl = Kubectl::new(&server);
        install_attachment_crd(&server).await;
        install_calico(&server).await;
        kubectl.install_crds("firewall,ovn,upf,bgp,rmd").await;

        let arguments = format!(
            "--controllers=firewall,ovn,upf,bgp,rmd --namespace={NAMESPACE} --shards=2 \
             --lease-seconds={LEASE_SECONDS} --ovn-nb={} {}",
            ovn.address(),
            model::operator_flags()
        );
        let arguments = Vec::from_iter(arguments.split(' '));
        let account = Daemon::account(&server, "operator", &arguments).await;
        let replicas =
            [Replica::start(&account, &arguments).await, Replica::start(&account, &arguments).await];
        let world = World { server, kubectl };
        let hosts = [Host::start(&world, HOSTS[0]).await, Host::start(&world, HOSTS[1]).await];
        let (api_server_turn, etcd_turn, restores, tenures, editions, answers, old_logs) = Default::default();
        let (ovn, server) = (ovn.into(), world.server);
        Some(Self {
            replicas,
            hosts,
            ovn,
            server,
            api_server_turn,
            etcd_turn,
            restores,
            tenures,
            editions,
            answers,
            old_logs,
        })
    }

    /// The replicas' and then the agents'.
    pub fn proxies(&self) -> Vec<&Proxy> {
        self.replicas.iter().map(|it| &it.proxy).chain(self.hosts.iter().map(|it| &it.proxy)).collect()
    }

    /// Takes note of what has passed through the proxies.
    pub fn read_proxies(&self) {
        for (index, proxy) in self.proxies().into_iter().enumerate() {
            for request in proxy.take_finished_requests() {
                self.tenures.borrow_mut().note_request(index, &request);
                self.editions.borrow_mut().note_request(&request);
                request.code.inspect(|code| *self.answers.borrow_mut().entry(*code).or_default() += 1);
            }
        }
    }

    /// The name and log of every daemon there has been. No fault may be under way.
    pub fn logs(&self) -> Vec<(String, String)> {
        let replicas = self.replicas.iter().enumerate().map(|(index, it)| (replica_name(index), &it.daemon));
        let agents = self.hosts.iter().map(|host| (host.node.name.clone(), &host.agent));
        let present = replicas.chain(agents).filter_map(|(name, it)| Some((name, it.try_lock().ok()?.log())));
        self.old_logs.borrow().iter().cloned().chain(present).collect()
    }
}

pub fn replica_name(index: usize) -> String {
    format!("replica{index}")
}

impl Replica {
    async fn start(account: &Path, arguments: &[&str]) -> Self {
        let proxy = Proxy::for_kubeconfig(account).await;
        let arguments = Vec::from_iter(arguments.iter().map(|it| it.to_string()));
        Self { daemon: operator(&proxy, &arguments).into(), proxy, arguments }
    }

    pub fn successor(&self) -> Daemon {
        operator(&self.proxy, &self.arguments)
    }
}

fn operator(proxy: &Proxy, arguments: &[String]) -> Daemon {
    let mut command = Command::new(KUBECAST);
    // At this level the runtime logs each run.
    command.env_clear().env("KUBECONFIG", proxy.kubeconfig()).env("RUST_LOG", "info,kubecast_actors=debug");
    command.arg("operator").args(Daemon::FREE_PORTS).args(arguments).envs([Daemon::FREE_AGENT_PORT]);
    Daemon::spawn(command)
}

impl Host {
    async fn start(world: &World, name: &str) -> Self {
        let mut node = world.node(name).await;
        let proxy = Proxy::for_kubeconfig(&node.kubeconfig).await;
        (node.kubeconfig, node.relay) = (proxy.kubeconfig(), Some(node.namespace.relay(proxy.port())));
        let (eth1, rmd) = (Wire::new(&node.namespace, "eth1", 2, ""), Double::start(Setup::default()));
        Self { agent: agent(&node).into(), proxy, node, eth1, rmd }
    }

    pub fn successor(&self) -> Daemon {
        agent(&self.node)
    }
}

fn agent(node: &Node) -> Daemon {
    node.agent(&["--event-rate=10"])
}

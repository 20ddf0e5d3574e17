//! The processes under test and the servers around them. Each daemon reaches the API server by a proxy of its own.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    net::{SocketAddr, TcpListener},
    process::Command,
};

use kubecast_actors::testing::{ApiServer, Proxy};
use tokio::sync::{Mutex, RwLock};

use super::{
    api::{Api, TENANT},
    clock::Clock,
    host::Host,
    model::{self, firewall::Editions},
    pass::Pass,
    tenure::Tenures,
};
use crate::{
    agent::world::{NAMESPACE, World},
    bgp::site::install_calico,
    ovn::central::Central,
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
    pub api: Api,
    /// A backup has no half-done deletion or rotation in it, and a restore undoes none.
    pub backup_turn: RwLock<()>,
    pub api_server_turn: Mutex<()>,
    pub etcd_turn: Mutex<()>,
    /// How often the user's objects were changed wholesale. The user holds this while writing, and so learns of a
    /// restore first.
    pub upheavals: Mutex<usize>,
    pub tenures: RefCell<Tenures>,
    pub editions: RefCell<Editions>,
    /// How many answers of each status the daemons got.
    pub answers: RefCell<BTreeMap<u16, usize>>,
    /// The logs of killed daemons.
    pub old_logs: RefCell<Vec<(String, String)>>,
}

pub struct Replica {
    pub daemon: Mutex<Daemon>,
    pub pass: Pass,
    pub clock: Clock,
    /// Where it serves nfn-agents, in each of its lives.
    service: SocketAddr,
    arguments: Vec<String>,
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
        server.namespace(TENANT).await;
        let replicas =
            [Replica::start(&server, 0, &arguments).await, Replica::start(&server, 1, &arguments).await];
        let services = replicas.each_ref().map(|replica| replica.service);
        let world = World { server, kubectl };
        let hosts =
            [Host::start(&world, HOSTS[0], services).await, Host::start(&world, HOSTS[1], services).await];
        let (backup_turn, api_server_turn, etcd_turn, upheavals, tenures, editions, answers, old_logs) =
            Default::default();
        let (ovn, server) = (ovn.into(), world.server);
        Some(Self {
            replicas,
            hosts,
            ovn,
            api: Api::new(&server),
            server,
            backup_turn,
            api_server_turn,
            etcd_turn,
            upheavals,
            tenures,
            editions,
            answers,
            old_logs,
        })
    }

    /// The replicas' and then the agents'.
    pub fn passes(&self) -> Vec<&Pass> {
        self.replicas.iter().map(|it| &it.pass).chain(self.hosts.iter().map(|it| &it.pass)).collect()
    }

    pub fn proxies(&self) -> Vec<&Proxy> {
        self.passes().into_iter().map(|pass| &pass.proxy).collect()
    }

    pub fn clocks(&self) -> Vec<&Clock> {
        self.replicas.iter().map(|it| &it.clock).chain(self.hosts.iter().map(|it| &it.clock)).collect()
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

    /// How often an agent has said that it holds back a change.
    pub fn rollbacks(&self) -> usize {
        self.logs().iter().map(|(_, log)| log.matches("is held back").count()).sum()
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
    async fn start(server: &ApiServer, index: usize, arguments: &[&str]) -> Self {
        let name = replica_name(index);
        Daemon::account(server, &name, arguments).await;
        let (pass, clock) = (Pass::new(server, &name, [127, 0, 0, 1].into()).await, Clock::new());
        // On an address of its own, no outgoing connection takes the port while the replica is down.
        let service = TcpListener::bind(format!("127.2.0.{}:0", index + 1)).unwrap().local_addr().unwrap();
        let arguments = Vec::from_iter(arguments.iter().map(|it| it.to_string()));
        Self { daemon: operator(&pass, &clock, service, &arguments).into(), pass, clock, service, arguments }
    }

    pub fn successor(&self) -> Daemon {
        operator(&self.pass, &self.clock, self.service, &self.arguments)
    }
}

fn operator(pass: &Pass, clock: &Clock, service: SocketAddr, arguments: &[String]) -> Daemon {
    let mut command = Command::new(KUBECAST);
    // At this level the runtime logs each run.
    command.env_clear().env("KUBECONFIG", pass.kubeconfig()).env("RUST_LOG", "info,kubecast_actors=debug");
    command
        .arg("operator")
        .args(Daemon::FREE_PORTS)
        .args(arguments)
        .envs(clock.variables())
        .envs([Daemon::ONE_ARENA]);
    command.arg(format!("--ovn-agent-bind-address={service}"));
    Daemon::spawn(command)
}

//! An API server, and nodes whose agents run with nothing but their four capabilities and their own role.

use std::{
    io::Write,
    net::TcpStream,
    path::{Path, PathBuf},
    process::Command,
};

use kube::{
    Api,
    api::{Patch, PatchParams},
};
use kubecast::firewall::{
    api::{Enforcement, InterfaceStatus, NodeState},
    kernel::{Pins, Snapshot},
};
use kubecast_actors::testing::{ApiServer, eventually, until};
use serde_json::{Value, json};

use super::wire::Wire;
use crate::support::{
    self, Daemon, KUBECAST, Kubectl, Output,
    netns::{Netns, Relay},
};

pub const API_VERSION: &str = "ingressnodefirewall.openshift.io/v1alpha1";
pub const NAMESPACE: &str = "default";
/// The name of a node that was made with no cluster.
pub const ALONE: &str = "alone";
pub const PIN_DIR: &str = "/sys/fs/bpf/kubecast";

pub struct World {
    pub server: ApiServer,
    pub kubectl: Kubectl,
}

impl World {
    /// A cluster with the CRDs in a folder, or else ours. `None` if there can be no nodes.
    pub async fn start(crds: Option<&Path>) -> Option<Self> {
        Netns::new()?;
        let server = ApiServer::start().await;
        let kubectl = Kubectl::new(&server);
        match crds {
            Some(folder) => kubectl.install_crds_from(folder).await,
            None => kubectl.install_crds("firewall").await,
        }
        Some(Self { server, kubectl })
    }

    /// With a new client. Its connections end with the runtime that opened them, so tests cannot share one.
    pub fn states(&self) -> Api<NodeState> {
        Api::namespaced(self.server.client(), NAMESPACE)
    }

    pub async fn operator(&self) -> Daemon {
        self.operator_with(&[]).await
    }

    pub async fn operator_with(&self, flags: &[&str]) -> Daemon {
        let arguments = [&["--namespace", NAMESPACE], flags].concat();
        let operator =
            Daemon::operator(&Daemon::account(&self.server, "operator", &arguments).await, &arguments);
        operator.ready().await;
        operator
    }

    /// A node with one interface, `eth0` on subnet 1, and no agent yet.
    pub async fn node(&self, name: &str) -> Node {
        let labels = json!({"kubernetes.io/hostname": name});
        self.apply(
            &json!({"apiVersion": "v1", "kind": "Node", "metadata": {"name": name, "labels": labels}}),
        )
        .await;
        let account = format!("--print-rbac={NAMESPACE}/{name}");
        let role =
            support::kubecast(&["agent", "--node-name", name, "--namespace", NAMESPACE, &account]).await;
        let node = Node::alone().unwrap();
        Node {
            name: name.into(),
            kubeconfig: self.server.account_from(name, &role.json()).await,
            states: Some(self.states()),
            relay: Some(node.namespace.relay(self.server.port())),
            ..node
        }
    }

    pub async fn apply(&self, object: &Value) {
        self.kubectl.feed(&["apply", "--server-side", "-f", "-"], &object.to_string()).await.ok();
    }

    /// Runs kubectl with space-separated arguments. It must succeed.
    pub async fn kubectl(&self, arguments: &str) -> String {
        self.kubectl.run(&arguments.split(' ').collect::<Vec<_>>()).await.ok()
    }

    /// Applies a policy, and returns when `kubectl wait` says that it is in force.
    pub async fn enforce(&self, policy: &Value) {
        self.apply(policy).await;
        let name = policy["metadata"]["name"].as_str().unwrap();
        self.kubectl(&format!("wait --for=condition=Enforced --timeout=90s ingressnodefirewall/{name}"))
            .await;
    }
}

pub struct Node {
    pub name: String,
    pub namespace: Netns,
    pub eth0: Wire,
    pub kubeconfig: PathBuf,
    states: Option<Api<NodeState>>,
    pub binary: String,
    /// Where its agents save their rules.
    pub disk: tempfile::TempDir,
    /// What its programs are granted, as `setpriv` spells it.
    pub capabilities: &'static str,
    /// Its only way to the API server.
    pub relay: Option<Relay>,
}

impl Node {
    /// A node whose API server is a closed port. `None` if there can be no nodes.
    pub fn alone() -> Option<Self> {
        let (namespace, disk) = (Netns::new()?, tempfile::tempdir().unwrap());
        let kubeconfig = disk.path().join("kubeconfig");
        let closed = json!({"apiVersion": "v1", "kind": "Config", "current-context": "closed",
            "clusters": [{"name": "closed", "cluster": {"server": "http://127.0.0.1:1"}}],
            "contexts": [{"name": "closed", "context": {"cluster": "closed"}}]});
        std::fs::write(&kubeconfig, closed.to_string()).unwrap();
        Some(Self {
            name: ALONE.into(),
            eth0: Wire::new(&namespace, "eth0", 1, ""),
            namespace,
            kubeconfig,
            states: None,
            binary: KUBECAST.into(),
            disk,
            capabilities: "+bpf,+net_admin,+perfmon,+sys_resource",
            relay: None,
        })
    }

    fn states(&self) -> &Api<NodeState> {
        self.states.as_ref().expect("the node has no cluster")
    }

    pub fn ifindex(&self, name: &str) -> u32 {
        self.namespace.ip(&format!("link show {name}")).split_once(':').unwrap().0.parse().unwrap()
    }

    /// A program inside the node, as confined as in the agent's pod.
    pub fn confined(&self, program: &str) -> Command {
        let mut command = self.namespace.command("setpriv");
        command.args([
            &format!("--bounding-set=-all,{}", self.capabilities),
            "--inh-caps=-all",
            "--no-new-privs",
            program,
        ]);
        command
            .env_clear()
            .envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
        command.env("KUBECAST_STATE_DIR", self.disk.path());
        command
    }

    pub fn agent_command(&self, arguments: &[&str]) -> Command {
        let mut command = self.confined(&self.binary);
        command.env("KUBECONFIG", &self.kubeconfig).env("NODE_NAME", &self.name).env("NAMESPACE", NAMESPACE);
        command.arg("agent").args(Daemon::FREE_PORTS).args(arguments);
        command
    }

    pub fn agent(&self, arguments: &[&str]) -> Daemon {
        Daemon::spawn(self.agent_command(arguments))
    }

    /// Starts an agent under a limit, as `prlimit` spells it.
    pub fn limited_agent(&self, limit: &str, arguments: &[&str]) -> Daemon {
        let (agent, mut command) = (self.agent_command(arguments), Command::new("prlimit"));
        command.arg(limit).arg(agent.get_program()).args(agent.get_args());
        command.envs(agent.get_envs().filter_map(|(name, value)| Some((name, value?))));
        Daemon::spawn(command)
    }

    /// Starts an agent and waits until it has put its own table and programs in place.
    pub async fn synced_agent(&self, arguments: &[&str]) -> Daemon {
        let agent = self.agent(arguments);
        until("the agent has synced", async || agent.log().contains("enforcing on")).await;
        agent
    }

    /// `kubecast firewall ARGUMENTS`, with no way to reach the API server.
    pub fn firewall_command(&self, arguments: &str) -> Command {
        let mut command = self.confined(&self.binary);
        command.arg("firewall").args(arguments.split(' '));
        command
    }

    pub async fn firewall(&self, arguments: &str) -> Output {
        support::run(self.firewall_command(arguments), "").await
    }

    /// Writes the NodeState as an operator would: the same entries for each interface.
    pub async fn set_rules(&self, interfaces: &[&str], entries: &Value) {
        let rules: serde_json::Map<_, _> =
            interfaces.iter().map(|name| (name.to_string(), entries.clone())).collect();
        let state = json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewallNodeState",
            "metadata": {"name": self.name}, "spec": {"interfaceIngressRules": rules}});
        self.states().patch(&self.name, &PatchParams::apply("test"), &Patch::Apply(state)).await.unwrap();
    }

    pub async fn state(&self) -> Option<NodeState> {
        self.states().get_opt(&self.name).await.unwrap()
    }

    /// Waits until the agent's report in the NodeState satisfies a condition.
    pub async fn reports(&self, what: &str, holds: impl Fn(&Enforcement) -> bool) -> Enforcement {
        let report =
            async || self.states().get_opt(&self.name).await.unwrap()?.status?.enforcement.filter(&holds);
        eventually(&format!("{} reports {what}", self.name), report).await
    }

    /// Waits until an interface is reported as enforced, or as not.
    pub async fn interface(&self, name: &str, enforced: bool) -> InterfaceStatus {
        let find = |report: &Enforcement| {
            report.interfaces.iter().find(|it| it.name == name && it.enforced == enforced).cloned()
        };
        find(&self.reports(&format!("{name} enforced: {enforced}"), |report| find(report).is_some()).await)
            .unwrap()
    }

    pub fn saved_rules(&self) -> PathBuf {
        self.disk.path().join("rules.json")
    }

    pub fn snapshot(&self) -> Snapshot {
        self.namespace.run(|| Snapshot::read(&Pins::new(PIN_DIR))).unwrap()
    }

    /// The names of the pins in `links` or `maps`.
    pub fn pins(&self, folder: &str) -> Vec<String> {
        let list = || std::fs::read_dir(Path::new(PIN_DIR).join(folder)).unwrap();
        let mut names: Vec<_> = self
            .namespace
            .run(|| list().map(|pin| pin.unwrap().file_name().into_string().unwrap()).collect());
        names.sort();
        names
    }

    /// The whole answer of one of the agent's servers.
    pub async fn get(&self, agent: &Daemon, server: &str, path: &str) -> String {
        let address = agent.address(server).await;
        let mut stream = self.namespace.run(|| TcpStream::connect(address)).unwrap();
        write!(stream, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
        std::io::read_to_string(stream).unwrap()
    }

    /// The value of a series, given exactly as the agent prints it.
    pub async fn metric(&self, agent: &Daemon, series: &str) -> Option<u64> {
        let text = self.get(agent, "metrics", "/metrics").await;
        text.lines().find_map(|line| line.strip_prefix(series)?.strip_prefix(' ')?.parse().ok())
    }
}

/// A rule for a protocol with ports.
pub fn rule(order: u32, action: &str, protocol: &str, ports: impl Into<Value>) -> Value {
    let config = json!({"protocol": protocol, protocol.to_lowercase(): {"ports": ports.into()}});
    json!({"order": order, "action": action, "protocolConfig": config})
}

/// Entries that apply rules to every source.
pub fn from_anywhere(rules: &[Value]) -> Value {
    json!([{"sourceCIDRs": ["0.0.0.0/0"], "rules": rules}])
}

/// A policy for `eth0` of one node.
pub fn policy(name: &str, node: &Node, entries: Value) -> Value {
    let selector = json!({"matchLabels": {"kubernetes.io/hostname": node.name}});
    json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewall", "metadata": {"name": name},
        "spec": {"nodeSelector": selector, "interfaces": ["eth0"], "ingress": entries}})
}

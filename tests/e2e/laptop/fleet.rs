//! Real agents whose pods are in a namespace of the test's own, and a laptop that has only a kubeconfig.

use std::{net::UdpSocket, process::Command, sync::Arc};

use kubecast_actors::testing::until;
use serde_json::{Value, json};
use tempfile::NamedTempFile;

use super::exec::{Exec, Pods};
use crate::{
    agent::world::{Node, World},
    support::{self, Daemon, KUBECAST, Output},
};

pub struct Fleet {
    namespace: &'static str,
    pub nodes: Vec<Arc<Node>>,
    pub agents: Vec<Daemon>,
    pub exec: Arc<Exec>,
    kubeconfig: NamedTempFile,
}

impl Fleet {
    /// Nodes named `NAME-1` and so on. The policy `NAME` drops UDP 53 and 9 there, and `NAME-trial` would drop 123.
    pub async fn start(world: &World, name: &'static str, size: usize) -> Self {
        Self::beside(Pods::new(), world, name, size).await
    }

    /// The same, with further pods that run something else. The caller creates their objects.
    pub async fn beside(mut pods: Pods, world: &World, name: &'static str, size: usize) -> Self {
        create_namespace(world, name).await;
        let (mut nodes, mut agents) = (Vec::new(), Vec::new());
        for number in 1..=size {
            let node = Arc::new(world.node(&format!("{name}-{number}")).await);
            world.kubectl(&format!("label node {} fleet={name}", node.name)).await;
            agents.push(node.agent(&[]));
            create_pod(world, name, &node.name, ready()).await;
            nodes.push(node.clone());
            pods.insert(node.name.clone(), Box::new(move || node.confined(KUBECAST)));
        }
        let deny = |name, port| json!({"name": name, "action": "Deny", "protocols": [{"udp": {"destinationPort": {"number": port}}}]});
        let policies = [
            (name.to_owned(), "Enforce", "Enforced", vec![deny("dns", 53), deny("discard", 9)]),
            (format!("{name}-trial"), "Audit", "Auditing", vec![deny("ntp", 123)]),
        ];
        for (policy, mode, condition, rules) in policies {
            let subject = json!({"nodes": {"matchLabels": {"fleet": name}}, "interfaces": ["eth0"]});
            let spec = json!({"mode": mode, "subject": subject, "ingress": rules});
            let object = json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy",
                "metadata": {"name": policy}, "spec": spec});
            world.apply(&object).await;
            world.kubectl(&format!("wait --for=condition={condition} --timeout=90s nfp/{policy}")).await;
        }

        let (exec, url) = Exec::serve(world.server.client(), pods).await;
        let kubeconfig = NamedTempFile::new().unwrap();
        let config = json!({"apiVersion": "v1", "kind": "Config", "current-context": "it",
            "clusters": [{"name": "it", "cluster": {"server": url}}],
            "contexts": [{"name": "it", "context": {"cluster": "it"}}]});
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        Self { namespace: name, nodes, agents, exec, kubeconfig }
    }

    /// `kubecast firewall ARGUMENTS` on the laptop.
    pub fn command(&self, arguments: &str) -> Command {
        let mut command = Command::new(KUBECAST);
        command.env_clear().env("KUBECONFIG", self.kubeconfig.path());
        command.arg("firewall").args(arguments.split(' ')).args(["--namespace", self.namespace]);
        command
    }

    pub async fn firewall(&self, arguments: &str) -> Output {
        support::run(self.command(arguments), "").await
    }
}

pub async fn create_namespace(world: &World, name: &str) {
    world.kubectl(&format!("create namespace {name}")).await;
    world.kubectl(&format!("create serviceaccount default -n {name}")).await;
}

pub fn ready() -> Value {
    json!({"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]})
}

/// An agent's pod, named after its node.
pub async fn create_pod(world: &World, namespace: &str, node: &str, status: Value) {
    let labels = json!({"app.kubernetes.io/name": "kubecast", "app.kubernetes.io/component": "agent"});
    let pod = json!({"apiVersion": "v1", "kind": "Pod",
        "metadata": {"name": node, "namespace": namespace, "labels": labels},
        "spec": {"nodeName": node, "containers": [{"name": "agent", "image": "kubecast"}]}});
    world.apply(&pod).await;
    let patch = json!({ "status": status });
    world
        .kubectl(&format!("patch pod {node} -n {namespace} --subresource=status --type=merge -p {patch}"))
        .await;
}

/// Sends a node datagrams from its peer.
pub fn send(node: &Node, port: u16, count: usize) {
    let socket = node.eth0.peer.run(|| UdpSocket::bind((node.eth0.host(2, false), 0))).unwrap();
    for _ in 0..count {
        socket.send_to(b"?", (node.eth0.host(1, false), port)).unwrap();
    }
}

pub async fn says(daemon: &Daemon, text: &str) {
    until(&format!("it says {text:?}"), async || daemon.log().contains(text)).await;
}

/// The whole lines of JSON that it has printed.
pub fn printed(daemon: &Daemon) -> Vec<Value> {
    let text = daemon.stdout();
    text.split_inclusive('\n').filter(|line| line.ends_with('\n')).map(|line| line.parse().unwrap()).collect()
}

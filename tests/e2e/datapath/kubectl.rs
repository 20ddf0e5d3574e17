//! The whole path inside an emulated machine: kubectl, the agent and its kernel. The cluster is on the host.

use std::process::Command;

use super::gear::take_nic;
use crate::{
    agent::{
        wire::Probe::{Tcp, Udp},
        world::{Node, from_anywhere, policy, rule},
    },
    support, vm,
};

#[tokio::test]
#[ignore = "needs the emulated machine"]
async fn a_policy_applied_with_kubectl_drops_real_packets() {
    let mut node = Node::alone().unwrap();
    take_nic(vm::CLUSTER_NIC, &node.namespace, "cluster");
    node.namespace.ip("link set cluster up");
    node.namespace.address("cluster", vm::GUEST_ADDRESS);
    node.kubeconfig = std::env::var(vm::AGENT_KUBECONFIG).unwrap().into();
    let kubectl = |arguments: &str| -> Command {
        let mut kubectl = node.namespace.command("kubectl");
        kubectl.env("KUBECONFIG", std::env::var(vm::ADMIN_KUBECONFIG).unwrap()).args(arguments.split(' '));
        kubectl
    };
    let _agent = node.agent(&[]);
    assert!(node.eth0.passes(Tcp(8080)));

    let policy = policy("web", &node, from_anywhere(&[rule(1, "Deny", "TCP", 8080)]));
    support::run(kubectl("apply --validate=false -f -"), &policy.to_string()).await.ok();
    support::run(kubectl("wait --for=condition=Enforced --timeout=300s ingressnodefirewall/web"), "")
        .await
        .ok();
    assert_eq!([Tcp(8080), Tcp(8081), Udp(8080)].map(|probe| node.eth0.passes(probe)), [false, true, true]);
}

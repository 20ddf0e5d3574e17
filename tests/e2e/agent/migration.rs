//! What is left on a node by upstream's daemon, and by kubecast when its namespace goes.

use std::{fs, path::Path};

use kubecast_actors::testing::until;
use serde_json::json;

use super::{
    cluster,
    interfaces::deny_dns,
    recovery::{has_event, saved},
    wire::Probe::Udp,
    world::{API_VERSION, World, from_anywhere, policy, rule},
};
use crate::support::Daemon;

#[tokio::test]
async fn a_program_that_upstream_left_is_reported_until_the_command_removes_it() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("inherited").await;
    // A killed agent on XDP stands in for upstream's daemon, with its link where that one pins it.
    let theirs = node.agent(&["--hook=xdp", "--pin-dir=/sys/fs/bpf/other"]);
    world.enforce(&policy("inherited", &node, deny_dns())).await;
    drop(theirs);
    let link = format!("/sys/fs/bpf/other/links/{}-xdp", node.ifindex("eth0"));
    let folder = Path::new("/sys/fs/bpf/xdp_ingress_node_firewall_process");
    node.namespace
        .run(|| fs::create_dir(folder).and_then(|()| fs::rename(link, folder.join("eth0_link"))))
        .unwrap();

    let _agent = node.synced_agent(&[]).await;
    world.enforce(&policy("inherited", &node, from_anywhere(&[rule(1, "Deny", "UDP", 54)]))).await;
    let condition = async || {
        world
            .kubectl(
                "get ingressnodefirewall/inherited -o jsonpath={.status.conditions[0]['reason','message']}",
            )
            .await
    };
    until("the policy tells of it", async || condition().await.starts_with("UpstreamAttached")).await;
    let command = "`kubecast firewall detach --upstream`";
    assert!(condition().await.contains("filters on inherited;") && condition().await.contains(command));
    assert!(node.firewall("status").await.ok().contains("also filters on eth0;"));
    let events = "get events -o name --field-selector=reason=UpstreamAttached,involvedObject.name=inherited";
    until("the Node has an Event", async || !world.kubectl(events).await.is_empty()).await;
    node.eth0.until(Udp(53), false).await;

    node.firewall("detach --upstream").await.ok();
    node.eth0.until(Udp(53), true).await;
    node.eth0.until(Udp(54), false).await;
    until("the policy is plainly enforced", async || condition().await.starts_with("Installed")).await;
}

/// The server has no namespace controller, so the test stops the daemons as that would.
#[tokio::test]
async fn daemons_that_stop_with_their_namespace_leave_no_rules_and_no_finalizers() {
    let Some(world) = World::start(None).await else { return };
    world.kubectl("create namespace doomed").await;
    let mut node = world.node("doomed").await;
    node.kubeconfig = world.server.kubeconfig().to_owned();
    let flags = ["--namespace=doomed"];
    let operator = Daemon::operator(&node.kubeconfig, &flags);
    let metadata = json!({"name": "ingressnodefirewallconfig", "namespace": "doomed"});
    world.apply(&json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewallConfig", "metadata": metadata, "spec": {}})).await;
    let agent = node.agent(&flags);
    world.enforce(&policy("doomed", &node, deny_dns())).await;
    let finalizers = async || {
        let kinds = "ingressnodefirewallconfigs,ingressnodefirewallnodestates";
        let listed = world.kubectl(&format!("-n doomed get {kinds} -o jsonpath={{..finalizers[*]}}")).await;
        listed.split_whitespace().count()
    };
    until("both have their finalizer", async || finalizers().await == 2).await;

    agent.terminate().await;
    node.eth0.until(Udp(53), false).await;
    let agent = node.synced_agent(&flags).await;
    world.kubectl("delete namespace doomed --wait=false").await;
    agent.terminate().await;
    node.eth0.until(Udp(53), true).await;
    assert_eq!((saved(&node), node.pins("maps"), finalizers().await), (None, Vec::new(), 1));
    has_event(&world, "doomed", "RulesRemoved").await;
    operator.terminate().await;
    assert_eq!(finalizers().await, 0);
}

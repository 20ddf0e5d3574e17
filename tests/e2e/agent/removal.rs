//! Rules leave a node only when no policy selects it, or on an uninstall.

use kubecast::firewall::{api::TEARDOWN_FINALIZER, wire::provenance::ANNOTATION};
use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{
    cluster,
    interfaces::{assert_filtered, deny_dns},
    recovery::{has_event, has_reason, protected, saved},
    wire::Probe::Udp,
    world::{API_VERSION, Node, World, from_anywhere, policy, rule},
};
use crate::support::Daemon;

/// A node that enforces a policy with its own name, in a cluster whose operator is down.
async fn abandoned(world: &World, name: &str) -> (Node, Daemon) {
    let node = world.node(name).await;
    world.apply(&policy(name, &node, deny_dns())).await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.synced_agent(&[]).await;
    node.interface("eth0", true).await;
    (node, agent)
}

async fn delete_node_state(world: &World, node: &Node) {
    world.kubectl(&format!("delete ingressnodefirewallnodestate/{} --timeout=90s", node.name)).await;
}

async fn is_opened(world: &World, node: &Node) {
    node.eth0.until(Udp(53), true).await;
    assert_eq!(saved(node), None);
    has_event(world, &node.name, "RulesRemoved").await;
}

fn config(node_selector: Value) -> Value {
    json!({"apiVersion": API_VERSION, "kind": "IngressNodeFirewallConfig",
        "metadata": {"name": "ingressnodefirewallconfig", "finalizers": [TEARDOWN_FINALIZER]},
        "spec": {"nodeSelector": node_selector}})
}

#[tokio::test]
async fn a_deleted_node_state_is_replaced_with_no_open_moment() {
    let Some(world) = cluster::operated().await else { return };
    let (node, _agent) = protected(&world, "replaced").await;
    let uid = async || node.state().await.and_then(|state| state.metadata.uid);
    let (before, stream) = (uid().await, node.eth0.stream(53, 54));
    world.kubectl("delete ingressnodefirewallnodestate/replaced --wait=false").await;
    until("there is a new one", async || ![&None, &before].contains(&&uid().await)).await;
    node.interface("eth0", true).await;
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn rules_outlast_their_node_state_and_leave_with_the_last_policy() {
    let Some(world) = cluster::unoperated().await else { return };
    let (node, agent) = abandoned(&world, "orphaned").await;
    let stream = node.eth0.stream(53, 54);
    delete_node_state(&world, &node).await;
    has_event(&world, "orphaned", "RulesKept").await;
    drop(agent);
    let agent = node.agent(&[]);
    until("the next agent keeps them too", async || agent.log().contains("policy orphaned selects")).await;
    stream.flows().await;
    stream.end();
    assert!(saved(&node).is_some());

    world.kubectl("delete ingressnodefirewall/orphaned").await;
    is_opened(&world, &node).await;
}

#[tokio::test]
async fn rules_outlast_the_node_object() {
    let Some(world) = cluster::operated().await else { return };
    let (node, _agent) = protected(&world, "unregistered").await;
    let stream = node.eth0.stream(53, 54);
    world.kubectl("delete node/unregistered").await;
    has_event(&world, "unregistered", "RulesKept").await;
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn rules_that_name_no_policy_outlast_the_node_object() {
    let Some(world) = cluster::unoperated().await else { return };
    let (node, _agent) = abandoned(&world, "unsigned").await;
    world.kubectl("delete node/unsigned").await;
    delete_node_state(&world, &node).await;
    assert_filtered(&node.eth0);
    has_event(&world, "unsigned", "RulesKept").await;
}

#[tokio::test]
async fn rules_outlast_the_node_states_definition() {
    let Some(world) = World::start(None).await else { return };
    let (node, _agent) = abandoned(&world, "undefined").await;
    let stream = node.eth0.stream(53, 54);
    world
        .kubectl("delete crd/ingressnodefirewallnodestates.ingressnodefirewall.openshift.io --timeout=90s")
        .await;
    has_event(&world, "undefined", "RulesKept").await;
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn an_invalid_policy_keeps_its_rules_when_the_node_state_that_held_them_is_deleted() {
    let Some(world) = cluster::operated().await else { return };
    let (node, _agent) = protected(&world, "invalid").await;
    let stream = node.eth0.stream(53, 54);
    let mut entries = deny_dns();
    entries[0]["sourceCIDRs"] = json!(["nonsense"]);
    world.apply(&policy("invalid", &node, entries)).await;
    has_reason(&world, "invalid", "Invalid").await;
    world.kubectl("delete ingressnodefirewallnodestate/invalid --wait=false").await;
    node.reports("a refusal", |it| {
        it.message.as_ref().is_some_and(|it| it.contains("policy invalid keeps its last good rules"))
    })
    .await;
    world.enforce(&policy("invalid-other", &node, from_anywhere(&[rule(2, "Deny", "UDP", 55)]))).await;
    assert!(!node.eth0.passes(Udp(55)));
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn deleting_the_last_policy_while_the_agent_is_down_opens_the_node_when_it_returns() {
    let Some(world) = cluster::operated().await else { return };
    let (node, agent) = protected(&world, "absent").await;
    drop(agent);
    world.kubectl("delete ingressnodefirewall/absent").await;
    assert_filtered(&node.eth0);
    let _agent = node.agent(&[]);
    is_opened(&world, &node).await;
}

#[tokio::test]
async fn a_node_that_loses_its_label_is_opened() {
    let Some(world) = cluster::operated().await else { return };
    let (node, _agent) = protected(&world, "unlabelled").await;
    world.kubectl("label node/unlabelled kubernetes.io/hostname-").await;
    is_opened(&world, &node).await;
}

#[tokio::test]
async fn an_uninstall_opens_the_node_under_a_standing_policy() {
    let Some(world) = World::start(None).await else { return };
    world.apply(&config(json!({}))).await;
    let (node, _agent) = abandoned(&world, "uninstalled").await;
    world.kubectl("delete ingressnodefirewallconfig --all --wait=false").await;
    delete_node_state(&world, &node).await;
    is_opened(&world, &node).await;
}

#[tokio::test]
async fn a_node_that_the_config_leaves_out_is_opened_under_a_standing_policy() {
    let Some(world) = World::start(None).await else { return };
    let (node, _agent) = abandoned(&world, "left-out").await;
    world.apply(&config(json!({"firewall": "on"}))).await;
    delete_node_state(&world, &node).await;
    is_opened(&world, &node).await;
}

#[tokio::test]
async fn with_the_first_releases_role_only_deleting_the_last_policy_opens_the_node() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("old-role").await;
    world.kubectl("delete clusterrolebinding/old-role").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("old-role", &node, deny_dns())).await;
    let (uid, stream) = (node.state().await.unwrap().metadata.uid, node.eth0.stream(53, 54));
    world.kubectl("delete ingressnodefirewallnodestate/old-role --wait=false").await;
    until("there is a new one", async || node.state().await.is_some_and(|it| it.metadata.uid != uid)).await;
    node.interface("eth0", true).await;
    stream.flows().await;
    stream.end();

    world.kubectl("delete ingressnodefirewall/old-role").await;
    is_opened(&world, &node).await;
    assert!(agent.log().contains("is forbidden"), "{}", agent.log());
}

#[tokio::test]
async fn an_annotation_that_cannot_be_read_leaves_the_last_rules_and_is_reported() {
    let Some(world) = World::start(None).await else { return };
    let (operator, node) = (world.operator().await, world.node("annotated").await);
    let _agent = node.agent(&[]);
    let mut stateful = policy("annotated", &node, from_anywhere(&[rule(1, "Deny", "UDP", 53)]));
    stateful["spec"]["allowReplies"] = true.into();
    world.enforce(&stateful).await;
    drop(operator);

    let digest = node.snapshot().digest;
    let annotate = async |change: &str| {
        world
            .kubectl(&format!(
                "annotate --overwrite ingressnodefirewallnodestate/annotated {ANNOTATION}{change}"
            ))
            .await
    };
    for (change, reason) in
        [("={", "cannot be read"), ("-", "is gone"), (r#"={"version":2}"#, "cannot be read")]
    {
        annotate(change).await;
        let report =
            node.reports(reason, |it| it.message.as_ref().is_some_and(|it| it.contains(reason))).await;
        assert_eq!((&report.digest, &node.snapshot().digest), (&digest, &digest));
    }
    has_event(&world, "annotated", "NotEnforced").await;
}

#[tokio::test]
#[ignore = "needs the released binary"]
async fn with_the_released_operator_only_deleting_the_last_policy_opens_the_node() {
    let world = World::start(None).await.unwrap();
    let mut command = std::process::Command::new(crate::support::released_binary());
    command
        .env("KUBECONFIG", world.server.kubeconfig())
        .args(["operator", "--namespace=default"])
        .args(Daemon::FREE_PORTS);
    let _operator = Daemon::spawn(command);
    let (node, _agent) = protected(&world, "older").await;
    let stream = node.eth0.stream(53, 54);
    world.kubectl("delete ingressnodefirewallnodestate/older --wait=false").await;
    has_event(&world, "older", "RulesKept").await;
    stream.flows().await;
    stream.end();
    world.kubectl("delete ingressnodefirewall/older").await;
    is_opened(&world, &node).await;
}

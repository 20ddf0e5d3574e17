//! Policies become NodeStates, and agents' reports become the policies' status.

use std::net::Ipv4Addr;

use kube::ResourceExt;
use kubecast::firewall::{
    api::AGENT_FINALIZER,
    model::{MAX_CIDRS, NodeRules},
};
use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use super::world::{World, policy};

const FLAGS: [&str; 1] = ["--teardown-timeout=2"];

/// An operator, and the policy `web`, which selects the nodes `a` and `b` but not `c`. No agent has reported.
pub async fn with_web_policy() -> World {
    let mut world = World::start().await;
    world.start_operator(&FLAGS).await;
    let node = |(name, labels)| json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": name, "labels": labels } });
    let east = json!({ "zone": "east" });
    let mut items = Vec::from([("a", east.clone()), ("b", east), ("c", json!({}))].map(node));
    items.push(in_the_east(policy("web", &["10.0.0.0/24: 1 Deny TCP 81"])));
    world.apply(&json!({ "apiVersion": "v1", "kind": "List", "items": items }));
    world.await_status("web", "enforced on 0/2 nodes, Synchronized, False NoAgent").await;
    world
}

/// The same, with a second policy that selects all three nodes.
async fn with_bystander() -> World {
    let world = with_web_policy().await;
    world.apply(&policy("y-bystander", &["10.0.0.0/24: 3 Deny TCP 23"]));
    world.await_status("y-bystander", "enforced on 0/3 nodes, Synchronized, False NoAgent").await;
    world
}

/// The same, with an agent's finalizer on each NodeState.
async fn with_finalizers() -> World {
    let world = with_bystander().await;
    for node in ["a", "b", "c"] {
        world.patch(
            &format!("ingressnodefirewallnodestate/{node}"),
            json!({ "metadata": { "finalizers": [AGENT_FINALIZER] } }),
        );
    }
    world
}

fn in_the_east(mut policy: Value) -> Value {
    policy["spec"]["nodeSelector"] =
        json!({ "matchExpressions": [{ "key": "zone", "operator": "In", "values": ["east"] }] });
    policy
}

#[tokio::test(flavor = "multi_thread")]
async fn selectors_follow_nodes() {
    let mut world = World::start().await;
    world.start_operator(&FLAGS).await;
    world.node("a", json!({ "zone": "east" }));
    world.node("b", json!({ "zone": "west" }));
    world.apply(&in_the_east(policy("web", &["10.0.0.1/24 2001:DB8::1/64: 500 Deny TCP 80"])));
    let rules = ["eth0 10.0.0.0/24 2001:db8::/64: 500 Deny TCP 80"];
    world.await_rules("a", &rules).await;
    world.await_status("web", "enforced on 0/1 nodes, Synchronized, False NoAgent").await;
    assert!(world.state("b").await.is_none());
    let owner = &world.state("a").await.unwrap().metadata.owner_references.unwrap()[0];
    assert_eq!(
        (owner.kind.as_str(), owner.name.as_str(), owner.controller),
        ("IngressNodeFirewall", "web", None)
    );

    world.node("b", json!({ "zone": "east", "other": "label" }));
    world.node("c", json!({ "zone": "east" }));
    world.await_rules("b", &rules).await;
    world.await_rules("c", &rules).await;
    world.node("c", json!({}));
    world.await_no_state("c").await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn enforced_waits_for_every_kernel() {
    let world = with_web_policy().await;
    let waits =
        || world.kubectl_succeeds("wait --for=condition=Enforced --timeout=0 ingressnodefirewall/web");
    world.report("a", None).await;
    world.report("b", Some("no such interface")).await;
    let condition = world.await_status("web", "enforced on 1/2 nodes, Synchronized, False NodeFailed").await;
    assert_eq!(condition, "b: eth0: no such interface");
    assert!(world.kubectl("get ingressnodefirewalls").contains("enforced on 1/2 nodes"));
    assert!(!waits());

    world.report("b", None).await;
    world.kubectl("wait --for=condition=Enforced --timeout=90s ingressnodefirewall/web");

    world.patch(
        "ingressnodefirewall/web",
        json!({ "spec": in_the_east(policy("web", &["10.0.0.0/24: 1 Deny TCP 82"]))["spec"] }),
    );
    assert!(!waits(), "the kernels have the previous generation");
    world.await_status("web", "enforced on 0/2 nodes, Synchronized, False Pending").await;
    world.report("a", None).await;
    world.report("b", None).await;
    world.await_status("web", "enforced on 2/2 nodes, Synchronized, True Installed").await;
    assert!(waits());
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn audit_is_not_enforcement() {
    let world = with_web_policy().await;
    world.kubectl("annotate ingressnodefirewall/web kubecast.io/mode=audit");
    for node in ["a", "b"] {
        world.await_rules(node, &["eth0 10.0.0.0/24: "]).await;
        world.report(node, None).await;
    }
    world.kubectl("wait --for=condition=Auditing --timeout=90s ingressnodefirewall/web");
    world.await_status("web", "auditing on 2/2 nodes, Synchronized, False AuditMode").await;
    let explained = world.explain("--node a --src 10.0.0.9 --port 81");
    assert!(
        explained.starts_with("Allow") && explained.contains("(Deny TCP 81) of policy web would drop it"),
        "{explained}"
    );

    world.kubectl("annotate ingressnodefirewall/web kubecast.io/mode-");
    world.await_status("web", "enforced on 0/2 nodes, Synchronized, False Pending").await;
    let explained = world.explain("--node a --src 10.0.0.9 --port 81");
    assert!(
        explained.starts_with("Deny") && explained.contains("agent has not reported these rules"),
        "{explained}"
    );
    assert!(world.explain("--node c --src 10.0.0.9 --port 81").contains("no policy applies"));
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_conflict_costs_one_slot() {
    let world = with_web_policy().await;
    world.apply(&policy("x-rival", &["10.0.0.7/24: 1 Allow TCP 81, 2 Deny UDP 53"]));
    world.apply(&policy("y-bystander", &["10.0.0.0/24: 3 Deny TCP 23"]));
    world.await_rules("a", &["eth0 10.0.0.0/24: 1 Deny TCP 81, 2 Deny UDP 53, 3 Deny TCP 23"]).await;
    world.await_rules("b", &["eth0 10.0.0.0/24: 1 Deny TCP 81, 2 Deny UDP 53, 3 Deny TCP 23"]).await;
    world.report("a", None).await;
    world.report("b", None).await;
    let why = "10.0.0.0/24 on eth0: order 1 (Deny TCP 81) of web wins over order 1 (Allow TCP 81) of x-rival";
    assert!(
        world.await_status("x-rival", "enforced on 0/3 nodes, Error, False Conflict").await.contains(why)
    );
    world.await_status("web", "enforced on 2/2 nodes, Error, True Contested").await;
    world.await_status("y-bystander", "enforced on 2/3 nodes, Synchronized, False NoAgent").await;
    world.await_sync("a", "Error", Some(&format!("policy x-rival: {why}"))).await;
    world.await_event("Conflict", why).await;

    world.kubectl("delete ingressnodefirewall/x-rival");
    world.await_sync("a", "Synchronized", None).await;
    assert!(world.state("a").await.unwrap().status.unwrap().enforcement.is_some(), "the agent's part stays");
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_policy_freezes_the_nodes_that_it_was_on() {
    let world = with_bystander().await;
    let before = ["eth0 10.0.0.0/24: 1 Deny TCP 81, 3 Deny TCP 23"];
    world.await_rules("a", &before).await;
    let selector = |operator| json!({ "spec": { "nodeSelector": { "matchExpressions": [{ "key": "zone", "operator": operator }] } } });
    world.patch("ingressnodefirewall/web", selector("Exist"));
    let why = world.await_status("web", "enforced on 0/0 nodes, Error, False Invalid").await;
    assert!(why.starts_with("spec.nodeSelector.matchExpressions[0].operator"), "{why}");
    world.await_sync("a", "Error", Some(&format!("policy web: {why}"))).await;

    world.apply(&policy("y-bystander", &["10.0.0.0/24: 3 Deny TCP 24"]));
    world.await_status("y-bystander", "enforced on 0/3 nodes, Error, False Frozen").await;
    world.await_rules("c", &["eth0 10.0.0.0/24: 3 Deny TCP 24"]).await;
    assert_eq!(world.rules("a").await.unwrap(), before);

    world.patch("ingressnodefirewall/web", selector("Exists"));
    world.await_rules("a", &["eth0 10.0.0.0/24: 1 Deny TCP 81, 3 Deny TCP 24"]).await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_without_a_spec_is_invalid_and_can_be_deleted() {
    let world = with_bystander().await;
    world.apply(&json!({ "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewall", "metadata": { "name": "no-spec" } }));
    world.await_status("no-spec", "enforced on 0/3 nodes, Error, False Invalid").await;
    world.kubectl("delete ingressnodefirewall/no-spec");
    for node in ["a", "b", "c"] {
        until("the last policy has left", async || {
            world.state(node).await.unwrap().owner_references().iter().all(|owner| owner.name != "no-spec")
        })
        .await;
        world.await_sync(node, "Synchronized", None).await;
    }
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_of_a_node_state_is_undone() {
    let world = with_bystander().await;
    world.patch(
        "ingressnodefirewallnodestate/a",
        json!({ "spec": { "interfaceIngressRules": { "eth0": null, "eth7": [] } } }),
    );
    world.await_rules("a", &["eth0 10.0.0.0/24: 1 Deny TCP 81, 3 Deny TCP 23"]).await;
    assert!(!world.state("a").await.unwrap().spec.interface_ingress_rules.contains_key("eth7"));
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_restart_rewrites_nothing() {
    let mut world = with_bystander().await;
    for node in ["a", "b", "c"] {
        world.await_sync(node, "Synchronized", None).await;
        world.report(node, None).await;
    }
    world.await_status("web", "enforced on 2/2 nodes, Synchronized, True Installed").await;
    world.await_status("y-bystander", "enforced on 3/3 nodes, Synchronized, True Installed").await;

    world.stop_operators();
    world.take_writes();
    world.start_operator(&FLAGS).await;
    world.await_idle().await;
    assert_eq!(world.take_writes(), [""; 0]);
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_deleted_node_loses_its_node_state() {
    let world = with_finalizers().await;
    world.kubectl("delete node a");
    world.await_no_state("a").await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_went_while_no_operator_ran_loses_its_node_state() {
    let mut world = with_finalizers().await;
    world.stop_operators();
    world.kubectl("delete node b");
    world.start_operator(&FLAGS).await;
    world.await_no_state("b").await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_teardown_that_no_agent_confirms_times_out() {
    let world = with_finalizers().await;
    world.kubectl("delete ingressnodefirewalls --all");
    world.await_no_state("c").await;
    world.await_event("TeardownTimedOut", "no agent on c confirmed its teardown").await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_the_nodes() {
    let mut world = World::start().await;
    let node = |i| json!({ "apiVersion": "v1", "kind": "Node", "metadata": { "name": format!("n{i}") } });
    world.apply(
        &json!({ "apiVersion": "v1", "kind": "List", "items": (0..20).map(node).collect::<Vec<_>>() }),
    );
    world.start_operator(&["--shards=2"]).await;
    world.start_operator(&["--shards=2"]).await;
    world.apply(&policy("all", &["10.0.0.0/8: 1 Deny TCP 1"]));
    for operator in &world.operators {
        until("each replica merges", async || {
            operator.metric("controller_runtime_reconcile_total", &["firewall-nodes", "success"]).await > 0.0
        })
        .await;
    }
    world.apply(&policy("all", &["10.0.0.0/8: 1 Deny TCP 2"]));
    for i in 0..20 {
        world.await_rules(&format!("n{i}"), &["eth0 10.0.0.0/8: 1 Deny TCP 2"]).await;
    }
    world.await_status("all", "enforced on 0/20 nodes, Synchronized, False NoAgent").await;
    assert!(world.kubectl("get leases -o name").contains("d902e78d.ingress-nodefw"));
    world.assert_no_errors();
}

/// A policy that denies `count` different hosts.
pub fn blocklist(name: &str, count: usize) -> Value {
    let hosts: Vec<_> =
        (0..count as u32).map(|i| format!("{}/32", Ipv4Addr::from(0xc612_0000 + 2 * i))).collect();
    policy(name, &[&format!("{}: 1 Deny TCP 80", hosts.join(" "))])
}

#[tokio::test(flavor = "multi_thread")]
async fn one_cidr_past_the_limit_is_refused_and_the_old_rules_stay() {
    let mut world = World::start().await;
    world.start_operator(&[]).await;
    world.node("a", json!({}));
    world.apply(&blocklist("list", MAX_CIDRS));
    world.await_status("list", "enforced on 0/1 nodes, Synchronized, False NoAgent").await;
    let full = eventually("the NodeState", async || world.state("a").await).await;
    let rules = NodeRules::from_node_state(&full).0;
    assert_eq!(rules.interfaces["eth0"].cidr_count(), MAX_CIDRS);

    // The webhook would refuse this outright. Without one, the merge must.
    world.apply(&blocklist("list", MAX_CIDRS + 1));
    let why = world.await_status("list", "enforced on 0/1 nodes, Error, False OverLimit").await;
    assert_eq!(why, "a: 50001 CIDRs, counted once per interface, exceed the limit of 50000 per node");
    let after = world.state("a").await.unwrap();
    assert_eq!(after.metadata.generation, full.metadata.generation);
    assert!(NodeRules::from_node_state(&after).0 == rules);

    // In audit mode the same list still fits, as its CIDRs are not in the annotation.
    let mut audited = blocklist("list", MAX_CIDRS);
    audited["metadata"]["annotations"] = json!({ "kubecast.io/mode": "audit" });
    world.apply(&audited);
    world.await_status("list", "auditing on 0/1 nodes, Synchronized, False AuditMode").await;
    assert!(world.explain("--node a --src 198.19.134.158 --port 80").contains("would drop it"));
    world.assert_no_errors();
}

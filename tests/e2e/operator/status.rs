//! A policy's status does not vouch for a silent agent, and shows others' text safely.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{
    merge::with_web_policy,
    world::{World, policy},
};

const INSTALLED: &str = "enforced on 2/2 nodes, Synchronized, True Installed";
const SILENT: &str = "enforced on 1/2 nodes, Synchronized, False AgentSilent";

/// The nodes' clocks are decades off, which must not matter.
fn at(second: u8) -> String {
    format!("2001-01-01T00:00:{second:02}Z")
}

fn renew(world: &World, node: &str, second: u8, timeout_seconds: u8) {
    world.apply(&json!({
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallHeartbeat",
        "metadata": { "name": node }, "spec": { "renewTime": at(second), "timeoutSeconds": timeout_seconds },
    }));
}

fn heartbeats(world: &World) -> String {
    world.kubectl("get ingressnodefirewallheartbeats -o jsonpath={..metadata.name}")
}

/// Both agents have reported. That of `a` renews its Heartbeat, and that of `b` is too old to have one.
async fn with_reports() -> World {
    let world = with_web_policy().await;
    renew(&world, "a", 0, 120);
    world.report("a", None).await;
    world.report("b", None).await;
    world.await_status("web", INSTALLED).await;
    world
}

/// The same, after the agent of `a` has fallen silent.
async fn with_silent_agent() -> World {
    let world = with_reports().await;
    renew(&world, "a", 10, 1);
    let message = world.await_status("web", SILENT).await;
    assert!(message.starts_with("a: its agent has been silent"), "{message}");
    world
}

/// Stands in for a kubelet that starts an agent on `a`.
fn start_pod(world: &World, second: u8, ready: &str) {
    set_pod(
        world,
        "a",
        json!({ "startTime": at(second), "conditions": [{ "type": "Ready", "status": ready }] }),
    );
}

fn set_pod(world: &World, node: &str, status: Value) {
    let labels = json!({ "app.kubernetes.io/name": "kubecast", "app.kubernetes.io/component": "agent" });
    world.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "agent", "labels": labels },
        "spec": { "nodeName": node, "containers": [{ "name": "agent", "image": "none" }] },
    }));
    world.patch("pod/agent --subresource=status", json!({ "status": status }));
}

async fn runs(world: &World, controller: &str) -> f64 {
    world.operators[0].metric("controller_runtime_reconcile_total", &[controller]).await
}

/// Waits until `change` has led to a run of the heartbeats' controller.
async fn noticed(world: &World, change: impl FnOnce()) {
    let before = runs(world, "firewall-heartbeats").await;
    change();
    until("it is noticed", async || runs(world, "firewall-heartbeats").await > before).await;
    world.await_idle().await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_agent_is_named_until_it_renews_its_heartbeat() {
    let world = with_silent_agent().await;
    world.await_event("AgentSilent", "a: its agent has been silent").await;
    renew(&world, "a", 20, 120);
    world.await_status("web", INSTALLED).await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_operator_does_not_vouch_for_a_silent_agent() {
    let mut world = with_silent_agent().await;
    world.stop_operators();
    world.take_writes();
    world.start_operator(&[]).await;
    world.await_idle().await;
    assert_eq!(world.take_writes(), [""; 0]);
    world.await_status("web", SILENT).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_renewal_costs_the_operator_no_write() {
    let world = with_reports().await;
    world.await_idle().await;
    world.take_writes();
    noticed(&world, || renew(&world, "a", 1, 120)).await;
    assert_eq!(world.take_writes(), [""; 0]);
}

#[tokio::test(flavor = "multi_thread")]
async fn after_a_downgrade_the_older_agent_counts_once_it_is_ready() {
    let world = with_silent_agent().await;
    noticed(&world, || start_pod(&world, 20, "False")).await;
    assert_eq!(heartbeats(&world), "a");
    start_pod(&world, 20, "True");
    world.await_status("web", INSTALLED).await;
    assert_eq!(heartbeats(&world), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn an_older_agent_is_silent_once_its_pod_has_been_unready_for_two_minutes() {
    let world = with_reports().await;
    let since = Timestamp::now() - SignedDuration::from_secs(115);
    let pod =
        |ready| json!({ "conditions": [{ "type": "Ready", "status": ready, "lastTransitionTime": since }] });
    set_pod(&world, "b", pod("False"));
    assert!(world.await_status("web", SILENT).await.starts_with("b: its agent has been silent"));
    assert!(Timestamp::now().duration_since(since) >= SignedDuration::from_secs(119));
    set_pod(&world, "b", pod("True"));
    world.await_status("web", INSTALLED).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_ready_pod_of_a_silent_agent_is_no_excuse() {
    let world = with_reports().await;
    start_pod(&world, 0, "True");
    renew(&world, "a", 10, 1);
    world.await_status("web", SILENT).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn the_heartbeat_of_a_node_that_is_gone_is_deleted() {
    let world = with_silent_agent().await;
    renew(&world, "never-registered", 0, 1);
    world.kubectl("delete node a");
    until("both are gone", async || heartbeats(&world).is_empty()).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn control_characters_in_an_interfaces_name_are_escaped() {
    let world = with_web_policy().await;
    let on_odd_interface = |name, entry| {
        let mut policy = policy(name, &[entry]);
        policy["spec"]["interfaces"] = json!(["a\n\u{1b}[2J"]);
        world.apply(&policy);
    };
    on_odd_interface("first", "10.0.0.0/8: 1 Deny TCP 1");
    world.await_status("first", "enforced on 0/3 nodes, Synchronized, False NoAgent").await;
    world.report("c", Some("no\rsuch interface")).await;
    let message = world.await_status("first", "enforced on 0/3 nodes, Synchronized, False NodeFailed").await;
    assert!(message.starts_with(r"c: a\n\u{1b}[2J: no\rsuch interface"), "{message:?}");

    on_odd_interface("second", "10.0.0.0/8: 1 Allow TCP 1");
    let why = r"10.0.0.0/8 on a\n\u{1b}[2J: order 1 (Deny TCP 1) of first wins over order 1 (Allow TCP 1) of second";
    assert!(world.await_status("second", "enforced on 0/3 nodes, Error, False Conflict").await.contains(why));
    world.await_sync("c", "Error", Some(&format!("policy second: {why}"))).await;
    world.await_event("Conflict", why).await;
}

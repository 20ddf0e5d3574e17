//! The Config brings the agents up, and takes them down in order.

use std::process::Command;

use k8s_openapi::api::apps::v1::DaemonSet;
use kube::Api;
use kubecast::firewall::api::{AGENT_FINALIZER, CONFIG_NAME, Config};
use kubecast_actors::testing::{Fault, eventually, until};
use serde_json::{Value, json};

use super::world::{NAMESPACE, World, policy};
use crate::support::{KUBECAST, Output, kubecast, run};

const CONFIG: &str = "ingressnodefirewallconfig/ingressnodefirewallconfig";
const AGENTS: &str = "daemonset/kubecast-agent";
const IMAGE: &str = "--agent-image=example.com/kubecast:1";

#[tokio::test(flavor = "multi_thread")]
async fn a_config_without_an_image_is_degraded() {
    let mut world = World::start().await;
    world.start_operator(&[]).await;
    world.apply(&config(CONFIG_NAME));
    await_state(&world, "Degraded NoImage").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_is_degraded_while_its_daemon_set_cannot_be_written() {
    let mut world = World::start().await;
    world.apply(&config(CONFIG_NAME));
    let outage = world
        .proxy
        .inject(Fault::Status(500), |request| request.is_write() && request.path.contains("daemonsets"));
    world.start_operator(&[IMAGE]).await;
    await_state(&world, "Degraded ApplyFailed").await;
    drop(outage);
    await_state(&world, "Progressing RollingOut").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn further_addresses_reach_the_agents_unless_one_is_invalid() {
    let world = with_agents().await;
    let variable = json!({ "name": "KUBECAST_MUST_REACH", "value": "10.0.0.9:22,[fd00::9]:443" });
    let has_it =
        async || pod_spec(&world).await["containers"][0]["env"].as_array().unwrap().contains(&variable);
    world.patch(CONFIG, json!({ "spec": { "mustReach": ["10.0.0.9:22", "[fd00::9]:443"] } }));
    until("the agents have the addresses", has_it).await;
    world.patch(CONFIG, json!({ "spec": { "mustReach": ["bastion"] } }));
    await_state(&world, r#"Degraded InvalidAddress mustReach: "bastion" is not"#).await;
    assert!(has_it().await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_config_of_another_name_is_ignored() {
    let mut world = World::start().await;
    world.apply(&config("other"));
    world.start_operator(&[IMAGE]).await;
    world.apply(&config(CONFIG_NAME));
    await_state(&world, "Progressing RollingOut").await;
    let other = Api::<Config>::namespaced(world.client.clone(), NAMESPACE).get("other").await.unwrap();
    assert_eq!((other.status, other.metadata.finalizers), (None, None));
}

#[tokio::test(flavor = "multi_thread")]
async fn the_config_repeats_why_the_daemon_set_makes_no_pods() {
    let world = with_agents().await;
    let cause = "Error creating: insufficient quota to match these scopes";
    world.apply(&json!({
        "apiVersion": "v1", "kind": "Event", "metadata": { "name": "refused" },
        "involvedObject": {
            "kind": "DaemonSet", "namespace": NAMESPACE, "name": "kubecast-agent",
            "uid": agents(&world).await["metadata"]["uid"],
        },
        "type": "Warning", "reason": "FailedCreate", "message": cause, "lastTimestamp": "2020-01-01T00:00:00Z",
    }));
    set_rollout(&world, json!({ "desiredNumberScheduled": 2, "currentNumberScheduled": 0 })).await;
    await_state(&world, &format!("Degraded PodsRefused 2/2 agents have no pod: {cause}")).await;

    roll_out(&world, 2, 2).await;
    await_state(&world, "Available Available 2/2 agents ready").await;
    set_rollout(&world, json!({ "desiredNumberScheduled": 0, "currentNumberScheduled": 0 })).await;
    await_state(&world, "Available Available 0/0 agents ready: no node matches").await;
}

/// With an owner, deleting the Config in the foreground stops the agents before they have removed their rules.
#[tokio::test(flavor = "multi_thread")]
async fn the_daemon_set_loses_the_owner_that_an_earlier_release_gave_it() {
    let mut world = with_agents().await;
    world.stop_operators();
    let owners = json!([{
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallConfig",
        "name": CONFIG_NAME, "uid": stored_config(&world).await.unwrap().metadata.uid, "controller": true,
    }]);
    let mut earlier = agents(&world).await;
    earlier["metadata"] = json!({ "name": "kubecast-agent", "labels": earlier["metadata"]["labels"], "ownerReferences": owners });
    let apply = format!("apply -n {NAMESPACE} --server-side --field-manager=firewall-config -f -");
    world.kubectl.feed(&Vec::from_iter(apply.split(' ')), &earlier.to_string()).await.ok();
    assert_eq!(agents(&world).await["metadata"]["ownerReferences"], owners);

    world.start_operator(&[IMAGE]).await;
    until("it has no owner", async || agents(&world).await["metadata"]["ownerReferences"].is_null()).await;
    assert_eq!(agents(&world).await["metadata"]["name"], "kubecast-agent");
}

#[tokio::test(flavor = "multi_thread")]
async fn uninstall_leaves_a_config_that_upstream_uses() {
    let mut world = with_agents().await;
    let mut upstreams = agents(&world).await;
    upstreams["metadata"] = json!({ "name": "ingress-node-firewall-daemon" });
    world.apply(&upstreams);
    assert!(uninstall(&world).await.err().contains("deleting it would open every node"));

    // The last step of going back to upstream.
    world.stop_operators();
    world.patch(CONFIG, json!({ "metadata": { "finalizers": null } }));
    assert!(uninstall(&world).await.ok().contains("The Config stays"));
    assert_eq!(stored_config(&world).await.unwrap().metadata.deletion_timestamp, None);
}

/// An operator, a Config and its DaemonSet.
async fn with_agents() -> World {
    with_agents_and(&[]).await
}

/// The same, with more flags for the operator.
async fn with_agents_and(flags: &[&str]) -> World {
    let mut world = World::start().await;
    world.start_operator(&[&[IMAGE], flags].concat()).await;
    world.apply(&config(CONFIG_NAME));
    await_state(&world, "Progressing RollingOut").await;
    world
}

async fn uninstall(world: &World) -> Output {
    let kubeconfig = world.server.kubeconfig();
    kubecast(&[
        "firewall",
        "uninstall",
        "--namespace",
        NAMESPACE,
        "--kubeconfig",
        kubeconfig.to_str().unwrap(),
    ])
    .await
}

/// With no spec at all.
fn config(name: &str) -> Value {
    json!({ "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallConfig", "metadata": { "name": name } })
}

async fn stored_config(world: &World) -> Option<Config> {
    Api::namespaced(world.client.clone(), NAMESPACE).get_opt(CONFIG_NAME).await.unwrap()
}

/// Waits for the one true condition to have this type, reason and start of its message.
async fn await_state(world: &World, wanted: &str) -> Config {
    eventually(wanted, async || {
        let config = stored_config(world).await?;
        let conditions = &config.status.as_ref()?.conditions;
        let types: Vec<_> = conditions.iter().map(|condition| condition.type_.as_str()).collect();
        assert_eq!(types, ["Available", "Progressing", "Degraded"]);
        let holding: Vec<_> = conditions.iter().filter(|condition| condition.status == "True").collect();
        let [state] = holding[..] else { panic!("{conditions:?}") };
        format!("{} {} {}", state.type_, state.reason, state.message)
            .starts_with(wanted)
            .then(|| config.clone())
    })
    .await
}

async fn agents(world: &World) -> Value {
    json!(
        Api::<DaemonSet>::namespaced(world.client.clone(), NAMESPACE)
            .get_opt("kubecast-agent")
            .await
            .unwrap()
    )
}

async fn pod_spec(world: &World) -> Value {
    agents(world).await["spec"]["template"]["spec"].take()
}

/// Stands in for the DaemonSet controller.
async fn roll_out(world: &World, updated: u32, ready: u32) {
    let status = json!({
        "desiredNumberScheduled": 2, "currentNumberScheduled": 2,
        "updatedNumberScheduled": updated, "numberReady": ready,
    });
    set_rollout(world, status).await;
}

async fn set_rollout(world: &World, mut status: Value) {
    status["observedGeneration"] = agents(world).await["metadata"]["generation"].take();
    world.kubectl(&format!(
        "patch {AGENTS} --subresource=status --type=merge -p {}",
        json!({ "status": status })
    ));
}

/// Stands in for an agent's pod and for the agent in it.
async fn run_agent(world: &World, node: &str) {
    let mut pod = agents(world).await["spec"]["template"].take();
    (pod["apiVersion"], pod["kind"]) = ("v1".into(), "Pod".into());
    (pod["metadata"]["name"], pod["spec"]["nodeName"]) = (node.into(), node.into());
    world.apply(&pod);
    eventually("a NodeState", async || world.state(node).await).await;
    set_finalizers(world, node, &[AGENT_FINALIZER]);
}

fn set_finalizers(world: &World, node: &str, finalizers: &[&str]) {
    world.patch(
        &format!("ingressnodefirewallnodestate/{node}"),
        json!({ "metadata": { "finalizers": finalizers } }),
    );
}

async fn await_deleting(world: &World, node: &str) {
    until("the NodeState is being deleted", async || {
        world.state(node).await.unwrap().metadata.deletion_timestamp.is_some()
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn conditions_follow_the_rollout() {
    let template = r#"--agent-template={"spec":{"containers":[{"name":"agent","imagePullPolicy":"Never"}]}}"#;
    let world = &with_agents_and(&[template]).await;
    let progressing = await_state(world, "Progressing RollingOut waiting for the DaemonSet controller").await;
    let pod = pod_spec(world).await;
    assert_eq!(pod["containers"][0]["image"], "example.com/kubecast:1");
    assert_eq!(pod["containers"][0]["imagePullPolicy"], "Never");
    assert_eq!(pod["nodeSelector"], json!({ "kubernetes.io/os": "linux" }));

    roll_out(world, 1, 2).await;
    await_state(world, "Progressing RollingOut 1/2 agents updated").await;
    roll_out(world, 2, 1).await;
    await_state(world, "Progressing RollingOut 1/2 agents ready").await;
    roll_out(world, 2, 2).await;
    let available = await_state(world, "Available Available 2/2 agents ready").await;
    let degraded_since = |config: Config| config.status.unwrap().conditions[2].last_transition_time.clone();
    assert_eq!(degraded_since(available), degraded_since(progressing));
    assert!(world.kubectl(&format!("get {CONFIG}")).contains("2/2 agents ready"));
}

#[tokio::test(flavor = "multi_thread")]
async fn an_edit_of_the_daemon_set_is_undone() {
    let world = &with_agents().await;
    let pod = pod_spec(world).await;
    world.kubectl(&format!("set image {AGENTS} agent=example.com/other"));
    until("the edit is undone", async || pod_spec(world).await == pod).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn settings_reach_the_agents() {
    let world = &with_agents().await;
    world.patch(
        CONFIG,
        json!({ "spec": { "hook": "TCX", "filterOtherProtocols": true, "ebpfProgramManagerMode": true } }),
    );
    await_state(world, "Degraded BpfmanUnsupported").await;
    let container = pod_spec(world).await["containers"][0].take();
    let variables = container["env"].as_array().unwrap();
    assert!(variables.contains(&json!({ "name": "KUBECAST_HOOK", "value": "tcx" })));
    assert!(variables.contains(&json!({ "name": "KUBECAST_FILTER_OTHER_PROTOCOLS", "value": "true" })));

    // The agent must accept the command line and the variables that it is given.
    let mut agent = Command::new(KUBECAST);
    agent
        .env_clear()
        .args(container["args"].as_array().unwrap().iter().map(|argument| argument.as_str().unwrap()));
    for variable in variables {
        agent.env(variable["name"].as_str().unwrap(), variable["value"].as_str().unwrap_or("from-the-pod"));
    }
    agent.arg("--print-rbac=agent");
    assert!(run(agent, "").await.ok().contains("from-the-pod"));

    world.patch(CONFIG, json!({ "spec": { "ebpfProgramManagerMode": false } }));
    await_state(world, "Progressing RollingOut").await;
}

/// A policy on the nodes `a` and `b`, and an agent on `a`.
async fn with_an_enforcing_agent(flags: &[&str]) -> World {
    let world = with_agents_and(flags).await;
    world.node("a", json!({ "edge": "yes" }));
    world.node("b", json!({}));
    world.apply(&policy("web", &["10.0.0.0/8: 1 Deny TCP 80"]));
    run_agent(&world, "a").await;
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn a_narrower_selector_tears_down_first() {
    let world = &with_an_enforcing_agent(&[]).await;
    run_agent(world, "b").await;

    world.patch(CONFIG, json!({ "spec": { "nodeSelector": { "edge": "yes" } } }));
    await_state(world, "Progressing TearingDown waiting for the rules to be removed from b").await;
    await_deleting(world, "b").await;
    assert_eq!(pod_spec(world).await["nodeSelector"], json!({ "kubernetes.io/os": "linux" }));
    set_finalizers(world, "b", &[]);
    until("the agents follow", async || pod_spec(world).await["nodeSelector"] == json!({ "edge": "yes" }))
        .await;
    assert!(world.state("b").await.is_none());

    world.kubectl("delete pod b --force");
    world.await_rules("b", &["eth0 10.0.0.0/8: 1 Deny TCP 80"]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn deletion_removes_the_rules_before_the_agents() {
    let world = &with_an_enforcing_agent(&[]).await;
    world.kubectl(&format!("delete {CONFIG} --wait=false"));
    await_state(world, "Progressing TearingDown waiting for the rules to be removed from a").await;
    await_deleting(world, "a").await;
    assert!(!agents(world).await.is_null());

    set_finalizers(world, "a", &[]);
    await_state(world, "Progressing TearingDown waiting for the agents to stop on a").await;
    assert!(agents(world).await.is_null() && world.state("a").await.is_none());

    world.kubectl("delete pod a --force");
    until("the Config is gone", async || stored_config(world).await.is_none()).await;
    world.await_status("web", "enforced on 0/2 nodes, Synchronized, False NoAgent").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn unreachable_nodes_are_released() {
    let world = &with_an_enforcing_agent(&["--teardown-timeout=1"]).await;
    world.kubectl(&format!("delete {CONFIG} --timeout=90s"));
    assert!(agents(world).await.is_null());
    world.await_event("TeardownTimedOut", "no agent on a confirmed its teardown").await;
    world
        .await_event(
            "TeardownTimedOut",
            "the agents on a did not stop; once they have, run `kubecast firewall detach`",
        )
        .await;
}

fn add_report(world: &World, node: &str) {
    world.apply(&super::ordered::object("NodeFirewallReport", node, json!({})));
}

#[tokio::test(flavor = "multi_thread")]
async fn narrowing_and_deletion_wait_for_the_reports_to_go() {
    let world = &with_an_enforcing_agent(&[]).await;
    run_agent(world, "b").await;
    for node in ["a", "b"] {
        set_finalizers(world, node, &[]);
        add_report(world, node);
    }
    world.kubectl("delete ingressnodefirewall/web");
    world.await_no_state("b").await;

    world.patch(CONFIG, json!({ "spec": { "nodeSelector": { "edge": "yes" } } }));
    await_state(world, "Progressing TearingDown waiting for the rules to be removed from b").await;
    assert_eq!(pod_spec(world).await["nodeSelector"], json!({ "kubernetes.io/os": "linux" }));
    world.kubectl("delete nfr/b");
    until("the agents follow", async || pod_spec(world).await["nodeSelector"] == json!({ "edge": "yes" }))
        .await;

    world.kubectl(&format!("delete {CONFIG} --wait=false"));
    await_state(world, "Progressing TearingDown waiting for the rules to be removed from a").await;
    assert!(!agents(world).await.is_null());
    world.kubectl("delete nfr/a");
    await_state(world, "Progressing TearingDown waiting for the agents to stop").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_that_no_agent_deletes_is_given_up_on() {
    let world = &with_agents_and(&["--teardown-timeout=1"]).await;
    add_report(world, "lost");
    world.kubectl(&format!("delete {CONFIG} --timeout=90s"));
    world.await_event("TeardownTimedOut", "no agent on lost confirmed its teardown").await;
    assert_eq!(world.kubectl("get nfr -o name"), "");
}

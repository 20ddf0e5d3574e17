//! Reports are summed up into conditions, and move rollouts on.

use k8s_openapi::jiff::Timestamp;
use kubecast::firewall::api::{CONFIG_NAME, NodePolicy};
use kubecast_actors::testing::Fault;
use serde_json::{Value, json};

use super::{World, await_status, current_revision, denying, install, object, policy, report, with_nodes};

const INSTALLED: &str = "enforced on 2/2 nodes, Enforced=True Installed";

fn stable_generation(policy: NodePolicy) -> Option<i64> {
    Some(policy.status?.stable?.generation)
}

fn problem(generation: i64, reason: &str) -> Value {
    json!([{ "policy": "web", "generation": generation, "reason": reason, "message": "some\ndetail" }])
}

async fn with_policy(spec: Value) -> World {
    let world = with_nodes().await;
    world.apply(&policy("web", spec));
    install(&world, "a", "web").await;
    install(&world, "b", "web").await;
    assert_eq!(stable_generation(await_status(&world, "web", INSTALLED).await), Some(1));
    world
}

fn fall_silent(world: &World, node: &str) {
    world.apply(&json!({
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallHeartbeat",
        "metadata": { "name": node }, "spec": { "timeoutSeconds": 1 },
    }));
}

/// Generation 2 waits for `a`.
async fn with_rollout(pause: u32) -> World {
    let world = with_policy(json!({ "ingress": denying(1) })).await;
    world.apply(&policy(
        "web",
        json!({ "ingress": denying(2), "rollout": { "steps": ["1"], "pauseSeconds": pause } }),
    ));
    await_status(
        &world,
        "web",
        "enforced on 0/2 nodes, Enforced=False RollingOut: step 1 of 2: waiting for a",
    )
    .await;
    world
}

#[tokio::test(flavor = "multi_thread")]
async fn a_problem_of_this_generation_outranks_a_revision() {
    let world = &with_policy(json!({})).await;
    let revisions = [current_revision(world, "web").await];
    for (reported, shown) in ["Invalid", "OverLimit", "MissingSet", "RolledBack", "Pending"]
        .map(|reason| (reason, reason))
        .into_iter()
        .chain([("FromALaterRelease", "NodeFailed")])
    {
        report(world, "b", json!({ "revisions": revisions, "problems": problem(1, reported) }));
        await_status(
            world,
            "web",
            &format!(r"enforced on 1/2 nodes, Enforced=False {shown}: b: some\ndetail"),
        )
        .await;
    }
    world.await_event("RolledBack", r"b: some\ndetail").await;
    report(world, "b", json!({ "revisions": revisions, "problems": problem(7, "RolledBack") }));
    await_status(world, "web", INSTALLED).await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn a_report_does_not_count_after_a_reboot_or_from_a_silent_agent() {
    let world = &with_policy(json!({})).await;
    world.patch("nfr/a", json!({ "spec": { "bootID": "first" } }));
    world.patch("node/a --subresource=status", json!({ "status": { "nodeInfo": { "bootID": "second" } } }));
    await_status(world, "web", "enforced on 1/2 nodes, Enforced=False Rebooted: a:").await;
    fall_silent(world, "b");
    await_status(world, "web", "enforced on 0/2 nodes, Enforced=False AgentSilent: b:").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_policy_is_enforced_only_with_its_sets_as_they_are_now() {
    let world = &with_nodes().await;
    let spec = json!({ "subject": { "nodes": { "matchLabels": { "pool": "edge" } } },
        "ingress": [{ "action": "Deny", "from": [{ "addressSet": "threats" }] }] });
    world.apply(&policy("web", spec));
    await_status(
        world,
        "web",
        "enforced on 0/1 nodes, Enforced=False MissingSet: there is no AddressSet threats",
    )
    .await;
    world.await_event("MissingSet", "threats").await;
    for (network, before) in [("192.0.2.1", "NoAgent"), ("192.0.2.2", "Pending")] {
        world.apply(&object("AddressSet", "threats", json!({ "networks": [network] })));
        await_status(world, "web", &format!("enforced on 0/1 nodes, Enforced=False {before}")).await;
        install(world, "a", "web").await;
        await_status(world, "web", "enforced on 1/1 nodes, Enforced=True").await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn an_audited_policy_is_auditing_and_not_enforced() {
    let world = &with_policy(json!({})).await;
    world.apply(&policy(
        "web",
        json!({ "mode": "Audit", "subject": { "nodes": { "matchLabels": { "pool": "none" } } } }),
    ));
    await_status(world, "web", "auditing on 0/0 nodes, Auditing=False NoNodes").await;
    world.kubectl("label node/b pool=none");
    install(world, "b", "web").await;
    let status =
        await_status(world, "web", "auditing on 1/1 nodes, Auditing=True Installed").await.status.unwrap();
    let enforced = &status.conditions[0];
    assert_eq!([&enforced.type_, &enforced.status, &enforced.reason], ["Enforced", "False", "AuditMode"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_invalid_generation_never_becomes_the_stable_one() {
    let world = &with_policy(json!({})).await;
    world.apply(&policy(
        "web",
        json!({ "ingress": [{ "action": "Deny", "from": [{ "networks": ["10.0.0.0/33"] }] }] }),
    ));
    let invalid =
        await_status(world, "web", "invalid, Enforced=False Invalid: spec.ingress[0].from[0].networks[0]")
            .await;
    assert_eq!(stable_generation(invalid), Some(1));
    world.await_event("Invalid", "10.0.0.0/33").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_status_that_cannot_be_written_holds_up_no_other() {
    let world = &with_nodes().await;
    let outage = world.proxy.inject(Fault::Status(500), |request| request.path.ends_with("/broken/status"));
    world.apply(&policy("broken", json!({})));
    world.apply(&policy("web", json!({ "rollout": { "steps": ["1"], "pauseSeconds": 1 } })));
    install(world, "a", "web").await;
    await_status(world, "web", "enforced on 1/2 nodes, Enforced=False RollingOut: step 2").await;
    assert_eq!(super::stored(world, "broken").await.status, None);
    drop(outage);
    await_status(world, "broken", "enforced on 0/2").await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_new_operator_rewrites_nothing_and_keeps_a_pause() {
    let mut world = with_rollout(3_600).await;
    install(&world, "a", "web").await;
    let pausing = "enforced on 1/2 nodes, Enforced=False RollingOut: step 1 of 2: pausing until";
    let before = await_status(&world, "web", pausing).await;
    world.stop_operators();
    world.start_operator(&[]).await;
    // One run serves both policies.
    world.apply(&policy("witness", json!({})));
    await_status(&world, "witness", "enforced on 0/2").await;
    assert_eq!(super::stored(&world, "web").await, before);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_halted_rollout_starts_again_on_a_retry() {
    let world = &with_rollout(0).await;
    report(world, "a", json!({ "problems": problem(2, "NodeFailed") }));
    let halted =
        "enforced on 0/2 nodes, Enforced=False RolloutHalted: halted at step 1 of 2 by a: NodeFailed: some";
    assert_eq!(stable_generation(await_status(world, "web", halted).await), Some(1));
    world.await_event("RolloutHalted", "by a: NodeFailed").await;
    let failing =
        async || world.operators[0].metric("kubecast_firewall_failing_policies", &["RolloutHalted"]).await;
    assert_eq!(failing().await, 1.0);

    install(world, "a", "web").await;
    await_status(world, "web", "enforced on 1/2 nodes, Enforced=False RolloutHalted").await;
    world.kubectl("annotate nfp/web kubecast.io/retry=1");
    await_status(
        world,
        "web",
        "enforced on 1/2 nodes, Enforced=False RollingOut: step 2 of 2: waiting for b",
    )
    .await;
    install(world, "b", "web").await;
    assert_eq!(stable_generation(await_status(world, "web", INSTALLED).await), Some(2));
    assert_eq!(failing().await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_silent_agent_halts_a_rollout() {
    let world = &with_rollout(0).await;
    fall_silent(world, "a");
    await_status(
        world,
        "web",
        "enforced on 0/2 nodes, Enforced=False RolloutHalted: halted at step 1 of 2 by a: AgentSilent",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_node_that_turns_not_ready_in_the_pause_halts_a_rollout() {
    let world = &with_policy(json!({})).await;
    // Times are in whole seconds, and a node that is as young as the rollout would count as joining.
    let created: Timestamp =
        world.kubectl("get node/a -o jsonpath={.metadata.creationTimestamp}").parse().unwrap();
    kubecast_actors::testing::until("the node is older", async || {
        Timestamp::now().as_second() > created.as_second()
    })
    .await;
    world.apply(&policy("web", json!({ "rollout": { "steps": ["1"], "pauseSeconds": 3_600 } })));
    install(world, "a", "web").await;
    await_status(world, "web", "enforced on 1/2 nodes, Enforced=False RollingOut: step 1 of 2: pausing")
        .await;
    let unready =
        json!({ "type": "Ready", "status": "Unknown", "lastTransitionTime": "2999-01-01T00:00:00Z" });
    world.patch("node/a --subresource=status", json!({ "status": { "conditions": [unready] } }));
    let halted =
        "enforced on 1/2 nodes, Enforced=False RolloutHalted: halted at step 1 of 2 by a: it turned NotReady";
    await_status(world, "web", halted).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollout_also_waits_for_nodes_that_lose_the_policy_and_takes_control_planes_last() {
    let world = &with_policy(json!({})).await;
    world.kubectl("label node/a node-role.kubernetes.io/control-plane=");
    let edge = json!({ "nodes": { "matchLabels": { "pool": "edge" } } });
    world.apply(&policy("web", json!({ "subject": edge, "rollout": { "steps": ["1"] } })));
    await_status(
        world,
        "web",
        "enforced on 0/1 nodes, Enforced=False RollingOut: step 1 of 2: waiting for b",
    )
    .await;
    world.kubectl("delete nfr/b");
    await_status(
        world,
        "web",
        "enforced on 0/1 nodes, Enforced=False RollingOut: step 2 of 2: waiting for a",
    )
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rollout_passes_over_nodes_that_the_config_gives_no_agent() {
    let world = &with_rollout(0).await;
    world.kubectl("label node/b agent=yes");
    world.apply(&json!({
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallConfig",
        "metadata": { "name": CONFIG_NAME }, "spec": { "nodeSelector": { "agent": "yes" } },
    }));
    await_status(
        world,
        "web",
        "enforced on 0/2 nodes, Enforced=False RollingOut: step 1 of 2: waiting for b",
    )
    .await;
}

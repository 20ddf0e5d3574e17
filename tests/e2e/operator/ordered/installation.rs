//! Installations that lack the ordered kinds, and the chart's guard on reports.

use std::process::Command;

use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{World, await_status, object, policy};
use crate::{
    operator::world::{self, NAMESPACE},
    support::{Daemon, kubecast, run},
};

async fn serves_upstreams_kind(world: &World, operator: &Daemon) {
    operator.ready().await;
    world.node("a", json!({}));
    world.apply(&world::policy("web", &["10.0.0.0/8: 1 Deny TCP 80"]));
    world.await_status("web", "enforced on 0/1 nodes, Synchronized, False NoAgent").await;
    for controller in ["firewall-ordered-policies", "firewall-peers"] {
        operator.metric("controller_runtime_reconcile_total", &[controller, "success"]).await;
        let errors = operator.metric("controller_runtime_reconcile_errors_total", &[controller]).await;
        assert_eq!(errors, 0.0, "{}", operator.log());
    }
    assert_eq!(operator.metric("kubecast_controller_parked", &[]).await, 0.0);
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_runs_without_the_crds_and_takes_them_up_when_they_come() {
    let mut world = World::without_crds().await;
    let crds = kubecast::firewall::crds().into_iter();
    world.server.install_crds(crds.filter(|crd| crd.spec.group != "kubecast.io")).await;
    world.start_operator(&[]).await;
    serves_upstreams_kind(&world, &world.operators[0]).await;

    world.kubectl.install_crds("firewall").await;
    world.apply(&policy("late", json!({ "ingress": [{ "action": "Deny", "from": [{ "nodes": {} }] }] })));
    await_status(&world, "late", "enforced on 0/1 nodes, Enforced=False NoAgent").await;
    super::peers::await_slices(&world, &["[] 0/1: "]).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn an_operator_runs_with_roles_that_lack_the_kinds() {
    let world = World::start().await;
    let mut roles =
        kubecast(&["operator", "--namespace", NAMESPACE, "--print-rbac=default/earlier"]).await.json();
    for rules in
        roles["items"].as_array_mut().unwrap().iter_mut().filter_map(|it| it.get_mut("rules")?.as_array_mut())
    {
        rules.retain(|rule| rule["apiGroups"][0] != "kubecast.io");
    }
    let kubeconfig = world.server.account_from("earlier", &roles).await;
    let operator =
        Daemon::operator(&kubeconfig, &["--namespace", NAMESPACE, "--agent-image=example.com/kubecast"]);
    serves_upstreams_kind(&world, &operator).await;

    world.apply(&json!({
        "apiVersion": "ingressnodefirewall.openshift.io/v1alpha1", "kind": "IngressNodeFirewallConfig",
        "metadata": { "name": "ingressnodefirewallconfig" }, "spec": {},
    }));
    world.kubectl("wait --for=condition=Progressing --timeout=90s ingressnodefirewallconfigs --all");
    world.kubectl("delete --timeout=50s ingressnodefirewallconfigs --all");
}

#[tokio::test(flavor = "multi_thread")]
async fn with_the_chart_an_agent_can_write_only_its_own_nodes_report() {
    let world = &World::start().await;
    let mut helm = Command::new("helm");
    helm.env("KUBECONFIG", "/dev/null").current_dir(env!("CARGO_MANIFEST_DIR"));
    helm.args(["template", "kubecast", "deploy/chart", "-n", NAMESPACE, "--set=image.repository=kubecast"]);
    helm.args(["--show-only=templates/rbac.yaml", "--show-only=templates/reports.yaml"]);
    world.kubectl.apply(&run(helm, "").await.ok()).await.ok();
    world.node("a", json!({}));
    world.apply(&json!({
        "apiVersion": "v1", "kind": "Pod", "metadata": { "name": "agent" },
        "spec": { "nodeName": "a", "serviceAccountName": "kubecast-agent", "containers": [{ "name": "agent", "image": "none" }] },
    }));
    let token = |binding: &str| world.kubectl(format!("create token kubecast-agent {binding}").trim());
    // Gives the refusal, if there is one.
    let attempt = async |token: &str, verb: &str, report: Value| {
        let token = format!("--token={}", token.trim());
        let arguments: Vec<_> =
            [&*token, "-n", NAMESPACE, "-f", "-"].into_iter().chain(verb.split(' ')).collect();
        let output = world.kubectl.feed(&arguments, &report.to_string()).await;
        (output.code != Some(0)).then_some(output.stderr)
    };
    let report = |node, summary| object("NodeFirewallReport", node, json!({ "summary": summary }));
    let is_guarded =
        |refusal: Option<String>| refusal.is_some_and(|it| it.contains("only the report of its own node"));

    let unbound = token("");
    until("a token for no node is refused", async || {
        is_guarded(attempt(&unbound, "apply --server-side --dry-run=server", report("a", "")).await)
    })
    .await;
    world.apply(&report("b", "from the administrator"));
    // A kubelet gives its pods the first kind of token.
    for binding in [
        "--bound-object-kind=Pod --bound-object-name=agent",
        "--bound-object-kind=Node --bound-object-name=a",
    ] {
        let (token, apply) = (token(binding), "apply --server-side --force-conflicts");
        for (verb, summary) in [(apply, "created"), (apply, "changed"), ("delete --wait=false", "")] {
            assert_eq!(attempt(&token, verb, report("a", summary)).await, None, "{verb}");
            assert!(is_guarded(attempt(&token, verb, report("b", summary)).await), "{verb}");
        }
        assert!(is_guarded(attempt(&token, apply, report("c", "created")).await));
    }
    assert_eq!(world.kubectl("get nfr -o jsonpath={..summary}"), "from the administrator");
}

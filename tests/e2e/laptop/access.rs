//! Finding the agents, and the role that it takes, on the real API server.

use serde_json::{Value, json};

use super::fleet::{create_namespace, create_pod, ready};
use crate::{agent::cluster, support::kubecast};

const MANUAL: &str = include_str!("../../../docs/operators/troubleshooting.md");

#[tokio::test]
async fn the_manuals_role_gets_as_far_as_the_kubelet_and_a_lesser_one_is_told_what_it_lacks() {
    let Some(world) = &cluster::operated().await else { return };
    create_namespace(world, "guarded").await;
    create_pod(world, "guarded", "no-such-node", ready()).await;
    let yaml = MANUAL.split("```yaml").nth(1).unwrap().split("```").next().unwrap();
    let role: Value = serde_saphyr::from_str(yaml).unwrap();
    let status = async |name: &str, rules: &[Value], flags: &[&str]| {
        let (metadata, api) = (json!({"name": name, "namespace": "guarded"}), &role["apiVersion"]);
        let items = json!({"items": [
            {"apiVersion": api, "kind": "Role", "metadata": metadata, "rules": rules},
            {"apiVersion": api, "kind": "RoleBinding", "metadata": metadata,
                "roleRef": {"apiGroup": "rbac.authorization.k8s.io", "kind": "Role", "name": name},
                "subjects": [{"kind": "ServiceAccount", "name": name, "namespace": "default"}]}]});
        let kubeconfig = world.server.account_from(name, &items).await;
        let command = ["firewall", "status", "--all-nodes", "--kubeconfig", kubeconfig.to_str().unwrap()];
        kubecast(&[&command, flags].concat()).await.err()
    };
    let rules = role["rules"].as_array().unwrap();
    for (said, expected) in [
        (status("debugger", rules, &["-n", "guarded"]).await, r#""no-such-node" not found"#),
        (status("debugger", rules, &[]).await, "give the agents' namespace with --namespace"),
        (status("viewer", &rules[..1], &["-n", "guarded"]).await, r#"resource "pods/exec""#),
    ] {
        assert!(said.contains(expected), "{expected} in {said}");
    }
}

#[tokio::test]
async fn a_look_alike_in_another_namespace_is_not_taken_for_an_agent() {
    let Some(world) = &cluster::operated().await else { return };
    for namespace in ["genuine", "look-alike"] {
        create_namespace(world, namespace).await;
        create_pod(world, namespace, "twice", ready()).await;
    }
    let kubeconfig = format!("--kubeconfig={}", world.server.kubeconfig().display());
    let said = kubecast(&["firewall", "status", "--node=twice", &kubeconfig]).await.err();
    assert!(said.contains("look-alike") && said.ends_with("choose with --namespace\n"), "{said}");
}

//! Taking over from upstream: its CRDs, its samples and the NodeStates it wrote.

use std::path::Path;

use kube::ResourceExt;
use kubecast::firewall::{
    self,
    api::{Config, Firewall, NodeState},
    model::NodeRules,
};
use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::world::{World, policy};
use crate::support::upstream;

const NOTICE: &str = "the installed CRDs drop kubecast's extra fields";

#[tokio::test(flavor = "multi_thread")]
async fn upstreams_crds_cause_no_errors_and_no_repeated_writes() {
    let Some(folder) = upstream("ingress-node-firewall") else { return };
    let mut world = World::without_crds().await;
    world.kubectl.install_crds_from(&folder.join("crd")).await;
    world.node("a", json!({ "do-node-ingress-firewall": "true", "node-role.kubernetes.io/worker": "" }));
    for sample in ["demo-2", "demo-3", "demo-denyall"] {
        let file = folder.join(format!("samples/ingressnodefirewall-{sample}.yaml"));
        world.kubectl.run(&["apply", "-f", file.to_str().unwrap()]).await.ok();
    }
    let mut config = read(&folder.join("samples/ingress-node-firewall-config.yaml"));
    config["metadata"].as_object_mut().unwrap().remove("namespace");
    world.apply(&config);
    let mut trial = policy("trial", &["192.0.2.0/24: 1 Deny UDP 53"]);
    trial["metadata"]["annotations"] = json!({ "kubecast.io/mode": "audit" });
    trial["spec"]["interfaces"] = json!(["eth1"]);
    world.apply(&trial);
    world.apply(&json!({
        "apiVersion": config["apiVersion"], "kind": "IngressNodeFirewallNodeState",
        "metadata": { "name": "a", "finalizers": [firewall::api::AGENT_FINALIZER] },
        "spec": { "interfaceIngressRules": { "eth9": [{ "sourceCIDRs": ["10.0.0.1/8"] }] } },
    }));
    let inherited = world.state("a").await.unwrap();

    world.start_operator(&["--agent-image=example.com/kubecast"]).await;

    until("the NodeState is taken over", async || {
        world.state("a").await.unwrap().owner_references().len() == 5
    })
    .await;
    assert_eq!(
        world.rules("a").await.unwrap(),
        [
            "eth0 0.0.0.0/0: 20 Deny all",
            "eth0 172.16.0.0/12: 10 Deny ICMP type 8 code 0, 20 Deny TCP 8000-9000",
            "eth0 172.20.0.0/24: 10 Deny ICMP type 8 code 0, 20 Deny TCP 8000-9000",
            "eth0 fc00:f853:ccd:e793::/64: 10 Deny ICMPv6 type 128 code 0",
            "eth1 172.20.0.0/24: 20 Deny TCP 8000-9000",
            "eth1 192.0.2.0/24: ",
        ]
    );
    let state = world.state("a").await.unwrap();
    assert_eq!((state.uid(), state.finalizers()), (inherited.uid(), inherited.finalizers()));
    assert_eq!(NodeRules::from_node_state(&state).0.interfaces["eth1"].groups()[1].rules.audit.len(), 1);
    world.await_sync("a", "Synchronized", None).await;
    world.kubectl(
        "wait --for=jsonpath={.status.syncStatus}=Synchronized --timeout=90s ingressnodefirewalls --all",
    );
    world.kubectl("wait --for=condition=Progressing --timeout=90s ingressnodefirewallconfigs --all");

    // Every relabelling makes every policy run, and find again that its status is not as it sent it.
    world.await_idle().await;
    world.take_writes();
    for round in 0..5 {
        let runs = async || {
            world.operators[0]
                .metric("controller_runtime_reconcile_total", &["firewall-policies", "success"])
                .await
        };
        let before = runs().await;
        world.kubectl(&format!("label node/a --overwrite round={round}"));
        until("all policies have run", async || runs().await >= before + 5.0).await;
    }
    assert_eq!(world.take_writes(), [""; 0]);
    assert_eq!(world.operators[0].log().matches(NOTICE).count(), 1);
    world.assert_no_errors();

    world.kubectl.install_crds("firewall").await;
    world.stop_operators();
    world.start_operator(&[]).await;
    world.await_status("trial", "auditing on 0/1 nodes, Synchronized, False AuditMode").await;
}

fn read(file: &Path) -> Value {
    serde_saphyr::from_str(&std::fs::read_to_string(file).unwrap()).unwrap()
}

#[test]
fn our_crds_only_add_to_upstreams() {
    let Some(folder) = upstream("ingress-node-firewall/crd") else { return };
    for ours in [Firewall::crd(), NodeState::crd(), Config::crd()] {
        let theirs = read(&folder.join(format!("{}_{}.yaml", ours.spec.group, ours.spec.names.plural)));
        assert_includes(&json!(ours.spec), &theirs["spec"], &ours.spec.names.kind);
    }
}

/// Whether `ours` has all of `theirs`, and constrains nothing more in a field that both have.
fn assert_includes(ours: &Value, theirs: &Value, path: &str) {
    let sorted = |list: &Value| {
        list.as_array()
            .map(|items| items.iter().map(Value::to_string).collect::<std::collections::BTreeSet<_>>())
    };
    let (Some(our_fields), Some(their_fields)) = (ours.as_object(), theirs.as_object()) else {
        return assert!(
            ours == theirs || ours.as_f64().is_some_and(|number| theirs.as_f64() == Some(number)),
            "{path}: {ours} is not {theirs}"
        );
    };
    for constraint in ["required", "enum"] {
        assert_eq!(sorted(&ours[constraint]), sorted(&theirs[constraint]), "{path}.{constraint}");
    }
    for constraint in ["minimum", "maximum", "minItems", "maxItems", "maxLength", "pattern"] {
        assert!(
            !our_fields.contains_key(constraint) || their_fields.contains_key(constraint),
            "{path}.{constraint}"
        );
    }
    for (name, theirs) in their_fields {
        match name.as_str() {
            "description" | "required" | "enum" => {}
            // Ours are worded differently, and the webhook's test shows them at work.
            "x-kubernetes-validations" => {
                assert_eq!(ours[name].as_array().unwrap().len(), theirs.as_array().unwrap().len())
            }
            // Ours are laxer about what a condition holds, and about how selectors' inner lists merge.
            "conditions" | "matchExpressions" => assert_eq!(ours[name]["type"], "array", "{path}.{name}"),
            "versions" => assert_includes(&ours[name][0], &theirs[0], path),
            _ => assert_includes(&ours[name], theirs, &format!("{path}.{name}")),
        }
    }
}

//! The database dies under load.

use std::collections::HashSet;
use std::ops::Range;

use futures::{StreamExt, stream};
use k8s_openapi::api::core::v1::Pod;
use kube::Api;
use kubecast_actors::testing::{eventually, until};
use serde_json::json;

use super::world::{World, asking_for, network, node, pod};
use crate::support::Daemon;

const PODS: usize = 500;
const DELETED: usize = 20;
const ARGUMENTS: &[&str] = &["--controllers=ovn,firewall", "--namespace=default"];

async fn create(pods: &Api<Pod>, numbers: Range<usize>) {
    let create = async |number| {
        let pod = pod(&format!("p{number}"), asking_for(&["blue", "red"]), json!({}));
        pods.create(&Default::default(), &pod).await.unwrap();
    };
    stream::iter(numbers).for_each_concurrent(8, create).await;
}

#[tokio::test(flavor = "multi_thread")]
async fn killing_the_database_among_500_new_pods_loses_nothing_and_pauses_nobody_else() {
    let Some(mut world) = World::start("ovn,firewall").await else { return };
    let operator = world.operator(&world.account(ARGUMENTS).await, ARGUMENTS);
    for (name, subnet) in [("blue", "10.1.0.0/22"), ("red", "10.2.0.0/22")] {
        world.apply(&network(name, subnet)).await;
    }
    create(&world.pods, 0..100).await;
    until("the first pods are wired", async || world.replies().await.len() == 100).await;

    // The kill comes while pods are being created and their transactions are going through.
    let committed =
        async || operator.metric("kubecast_ovn_transactions_total", &[r#"result="committed""#]).await;
    let so_far = committed().await;
    tokio::join!(create(&world.pods, 100..400), async {
        until("more ports are committed", async || committed().await >= so_far + 100.0).await;
        world.ovn.kill("nb");
    });
    until("the operator notices", async || operator.metric("kubecast_backend_up", &[]).await == 0.0).await;
    create(&world.pods, 400..PODS).await;
    for number in 0..DELETED {
        world.delete(&format!("p{number}")).await;
    }
    the_firewall_carries_on(&world, &operator).await;
    world.apply(&network("green", "10.3.0.0/24")).await;
    let message = world.state("network/green", "CreateInternalError/DatabaseError").await;
    assert!(message.contains("nb.sock"), "{message}");
    let before = world.replies().await;

    world.ovn.start_server("nb", &[]);
    let after = eventually("all pods are wired", async || {
        Some(world.replies().await).filter(|all| all.len() == PODS - DELETED)
    })
    .await;
    world.ovn.nbctl("--wait=sb sync");
    world.ports_match_replies().await;
    world.state("network/green", "Created/Created").await;

    assert!(before.iter().all(|(pod, reply)| after[pod] == *reply));
    for key in ["ip_address", "mac_address"] {
        let distinct: HashSet<_> = after.values().flatten().map(|entry| &entry[key]).collect();
        assert_eq!(distinct.len(), 2 * (PODS - DELETED), "{key}");
    }
    // A renumbered port would have been put right with a fixed address. Four ports face the router.
    let ports = world.ovn.ports();
    let dynamic = ports.values().filter(|port| port["addresses"] == "dynamic").count();
    assert_eq!((dynamic, ports.len()), (2 * (PODS - DELETED), dynamic + 4));
    assert!(operator.metric("kubecast_actor_restarts_total", &[r#"name="ovn-northbound""#]).await >= 1.0);
    assert_eq!(
        operator.metric("kubecast_actor_restarts_total", &[]).await,
        operator.metric("kubecast_actor_restarts_total", &[r#"name="ovn-northbound""#]).await,
        "nothing else was restarted"
    );
}

/// With hundreds of pods waiting for the database, another controller takes a change from start to finish.
async fn the_firewall_carries_on(world: &World, operator: &Daemon) {
    let mut node = node("worker");
    node["metadata"]["labels"] = json!({"firewall": "on"});
    world.apply(&node).await;
    world.kubectl.apply(include_str!("../../../deploy/samples/firewall.yaml")).await.ok();
    let has_rules =
        async || world.kubectl("get ingressnodefirewallnodestates -o name").await.contains("/worker");
    until("the node has its firewall rules", has_rules).await;
    operator.ready().await;
}

//! The addresses of `nodes` peers are published in slices.

use kube::Api;
use kubecast::firewall::api::AddressSlice;
use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{World, await_status, install, policy, with_nodes};
use crate::operator::world::NAMESPACE;

fn set_addresses(world: &World, node: &str, addresses: &[(&str, &str)]) {
    let addresses: Vec<_> =
        addresses.iter().map(|(kind, address)| json!({ "type": kind, "address": address })).collect();
    world
        .patch(&format!("node/{node} --subresource=status"), json!({ "status": { "addresses": addresses } }));
}

fn accepting(selector: Value) -> Value {
    json!([{ "action": "Accept", "from": [{ "nodes": selector }] }])
}

/// Each is "[SELECTOR] INDEX/COUNT: ADDRESSES", or has the number of addresses if they are many.
pub async fn await_slices(world: &World, wanted: &[&str]) {
    let api = Api::<AddressSlice>::namespaced(world.client.clone(), NAMESPACE);
    let line = |AddressSlice { spec, .. }| {
        let listed = if spec.addresses.len() > 9 {
            spec.addresses.len().to_string()
        } else {
            spec.addresses.join(" ")
        };
        format!("[{}] {}/{}: {listed}", spec.selector, spec.index, spec.count.unwrap_or_default())
    };
    until(&format!("the slices are {wanted:?}"), async || {
        let mut lines: Vec<_> = api.list(&Default::default()).await.unwrap().into_iter().map(line).collect();
        lines.sort();
        lines == wanted
    })
    .await;
}

#[tokio::test(flavor = "multi_thread")]
async fn slices_follow_the_nodes_and_go_with_their_last_policy() {
    let world = &with_nodes().await;
    set_addresses(
        world,
        "a",
        &[("InternalIP", "10.0.0.1"), ("ExternalIP", "2001:db8::1"), ("Hostname", "10.9.9.9")],
    );
    set_addresses(world, "b", &[("InternalIP", "10.0.0.2"), ("InternalIP", "nonsense")]);
    let respelt = json!({ "matchExpressions": [{ "key": "pool", "operator": "In", "values": ["edge"] }] });
    world
        .apply(&policy("one", json!({ "ingress": accepting(json!({ "matchLabels": { "pool": "edge" } })) })));
    world.apply(&policy("two", json!({ "ingress": accepting(respelt), "egress": accepting(json!({})) })));
    await_slices(world, &["[] 0/1: 10.0.0.1 10.0.0.2 2001:db8::1", "[pool=edge] 0/1: 10.0.0.1 2001:db8::1"])
        .await;

    world.kubectl("label node/b pool=edge");
    world.kubectl("delete node/a nfp/two");
    await_slices(world, &["[pool=edge] 0/1: 10.0.0.2"]).await;
    world.kubectl("delete nodeaddressslices --all --wait=false");
    await_slices(world, &["[pool=edge] 0/1: 10.0.0.2"]).await;
    world.kubectl("delete nfp/one");
    await_slices(world, &[]).await;
    world.assert_no_errors();
}

#[tokio::test(flavor = "multi_thread")]
async fn the_first_slice_is_written_last_in_growing_and_first_in_shrinking() {
    let world = &with_nodes().await;
    set_addresses(world, "a", &[("InternalIP", "10.0.0.1")]);
    world.apply(&policy("one", json!({ "ingress": accepting(json!({})) })));
    await_slices(world, &["[] 0/1: 10.0.0.1"]).await;
    let slice_writes =
        || {
            let writes = world.take_writes().into_iter().filter(|write| write.contains("nodeaddressslices"));
            Vec::from_iter(writes.map(|it| {
                format!("{} {}", it.split(' ').next().unwrap(), it.rsplit(['-', '/']).next().unwrap())
            }))
        };
    slice_writes();

    let many: Vec<_> = (1..=300).map(|host| format!("fd00::{host}")).collect();
    set_addresses(world, "b", &Vec::from_iter(many.iter().map(|address| ("InternalIP", &**address))));
    await_slices(world, &["[] 0/2: 256", "[] 1/0: 45"]).await;
    assert_eq!(slice_writes(), ["POST nodeaddressslices", "PATCH 0"]);
    world.kubectl("delete node/b");
    await_slices(world, &["[] 0/1: 10.0.0.1"]).await;
    assert_eq!(slice_writes(), ["PATCH 0", "DELETE 1"]);
}

#[tokio::test(flavor = "multi_thread")]
async fn the_stable_generation_keeps_its_slices_until_the_rollout_is_complete() {
    let world = &with_nodes().await;
    world.apply(&policy("one", json!({ "ingress": accepting(json!({})) })));
    await_status(world, "one", "enforced on 0/2").await;
    let edge = accepting(json!({ "matchLabels": { "pool": "edge" } }));
    world.apply(&policy("one", json!({ "ingress": edge, "rollout": { "steps": ["1"] } })));
    install(world, "a", "one").await;
    await_status(world, "one", "enforced on 1/2 nodes, Enforced=False RollingOut: step 2").await;
    await_slices(world, &["[] 0/1: ", "[pool=edge] 0/1: "]).await;
    install(world, "b", "one").await;
    await_slices(world, &["[pool=edge] 0/1: "]).await;
}

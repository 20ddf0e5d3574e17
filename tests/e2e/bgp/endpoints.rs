//! HostEndpoints.

use serde_json::json;

use super::site::{ENDPOINTS, NODES, Site};

#[tokio::test]
async fn a_host_endpoint_follows_its_node_and_keeps_what_others_add() {
    let site = Site::shared("endpoints").await;
    let (node, endpoint) = (format!("{NODES}/edge"), format!("{ENDPOINTS}/edge"));
    let label = async |path: &str, labels| site.patch(path, json!({"metadata": {"labels": labels}})).await;
    let owners = |node: serde_json::Value| json!([{"apiVersion": "v1", "kind": "Node", "name": "edge", "uid": node["metadata"]["uid"]}]);
    let first = site.node("edge", "e1").await;
    let stray =
        json!({"metadata": {"name": "no-such-node"}, "spec": {"node": "edge", "interfaceName": "eth9"}});
    let stray = site.create(ENDPOINTS, "HostEndpoint", stray).await;

    let operator = site.operator(&["--host-endpoint-interface=bond0"]).await;
    let made = site.sees(&endpoint, "/spec", json!({"node": "edge", "interfaceName": "bond0"})).await;
    assert_eq!(made["metadata"]["ownerReferences"], owners(first));
    site.delete(&endpoint).await;
    site.sees(&endpoint, "/metadata/labels", json!({&site.label: "e1"})).await;

    site.patch(&endpoint, json!({"spec": {"profiles": ["allow"]}})).await;
    label(&endpoint, json!({"theirs": "1", &site.label: "edited"})).await;
    label(&node, json!({"a": "1", "b": "1"})).await;
    site.sees(&endpoint, "/metadata/labels", json!({&site.label: "e1", "a": "1", "b": "1", "theirs": "1"}))
        .await;

    // A label that goes while no operator runs is still removed.
    operator.daemon.terminate().await;
    label(&node, json!({"a": null})).await;
    let operator = site.operator(&["--bgp-host-endpoint-interface=bond1"]).await;
    let kept =
        site.sees(&endpoint, "/metadata/labels", json!({&site.label: "e1", "b": "1", "theirs": "1"})).await;
    assert_eq!(kept["spec"], json!({"node": "edge", "interfaceName": "bond1", "profiles": ["allow"]}));

    // A node that returns before the garbage collector has come takes its predecessor's place.
    operator.notices("bgp-host-endpoints", site.delete(&node)).await;
    let adopted =
        site.sees(&endpoint, "/metadata/ownerReferences", owners(site.node("edge", "e2").await)).await;
    assert_eq!(adopted["metadata"]["labels"], json!({&site.label: "e2", "theirs": "1"}));
    assert_eq!(site.get(&format!("{ENDPOINTS}/no-such-node")).await, stray);
    assert_eq!(
        operator.daemon.metric("controller_runtime_reconcile_errors_total", &["bgp-host-endpoints"]).await,
        0.0
    );
}

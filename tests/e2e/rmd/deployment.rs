//! The daemon's DaemonSet, the nodes' capacity, and living beside rmd-operator. No pod runs.

use serde_json::{Value, json};

use super::cluster::{Cluster, POLLED, config, daemon_pod, node, pod, state, workload};
use super::double::{Double, Fault, Setup};

const DAEMONS: &str = "/apis/apps/v1/namespaces/default/daemonsets/rmd";
const LOCK: &str = "/api/v1/namespaces/default/configmaps/intel-rmd-operator-lock";
const WAYS: &str = "intel.com/l3_cache_ways";

fn pod_spec(set: &Value) -> &Value {
    &set["spec"]["template"]["spec"]
}

async fn runs(cluster: &Cluster, image: &str, selector: Value) -> Value {
    let holds = |set: &Value| {
        pod_spec(set)["containers"][0]["image"] == image && pod_spec(set)["nodeSelector"] == selector
    };
    cluster.wait(DAEMONS, &format!("runs {image} on {selector}"), holds).await
}

/// With a second container, as rmd-operator makes it.
fn upstream_daemons(owners: Value) -> Value {
    let labels = json!({"name": "rmd-pod"});
    let containers = json!([{"name": "rmd", "image": "rmd:latest"}, {"name": "intel-rmd-deviceplugin", "image": "plugin"}]);
    let template = json!({"metadata": {"labels": labels}, "spec": {"containers": containers, "nodeSelector": {"a": "1"}}});
    json!({"metadata": {"ownerReferences": owners}, "spec": {"selector": {"matchLabels": labels}, "template": template}})
}

#[tokio::test]
async fn the_config_runs_the_daemon_from_its_image() {
    let (cluster, path) = (Cluster::empty().await, config("rmdconfig"));
    let _operator = cluster.operator(&[]).await;
    cluster.create(&path, json!({"spec": {"rmdImage": "rmd:1"}})).await;
    let set = runs(&cluster, "rmd:1", json!({"feature.node.kubernetes.io/cpu-rdt.RDTL3CA": "true"})).await;
    assert_eq!(set["metadata"]["ownerReferences"][0]["name"], "rmdconfig");
    assert_eq!(set["spec"]["template"]["metadata"]["labels"], daemon_pod("", 0)["metadata"]["labels"]);

    cluster.patch(DAEMONS, json!({"spec": {"template": {"spec": {"priorityClassName": "mine"}}}})).await;
    cluster.patch(&path, json!({"spec": {"rmdImage": "rmd:2", "rmdNodeSelector": {"rdt": "yes"}}})).await;
    assert_eq!(pod_spec(&runs(&cluster, "rmd:2", json!({"rdt": "yes"})).await)["priorityClassName"], "mine");

    cluster.delete(DAEMONS).await;
    runs(&cluster, "rmd:2", json!({"rdt": "yes"})).await;
}

#[tokio::test]
async fn upstreams_daemons_are_taken_over_with_no_restart() {
    let (cluster, path) = (Cluster::empty().await, config("rmdconfig"));
    cluster.create(&path, json!({"spec": {"rmdImage": "never-run", "rmdNodeSelector": {"a": "1"}}})).await;
    let uid = cluster.get(&path).await["metadata"]["uid"].clone();
    let owner = json!({"apiVersion": "intel.com/v1alpha1", "kind": "RmdConfig", "name": "rmdconfig", "uid": uid, "controller": true});
    cluster.create(DAEMONS, upstream_daemons(json!([owner]))).await;
    let before = cluster.get(DAEMONS).await;

    let _operator = cluster.operator(&[]).await;
    cluster.reports(&path, "Listed", "").await;
    assert_eq!(cluster.get(DAEMONS).await["spec"], before["spec"]);

    cluster.patch(&path, json!({"spec": {"rmdImage": "rmd:2"}})).await;
    let after = runs(&cluster, "rmd:2", json!({"a": "1"})).await;
    assert_eq!(pod_spec(&after)["containers"][1], pod_spec(&before)["containers"][1]);
}

#[tokio::test]
async fn daemons_that_the_user_deployed_get_no_rivals() {
    let (cluster, path) = (Cluster::empty().await, config("rmdconfig"));
    let _double = cluster.rmd_node("one", POLLED, Setup::default()).await;
    let _operator = cluster.operator(&[]).await;
    cluster.create(&path, json!({"spec": {"rmdImage": "rmd:1"}})).await;
    cluster.reports(&path, "Listed", "rmdImage has no effect, since node one has a daemon pod").await;
    assert_eq!(cluster.get(DAEMONS).await, Value::Null);

    cluster.create(DAEMONS, upstream_daemons(json!([]))).await;
    cluster.reports(&path, "Listed", "DaemonSet rmd is not this RmdConfig's").await;
    assert_eq!(cluster.get(DAEMONS).await["metadata"]["generation"], 1);
}

#[tokio::test]
async fn a_node_has_its_free_ways_as_capacity_while_it_is_polled() {
    let cluster = Cluster::shared().await;
    let (path, double) = (node("ways"), Double::start(Setup::default()));
    cluster
        .create(&path, json!({"metadata": {"labels": {POLLED: "true"}}, "spec": {"providerID": "x"}}))
        .await;
    cluster.patch(&format!("{path}/status"), json!({"status": {"capacity": {"cpu": "72"}}})).await;
    cluster.run_daemon("ways", double.address()).await;
    let has = async |capacity: Value| {
        cluster.wait(&path, &format!("has {capacity}"), |node| node["status"]["capacity"] == capacity).await
    };
    has(json!({"cpu": "72", WAYS: "22"})).await;

    let fewer = json!({"Caches": {"0": {"share_cpu_list": "0-71", "available_ways": "1,000003fc"}}});
    double.inject("GET /v1/cache/l3", Fault::Answer(200, fewer.to_string()));
    double.preload(&json!({"uuid": "other", "core_ids": ["1"]}));
    has(json!({"cpu": "72", WAYS: "9"})).await;

    cluster.patch(&path, json!({"metadata": {"labels": {POLLED: null}}})).await;
    has(json!({"cpu": "72"})).await;
}

#[tokio::test]
async fn capacity_is_left_to_a_device_plugin() {
    let (cluster, double) = (Cluster::shared().await, Double::start(Setup::default()));
    let mut daemon = daemon_pod("plugged", double.address().port());
    let plugin = json!({"name": "intel-rmd-deviceplugin", "image": "plugin"});
    daemon["spec"]["containers"].as_array_mut().unwrap().push(plugin);
    cluster.create(&node("plugged"), json!({"metadata": {"labels": {POLLED: "true"}}})).await;
    cluster.run_pod(&pod("default", "plugged"), daemon, double.address()).await;
    cluster.reports(&state("plugged"), "Polled", "").await;

    // The run that finds this comes after the first one's end.
    double.preload(&json!({"uuid": "later", "core_ids": ["1"]}));
    cluster
        .wait(&state("plugged"), "is polled again", |it| it["status"]["workloads"]["later"].is_object())
        .await;
    assert_eq!(cluster.get(&node("plugged")).await["status"]["capacity"], Value::Null);
}

#[tokio::test]
async fn nothing_is_placed_while_rmd_operator_holds_its_lock() {
    let (cluster, path) = (Cluster::empty().await, workload("default", "db"));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "theirs", "uid": "1"});
    cluster.create(LOCK, json!({"metadata": {"ownerReferences": [owner]}})).await;
    let double = cluster.rmd_node("one", POLLED, Setup::default()).await;
    cluster.create(&config("rmdconfig"), json!({})).await;
    cluster.create(&path, json!({"spec": {"coreIds": ["4"], "nodes": ["one"]}})).await;
    let _operator = cluster.operator(&[]).await;
    for object in [&config("rmdconfig"), &path] {
        cluster.reports(object, "UpstreamRunning", "rmd-operator (pod theirs) holds").await;
    }
    assert!(double.requests().is_empty() && cluster.get(&state("one")).await.is_null());

    cluster.delete(LOCK).await;
    cluster.reports(&path, "Placed", "hold it: 1").await;
    cluster.reports(&state("one"), "Polled", "").await;
}

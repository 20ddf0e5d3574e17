//! What must not be applied, and what the status says meanwhile.

use kubecast_actors::testing::{Fault, until};
use serde_json::{Value, json};

use super::{cluster::*, nephio};

#[tokio::test]
async fn an_invalid_spec_leaves_the_running_upf_alone() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("invalid").await;
    site.become_available().await;
    let children = site.children().await;
    let pool = "/networkInstances/0/dataNetworks/0/pool";
    for (pointer, value, field) in [
        ("/interfaces/0/ipv4", json!(null), "spec.interfaces[0].ipv4 "),
        ("/interfaces/2/ipv4/gateway", json!("203.0.113.1; true"), "spec.interfaces[2].ipv4.gateway "),
        ("/interfaces/1/name", json!("n3"), "spec.interfaces[1].name "),
        (pool, json!([]), "spec.networkInstances[0].dataNetworks[0].pool "),
    ] {
        site.edit(|spec| *spec.pointer_mut(pointer).unwrap() = value).await;
        let message = site.reports("Stalled", "InvalidSpec").await;
        assert!(message.starts_with(field), "{message}");
        assert_eq!(summary(&site.get(NF).await), "Reconciling=False Stalled=True Available=True");
    }
    site.edit(|_| {}).await;
    site.once(NF, "it has recovered", |object| condition(object, "Stalled")["status"] == "False").await;
    assert_eq!(site.children().await, children);

    let (empty, long) = (site.with(UPF, "no-spec"), site.with(NF, &"a".repeat(64)));
    empty.create(UPF, json!({})).await;
    long.create(NF, json!({"spec": sample()})).await;
    assert_eq!(empty.reports("Stalled", "InvalidSpec").await, "spec.interfaces must include n3");
    assert!(long.reports("Stalled", "InvalidSpec").await.starts_with("metadata.name "));
    assert_eq!(long.children().await, [json!(null), json!(null)]);
}

#[tokio::test]
async fn a_new_interface_waits_for_its_attachment() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("n9").await;
    let children = site.children().await;
    let add_n9 = |spec: &mut Value| {
        let n9 = json!({"name": "n9", "ipv4": {"address": "10.9.0.2/24", "gateway": ""}});
        spec["interfaces"].as_array_mut().unwrap().push(n9);
        spec["networkInstances"][0]["dataNetworks"][0]["name"] = json!("ims: #1");
    };
    site.edit(add_n9).await;
    assert!(site.reports("Reconciling", "AttachmentsMissing").await.ends_with(": edge-n9"));
    assert_eq!(site.children().await, children);

    // Deleted files come back meanwhile, but never with an address that the pod lacks.
    site.delete(CONFIG_MAP).await;
    site.once(CONFIG_MAP, "the files are back", Value::is_object).await;
    site.edit(|spec| {
        add_n9(spec);
        spec["interfaces"][0]["ipv4"]["address"] = json!("192.0.2.77/24");
    })
    .await;
    site.reports("Reconciling", "AttachmentsMissing").await;
    site.delete(CONFIG_MAP).await;
    let says_so =
        async || site.reports("Reconciling", "AttachmentsMissing").await.contains("ConfigMap is gone");
    until("the status says that the files are gone", says_so).await;
    assert_eq!(site.children().await, [json!(null), children[1].clone()]);

    site.attach(&["n9"]).await;
    assert_eq!(config(&site.rolled_to(2).await)["dnnList"][0]["dnn"], "ims: #1");
    assert!(site.get(DEPLOYMENT).await["spec"].to_string().contains("edge-n9"));
}

#[tokio::test]
async fn others_objects_are_not_written() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("others").await;
    let mut untouched = Vec::new();
    for (name, provider) in [("smf", json!("smf.free5gc.io")), ("nobodys", json!(null))] {
        let (other, mut spec) = (site.with(NF, name), sample());
        spec["provider"] = provider;
        untouched.push((other.clone(), NF, other.create(NF, json!({"spec": spec})).await));
    }

    let owners = site.owner_references().await;
    let pods = |label| nephio::deployment(&nephio::template(label, &sample(), &json!({}), nephio::SMALL));
    let mut controlled = pods("owned-pods");
    controlled["metadata"]["ownerReferences"] = owners.clone();
    let mut web = pods("web");
    web["spec"]["template"]["spec"] = json!({"containers": [{"name": "web", "image": "web"}]});
    for (name, kind, object, problem) in [
        ("owned-files", CONFIG_MAP, json!({"metadata": {"ownerReferences": owners}}), "by NFDeployment edge"),
        ("stray-files", CONFIG_MAP, json!({"data": {"a": "b"}}), "does not configure a UPF"),
        ("owned-pods", DEPLOYMENT, controlled, "by NFDeployment edge"),
        ("stray-pods", DEPLOYMENT, pods("something-else"), "selects other pods"),
        ("web", DEPLOYMENT, web, "has no container named upf"),
    ] {
        let clashing = site.with(NF, name);
        untouched.push((clashing.clone(), kind, clashing.create(kind, object).await));
        clashing.attach(&["n3", "n4", "n6"]).await;
        clashing.create(NF, json!({"spec": sample()})).await;
        let message = clashing.reports("Stalled", "NameInUse").await;
        assert!(
            message.starts_with(&format!("{} {name} ", kind.2)) && message.contains(problem),
            "{message}"
        );
    }
    for (other, kind, before) in &untouched {
        assert_eq!(other.get(*kind).await, *before);
    }
    assert_eq!(site.with(NF, "smf").children().await, [json!(null), json!(null)]);
    assert!(site.with(NF, "owned-files").get(DEPLOYMENT).await.is_null());

    let freed = site.with(NF, "owned-files");
    freed.delete(CONFIG_MAP).await;
    freed.rolled_to(1).await;
}

#[tokio::test]
async fn failed_requests_are_retried() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("retry").await;
    let children = site.children().await;
    let errors = async || cluster.operator().metric("controller_runtime_reconcile_errors_total", &[]).await;
    let before = errors().await;
    let unreadable =
        cluster.proxy.inject(Fault::Status(500), |it| !it.is_write() && it.path.contains("/retry/"));
    site.edit(|spec| spec["interfaces"][1]["ipv4"]["address"] = json!("198.51.100.11/24")).await;
    until("the read has been retried", async || errors().await >= before + 2.0).await;
    assert_eq!(site.children().await, children, "a failed read is not an absent object");

    let refused = cluster.proxy.inject(Fault::Status(403), |it| it.path.contains("/retry/deployments/"));
    drop(unreadable);
    assert!(site.reports("Stalled", "WriteRefused").await.contains("Deployment retry/edge"));
    drop(refused);
    assert_eq!(config(&site.rolled_to(2).await)["pfcp"]["addr"], "198.51.100.11");
    site.reports("Reconciling", "MinimumReplicasNotAvailable").await;
}

#[tokio::test]
async fn nothing_is_made_during_deletion() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("deletion").await;
    let hold = json!({"metadata": {"finalizers": ["example.com/hold"]}});
    site.patch(DEPLOYMENT, hold.clone()).await;
    site.delete(DEPLOYMENT).await;
    site.reports("Reconciling", "ChildTerminating").await;

    site.patch(NF, hold).await;
    site.delete(NF).await;
    cluster.rerun(&site).await;
    site.patch(DEPLOYMENT, json!({"metadata": {"finalizers": null}})).await;
    site.delete(CONFIG_MAP).await;
    cluster.rerun(&site).await;
    assert_eq!(site.children().await, [json!(null), json!(null)]);
}

//! A UPF's ordinary life.

use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::cluster::*;
use crate::support::Kubectl;

#[tokio::test]
async fn crds_and_attachments_arrive_in_any_order() {
    let cluster = Cluster::without_crds().await;
    let [upf_crd, nf_crd] = kubecast::upf::crds().try_into().unwrap();
    let (site, kubectl) = (cluster.site("default").await, Kubectl::new(&cluster.server));
    cluster.server.install_crds([nf_crd]).await;
    kubectl.apply(include_str!("../../../deploy/samples/upf.yaml")).await.ok();
    let message = site.reports("Reconciling", "AttachmentsMissing").await;
    assert!(
        message.ends_with("edge-n3, edge-n4, edge-n6; their CRD, which comes with Multus, is not installed")
    );
    cluster.operator().ready().await;

    install_attachment_crd(&cluster.server).await;
    site.attach(&["n4"]).await;
    let waits =
        async || site.reports("Reconciling", "AttachmentsMissing").await.ends_with(": edge-n3, edge-n6");
    until("only two are missing", waits).await;
    assert_eq!(site.children().await.map(|child| child.is_null()), [false, true]);

    kubectl.apply(include_str!("../../../deploy/samples/upf-attachments.yaml")).await.ok();
    site.rolled_to(1).await;
    // It set no timer, so the attachment's own event led to the Deployment.
    let timers = [r#"result="requeue_after""#];
    assert_eq!(cluster.operator().metric("controller_runtime_reconcile_total", &timers).await, 0.0);

    cluster.server.install_crds([upf_crd]).await;
    let other = site.with(UPF, "other");
    let mut spec = sample();
    spec.as_object_mut().unwrap().retain(|field, _| field != "provider" && field != "capacity");
    other.attach(&["n3", "n4", "n6"]).await;
    other.create(UPF, json!({"spec": spec})).await;
    other.rolled_to(1).await;
    other.become_available().await;
    let table = kubectl.run(&["get", "upfdeployment", "other", "--no-headers"]).await.ok();
    assert_eq!(
        table.split_whitespace().collect::<Vec<_>>()[..3],
        ["other", "True", "MinimumReplicasAvailable"]
    );
}

#[tokio::test]
async fn a_change_restarts_the_pod_once() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("change").await;
    cluster.requests(&site);
    site.edit(|spec| {
        spec["interfaces"][0]["ipv4"]["address"] = json!("192.0.2.77/24");
        spec["capacity"]["maxDownlinkThroughput"] = json!(10_000_000_000_u64);
    })
    .await;
    assert_eq!(config(&site.rolled_to(2).await)["gtpu"]["ifList"][0]["addr"], "192.0.2.77");
    cluster.rerun(&site).await;
    let mut writes = cluster.requests(&site);
    writes.retain(|request| !request.starts_with("GET") && !request.ends_with("/status"));
    assert_eq!(writes, ["PATCH configmaps/edge", "PATCH deployments/edge"]);
    let template = site.get(DEPLOYMENT).await["spec"]["template"].take();
    assert_eq!(
        template["spec"]["containers"][0]["resources"]["limits"],
        json!({"cpu": "1", "memory": "1Gi"})
    );
    assert!(template["metadata"]["annotations"].to_string().contains("192.0.2.77/24"));

    // A field with no effect is reported, and restarts nothing.
    let mut spec = site.get(NF).await["spec"].take();
    spec["interfaces"][2]["ipv6"] = json!({"address": "2001:db8::2/64"});
    site.patch(NF, json!({"spec": spec})).await;
    site.reports("Reconciling", "MinimumReplicasNotAvailable").await;
    site.rolled_to(2).await;
    let kubectl = Kubectl::new(&cluster.server);
    let events = async || kubectl.run(&["get", "events", "-n", "change"]).await.ok();
    until("an Event names it", async || events().await.contains("spec.interfaces[2].ipv6")).await;
}

#[tokio::test]
async fn damage_is_repaired_and_others_fields_stay() {
    let cluster = Cluster::shared().await;
    let site = cluster.running_site("damage").await;
    let files = site.rolled_to(1).await;
    site.patch(CONFIG_MAP, json!({"data": {"wrapper.sh": "edited"}})).await;
    assert_eq!(site.rolled_to(2).await, files);
    site.delete(CONFIG_MAP).await;
    assert_eq!(site.rolled_to(3).await, files);

    let labels = json!({"team": "core"});
    let damage = json!({"replicas": 3, "template": {"metadata": {"annotations": null}}});
    site.patch(DEPLOYMENT, json!({"metadata": {"labels": labels, "ownerReferences": null}, "spec": damage}))
        .await;
    site.rolled_to(5).await;
    let repaired = site.get(DEPLOYMENT).await;
    assert_eq!(repaired["spec"]["replicas"], 1);
    assert_eq!(repaired["metadata"]["labels"], labels);
    assert_eq!(repaired["metadata"]["ownerReferences"], site.owner_references().await);

    site.delete(DEPLOYMENT).await;
    site.rolled_to(1).await;
}

#[tokio::test]
async fn status_follows_the_deployment() {
    let cluster = Cluster::shared().await;
    const STARTING: &str = "Reconciling=True Stalled=False Available=False";
    const AVAILABLE: &str = "Reconciling=False Stalled=False Available=True";
    const FAILING: &str = "Reconciling=False Stalled=True Available=False";
    let site = cluster.running_site("status").await;
    let state = |type_, status| json!({"type": type_, "status": status});
    let (up, down) = (state("Available", "True"), state("Available", "False"));
    let late = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
    for (observed, expected, message) in [
        (json!([down, state("Progressing", "True")]), STARTING, "NFDeployment pod(s) is(are) starting."),
        (json!([state("Progressing", "True"), up]), AVAILABLE, "NFDeployment pods are available."),
        (json!([state("ReplicaFailure", "True"), down]), FAILING, "NFDeployment pod(s) is(are) failing."),
        (json!([down]), STARTING, "NFDeployment pod(s) is(are) starting."),
        (json!([down, late]), FAILING, "NFDeployment pod(s) is(are) failing."),
        (json!([up]), AVAILABLE, "NFDeployment pods are available."),
    ] {
        site.observe(observed).await;
        let object = site.once(NF, expected, |object| summary(object) == expected).await;
        assert!(conditions(&object).all(|it| it["message"] == message), "{object}");
        cluster.requests(&site);
        cluster.rerun(&site).await;
        assert_eq!(cluster.requests(&site), [""; 0]);
    }

    // The generation is the resource's own, and a time moves only with its status.
    let mut status = site.get(NF).await["status"].take();
    let long_ago = json!("2020-01-01T00:00:00Z");
    status["conditions"]
        .as_array_mut()
        .unwrap()
        .iter_mut()
        .for_each(|it| it["lastTransitionTime"] = long_ago.clone());
    site.patch_status(NF, status).await;
    site.edit(|spec| spec["capacity"]["maxSessions"] = json!(1)).await;
    site.edit(|spec| spec["capacity"]["maxDownlinkThroughput"] = json!("6G")).await;
    let object =
        site.once(NF, "the edits are seen", |object| object["status"]["observedGeneration"] == 3).await;
    assert_eq!(summary(&object), STARTING);
    let moved: Vec<_> = conditions(&object).map(|it| it["lastTransitionTime"] != long_ago).collect();
    assert_eq!(moved, [true, false, true]);
}

#[tokio::test]
async fn other_config_maps_are_not_held() {
    let cluster = Cluster::shared().await;
    const COUNT: usize = 100;
    const BYTES: usize = 200_000;
    let site = cluster.running_site("bystanders").await;
    let before = cluster.heap_bytes();
    cluster.requests(&site);
    let text = "x".repeat(BYTES);
    for index in 0..COUNT {
        let applied = json!({"metadata": {"annotations": {"copy": text}}, "data": {"upfcfg.yaml": text}});
        site.with(CONFIG_MAP, &format!("large-{index}")).create(CONFIG_MAP, applied).await;
    }
    // The watch delivers this after all of those.
    site.delete(CONFIG_MAP).await;
    site.rolled_to(2).await;
    let after = cluster.heap_bytes();
    assert!(after < before + COUNT * BYTES / 2, "grew from {before} to {after} bytes");
    let requests = cluster.requests(&site);
    assert!(requests.iter().all(|request| request.contains("/edge")), "{requests:?}");
}

#[tokio::test]
async fn a_restart_changes_no_child_unless_the_image_is_new() {
    let mut cluster = Cluster::shared().await;
    let site = cluster.running_site("restart").await;
    cluster.stop_operator().await;
    site.observe(json!([{"type": "Available", "status": "True"}])).await;
    cluster.requests(&site);
    cluster.start_operator(&["--leader-elect", "--namespace=default"]);
    site.reports("Available", "MinimumReplicasAvailable").await;
    assert_eq!(cluster.requests(&site), ["GET configmaps/edge", "PATCH nfdeployments/edge/status"]);
    let leases = Kubectl::new(&cluster.server).run(&["get", "leases", "-o", "name"]).await.ok();
    assert!(leases.contains("/5089c67f.nephio.org\n"), "{leases}");

    cluster.stop_operator().await;
    cluster.start_operator(&["--upf-image=example.com/upf:next"]);
    site.rolled_to(2).await;
    let image: Value =
        site.get(DEPLOYMENT).await["spec"]["template"]["spec"]["containers"][0]["image"].take();
    assert_eq!(image, "example.com/upf:next");
}

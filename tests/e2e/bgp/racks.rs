//! The LabelDiscovery and the Jobs.

use kubecast_actors::testing::{Fault, until};
use serde_json::{Value, json};

use super::{
    rack::DESTINATIONS,
    site::{NODES, PEERS, PROBE_ACCOUNT, Site, managed},
};

const JOB: &str = "bgp-peer-discovery-";

#[tokio::test]
async fn every_rack_gets_a_job_for_as_long_as_it_has_nodes() {
    let site = Site::shared("racks").await;
    let long = "l".repeat(63);
    for (node, rack) in [("racks-1", "a"), ("racks-2", "a"), ("racks-3", &long), ("racks-blank", "")] {
        site.node(node, rack).await;
    }
    let flags = ["--job-image-name=example.com:5000/kubecast", "--job-image-tag=7", "--traceroute-count=20"];
    let operator = site.operator(&flags).await;
    site.sees_racks(&[("a", false), (&long, false)]).await;
    site.sees_warning("InvalidRack", r#"example.com/racks="" names no rack; skipping racks-blank"#).await;
    until("both racks have a Job", async || site.list(&site.jobs, JOB).await.len() == 2).await;

    let path = format!("{}/{JOB}a", site.jobs);
    let job = site.get(&path).await;
    let (spec, pod) = (&job["spec"], &job["spec"]["template"]["spec"]);
    let mut labels = managed("DiscoveryJob");
    labels["topology.cninanny.sap.cc/value"] = json!("a");
    assert_eq!(job["metadata"]["labels"], labels);
    assert_eq!([&spec["ttlSecondsAfterFinished"], &spec["activeDeadlineSeconds"]], [60, 600]);
    assert_eq!(
        json!([
            pod["hostNetwork"],
            pod["restartPolicy"],
            pod["serviceAccountName"],
            pod["nodeSelector"],
            pod["tolerations"]
        ]),
        json!([true, "Never", PROBE_ACCOUNT, {&site.label: "a"}, [{"operator": "Exists"}]])
    );
    let container = &pod["containers"][0];
    assert_eq!(
        (&container["image"], &container["command"]),
        (&json!("example.com:5000/kubecast:7"), &Value::Null)
    );
    assert_eq!(container["securityContext"]["capabilities"], json!({"drop": ["ALL"], "add": ["NET_RAW"]}));
    let arguments = format!(
        "bgp discover --node-topology-label example.com/racks --node-topology-value a --namespace racks \
         --bgp-neighbor-count=1 --bgp-traceroute-count=20 --bgp-probe-destinations={DESTINATIONS}"
    );
    assert_eq!(container["args"], Value::from_iter(arguments.split(' ')));

    // A deleted Job comes back at once. A failed one is reported, and waits for the interval.
    site.delete(&path).await;
    site.sees(&path, "/kind", json!("Job")).await;
    site.end_job(&format!("{JOB}a"), Some("too many failed pods")).await;
    site.sees_warning("ProbeFailed", "rack a: Job bgp-peer-discovery-a failed: too many failed pods").await;
    site.delete(&path).await;

    // A status write that fails is retried, and a rack goes with its last node.
    let outage = operator.proxy.inject(Fault::Status(500), |request| request.path.ends_with("/status"));
    site.node("racks-4", "b").await;
    for node in ["racks-1", "racks-3"] {
        site.delete(&format!("{NODES}/{node}")).await;
    }
    until("the write has failed", async || {
        operator.take_writes().iter().any(|write| write.code == Some(500))
    })
    .await;
    drop(outage);
    site.sees_racks(&[("a", false), ("b", false)]).await;
    site.sees_named(&site.jobs, JOB, &["b"]).await;
}

#[tokio::test]
async fn another_job_of_the_same_name_blocks_its_own_rack_and_no_other() {
    let site = Site::shared("taken").await;
    let _operator = site.operator(&[]).await;
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "c"}]});
    let foreign = json!({"metadata": {"name": format!("{JOB}c")}, "spec": {"template": {"spec": pod}}});
    let foreign = site.create(&site.jobs, "Job", foreign).await;
    site.node("taken-1", "c").await;
    site.node("taken-2", "d").await;
    site.sees_warning("JobRefused", "rack c: creating Job taken/bgp-peer-discovery-c").await;
    let jobs = site.sees_named(&site.jobs, JOB, &["c", "d"]).await;
    assert_eq!(jobs[&format!("{JOB}c")]["metadata"], foreign["metadata"]);
}

#[tokio::test]
async fn a_new_label_key_reaches_the_spec_the_jobs_and_the_peers_that_would_keep_their_nodes() {
    let mut site = Site::shared("rekey").await;
    for rack in ["moved", "pending", "behind"] {
        site.node(&format!("rekey-{rack}"), rack).await;
    }
    site.record("moved", &["192.0.2.1"]).await;
    site.record("behind", &["192.0.2.9"]).await;
    let operator = site.operator(&[]).await;
    site.sees_racks(&[("moved", true), ("pending", false), ("behind", true)]).await;
    let job = format!("{}/{JOB}pending", site.jobs);
    site.sees(&job, "/kind", json!("Job")).await;
    operator.daemon.terminate().await;

    let behind = format!("{PEERS}/bgp-peer-behind-192.0.2.9");
    let before = site.get(&behind).await;
    site.label = "example.com/row".into();
    for rack in ["moved", "pending"] {
        site.patch(&format!("{NODES}/rekey-{rack}"), json!({"metadata": {"labels": {&site.label: rack}}}))
            .await;
    }
    let _operator = site.operator(&[]).await;
    site.sees(&site.racks, "/spec/topology_label", json!(site.label)).await;
    site.sees(&job, "/spec/template/spec/nodeSelector", json!({&site.label: "pending"})).await;
    let moved = format!("{PEERS}/bgp-peer-moved-192.0.2.1");
    site.sees(&moved, "/spec/nodeSelector", json!(r#"example.com/row == "moved""#)).await;
    site.sees_warning("NoNodes", r#"no node matches example.com/row == "behind""#).await;
    assert_eq!(site.get(&behind).await, before);

    site.patch(&format!("{NODES}/rekey-behind"), json!({"metadata": {"labels": {&site.label: "behind"}}}))
        .await;
    site.sees(&behind, "/spec/nodeSelector", json!(r#"example.com/row == "behind""#)).await;
}

#[tokio::test]
async fn only_our_namespace_and_our_label_discovery_count() {
    let (site, elsewhere) = (Site::shared("scoped").await, Site::shared("scoped-elsewhere").await);
    for rack in ["scoped1", "scoped2"] {
        site.node(rack, rack).await;
    }
    let named = |name| json!({"metadata": {"name": name}, "spec": {"topology_label": site.label}});
    elsewhere.label_discovery(named("default"), &[("scoped2", false)]).await;
    site.label_discovery(named("other"), &[("scoped2", false)]).await;
    // Ours has no spec, and a finalized rack whose result is in the other namespace.
    site.label_discovery(json!({"metadata": {"name": "default"}}), &[("scoped2", true)]).await;
    elsewhere.record("scoped2", &["192.0.2.66"]).await;
    let mut labels = managed("DiscoveryJob");
    labels["topology.cninanny.sap.cc/value"] = json!("scoped1");
    let pod = json!({"restartPolicy": "Never", "containers": [{"name": "c", "image": "c"}]});
    let decoy = json!({"metadata": {"name": "decoy", "labels": labels}, "spec": {"template": {"spec": pod}}});
    elsewhere.create(&elsewhere.jobs, "Job", decoy).await;

    let operator = site.operator(&[]).await;
    site.sees_warning("DiscoveryMissing", "probed again: scoped2").await;
    site.sees_named(&site.jobs, JOB, &["scoped1"]).await;
    site.record("scoped1", &["192.0.2.1"]).await;
    site.sees_racks(&[("scoped1", true), ("scoped2", true)]).await;
    site.sees_named(PEERS, "bgp-peer-scoped", &["1-192.0.2.1"]).await;
    assert!(!operator.proxy.take_requests().iter().any(|request| request.path.contains("scoped-elsewhere")));

    site.delete(&site.racks).await;
    site.sees_racks(&[("scoped1", true), ("scoped2", false)]).await;
    site.sees(&format!("{}/{JOB}scoped2", site.jobs), "/kind", json!("Job")).await;
}

//! Sample manifests, from `kubectl apply` to the daemon and back into both kinds' status.

use serde_json::{Value, json};

use super::{
    cluster::{Cluster, config, state, workload},
    double::Setup,
};
use crate::support::{Kubectl, upstream};

const LABEL: &str = "feature.node.kubernetes.io/cpu-rdt.RDTL3CA";

#[tokio::test(flavor = "multi_thread")]
async fn our_sample_works_as_the_manual_says() {
    let cluster = Cluster::empty().await;
    let double = cluster.rmd_node("worker", LABEL, Setup::default()).await;
    cluster.server.namespace("kubecast").await;
    let _operator = cluster.operator(&["--shards=2", "--rmd-watch-namespace=default"]).await;

    let kubectl = Kubectl::new(&cluster.server);
    kubectl.run(&["apply", "-f", concat!(env!("CARGO_MANIFEST_DIR"), "/deploy/samples/rmd.yaml")]).await.ok();
    kubectl.run(&["wait", "--for=condition=Ready", "--timeout=90s", "rmdworkload/database"]).await.ok();
    assert_eq!(
        double.workload("database")["rdt"],
        json!({"cache": {"max": 2, "min": 2}, "mba": {"percentage": 50}})
    );
    cluster
        .wait(&state("worker"), "lists it", |it| it["status"]["workloads"]["database"]["Core IDs"] == "4-7")
        .await;
    assert!(kubectl.run(&["get", "rmdworkloads"]).await.ok().contains("nodes that hold it: 1"));
    assert!(kubectl.run(&["get", "leases", "-n", "kubecast"]).await.ok().contains("intel-rmd-operator-lock"));
}

#[tokio::test(flavor = "multi_thread")]
async fn upstreams_samples_reach_the_daemons_and_come_back() {
    let Some(samples) = upstream("rmd-operator/samples") else { return };
    let cluster = Cluster::empty().await;
    let mut nodes = Vec::new();
    for name in ["worker-node-1", "worker-node-2"] {
        nodes.push((name, cluster.rmd_node(name, LABEL, Setup::default()).await));
    }
    cluster.create(&config("rmdconfig"), json!({"spec": {"rmdNodeSelector": {LABEL: "true"}}})).await;
    let _operator = cluster.operator(&[]).await;
    let kubectl = Kubectl::new(&cluster.server);

    let mba = json!({"MBA Percentage": "50"});
    let pstate = json!({"P-State Ratio": "3.000000", "P-State Monitoring": "on"});
    let cases = [
        ("besteffort-cache", "besteffort", json!(["0-3"]), 1, json!({})),
        ("guaranteed-cache", "guaranteed", json!(["0-3", "6", "8"]), 2, json!({})),
        ("guaranteed-cache-all-cores", "guaranteed", json!(["0-71"]), 2, json!({})),
        ("guaranteed-cache-nodeselector", "guaranteed", json!(["0-71"]), 2, json!({})),
        ("guaranteed-cache-mba", "guaranteed-cache-mba", json!(["0-3"]), 2, mba),
        ("guaranteed-cache-pstate", "guaranteed-cache-pstate", json!(["4-7"]), 2, pstate),
    ];
    assert_eq!(std::fs::read_dir(&samples).unwrap().count(), cases.len());
    // One at a time, since they share names and cores.
    for (file, name, cores, min, mut fields) in cases {
        let (file, name) = (samples.join(format!("rmdworkload-{file}.yaml")), format!("rmdworkload-{name}"));
        kubectl.run(&["apply", "-f", file.to_str().unwrap()]).await.ok();
        let placed = cluster.reports(&workload("default", &name), "Placed", "2").await;
        let cache = json!({"max": 2, "min": min});
        for (node, double) in &nodes {
            let (held, entry) = (double.workload(&name), &placed["status"]["workloadStates"][node]);
            let joined: Vec<_> = cores.as_array().unwrap().iter().map(|it| it.as_str().unwrap()).collect();
            let one_by_one = super::double::cpus(&joined.join(","));
            assert_eq!((&held["core_ids"], &held["rdt"]["cache"]), (&one_by_one, &cache), "{name}");
            assert_eq!((&entry["coreIds"], &entry["rdt"]["cache"]), (&cores, &cache), "{name}");
            assert_eq!((&entry["response"], &entry["id"]), (&json!("Success: 201"), &held["id"]));
            assert_eq!(
                entry["rdt"]["mba"],
                if name.ends_with("mba") { json!({"percentage": 50}) } else { Value::Null }
            );
            assert_eq!(entry["plugins"]["pstate"]["ratio"], fields["P-State Ratio"]);
            assert_eq!(entry["plugins"]["pstate"]["monitoring"], fields["P-State Monitoring"]);

            let common = json!({
                "ID": held["id"], "Status": "Successful", "Cos Name": "COS2", "Origin": "REST",
                "Core IDs": joined.join(","), "Cache Max": "2", "Cache Min": min.to_string(),
            });
            fields.as_object_mut().unwrap().extend(common.as_object().unwrap().clone());
            cluster
                .wait(&state(node), "lists it alone", |it| {
                    it["status"]["workloads"] == json!({&name: fields})
                })
                .await;
        }
        cluster.delete(&workload("default", &name)).await;
        cluster.is_gone(&workload("default", &name)).await;
        assert!(nodes.iter().all(|(_, double)| double.workload(&name).is_null()));
    }
}

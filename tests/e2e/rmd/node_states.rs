//! `RmdConfig` and `RmdNodeState`.

use std::net::{Ipv4Addr, Ipv6Addr, TcpListener};

use futures::future::join_all;
use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{
    cluster::{Cluster, config, daemon_pod, node, pod, ready, state},
    double::{Double, Fault, Setup, Version},
};

async fn watch(cluster: &Cluster, node: &str) -> String {
    cluster.create(&state(node), json!({"spec": {"node": node, "nodeUid": ""}})).await;
    state(node)
}

fn holding(uuid: &str, setup: Setup) -> Double {
    let double = Double::start(setup);
    double.preload(&json!({"uuid": uuid, "core_ids": ["1"]}));
    double
}

fn keys(state: &Value) -> Vec<&str> {
    state["status"]["workloads"].as_object().into_iter().flatten().map(|(key, _)| key.as_str()).collect()
}

#[tokio::test]
async fn a_pod_change_wakes_its_state() {
    let cluster = &Cluster::empty().await;
    let operator = cluster.operator(&[]).await;
    let double = holding("db", Setup::default());
    cluster.create(&node("late"), json!({})).await;
    let path = watch(cluster, "late").await;
    assert_eq!(
        cluster.reports(&path, "NoDaemon", "namespace default").await["status"]["workloads"],
        json!({})
    );

    // The timer would find the pod too, so look at why the state ran.
    let wakes = async || {
        let labels = ["controller=\"rmd-node-state\"", "cause=\"read\""];
        operator.metric("kubecast_wakes_total", &labels).await
    };
    let before = wakes().await;
    cluster.run_daemon("late", double.address()).await;
    assert_eq!(keys(&cluster.reports(&path, "Polled", "").await), ["db"]);
    until("the pod has woken the state", async || wakes().await > before).await;
}

#[tokio::test]
async fn the_config_keeps_a_state_per_matching_node() {
    let cluster = Cluster::empty().await;
    let _operator = cluster.operator(&[]).await;
    let (path, too_long) = (config("rmdconfig"), format!("{0}.{0}.{0}.{0}", "a".repeat(60)));
    for name in ["kept", "relabelled", "removed", "early", &too_long] {
        cluster.create(&node(name), json!({"metadata": {"labels": {"rdt": "yes"}}})).await;
    }
    let uid = cluster.get(&node("early")).await["metadata"]["uid"].clone();
    let owners =
        json!([{"apiVersion": "v1", "kind": "Node", "name": "early", "uid": uid, "controller": true}]);
    let early = json!({"metadata": {"ownerReferences": owners}, "spec": {"node": "early", "nodeUid": uid}});
    cluster.create(&state("early"), early).await;
    cluster
        .create(&path, json!({"spec": {"rmdNodeSelector": {"rdt": "yes"}, "deployNodeAgent": true}}))
        .await;
    cluster.create(&config("second"), json!({})).await;

    // A node whose state cannot be named does not hold up those after it.
    cluster.reports(&path, "WriteFailed", "no more than 253").await;
    let kept = cluster.get(&state("kept")).await;
    assert_eq!(
        kept["spec"],
        json!({"node": "kept", "nodeUid": cluster.get(&node("kept")).await["metadata"]["uid"]})
    );
    assert_eq!(kept["metadata"]["ownerReferences"][0]["name"], "rmdconfig");
    cluster.reports(&config("second"), "Ignored", "named rmdconfig").await;

    cluster.delete(&node(&too_long)).await;
    cluster.delete(&node("removed")).await;
    cluster.patch(&node("relabelled"), json!({"metadata": {"labels": {"rdt": null}}})).await;
    cluster.delete(&state("kept")).await;
    let listed = cluster.reports(&path, "Listed", "nodes: 2; deployNodeAgent has no effect").await;
    assert_eq!(listed["status"]["nodes"], json!(["early", "kept"]));
    cluster.is_gone(&state("removed")).await;
    cluster.is_gone(&state("relabelled")).await;
    cluster.wait(&state("kept"), "is back", Value::is_object).await;
    assert_eq!(cluster.get(&state("early")).await["metadata"]["ownerReferences"], owners);
}

#[tokio::test]
async fn an_old_daemon_is_found_by_name_and_read() {
    let cluster = &Cluster::shared().await;
    let has_ipv6 = TcpListener::bind((Ipv6Addr::LOCALHOST, 0)).is_ok();
    if !has_ipv6 {
        eprintln!("there is no IPv6 loopback, so this daemon is on IPv4");
    }
    let ip = if has_ipv6 { Ipv6Addr::LOCALHOST.into() } else { Ipv4Addr::LOCALHOST.into() };
    let double = Double::start(Setup { ip, version: Version::V02, tls: None });
    let (rdt, plugins) = (json!({"cache": {"max": 2, "min": 2}}), json!({"pstate": {"ratio": 1.5}}));
    double.preload(&json!({"uuid": "db", "core_ids": ["4-7", "9"], "rdt": rdt, "plugins": plugins}));
    double.preload(&json!({"core_ids": ["1"]}));
    double.preload(&json!({"core_ids": ["2"], "origin": "OPENSTACK"}));
    let mut unlabelled = daemon_pod("old", double.address().port());
    unlabelled["metadata"] = json!({});
    cluster.run_pod(&pod("default", "rmd-old"), unlabelled, double.address()).await;

    let path = watch(cluster, "old").await;
    let polled = cluster.reports(&path, "Polled", "").await;
    assert_eq!(keys(&polled), ["db", "id:2", "id:3"]);
    let expected = json!({
        "ID": "1", "Core IDs": "4-7,9", "Status": "Successful", "Cos Name": "4-7-guarantee", "Origin": "REST",
        "Cache Max": "2", "Cache Min": "2", "P-State Ratio": "1.500000",
    });
    assert_eq!(polled["status"]["workloads"]["db"], expected);

    double.restart_with(&[json!({"uuid": "db", "core_ids": ["1"]})]);
    let replaced = cluster.wait(&path, "drops the others", |state| keys(state) == ["db"]).await;
    assert_eq!(replaced["status"]["workloads"]["db"].get("Cache Max"), None);
    double.restart_with(&[]);
    cluster.wait(&path, "is empty", |state| state["status"]["workloads"] == json!({})).await;
}

#[tokio::test]
async fn a_daemon_is_found_by_its_host_address() {
    let cluster = &Cluster::shared().await;
    let double = holding("by-host", Setup { ip: [127, 0, 0, 7].into(), ..Setup::default() });
    let (host, path) = (double.address().ip(), pod("default", "under-an-alias"));
    let status = json!({"addresses": [{"type": "InternalIP", "address": host}]});
    cluster.create(&node("hosted"), json!({"status": status})).await;
    cluster.run_pod(&path, daemon_pod("alias", double.address().port()), double.address()).await;
    cluster
        .patch(&format!("{path}/status"), json!({"status": {"hostIP": host, "hostIPs": [{"ip": host}]}}))
        .await;
    assert_eq!(keys(&cluster.reports(&watch(cluster, "hosted").await, "Polled", "").await), ["by-host"]);

    // Once the alias is a Node, the daemon is that one's alone.
    cluster.create(&node("alias"), json!({"status": status})).await;
    cluster.reports(&state("hosted"), "NoDaemon", "no daemon pod").await;
    assert_eq!(keys(&cluster.reports(&watch(cluster, "alias").await, "Polled", "").await), ["by-host"]);
}

#[tokio::test]
async fn unfit_pods_are_not_called() {
    let cluster = &Cluster::shared().await;
    let [unfit, fit] = ["unfit", "fit"].map(|uuid| holding(uuid, Setup::default()));
    let (address, template) = (unfit.address(), daemon_pod("picky", unfit.address().port()));
    cluster.server.namespace("tenant").await;
    cluster.run_pod(&pod("tenant", "rmd-picky"), template.clone(), address).await;
    let path = watch(cluster, "picky").await;
    cluster.reports(&path, "NoNode", "no such node").await;

    // Pods are considered in order of name, so each of these is the one reported.
    let mut portless = template.clone();
    portless["spec"]["containers"][0]["ports"] = json!([]);
    cluster.run_pod(&pod("default", "c"), portless, address).await;
    cluster.reports(&path, "DaemonNotReady", "pod c declares no port").await;

    cluster.create(&pod("default", "b"), template.clone()).await;
    cluster.reports(&path, "DaemonNotReady", "pod b is not running").await;
    cluster.patch(&pod("default", "b/status"), json!({"status": {"phase": "Running"}})).await;
    cluster.reports(&path, "DaemonNotReady", "pod b has no IP address").await;

    cluster.patch(&pod("default", "b"), json!({"metadata": {"finalizers": ["example.com/hold"]}})).await;
    cluster.delete(&pod("default", "b")).await;
    cluster.patch(&pod("default", "b/status"), json!({"status": {"podIP": address.ip()}})).await;
    cluster.reports(&path, "DaemonNotReady", "pod b is terminating").await;

    cluster.run_daemon("picky", fit.address()).await;
    assert_eq!(keys(&cluster.reports(&path, "Polled", "").await), ["fit"]);
    assert!(unfit.requests().is_empty());
}

#[tokio::test]
async fn the_last_state_stays_however_a_poll_fails() {
    let cluster = &Cluster::shared().await;
    let answer = |code, body: &str| Some(Fault::Answer(code, body.into()));
    let cases = [
        (None, "Unreachable", "refused"),
        (Some(Fault::Stall), "TimedOut", "within 5s"),
        (Some(Fault::CutShort), "Unreachable", "end of file"),
        (answer(500, "db is locked\n\n"), "Refused", "db is locked (HTTP 500)"),
        (answer(403, "[]"), "Refused", "HTTP 403"),
        (answer(200, "<html>"), "BadReply", "expected value"),
        (answer(200, &format!("[{}]", " ".repeat(600_000))), "BadReply", "512 KiB"),
    ];
    join_all(cases.map(|(fault, reason, text)| the_last_state_stays(cluster, fault, reason, text))).await;
}

/// With no fault, the daemon refuses connections.
async fn the_last_state_stays(cluster: &Cluster, fault: Option<Fault>, reason: &str, text: &str) {
    let mut double = holding("db", Setup::default());
    let name = format!("down-{}", double.address().port());
    cluster.run_daemon(&name, double.address()).await;
    let path = watch(cluster, &name).await;
    let before = cluster.reports(&path, "Polled", "").await;

    match &fault {
        Some(fault) => double.inject("", fault.clone()),
        None => double.stop(),
    }
    let during = cluster.reports(&path, reason, text).await;
    assert_eq!(ready(&during)["status"], "False");
    assert_eq!((keys(&during), &during["status"]["workloads"]), (vec!["db"], &before["status"]["workloads"]));

    double.preload(&json!({"uuid": "web", "core_ids": ["2"]}));
    if fault.is_some() {
        double.heal()
    } else {
        double.resume()
    }
    assert_eq!(keys(&cluster.reports(&path, "Polled", "").await), ["db", "web"]);
}

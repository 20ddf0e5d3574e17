//! What is created, what is deleted, and above all what is not.

use std::sync::Arc;

use kubecast_actors::testing::{ApiServer, Fault, until};
use serde_json::{Value, json};

use super::site::{ENDPOINTS, PEERS, Site, in_repository, install_calico};
use crate::support::{Kubectl, kubecast};

#[tokio::test]
async fn only_our_own_stale_peers_of_that_rack_are_deleted() {
    let site = Site::shared("prune").await;
    site.node("prune-1", "p1").await;
    let mut foreign = site.peer("p1", "192.0.2.8", 1);
    foreign["metadata"]["labels"].take();
    for peer in [foreign, site.peer("p1-a", "192.0.2.9", 1)] {
        site.create(PEERS, "BGPPeer", peer).await;
    }
    let bystanders = site.list(PEERS, "bgp-peer-p1-").await;
    let sees = async |ours: &[&str]| {
        site.sees_named(PEERS, "bgp-peer-p1-", &[ours, &["192.0.2.8", "a-192.0.2.9"]].concat()).await
    };
    let operator = site.operator(&[]).await;
    site.record("p1", &["192.0.2.1", "192.0.2.2"]).await;
    site.sees_racks(&[("p1", true)]).await;

    // A deleted or edited peer is put right.
    let first = format!("{PEERS}/bgp-peer-p1-192.0.2.1");
    site.delete(&first).await;
    sees(&["192.0.2.1", "192.0.2.2"]).await;
    site.patch(&first, json!({"spec": {"peerIP": "192.0.2.7", "nodeSelector": null, "filters": ["x"]}}))
        .await;
    site.sees(&first, "/spec", site.peer("p1", "192.0.2.1", 12345)["spec"].take()).await;

    // None of these says that a router has left.
    site.record("p1", &["192.0.2.1", "192.0.2.2x", "2001:db8::"]).await;
    site.sees_warning("InvalidAddress", r#""192.0.2.2x" is not an IP address"#).await;
    let all = ["192.0.2.1", "192.0.2.2", "2001-0db8-0000-0000-0000-0000-0000-0000"];
    sees(&all).await;
    operator.notices("bgp-peers", site.record("p1", &[])).await;
    operator.notices("bgp-peers", site.delete(&format!("{}/p1", site.discoveries))).await;
    site.sees_warning("DiscoveryMissing", "p1").await;
    assert_eq!(operator.daemon.metric("controller_runtime_reconcile_errors_total", &[]).await, 0.0);

    // Nothing goes before its replacement exists.
    let refusal =
        operator.proxy.inject(Fault::Status(422), |request| request.body["spec"]["peerIP"] == "192.0.2.3");
    site.record("p1", &["192.0.2.3"]).await;
    site.sees_warning("CalicoRefused", "creating BGPPeer bgp-peer-p1-192.0.2.3").await;
    assert!(!operator.take_writes().iter().any(|write| write.method == "DELETE"));
    sees(&all).await;

    // A refused deletion is reported, and does not keep the rack from being finalized.
    let no_delete = operator
        .proxy
        .inject(Fault::Status(403), |request| request.method == "DELETE" && request.path.starts_with(PEERS));
    site.delete(&site.racks).await;
    site.sees_racks(&[("p1", false)]).await;
    drop(refusal);
    site.sees_warning("CalicoRefused", "deleting BGPPeer bgp-peer-p1-192.0.2.2").await;
    site.sees_racks(&[("p1", true)]).await;
    drop(no_delete);
    let left = sees(&["192.0.2.3"]).await;
    assert!(bystanders.iter().all(|(name, before)| left[name] == *before));
}

#[tokio::test]
async fn a_taken_name_is_read_again_and_converged_only_if_it_is_ours() {
    let site = Site::shared("clash").await;
    site.node("clash-1", "c1").await;
    let operator = site.operator(&[]).await;
    site.sees_racks(&[("c1", false)]).await;
    // The operator's cache will know nothing of these two.
    let stall = operator.proxy.inject(Fault::Stall, |request| request.is_watch() && request.path == PEERS);
    let mut foreign = site.peer("c1", "192.0.2.1", 1);
    foreign["metadata"]["labels"] = json!({"app.kubernetes.io/managed-by": "helm"});
    let foreign = site.create(PEERS, "BGPPeer", foreign).await;
    site.create(PEERS, "BGPPeer", site.peer("c1", "192.0.2.2", 1)).await;

    site.record("c1", &["192.0.2.1", "192.0.2.2"]).await;
    site.sees_warning("PeerClash", "bgp-peer-c1-192.0.2.1").await;
    site.sees(&format!("{PEERS}/bgp-peer-c1-192.0.2.2"), "/spec/asNumber", json!(12345)).await;
    assert!(operator.take_writes().iter().any(|write| write.path == PEERS && write.code == Some(409)));
    drop(stall);
    let taken = format!("{PEERS}/bgp-peer-c1-192.0.2.1");
    assert_eq!(site.get(&taken).await, foreign);
    site.sees_racks(&[("c1", false)]).await;

    // Once the name is free the rack goes on, also past a status write that fails.
    let outage = operator.proxy.inject(Fault::Status(500), |request| request.path.ends_with("/status"));
    site.delete(&taken).await;
    site.sees_warning("NotFinalized", "writing the status of LabelDiscovery").await;
    drop(outage);
    site.sees_racks(&[("c1", true)]).await;
}

#[tokio::test]
async fn routers_can_be_given_by_hand() {
    let site = Site::shared("by-hand").await;
    let operator = site.operator(&["--bgp-remote-as=4294967295"]).await;
    site.record(&"n".repeat(64), &["192.0.2.1"]).await;
    site.sees_warning("InvalidRack", &format!("{:?} is not a label value", "n".repeat(64))).await;

    let apply = format!("apply -f {}", in_repository("deploy/samples/bgp-routers.yaml").display());
    site.kubectl(&apply).await;
    site.kubectl(&format!("{apply} --server-side --subresource=status")).await;
    let peers =
        site.sees_named(PEERS, "bgp-peer-rack7-2001-0db8-0007-0000-0000-0000-0000-000", &["1", "2"]).await;
    assert_eq!(peers.values().next().unwrap()["spec"], site.peer("rack7", "2001:db8:7::1", u32::MAX)["spec"]);
    // No node is in that rack, so it is not listed.
    site.sees_racks(&[]).await;

    // It is probed neither when it gets a node, nor by a rediscovery.
    let job = "bgp-peer-discovery-";
    site.node("by-hand-7", "rack7").await;
    site.sees_racks(&[("rack7", true)]).await;
    for kind in ["bgppeerdiscoveries", "labeldiscoveries"] {
        site.kubectl(&format!("delete {kind} --wait=false -l app.kubernetes.io/managed-by=cni-nanny")).await;
    }
    site.node("by-hand-8", "rack8").await;
    site.sees_racks(&[("rack7", true), ("rack8", false)]).await;
    site.sees_named(&site.jobs, job, &["rack8"]).await;
    let started = operator.take_writes().into_iter().filter(|write| write.path == site.jobs);
    let started = Vec::from_iter(started.map(|write| write.body["metadata"]["name"].clone()));
    assert_eq!(started, ["bgp-peer-discovery-rack8"]);

    // A Job that is under way is called off.
    site.create(&site.discoveries, "BgpPeerDiscovery", json!({"metadata": {"name": "rack8"}})).await;
    site.record("rack8", &["2001:db8:8::1"]).await;
    site.sees_named(&site.jobs, job, &[]).await;
    site.sees_racks(&[("rack7", true), ("rack8", true)]).await;
}

#[tokio::test]
async fn a_rack_waits_for_calico_and_says_so() {
    let server = Arc::new(ApiServer::start().await);
    Kubectl::new(&server).install_crds("bgp").await;
    let site = Site::on(&server, "outage").await;
    site.node("n1", "r1").await;
    site.record("r1", &["192.0.2.1"]).await;
    let operator = site.operator(&["--host-endpoint-interface=*"]).await;
    site.sees_warning("CalicoUnavailable", "does not serve bgppeers in projectcalico.org/v3").await;
    site.sees_warning_in("default", "CalicoUnavailable", "does not serve hostendpoints").await;

    // Calico's aggregated server is registered, and its Service does not exist.
    let services = "/apis/apiregistration.k8s.io/v1/apiservices";
    let spec = json!({
        "group": "projectcalico.org", "version": "v3", "groupPriorityMinimum": 1500, "versionPriority": 200,
        "service": {"namespace": "outage", "name": "calico-api"},
    });
    site.create(services, "APIService", json!({"metadata": {"name": "v3.projectcalico.org"}, "spec": spec}))
        .await;
    site.sees_warning("CalicoUnavailable", "(503)").await;
    let port = format!("--debug-port={}", operator.daemon.address("debug").await.port());
    let why = kubecast(&["why", "bgppeerdiscovery/r1", "-n", "outage", &port]).await.ok();
    assert!(why.contains("waiting for Calico's API"), "{why}");
    site.sees_racks(&[("r1", false)]).await;

    site.delete(&format!("{services}/v3.projectcalico.org")).await;
    install_calico(&server).await;
    site.sees_racks(&[("r1", true)]).await;
    site.sees_named(PEERS, "bgp-peer-r1-", &["192.0.2.1"]).await;
    site.sees(&format!("{ENDPOINTS}/n1"), "/spec/interfaceName", json!("*")).await;

    // It goes down again. What is cached from before finalizes nothing.
    let outage =
        operator.proxy.inject(Fault::Status(503), |request| request.path.contains("projectcalico.org"));
    operator.proxy.cut_watches();
    site.delete(&site.racks).await;
    site.node("n2", "r2").await;
    site.record("r2", &["192.0.2.2"]).await;
    site.sees_warning("NotFinalized", "reading BGPPeer bgp-peer-r1-192.0.2.1").await;
    site.sees_warning("CalicoUnavailable", "creating BGPPeer bgp-peer-r2-192.0.2.2").await;
    site.sees_racks(&[("r1", false), ("r2", false)]).await;
    drop(outage);
    site.sees_racks(&[("r1", true), ("r2", true)]).await;
    until("n2 has a HostEndpoint", async || site.get(&format!("{ENDPOINTS}/n2")).await != Value::Null).await;
}

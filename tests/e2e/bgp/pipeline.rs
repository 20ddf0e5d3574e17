//! From labelled nodes to finalized racks, with the real probe.

use std::{collections::BTreeMap, path::Path, sync::Arc};

use kubecast_actors::testing::{ApiServer, eventually, until};
use serde_json::{Value, json};

use super::{
    rack::{PROBES, Rack},
    site::{ENDPOINTS, NODES, PEERS, Site, managed},
};
use crate::support::{Kubectl, upstream};

/// The second cannot be part of a name.
const RACKS: [&str; 2] = ["hall1", "Hall_2"];
const ROUTERS: [&str; 4] = ["10.1.1.1", "10.1.2.1", "10.2.1.1", "10.2.2.1"];

/// Does for each rack's pending Job what the Job controller and a kubelet would.
async fn run_jobs(site: &Site, racks: &[Rack; 2], account: &Path) {
    for (value, rack) in RACKS.iter().zip(racks) {
        let is_due = |(_, job): &(String, Value)| {
            job["spec"]["template"]["spec"]["nodeSelector"] == json!({&site.label: value})
                && job["status"]["conditions"].is_null()
        };
        let due = async || site.list(&site.jobs, "").await.into_iter().find(is_due);
        let (name, job) = eventually(&format!("{value} has a Job"), due).await;
        let arguments = job["spec"]["template"]["spec"]["containers"][0]["args"].as_array().unwrap();
        let arguments = Vec::from_iter(arguments.iter().map(|argument| argument.as_str().unwrap()));
        rack.run("net_raw", account, site.server.port(), &arguments).await.ok();
        site.end_job(&name, None).await;
    }
    site.sees_racks(&RACKS.map(|rack| (rack, true))).await;
}

/// One field of each peer, by its address.
async fn peers(site: &Site, pointer: &str) -> BTreeMap<String, Value> {
    let field = |peer: Value| {
        (
            peer["spec"]["peerIP"].as_str().unwrap().to_owned(),
            peer.pointer(pointer).cloned().unwrap_or_default(),
        )
    };
    site.list(PEERS, "bgp-peer-hall").await.into_values().map(field).collect()
}

async fn pipeline(site: &Site) {
    let (Some(one), Some(two)) = (Rack::new(1), Rack::new(2)) else { return };
    let (racks, account) = ([one, two], site.probe_account().await);
    for (name, rack) in [("hall1-a", RACKS[0]), ("hall1-b", RACKS[0]), ("hall2-a", RACKS[1])] {
        site.node(name, rack).await;
    }
    let survey = [PROBES, "--bgp-neighbor-count=2"];
    let operator =
        site.operator(&[&survey[..], &["--bgp-remote-as=64512", "--bgp-filters=in, out,"]].concat()).await;
    site.sees_racks(&RACKS.map(|rack| (rack, false))).await;
    run_jobs(site, &racks, &account).await;

    let specs = |remote_as: u32, filters: Option<[&str; 2]>| {
        let spec = |(index, router): (usize, &str)| {
            let mut spec = site.peer(RACKS[index / 2], router, remote_as)["spec"].take();
            filters.inspect(|filters| spec["filters"] = json!(filters));
            (router.to_owned(), spec)
        };
        BTreeMap::from_iter(ROUTERS.into_iter().enumerate().map(spec))
    };
    assert_eq!(peers(site, "/spec").await, specs(64512, Some(["in", "out"])));
    let first = format!("{PEERS}/bgp-peer-hall1-10.1.1.1");
    let metadata = site.get(&first).await["metadata"].take();
    assert_eq!((&metadata["labels"], &metadata["ownerReferences"]), (&managed("BgpPeer"), &Value::Null));
    let identities = peers(site, "/metadata/uid").await;

    // A new AS and no filters reach the same objects, and spare a field that is not ours.
    let password = json!({"secretKeyRef": {"name": "bgp", "key": "hall1"}});
    site.patch(&first, json!({"spec": {"password": password}})).await;
    operator.daemon.terminate().await;
    let operator = site.operator(&[&survey[..], &["--bgp-remote-as=64513"]].concat()).await;
    let mut wanted = specs(64513, None);
    wanted.get_mut(ROUTERS[0]).unwrap()["password"] = password;
    until("the peers have the new AS", async || peers(site, "/spec").await == wanted).await;
    assert_eq!(peers(site, "/metadata/uid").await, identities);

    // Rediscovery: one peer of each rack, then every BgpPeerDiscovery, then the LabelDiscovery.
    let all = site.list(PEERS, "bgp-peer-hall").await;
    for name in all.keys().filter(|name| name.ends_with(".2.1")) {
        site.delete(&format!("{PEERS}/{name}")).await;
    }
    for kind in ["bgppeerdiscoveries", "labeldiscoveries"] {
        site.kubectl(&format!("delete {kind} --wait=false -l app.kubernetes.io/managed-by=cni-nanny")).await;
    }
    site.sees_racks(&RACKS.map(|rack| (rack, false))).await;
    run_jobs(site, &racks, &account).await;
    assert_eq!(peers(site, "/spec").await, wanted);
    let now = peers(site, "/metadata/uid").await;
    assert!([ROUTERS[0], ROUTERS[2]].iter().all(|kept| now[*kept] == identities[*kept]));
    assert!(
        !operator.take_writes().iter().any(|write| write.method == "DELETE" && write.path.starts_with(PEERS))
    );
}

/// What cni-nanny leaves behind, warts included, gets no write.
async fn takeover(site: &Site) {
    site.node("old1-a", "old1").await;
    site.create(NODES, "Node", json!({"metadata": {"name": "old-control-plane"}})).await;
    let metadata = json!({"name": "default", "labels": managed("LabelDiscovery")});
    let racks = json!({"metadata": metadata, "spec": {"topology_label": site.label}});
    site.label_discovery(racks, &[("", false), ("old1", true)]).await;
    site.record("old1", &["192.0.2.2", "192.0.2.1"]).await;
    for router in ["192.0.2.1", "192.0.2.2"] {
        let mut peer = site.peer("old1", router, 12345);
        peer["spec"]["filters"] = json!(["out", "in"]);
        site.create(PEERS, "BGPPeer", peer).await;
    }
    let nodes = site.list(NODES, "").await;
    for (name, node) in &nodes {
        let owner = json!({"apiVersion": "v1", "kind": "Node", "name": name, "uid": node["metadata"]["uid"]});
        let metadata =
            json!({"name": name, "labels": node["metadata"]["labels"], "ownerReferences": [owner]});
        let endpoint = json!({"metadata": metadata, "spec": {"node": name, "interfaceName": "bond0"}});
        site.create(ENDPOINTS, "HostEndpoint", endpoint).await;
    }

    let flags = ["--leader-elect", "--bgp-filters=out,in", "--host-endpoint-interface=bond0"];
    let operator = site.operator(&flags).await;
    for (controller, objects) in [("bgp-racks", 1), ("bgp-peers", 1), ("bgp-host-endpoints", nodes.len())] {
        until(&format!("{controller} has run"), async || operator.runs(controller).await >= objects as f64)
            .await;
    }
    let leases = format!("/apis/coordination.k8s.io/v1/namespaces/{}/leases", site.namespace);
    let writes =
        Vec::from_iter(operator.take_writes().into_iter().filter(|write| !write.path.starts_with(&leases)));
    assert!(writes.is_empty(), "{writes:#?}");
    site.sees_named(&leases, "", &["operator.cninanny.sap.cc"]).await;

    // An inherited HostEndpoint has no record of what was copied, and still loses a label with its node.
    site.patch(&format!("{NODES}/old1-a"), json!({"metadata": {"labels": {&site.label: null}}})).await;
    site.sees(&format!("{ENDPOINTS}/old1-a"), "/metadata/labels", Value::Null).await;
    site.sees_racks(&[("", false)]).await;
}

#[tokio::test]
async fn racks_are_discovered_changed_and_rediscovered() {
    pipeline(&Site::shared("pipeline").await).await;
}

#[tokio::test]
async fn an_installation_is_taken_over_without_a_write() {
    let server = Arc::new(ApiServer::start().await);
    Kubectl::new(&server).install_crds("bgp").await;
    super::site::install_calico(&server).await;
    takeover(&Site::on(&server, "cni-nanny").await).await;
}

#[tokio::test]
async fn it_all_works_on_the_crds_of_calico_and_cni_nanny() {
    let Some(folder) = upstream("") else { return };
    let server = Arc::new(ApiServer::start().await);
    let kubectl = Kubectl::new(&server);
    for crds in [
        "cni-nanny/crd",
        "calico/projectcalico.org_bgppeers.yaml",
        "calico/projectcalico.org_hostendpoints.yaml",
    ] {
        kubectl.install_crds_from(&folder.join(crds)).await;
    }
    takeover(&Site::on(&server, "cni-nanny").await).await;
    let site = Site::on(&server, "pipeline").await;
    pipeline(&site).await;

    // Calico refuses a peer that has both `node` and `nodeSelector`, and we say so.
    site.node("pinned-a", "pinned").await;
    let mut pinned = site.peer("pinned", "192.0.2.1", 12345);
    pinned["spec"] = json!({"node": "pinned-a", "peerIP": "192.0.2.1"});
    site.create(PEERS, "BGPPeer", pinned).await;
    site.record("pinned", &["192.0.2.1"]).await;
    let _operator = site.operator(&[]).await;
    site.sees_warning("CalicoRefused", "node and nodeSelector cannot both be set").await;

    kubectl.install_crds("bgp").await;
    site.kubectl(&format!("apply -f {}", folder.join("cni-nanny/samples").display())).await;
}

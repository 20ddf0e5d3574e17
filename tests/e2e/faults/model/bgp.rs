//! Racks and their routers, and the Jobs, BGPPeers and HostEndpoints that follow. The test plays the probe.

use std::collections::BTreeSet;

use fastrand::Rng;
use kube::Result;
use serde_json::json;

use super::{Facts, owners, uid};
use crate::{
    bgp::site::managed,
    faults::{
        api::*,
        script::{Change::*, Family, numbered, some_of},
    },
};

pub const FLAGS: &str = "--bgp-remote-as=64512 --bgp-host-endpoint-interface=eth0";
pub const RACK_LABEL: &str = "topology.kubernetes.io/zone";

/// The last is never probed.
pub fn racks() -> Vec<String> {
    numbered("rack", 4)
}

pub fn families() -> Vec<Family> {
    let discovery = |random: &mut Rng, place| {
        let routers = some_of(random, &[1, 2, 3].map(|host| format!("10.30.{place}.{host}")));
        json!({"metadata": {"labels": managed("BgpPeerDiscovery")}, "spec": {}, "status": {"discovered_peers": routers}})
    };
    vec![Family::new(ROUTERS, &racks()[..3], &[Edit, Edit, Delete, Recreate], discovery)]
}

pub(super) async fn compare(api: &Api, nodes: &Objects, facts: &mut Facts) -> Result<()> {
    let discoveries = api.list(ROUTERS).await?;
    for (rack, discovery) in &discoveries {
        for router in items(&discovery["status"]["discovered_peers"]).map(text) {
            let spec = json!({"peerIP": router, "asNumber": 64512, "nodeSelector": format!("{RACK_LABEL} == \"{rack}\"")});
            facts.want(format!("BGPPeer bgp-peer-{rack}-{router}"), spec);
        }
    }
    for (name, peer) in api.list(PEER).await? {
        // Peers outlive their discovery, and which there are then depends on the past.
        if name.split('-').nth(2).is_none_or(|rack| discoveries.contains_key(rack)) {
            facts.find(format!("BGPPeer {name}"), peer["spec"].clone());
        }
    }

    let listed = api.list(RACKS).await?.remove("default").unwrap_or_default();
    let (progress, jobs) = (&listed["status"]["discovered_topology_values"], api.list(JOB).await?);
    fields(progress)
        .for_each(|(rack, it)| facts.find(format!("{rack} is finalized"), it["finalized"].clone()));
    for (name, job) in &jobs {
        facts.find(format!("Job {name}"), job["spec"]["template"]["spec"]["nodeSelector"].clone());
    }
    for rack in BTreeSet::from_iter(nodes.values().map(|node| text(&node["metadata"]["labels"][RACK_LABEL])))
    {
        // A rack stays finalized when its discovery goes, and a Job stays until it has ended.
        let may_have_been = racks()[..3].iter().any(|it| it == rack) && progress[rack]["finalized"] == true;
        let (is_finalized, job) =
            (discoveries.contains_key(rack) || may_have_been, format!("bgp-peer-discovery-{rack}"));
        facts.want(format!("{rack} is finalized"), is_finalized);
        if !is_finalized || jobs.contains_key(&job) {
            facts.want(format!("Job {job}"), json!({RACK_LABEL: rack}));
        }
    }

    for (name, node) in nodes {
        let spec = json!({"node": name, "interfaceName": "eth0"});
        facts.want(format!("HostEndpoint {name}"), json!([[uid(node)], node["metadata"]["labels"], spec]));
    }
    for (name, it) in api.list(HOST_ENDPOINT).await? {
        facts
            .find(format!("HostEndpoint {name}"), json!([owners(&it), it["metadata"]["labels"], it["spec"]]));
    }
    Ok(())
}

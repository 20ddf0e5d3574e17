//! Every Lease is held, shards are shared out, and no dead replica is still listed.

use std::collections::BTreeSet;

use kube::Result;

use super::Facts;
use crate::faults::api::{Api, LEASE, text};

#[derive(Clone, Copy)]
pub struct Lease {
    pub name: &'static str,
    /// How their names start.
    pub controllers: &'static [&'static str],
    shards: usize,
}

pub const LEASES: [Lease; 5] = [
    Lease { name: "d902e78d.ingress-nodefw", controllers: &["firewall-"], shards: 2 },
    Lease { name: "ovn", controllers: &["ovn-"], shards: 1 },
    Lease { name: "5089c67f.nephio.org", controllers: &["nfdeployment", "upfdeployment"], shards: 2 },
    Lease { name: "operator.cninanny.sap.cc", controllers: &["bgp-"], shards: 1 },
    Lease { name: "intel-rmd-operator-lock", controllers: &["rmd-"], shards: 2 },
];

impl Lease {
    pub fn shard(&self, shard: usize) -> String {
        if shard == 0 { self.name.to_owned() } else { format!("{}-shard-{shard}", self.name) }
    }
}

pub(super) async fn compare(api: &Api, facts: &mut Facts) -> Result<()> {
    let stored = api.list(LEASE).await?;
    let holder =
        |name: &String| Some(text(&stored.get(name)?["spec"]["holderIdentity"])).filter(|it| !it.is_empty());
    let mut everyone = BTreeSet::new();
    for lease in LEASES {
        let holders = BTreeSet::from_iter((0..lease.shards).filter_map(|shard| holder(&lease.shard(shard))));
        let members =
            stored.keys().filter(|name| name.starts_with(&format!("{}-member-", lease.name))).count();
        facts.expect(format!("holders of {}", lease.name), lease.shards, holders.len());
        facts.expect(format!("members of {}", lease.name), if lease.shards > 1 { 2 } else { 0 }, members);
        everyone.extend(holders);
    }
    facts.expect("replicas that hold Leases".into(), 2, everyone.len());
    Ok(())
}

//! `kubecast bgp discover` on a real kernel, under the documented role.

use std::{
    path::PathBuf,
    sync::atomic::{AtomicBool, Ordering},
};

use kubecast_actors::testing::{Fault, Proxy};
use serde_json::{Value, json};

use super::{
    rack::{DESTINATIONS, PROBES, Rack, set},
    site::Site,
};
use crate::support::Output;

struct Bench {
    site: Site,
    rack: Rack,
    proxy: Proxy,
    kubeconfig: PathBuf,
}

impl Bench {
    async fn new(namespace: &str) -> Option<Self> {
        let (rack, site) = (Rack::new(1)?, Site::shared(namespace).await);
        let proxy = Proxy::for_kubeconfig(&site.probe_account().await).await;
        Some(Self { site, rack, kubeconfig: proxy.kubeconfig(), proxy })
    }

    async fn probe(&self, routers: u8) -> Output {
        self.probe_with("net_raw", &self.site.namespace, routers).await
    }

    async fn probe_with(&self, capability: &str, namespace: &str, routers: u8) -> Output {
        let line = format!(
            "bgp discover --node-topology-value=r1 --namespace={namespace} --bgp-neighbor-count={routers} {PROBES} \
             --bgp-probe-destinations={DESTINATIONS}"
        );
        let port = self.proxy.config().cluster_url.port_u16().unwrap();
        self.rack.run(capability, &self.kubeconfig, port, &Vec::from_iter(line.split(' '))).await
    }

    async fn recorded(&self) -> Value {
        self.site.get(&format!("{}/r1", self.site.discoveries)).await["status"]["discovered_peers"].take()
    }
}

#[track_caller]
fn fails_with(output: Output, cause: &str) {
    assert!(output.code == Some(1) && output.stderr.contains(cause), "{output:?}");
}

#[tokio::test]
async fn finds_both_routers_and_fails_when_one_is_silent() {
    let Some(bench) = Bench::new("probe").await else { return };
    let ([first, second], both) = (&bench.rack.routers, json!(["10.1.1.1", "10.1.2.1"]));
    bench.probe(2).await.ok();
    assert_eq!(bench.recorded().await, both);

    set(second, "ip_forward", "0");
    fails_with(bench.probe(2).await, "found 1 of 2 routers [10.1.1.1]");
    assert_eq!(bench.recorded().await, both);
    bench.probe(1).await.ok();
    assert_eq!(bench.recorded().await, json!(["10.1.1.1"]));

    // A box that answers "unreachable" is no router, and finding none is never a success.
    first.ip(&format!("route replace unreachable {DESTINATIONS}"));
    fails_with(bench.probe(1).await, "found 0 of 1 routers");
    assert_eq!(bench.recorded().await, json!(["10.1.1.1"]));
}

#[tokio::test]
async fn a_failed_write_is_retried() {
    let Some(bench) = Bench::new("probe-faults").await else { return };
    let outage = bench.proxy.inject(Fault::Status(500), |request| request.method == "PATCH");
    fails_with(bench.probe(2).await, "cannot record 10.1.1.1, 10.1.2.1 in BgpPeerDiscovery probe-faults/r1");
    drop(outage);
    assert_eq!(bench.recorded().await, Value::Null);

    let spent = AtomicBool::new(false);
    let _once = bench.proxy.inject(Fault::Status(500), move |request| {
        request.method == "PATCH" && !spent.swap(true, Ordering::Relaxed)
    });
    bench.proxy.take_requests();
    bench.probe(2).await.ok();
    let codes = Vec::from_iter(bench.proxy.take_requests().iter().filter_map(|request| request.code));
    assert_eq!(codes, [409, 500, 409, 200]);
    assert_eq!(bench.recorded().await, json!(["10.1.1.1", "10.1.2.1"]));
}

#[tokio::test]
async fn a_missing_permission_capability_or_route_is_named() {
    let Some(bench) = Bench::new("probe-causes").await else { return };
    fails_with(bench.probe_with("net_raw", "default", 2).await, "is forbidden");
    fails_with(bench.probe_with("chown", "probe-causes", 2).await, "needs CAP_NET_RAW");
    bench.rack.node.ip(&format!("route del {DESTINATIONS}"));
    fails_with(bench.probe(2).await, "cannot send a probe to 198.51.100.0");
}

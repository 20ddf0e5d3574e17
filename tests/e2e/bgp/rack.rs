//! A rack of network namespaces, with no route out:
//!
//! ```text
//!         ┌─ router 10.N.1.1 ─┐
//! node ───┤                   ├─── spine, which holds every destination
//!         └─ router 10.N.2.1 ─┘
//! ```

use std::path::Path;

use crate::support::{KUBECAST, Output, netns::Netns, run};

pub const DESTINATIONS: &str = "198.51.100.0/24";
/// The kernel seeds its choice of route at random. This many probes all take one route once in 2^39 runs.
pub const PROBES: &str = "--traceroute-count=40";

pub struct Rack {
    pub node: Netns,
    pub routers: [Netns; 2],
    _spine: Netns,
}

impl Rack {
    pub fn new(number: u8) -> Option<Self> {
        let (node, spine, routers) = (Netns::new()?, Netns::new()?, [Netns::new()?, Netns::new()?]);
        spine.address("lo", "198.51.100.1/24");
        for (side, router) in (1..).zip(&routers) {
            let link = format!("side{side}");
            node.veth(&link, router, "node0");
            node.address(&link, &format!("10.{number}.{side}.2/24"));
            router.address("node0", &format!("10.{number}.{side}.1/24"));
            spine.veth(&link, router, "spine0");
            spine.address(&link, &format!("10.{number}.10{side}.2/24"));
            router.address("spine0", &format!("10.{number}.10{side}.1/24"));
            router.ip(&format!("route add {DESTINATIONS} via 10.{number}.10{side}.2"));
            set(router, "ip_forward", "1");
            // Or one run would use up the answers of the next.
            set(router, "icmp_ratemask", "0");
        }
        node.ip(&format!("route add {DESTINATIONS} nexthop via 10.{number}.1.1 nexthop via 10.{number}.2.1"));
        Some(Self { node, routers, _spine: spine })
    }

    /// Runs kubecast on the node with a Job's privileges, or with `capability` in place of its one.
    pub async fn run(&self, capability: &str, kubeconfig: &Path, port: u16, arguments: &[&str]) -> Output {
        let ours = |argument: &&str| argument.starts_with("--bgp-probe-destinations=198.51.100.");
        assert!(arguments.iter().any(ours), "a probe must stay inside the rack: {arguments:?}");
        let _api_server = self.node.relay(port);
        let mut command = self.node.command("setpriv");
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("KUBECONFIG", kubeconfig);
        command.arg(format!("--bounding-set=-all,+{capability}")).args(["--inh-caps=-all", "--no-new-privs"]);
        command.arg(KUBECAST).args(arguments);
        run(command, "").await
    }
}

pub fn set(namespace: &Netns, setting: &str, value: &str) {
    namespace.run(|| std::fs::write(format!("/proc/sys/net/ipv4/{setting}"), value)).unwrap();
}

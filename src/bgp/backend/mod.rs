//! `kubecast bgp discover`: finds the first-hop routers and records them.

mod icmp;
mod record;
mod traceroute;

use std::path::PathBuf;

use anyhow::Context;

pub use self::traceroute::Traceroute;
use super::api::rack::Rack;
use crate::support::{self, names::namespace};

#[derive(clap::Args)]
pub struct Discover {
    /// This node's rack: the value of its topology label
    #[arg(long, value_name = "RACK")]
    node_topology_value: Rack,
    /// Where to write the BgpPeerDiscovery: the operator's namespace
    #[arg(long, env = "NAMESPACE", default_value = "kubecast", value_parser = namespace)]
    namespace: String,
    /// The cluster to use [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
    #[command(flatten)]
    traceroute: Traceroute,
    /// Flags that cni-nanny's probe accepts and has no use for
    #[arg(long = "node-topology-label", hide = true)]
    #[arg(aliases = ["default-name", "requeue-interval", "metrics-bind-address", "health-probe-bind-address"])]
    _ignored: Vec<String>,
}

impl Discover {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self { node_topology_value: rack, namespace, kubeconfig, traceroute, .. } = self;
        traceroute.check()?;
        let client = support::kubeconfig::client(kubeconfig.as_deref()).await?;
        let routers = tokio::task::spawn_blocking(move || traceroute.find_routers()).await??;
        let routers: Vec<_> = routers.iter().map(ToString::to_string).collect();
        let (found, object) = (routers.join(", "), format!("BgpPeerDiscovery {namespace}/{}", rack.stem()));
        let recorded = record::record(client, &namespace, &rack, routers).await;
        recorded.with_context(|| format!("cannot record {found} in {object}"))?;
        eprintln!("recorded {found} in {object}");
        Ok(())
    }
}

//! The `bgp` controller: finds each rack's routers and has Calico peer with them.
//!
//! ```text
//! node labels ─racks─▶ LabelDiscovery ─racks─▶ Job ─probe─▶ BgpPeerDiscovery ─peers─▶ BGPPeers
//!      │                     ▲─────────────────── finalized ────────────────────┘
//!      └─endpoints─▶ HostEndpoints
//! ```

mod api;
mod calico;
mod endpoints;
mod job;
mod names;
mod options;
mod peers;
mod probe;
mod problems;
mod racks;
mod routers;

use std::{sync::Arc, time::Duration};

use kubecast_actors::{Controller, Manager, Reconciler};

pub use self::{api::crds, options::Options};

/// cni-nanny's, so that the two never run at once.
const LEASE: &str = "operator.cninanny.sap.cc";

pub fn register(manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    let settings = Arc::new(options.settings(namespace)?);
    let manager = manager
        .controller(scheduled(racks::controller(&settings)))
        .controller(scheduled(peers::controller(&settings)));
    Ok(match &settings.host_endpoint_interface {
        Some(interface) => manager.controller(scheduled(endpoints::controller(interface))),
        None => manager,
    })
}

/// Nothing announces that Calico takes writes again, and a rack is offline until then, so retries stay short.
fn scheduled<R: Reconciler>(controller: Controller<R>) -> Controller<R> {
    controller.lease(LEASE).backoff(Duration::from_millis(100), Duration::from_secs(30))
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find this node's first-hop routers and record them for its rack (the discovery Job)
    Discover(probe::Discover),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Discover(discover) = self;
        discover.run().await
    }
}

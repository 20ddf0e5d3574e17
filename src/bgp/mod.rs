//! The `bgp` controller: finds each rack's routers and has Calico peer with them.
//!
//! ```text
//! node labels ─racks─▶ LabelDiscovery ─racks─▶ Job ─probe─▶ BgpPeerDiscovery ─peers─▶ BGPPeers
//!      │                     ▲─────────────────── finalized ────────────────────┘
//!      └─endpoints─▶ HostEndpoints
//! ```

mod api;
mod backend;
mod options;
mod plan;
mod reconcile;

use kubecast_actors::Manager;

pub use self::{api::crds, options::Options};

pub fn register(manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    Ok(reconcile::register(manager, &options.settings(namespace)?.into()))
}

#[derive(clap::Subcommand)]
pub enum Command {
    /// Find this node's first-hop routers and record them for its rack (the discovery Job)
    Discover(backend::Discover),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        let Self::Discover(discover) = self;
        discover.run().await
    }
}

//! Intel Resource Management Daemon (RMD): cache and memory bandwidth for groups of cores.

mod api;
mod backend;
mod plan;
mod reconcile;

use std::path::PathBuf;

use kubecast_actors::Manager;

pub use self::api::crds;
use self::{
    backend::client::{Client, Scheme},
    reconcile::{config, locate::Locator, node_state, workload},
};
use crate::support::{names::namespace, pem::TlsFiles};

const LEASE: &str = "intel-rmd-operator-lock";

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "RMD")]
pub struct Options {
    /// Where the daemon pods, the RmdConfig and the RmdNodeStates are
    #[arg(long, value_name = "NAMESPACE", default_value = "default", value_parser = namespace)]
    rmd_namespace: String,
    /// Serve RmdWorkloads in these namespaces only [default: all]
    #[arg(long, value_name = "NAMESPACES", env = "WATCH_NAMESPACE", value_delimiter = ',')]
    rmd_watch_namespace: Vec<String>,
    /// How to reach the daemons
    #[arg(long, value_name = "SCHEME", default_value = "auto")]
    rmd_scheme: Scheme,
    /// The CA that signed the daemons' certificates
    #[arg(long, value_name = "FILE", default_value = "/etc/certs/public/ca.pem")]
    rmd_ca_cert: PathBuf,
    /// The certificate to show to the daemons
    #[arg(long, value_name = "FILE", default_value = "/etc/certs/public/cert.pem")]
    rmd_certificate: PathBuf,
    /// That certificate's key
    #[arg(long, value_name = "FILE", default_value = "/etc/certs/private/key.pem")]
    rmd_private_key: PathBuf,
}

pub fn register(manager: Manager, options: &Options, _namespace: &str) -> anyhow::Result<Manager> {
    // Upstream's Deployment sets the variable to an empty string to mean all.
    let watched: Vec<&str> =
        options.rmd_watch_namespace.iter().map(|name| name.trim()).filter(|name| !name.is_empty()).collect();
    // Checked only now, so that a stray variable cannot stop the other controllers.
    for name in &watched {
        namespace(name).map_err(|rule| anyhow::anyhow!("--rmd-watch-namespace {name:?}: {rule}"))?;
    }

    let credentials = TlsFiles {
        ca_certificate: options.rmd_ca_cert.clone(),
        certificate: options.rmd_certificate.clone(),
        private_key: options.rmd_private_key.clone(),
    };
    let client = Client::new(options.rmd_scheme, credentials);
    let locator = Locator { namespace: options.rmd_namespace.clone() };
    Ok(manager
        .controller(config::controller(&locator).lease(LEASE))
        .controller(node_state::controller(&locator, &client).lease(LEASE).sharded())
        .controller(workload::controller(&locator, &client, &watched).lease(LEASE)))
}

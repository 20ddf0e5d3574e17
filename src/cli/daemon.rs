//! The two long-running commands, and the flags that they share.

use anyhow::anyhow;
use clap::Args;
use kubecast_actors::{Election, Error, Manager};

use super::{cluster::Cluster, controllers, logging, print};
use crate::{
    firewall::{agent, eviction::Eviction},
    support::bind_address::{BindAddress, bind_address},
};

pub(super) const OPERATOR_DEBUG_PORT: u16 = 39202;
pub(super) const AGENT_DEBUG_PORT: u16 = 39402;

#[derive(Args)]
#[group(skip)]
pub(super) struct Operator {
    /// The controllers to run
    #[arg(long, value_delimiter = ',', value_name = "NAMES", default_value = "firewall")]
    controllers: Vec<controllers::Name>,
    /// Run each controller under its Lease, so that there can be several replicas
    #[arg(long, num_args = 0..=1, require_equals = true, default_value_t = false, default_missing_value = "true", value_name = "BOOL", action = clap::ArgAction::Set)]
    leader_elect: bool,
    /// How long an unrenewed Lease is respected
    #[arg(long, value_name = "SECONDS", default_value_t = 15, value_parser = clap::value_parser!(u16).range(2..))]
    lease_seconds: u16,
    /// Spread firewall nodes, UPFs and RMD polling over the replicas in this many shards; implies --leader-elect
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=256))]
    shards: u16,
    /// Where to serve /metrics; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = ":39201", value_parser = bind_address)]
    metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz; 0 turns them off
    #[arg(long, value_name = "ADDRESS", default_value = ":8081", value_parser = bind_address)]
    health_probe_bind_address: BindAddress,
    /// The loopback port that `tree` and `why` ask; 0 picks a free one
    #[arg(long, value_name = "PORT", env = "KUBECAST_DEBUG_PORT", default_value_t = OPERATOR_DEBUG_PORT)]
    debug_port: u16,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    options: controllers::Options,
}

#[derive(Args)]
#[group(skip)]
pub(super) struct Agent {
    /// Where to serve /metrics; 0 turns it off
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:39401", value_parser = bind_address)]
    metrics_bind_address: BindAddress,
    /// Where to serve /healthz and /readyz; 0 turns them off
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:39400", value_parser = bind_address)]
    health_probe_bind_address: BindAddress,
    /// The loopback port that `tree` and `why` ask; 0 picks a free one
    #[arg(long, value_name = "PORT", env = "KUBECAST_DEBUG_PORT", default_value_t = AGENT_DEBUG_PORT)]
    debug_port: u16,
    #[command(flatten)]
    shared: Shared,
    #[command(flatten)]
    options: agent::Options,
}

#[derive(Args)]
#[group(skip)]
struct Shared {
    #[command(flatten)]
    cluster: Cluster,
    /// How to write the log, which RUST_LOG filters
    #[arg(long, value_name = "FORMAT", env = "KUBECAST_LOG_FORMAT", default_value = "text")]
    log_format: logging::Format,
    /// Print the roles and bindings that this command line needs for a service account, and exit
    #[arg(long, value_name = "[NAMESPACE/]ACCOUNT")]
    print_rbac: Option<String>,
}

impl Operator {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        logging::start(self.shared.log_format);
        let namespace = &self.shared.cluster.namespace;
        let mut manager = controllers::register(&self.controllers, &self.options, namespace)?;
        if self.leader_elect || self.shards > 1 {
            manager = manager.election(
                Election::new(namespace).shards(self.shards.into()).lease_seconds(self.lease_seconds),
            );
        }
        let manager = manager.debug_port(self.debug_port);
        self.shared.run(manager, self.metrics_bind_address, self.health_probe_bind_address).await?;
        if self.controllers.contains(&controllers::Name::Firewall)
            && let Some(eviction) = self.shared.eviction().await
        {
            eviction.release_all().await?;
        }
        Ok(())
    }
}

impl Agent {
    pub(super) async fn run(self) -> anyhow::Result<()> {
        logging::start(self.shared.log_format);
        let cluster = &self.shared.cluster;
        // An unusable kubeconfig fails the manager's start, which comes after the saved rules are enforced.
        let config = cluster.named().ok().flatten();
        let (manager, _) = agent::assemble(&self.options, &cluster.namespace, config);
        let manager = manager.debug_port(self.debug_port);
        self.shared.run(manager, self.metrics_bind_address, self.health_probe_bind_address).await?;
        if let Some(eviction) = self.shared.eviction().await {
            agent::leave(&self.options, &eviction).await?;
        }
        Ok(())
    }
}

impl Shared {
    /// Whether the daemon that has just stopped did so because its namespace is going.
    async fn eviction(&self) -> Option<Eviction> {
        if self.print_rbac.is_some() {
            return None;
        }
        Eviction::detect(self.cluster.client(), &self.cluster.namespace).await
    }

    async fn run(
        &self,
        mut manager: Manager,
        metrics: BindAddress,
        health: BindAddress,
    ) -> anyhow::Result<()> {
        if let Some(account) = &self.print_rbac {
            let (namespace, account) = account.split_once('/').unwrap_or((&self.cluster.namespace, account));
            return print(&serde_json::to_string_pretty(&manager.rbac().manifests(namespace, account))?);
        }
        if self.cluster.kubeconfig.is_some() {
            let cluster = self.cluster.clone();
            manager = manager.config_from(move || std::future::ready(cluster.config().map_err(Error::msg)));
        }
        if let Some(address) = metrics.resolve() {
            manager = manager.metrics_address(address);
        }
        if let Some(address) = health.resolve() {
            manager = manager.health_address(address);
        }
        tracing::info!(
            "kubecast {} is starting in namespace {}",
            env!("CARGO_PKG_VERSION"),
            self.cluster.namespace
        );
        manager.retry_taken_ports().run().await.map_err(|error| anyhow!("{error}"))
    }
}

//! A manager once it has started: the supervised tree, and the order in which it stops.

use std::{net::SocketAddr, sync::Arc, time::Duration};

use futures::future::{OptionFuture, join, join_all};
use k8s_openapi::api::coordination::v1::Lease;
use kube::Config;
use ractor::{Actor, ActorCell};

use crate::{
    Cache, Error, Manager, Result,
    assembly::{Assembly, assemble},
    cache::{Store, Watch},
    events::{self, Recorder},
    kind::Wiring,
    lease::Elector,
    rest::Rest,
    serve::{self, Overview, Server},
    supervisor::{Body, Child, Root, Service},
};

pub(crate) struct System {
    root: ActorCell,
    assembly: Assembly,
    elector: Option<Arc<Elector>>,
    shutdown_grace: Duration,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "read by tests"))]
    pub(crate) overview: Arc<Overview>,
    /// What each server really listens on, by its name.
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "read by tests"))]
    pub(crate) addresses: Vec<(&'static str, SocketAddr)>,
}

fn service(role: &'static str, name: impl ToString, service: Arc<dyn Service>) -> Child {
    Child::new(role, name, Body::Service(service))
}

impl System {
    pub(crate) async fn start(manager: Manager) -> Result<Self> {
        // First, so that no metric is registered before there is a recorder to keep it.
        let exporter = manager.metrics_address.map(|_| serve::install_exporter()).transpose()?;
        let no_cluster =
            |error| Error::from(error).context("no cluster to talk to; set KUBECONFIG or run in a pod");
        let config = match manager.config {
            Some(config) => config,
            None => Config::infer().await.map_err(no_cluster)?,
        };
        let rest = Rest::connect(config)?;
        let (recorder, queue) = Recorder::new();
        let assembly = assemble(manager.controllers, manager.election.as_ref(), &rest, &recorder)?;

        let watch = |store: &Arc<Store>| {
            let watch =
                Watch { store: Arc::clone(store), rest: rest.clone(), stall_timeout: manager.stall_timeout };
            service("watch", &store.scope, Arc::new(watch))
        };
        let mut children = Vec::new();
        let elector = manager.election.map(|election| {
            let leases = Cache::<Lease>::new().namespaces([&election.namespace]).declared;
            let leases = Arc::new(Store::new(leases.scopes().remove(0), leases.shape));
            let identity = election.identity.clone();
            let elector = Arc::new(Elector::new(election, rest.clone(), assembly.contested.clone(), &leases));
            children.extend([service("lease", identity, elector.clone()), watch(&leases)]);
            elector
        });
        children.extend(assembly.stores.iter().map(watch));
        let controller =
            |wiring: &Arc<Wiring>| Child::new("controller", &wiring.name, Body::Kind(Arc::clone(wiring)));
        children.extend(assembly.controllers.iter().map(controller));
        children
            .extend(manager.backends.into_iter().map(|(name, backend)| service("backend", name, backend)));
        children.push(service(
            "runtime",
            "events",
            Arc::new(events::Sender { rest: rest.clone(), queue: queue.into() }),
        ));

        let overview = Arc::new(Overview {
            stores: assembly.stores.clone(),
            controllers: assembly.controllers.clone(),
            children: Default::default(),
            stall_timeout: manager.stall_timeout,
        });
        let sampler = serve::Sampler { overview: Arc::clone(&overview), exporter: exporter.clone() };
        children.push(service("runtime", "gauges", Arc::new(sampler)));

        let metrics = manager.metrics_address.zip(exporter);
        let debug_address = manager.debug_port.map(|port| SocketAddr::from(([127, 0, 0, 1], port)));
        let mut servers = Vec::from_iter(
            [
                metrics.map(|(address, exporter)| {
                    ("metrics", address, serve::metrics(&overview, exporter, manager.collectors))
                }),
                manager.health_address.map(|address| ("health", address, serve::health(&overview))),
                debug_address.map(|address| ("debug", address, serve::debug(&overview))),
            ]
            .into_iter()
            .flatten()
            .map(|(name, address, routes)| Server::bind(name, address, routes, None)),
        );
        servers.extend(manager.webhooks.into_iter().map(|webhook| webhook.bind(&rest.client)));
        let mut addresses = Vec::new();
        for server in servers {
            let server = server?;
            addresses.push((server.name, server.address));
            children.push(service("server", server.name, Arc::new(server)));
        }

        let children: Arc<[Child]> = children.into();
        let _ = overview.children.set(Arc::downgrade(&children));
        let (root, _) = Actor::spawn(None, Root, children).await.map_err(Error::msg)?;
        Ok(Self {
            root: root.get_cell(),
            assembly,
            elector,
            shutdown_grace: manager.shutdown_grace,
            overview,
            addresses,
        })
    }

    /// Runs end first, since they need the caches and backends that the rest of the tree provides.
    pub(crate) async fn stop(self) {
        tracing::info!("stopping");
        let grants = self.assembly.uncontested.grants();
        let drains = join_all(grants.iter().flatten().map(|grant| grant.drain(self.shutdown_grace)));
        join(drains, OptionFuture::from(self.elector.as_deref().map(Elector::resign))).await;
        let children = self.root.get_children();
        let _ = self.root.kill_and_wait(None).await;
        // So that backends have let go of their resources, and servers of their ports, by the time we return.
        join_all(children.iter().map(|child| child.wait(Some(Duration::from_secs(2))))).await;
    }
}

impl Drop for System {
    fn drop(&mut self) {
        let shards = self.assembly.contested.values().chain([&self.assembly.uncontested]);
        shards.flat_map(|shards| shards.grants()).flatten().for_each(|grant| grant.end());
        self.root.kill();
    }
}

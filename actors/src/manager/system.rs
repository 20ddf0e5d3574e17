//! A manager once it has started: the supervised tree, and the order in which it stops.

use std::sync::{Arc, atomic::Ordering};

use futures::future::{OptionFuture, join, join_all};
use k8s_openapi::api::coordination::v1::Lease;

use super::{Manager, builder::build, controllers::Host};
use crate::{
    cache::{Cache, Store, Watch},
    client::{EventSender, Recorder, Rest},
    core::{Error, Registry, Result, Role},
    lease::Elector,
    serve::{Overview, Sampler, Server, debug_routes, health_routes, metrics_routes},
    tree::{ChildBody, LeaderTask, Supervisor},
    webhook::Certificate,
};

pub(crate) struct System {
    supervisor: Supervisor,
    host: Arc<Host>,
    elector: Option<Arc<Elector>>,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "read by tests"))]
    pub(crate) overview: Arc<Overview>,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "read by tests"))]
    pub(crate) servers: Vec<Arc<Server>>,
    #[cfg_attr(not(feature = "testing"), expect(dead_code, reason = "read by tests"))]
    pub(crate) certificates: Vec<Certificate>,
}

impl System {
    /// Returns `None` if `stop` completes while the manager's gate is still closed.
    pub(crate) async fn start(mut manager: Manager, stop: impl Future<Output = ()>) -> Result<Option<Self>> {
        // First, so that no metric is registered before there is a recorder to keep it.
        let registry = manager.metrics_address.map(|_| Registry::served()).transpose()?.unwrap_or_default();
        let supervisor = Supervisor::start(registry.clone()).await?;
        let start_local_work = |manager: &mut Manager| {
            for (name, backend) in manager.backends.drain(..) {
                supervisor.add_task(Role::Backend, name, backend(&registry));
            }
            for (name, task) in manager.tasks.drain(..) {
                supervisor.add_task(Role::Task, name, Arc::new(task));
            }
        };
        if let Some(gate) = manager.gate.take() {
            start_local_work(&mut manager);
            tokio::select! {
                () = gate.into_inner() => {}
                () = stop => {
                    supervisor.stop().await;
                    return Ok(None);
                }
            }
        }

        let no_cluster =
            |error: Error| error.context("no cluster to talk to; set KUBECONFIG or run in a pod");
        let config = match &manager.config {
            Some(load) => load().await?,
            None => crate::client::kubeconfig(None).map_err(no_cluster)?,
        };
        let mut rest = Rest::connect(config).await?;
        rest.registry = registry.clone();
        let stall_timeout = manager.stall_timeout;
        let (recorder, queue) = Recorder::new(registry.clone());
        let spawner = supervisor.spawner.clone();
        let parts = build(&mut manager, &rest, &recorder, Arc::new(spawner.clone()))?;

        // Every port is bound before anything runs but watches, so that a start which fails has had no effect.
        let bind = |name, address, routes, tls| {
            Server::bind(name, address, routes, tls, manager.taken_port).map(Arc::new)
        };
        let mut webhooks = Vec::new();
        for webhook in &manager.webhooks {
            let (routes, tls) = (webhook.routes(&rest)?, webhook.tls()?);
            webhooks.push(bind("webhook", webhook.address, routes, Some(tls))?);
        }
        let converters = || manager.webhooks.iter().filter(|webhook| webhook.converted().next().is_some());
        for certificate in converters().map(|webhook| webhook.certificate.clone()) {
            manager.readiness_checks.push(("webhook".into(), Box::new(move || certificate.check_issued())));
        }
        let overview = Arc::new(Overview {
            clusters: Arc::clone(&parts.clusters),
            converted: converters().flat_map(|webhook| webhook.converted()).collect(),
            sampled: Default::default(),
            controllers: parts.controllers.clone(),
            children: supervisor.children(),
            registry: registry.clone(),
            stall_timeout,
            readers: parts.readers.clone(),
            readiness_checks: std::mem::take(&mut manager.readiness_checks),
            webhooks: webhooks.clone(),
        });
        let mut servers = Vec::new();
        if let Some(address) = manager.metrics_address {
            let routes = metrics_routes(&overview, std::mem::take(&mut manager.collectors));
            servers.push(bind("metrics", address, routes, None)?);
        }
        if let Some(address) = manager.health_address {
            servers.push(bind("health", address, health_routes(&overview), None)?);
        }
        if let Some(port) = manager.debug_port {
            servers.push(bind("debug", ([127, 0, 0, 1], port).into(), debug_routes(&overview), None)?);
        }
        servers.extend(webhooks);

        let elector = manager.election.take().map(|election| {
            let leases = Cache::<Lease>::new().namespaces([&election.namespace]).declared;
            let leases = Arc::new(Store::new(leases.scopes().remove(0), leases.projection));
            let identity = election.identity.clone();
            let elector = Arc::new(Elector::new(election, rest.clone(), parts.contested.clone(), &leases));
            supervisor.add_task(Role::Lease, identity, elector.clone());
            let watch = Watch::new(Arc::clone(&leases), rest.clone(), stall_timeout);
            supervisor.add_task(Role::Watch, &leases.scope, Arc::new(watch));
            elector
        });
        spawner.has_started.store(true, Ordering::Relaxed);
        for controller in &parts.controllers {
            supervisor.add(Role::Controller, &controller.env().name, ChildBody::Kind(Arc::clone(controller)));
        }
        start_local_work(&mut manager);
        for (name, lease, task) in manager.leader_tasks {
            let shards = parts.contested.get(&lease).unwrap_or(&parts.uncontested);
            supervisor.add_task(Role::Task, name, LeaderTask::new(task, shards));
        }
        supervisor.add_task(
            Role::Runtime,
            "events",
            Arc::new(EventSender { rest: rest.clone(), queue: queue.into() }),
        );
        let sampler = Sampler(Arc::clone(&overview));
        supervisor.add_task(Role::Runtime, "gauges", Arc::new(sampler));
        for server in &servers {
            supervisor.add_task(Role::Server, server.name, server.clone());
        }
        let host = Arc::new(Host {
            parts,
            spawner,
            shutdown_grace: manager.shutdown_grace,
            added: Default::default(),
        });
        manager.added.iter().for_each(|controllers| controllers.connect(&host));
        let certificates = manager.webhooks.into_iter().map(|webhook| webhook.certificate).collect();
        Ok(Some(Self { supervisor, host, elector, overview, servers, certificates }))
    }

    /// Runs end first, since they need the caches and backends that the rest of the tree provides.
    pub(crate) async fn stop(self) {
        tracing::info!("stopping");
        let terms = self.host.parts.uncontested.terms();
        let drains = join_all(terms.iter().flatten().map(|term| term.drain(self.host.shutdown_grace)));
        join(drains, OptionFuture::from(self.elector.as_deref().map(Elector::resign))).await;
        self.supervisor.stop().await;
    }
}

impl Drop for System {
    fn drop(&mut self) {
        let shards = self.host.parts.contested.values().chain([&self.host.parts.uncontested]);
        shards.flat_map(|shards| shards.terms()).flatten().for_each(|term| term.end());
    }
}

//! The front door: collects controllers, backends and servers, and runs them.

mod builder;
mod checks;
mod controllers;
mod system;

use std::{net::SocketAddr, pin::pin, sync::Arc, time::Duration};

use futures::future::BoxFuture;
use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::Config;
use parking_lot::Mutex;

pub use self::controllers::Controllers;
pub(crate) use self::system::System;
#[cfg(feature = "testing")]
pub(crate) use self::{builder::build, checks::NO_FINALIZER};
use crate::{
    cache::{Reader, SharedReader},
    controller::{Controller, Erased, Rbac, Reconciler},
    core::{Object, Result},
    lease::Election,
    serve::{Collector, ReadinessCheck, TakenPort},
    tree::{AuthorTask, BackendTask, Handle},
    webhook::Webhook,
};

pub(crate) type LoadConfig = Box<dyn Fn() -> BoxFuture<'static, Result<Config>> + Send + Sync>;

/// Runs controllers under one supervisor, on shared caches. It listens on no port unless told to.
#[must_use]
pub struct Manager {
    pub(crate) config: Option<LoadConfig>,
    pub(crate) gate: Option<Mutex<BoxFuture<'static, ()>>>,
    pub(crate) controllers: Vec<Erased>,
    pub(crate) added: Vec<controllers::Pending>,
    pub(crate) rules: Vec<(Option<String>, PolicyRule)>,
    pub(crate) backends: Vec<(String, BackendTask)>,
    pub(crate) tasks: Vec<(String, AuthorTask)>,
    /// With the name of each one's Lease.
    pub(crate) leader_tasks: Vec<(String, String, AuthorTask)>,
    pub(crate) readers: Vec<Arc<SharedReader>>,
    pub(crate) readiness_checks: Vec<(String, ReadinessCheck)>,
    pub(crate) taken_port: TakenPort,
    pub(crate) webhooks: Vec<Webhook>,
    pub(crate) collectors: Vec<Collector>,
    pub(crate) election: Option<Election>,
    pub(crate) metrics_address: Option<SocketAddr>,
    pub(crate) health_address: Option<SocketAddr>,
    pub(crate) debug_port: Option<u16>,
    pub(crate) shutdown_grace: Duration,
    pub(crate) stall_timeout: Duration,
}

impl Manager {
    /// A manager with nothing to run yet.
    pub fn new() -> Self {
        Self {
            config: None,
            gate: None,
            controllers: Vec::new(),
            added: Vec::new(),
            rules: Vec::new(),
            backends: Vec::new(),
            tasks: Vec::new(),
            leader_tasks: Vec::new(),
            readers: Vec::new(),
            readiness_checks: Vec::new(),
            taken_port: TakenPort::Fail,
            webhooks: Vec::new(),
            collectors: Vec::new(),
            election: None,
            metrics_address: None,
            health_address: None,
            debug_port: None,
            shutdown_grace: Duration::from_secs(20),
            stall_timeout: Duration::from_secs(90),
        }
    }

    /// The cluster to talk to. The default is the one in `KUBECONFIG` or `~/.kube/config`, or else the one this
    /// process runs in. The client's own retries are turned off, since each object has its backoff.
    pub fn config(self, config: Config) -> Self {
        self.config_from(move || std::future::ready(Ok(config.clone())))
    }

    /// Like [`config`](Self::config), but `load` is not called until the manager needs the cluster. Its error
    /// fails the start.
    pub fn config_from<F>(mut self, load: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Config>> + Send + 'static,
    {
        self.config = Some(Box::new(move || Box::pin(load())));
        self
    }

    /// Starts only backends and [tasks](Self::task) until `gate` completes. No kubeconfig is read, no request is
    /// sent and no port is bound before then. Use it for work that must come first whatever else is broken, such
    /// as restoring saved state.
    ///
    /// Complete the gate when that work fails too, or the health port will never open to say so.
    pub fn start_after(mut self, gate: impl Future<Output = ()> + Send + 'static) -> Self {
        self.gate = Some(Mutex::new(Box::pin(gate)));
        self
    }

    /// Adds a controller. Names must differ.
    pub fn controller<R: Reconciler>(mut self, controller: Controller<R>) -> Self {
        self.controllers.push(controller.erase());
        self
    }

    /// Runs whatever is added to `controllers`, now or later.
    pub fn controllers(mut self, controllers: &Controllers) -> Self {
        self.added.push(controllers::Pending::new(controllers));
        self
    }

    /// Runs the backend behind `handle`, on standbys too.
    pub fn backend<M: Send + 'static>(mut self, handle: &Handle<M>) -> Self {
        self.backends.push((handle.name().to_owned(), Arc::clone(&handle.task)));
        self
    }

    /// Runs the future that `start` returns, on standbys too. If it fails or panics, `start` is called again
    /// after a delay that grows from 50 ms to 5 s. If it succeeds, it is done. At shutdown it is dropped, after
    /// the last run has ended.
    #[doc(alias = "Runnable")]
    pub fn task<F>(mut self, name: &str, start: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.tasks.push((name.to_owned(), AuthorTask::new(start)));
        self
    }

    /// Like [`task`](Self::task), but only while this replica holds the Lease called `lease`, which controllers can
    /// [share](Controller::lease). It starts afresh each time that the Lease is won. It is dropped before the Lease
    /// is freed, and not polled after the replica's deadline. Without an [`Election`] it simply runs.
    ///
    /// It does not wait for caches to catch up with the last holder. Work that acts on cached objects belongs in a
    /// [`Singleton`](crate::Singleton), which does.
    #[doc(alias = "LeaderElectionRunnable")]
    pub fn leader_task<F>(
        mut self,
        name: &str,
        lease: &str,
        start: impl Fn() -> F + Send + Sync + 'static,
    ) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        self.leader_tasks.push((name.to_owned(), lease.to_owned(), AuthorTask::new(start)));
        self
    }

    /// Fills the cache behind `reader`. The manager is not ready until it is listed, unless it is
    /// [optional](crate::Cache::optional).
    pub fn reader<K: Object>(mut self, reader: &Reader<K>) -> Self {
        self.readers.push(Arc::clone(&reader.shared));
        self
    }

    /// Serves admission and conversion webhooks, on standbys too.
    pub fn webhook(mut self, webhook: Webhook) -> Self {
        self.webhooks.push(webhook);
        self
    }

    /// Shares the work with other replicas. Without this, every controller simply runs.
    pub fn election(mut self, election: Election) -> Self {
        self.election = Some(election);
        self
    }

    /// Serves `/metrics`, with this manager's series and all that your code records through the `metrics` crate.
    /// Another manager's series are never among them. This installs that crate's global recorder; to use one of your
    /// own, leave this out.
    pub fn metrics_address(mut self, address: SocketAddr) -> Self {
        self.metrics_address = Some(address);
        self
    }

    /// Appends what `collect` returns, in Prometheus text format, to every scrape. For series that are read on
    /// demand or that come and go. One that takes over 5 s is left out.
    pub fn collector<F>(mut self, collect: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = String> + Send + 'static,
    {
        self.collectors.push(Box::new(move || Box::pin(collect())));
        self
    }

    /// Serves `/healthz` and `/readyz`.
    ///
    /// Ready means that every cache has had its answer from the API server, that no watch has been failing for
    /// longer than the [stall timeout](Self::stall_timeout), and that not every controller is parked. A standby
    /// is ready. A parked controller or a backend that is down shows in the body without failing the rest.
    ///
    /// The API server reaches a webhook only in a ready pod. So readiness does not wait for the caches of a kind that this
    /// manager [converts](Webhook::convert), whose lists may need that very webhook.
    pub fn health_address(mut self, address: SocketAddr) -> Self {
        self.health_address = Some(address);
        self
    }

    /// Makes `/readyz` answer 503 while `check` fails, with `name` and the error first in its body. `check` is
    /// called for each probe, so it must not block.
    pub fn readiness_check(
        mut self,
        name: &str,
        check: impl Fn() -> Result<()> + Send + Sync + 'static,
    ) -> Self {
        self.readiness_checks.push((name.to_owned(), Box::new(check)));
        self
    }

    /// Starts even if another process has one of the manager's ports. The port is logged, and tried again after a
    /// delay that grows to 5 s. The manager is not ready while a webhook lacks its port.
    pub fn retry_taken_ports(mut self) -> Self {
        self.taken_port = TakenPort::Retry;
        self
    }

    /// Serves `/debug/tree` and `/debug/why?kind=&name=&namespace=` on 127.0.0.1, as text or with `&output=json`.
    /// They show names, times and your error messages, never an object's contents.
    pub fn debug_port(mut self, port: u16) -> Self {
        self.debug_port = Some(port);
        self
    }

    /// How long runs get to finish at shutdown before they are dropped. The default is 20 s, inside a pod's usual
    /// 30. Runs under a Lease get the [handover grace](Election::handover_grace) instead.
    pub fn shutdown_grace(mut self, grace: Duration) -> Self {
        self.shutdown_grace = grace;
        self
    }

    /// How long a list or watch may be silent before it is started again. The default is 90 s. A dead
    /// connection is noticed sooner, within 25 s. Zero fails the start.
    pub fn stall_timeout(mut self, timeout: Duration) -> Self {
        self.stall_timeout = timeout;
        self
    }

    /// Adds `rule` to [`rbac`](Self::rbac) as it is, for the whole cluster. For tasks, webhooks and added controllers.
    pub fn rule(mut self, rule: PolicyRule) -> Self {
        self.rules.push((None, rule));
        self
    }

    /// Like [`rule`](Self::rule), in one namespace.
    pub fn rule_in(mut self, namespace: &str, rule: PolicyRule) -> Self {
        self.rules.push((Some(namespace.to_owned()), rule));
        self
    }

    /// The permissions that the declarations so far need. Works without a cluster.
    pub fn rbac(&self) -> Rbac {
        let mut rbac = Rbac::default();
        self.controllers.iter().for_each(|(spec, _)| rbac.add_controller(spec));
        self.readers.iter().for_each(|reader| rbac.add_reader(&reader.declared));
        self.election.iter().for_each(|election| rbac.add_election(election));
        rbac.add_rules(&self.rules);
        rbac
    }

    /// Runs until SIGTERM or SIGINT, and then stops as [`run_until`](Self::run_until) does.
    pub async fn run(self) -> Result<()> {
        #[cfg(unix)]
        let mut terminate = tokio::signal::unix::signal(tokio::signal::unix::SignalKind::terminate())?;
        self.run_until(async {
            #[cfg(unix)]
            tokio::select! {
                _ = terminate.recv() => {}
                _ = tokio::signal::ctrl_c() => {}
            }
            #[cfg(not(unix))]
            let _ = tokio::signal::ctrl_c().await;
        })
        .await
    }

    /// Runs until `stop` completes. Then no run starts, those under way get their grace, Leases are freed, and
    /// last of all backends, watches and servers end. Dropping the future ends everything at once.
    ///
    /// # Errors
    ///
    /// Only at start-up: no usable kubeconfig, declarations that clash, or a port that is taken, unless
    /// that is [retried](Self::retry_taken_ports). An unreachable API server is waited for.
    pub async fn run_until(self, stop: impl Future<Output = ()>) -> Result<()> {
        let mut stop = pin!(stop);
        if let Some(system) = System::start(self, &mut stop).await? {
            stop.await;
            system.stop().await;
        }
        Ok(())
    }
}

impl Default for Manager {
    fn default() -> Self {
        Self::new()
    }
}

//! The connections to other clusters, and whether each is up.

use std::{
    future::pending,
    sync::{Arc, OnceLock},
    time::Duration,
};

use futures::future::BoxFuture;

use super::{
    caches::{Caches, down},
    listing::within,
};
use crate::{
    client::{Member, Rest},
    core::{Backoff, Polled, Result, Role, SharedTasks, Spawn, Started, Stop, Task, digest},
};

/// Between probes, and for the answer to one.
const PERIOD: Duration = Duration::from_secs(5);
const WHILE_DOWN: Backoff = Backoff { first: Duration::from_millis(200), limit: PERIOD };

/// All of one manager's.
pub(crate) struct Remotes {
    pub(crate) home: Arc<Caches>,
    connected: SharedTasks<Remote>,
}

impl Remotes {
    pub(crate) fn new(home: Arc<Caches>) -> Self {
        Self { home, connected: SharedTasks::new(usize::MAX) }
    }

    pub(crate) fn connect(&self, member: &Arc<Member>) -> Result<Arc<Started<Remote>>> {
        let is_same = |remote: &Remote| Arc::ptr_eq(&remote.member, member);
        self.connected.find_or_start(digest(&member.name), is_same, || {
            let (member, home) = (Arc::clone(member), Arc::clone(&self.home));
            let name = member.name.clone();
            let remote = Remote { member, home, caches: OnceLock::new(), is_up: Arc::new(Polled::new()) };
            self.home.start(Role::Cluster, name, remote)
        })
    }

    /// The manager's own cluster and those that are up.
    pub(crate) fn all_caches(&self) -> Vec<Arc<Caches>> {
        let others = self.connected.all().into_iter().filter_map(|remote| remote.task.caches().ok());
        others.chain([Arc::clone(&self.home)]).collect()
    }
}

pub(crate) struct Remote {
    member: Arc<Member>,
    home: Arc<Caches>,
    caches: OnceLock<Arc<Caches>>,
    pub(crate) is_up: Arc<Polled<()>>,
}

impl Remote {
    /// Fails unless the cluster is up.
    pub(crate) fn caches(&self) -> Result<Arc<Caches>> {
        let caches = self.is_up.get().and_then(|()| self.caches.get().cloned().ok_or_else(String::new));
        caches.map_err(|why| down(&self.member.name, &why))
    }

    async fn probe(&self) -> Result<()> {
        let caches = match self.caches.get() {
            Some(caches) => caches,
            None => {
                let rest = Rest::connect(self.member.config.clone()).await?;
                let spawner =
                    Arc::new(UntilRemoved(Arc::clone(&self.home.spawner), Arc::clone(&self.member)));
                self.caches.get_or_init(|| {
                    self.home.for_remote(&self.member.name, rest, &self.is_up, spawner).into()
                })
            }
        };
        // Unlike `/version`, this reaches etcd. A gateway that hides it has at least answered.
        match within(PERIOD, caches.rest.get("/readyz")).await {
            Err(error) if !error.has_code(403) && !error.has_code(404) => Err(error),
            _ => Ok(()),
        }
    }
}

impl Task for Remote {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        let probes = async {
            let (name, mut failures, mut random) = (&self.member.name, 0_u32, fastrand::Rng::new());
            loop {
                let answer = self.probe().await.map_err(|error| error.to_string());
                match (self.is_up.set(answer.clone()), &answer) {
                    (true, Ok(())) => tracing::info!("cluster {name} is up"),
                    (true, Err(why)) => tracing::warn!("cluster {name} is down, so its objects wait: {why}"),
                    (false, _) => {}
                }
                failures = if answer.is_ok() { 0 } else { failures.saturating_add(1) };
                tokio::time::sleep(if failures == 0 {
                    PERIOD
                } else {
                    WHILE_DOWN.delay(failures, &mut random)
                })
                .await;
            }
        };
        Box::pin(async {
            self.member.removed.run_until_cancelled(probes).await;
            self.is_up.set(Err("it has been removed or replaced".into()));
            pending().await
        })
    }

    fn status(&self) -> String {
        self.is_up.get().map_or_else(|why| format!("down: {why}"), |()| "up".into())
    }
}

/// Ends a cluster's watches when it is removed. An object that keeps failing would keep them subscribed.
struct UntilRemoved<T: ?Sized>(Arc<T>, Arc<Member>);

impl Spawn for UntilRemoved<dyn Spawn> {
    fn spawn(&self, role: Role, name: String, task: Arc<dyn Task>) -> Result<Stop> {
        self.0.spawn(role, name, Arc::new(UntilRemoved(task, Arc::clone(&self.1))))
    }
}

impl Task for UntilRemoved<dyn Task> {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            match self.1.removed.run_until_cancelled(self.0.run()).await {
                Some(ended) => ended,
                None => pending().await,
            }
        })
    }

    fn status(&self) -> String {
        if self.1.removed.is_cancelled() { "ended with its cluster".into() } else { self.0.status() }
    }
}

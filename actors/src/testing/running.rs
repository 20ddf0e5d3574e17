//! A manager under test.

use std::{collections::HashMap, net::SocketAddr};

use super::{TIMEOUT, proxy::UNLOGGED, until};
use crate::{
    cache::{Availability, Caches, Store, list},
    manager::{Manager, System},
    tree::{CATCHING_UP, Message},
};

/// A started [`Manager`]. Dropping it is a crash: nothing is drained and no Lease is freed.
pub struct Running(pub(super) System);

impl Running {
    /// Starts `manager`. It must have been given a [`config`](Manager::config), so that a test can never reach
    /// your own cluster by accident.
    pub async fn start(manager: Manager) -> Self {
        assert!(manager.config.is_some(), "give the manager the test server's config");
        let started = System::start(manager, std::future::pending()).await;
        Self(started.unwrap_or_else(|error| panic!("the manager did not start: {error}")).expect("no stop"))
    }

    /// Waits until the caches equal the API server's state and no controller has anything queued or running.
    /// Timers that are not yet due, retries among them, do not count as work. Parked controllers are idle,
    /// and clusters that are down are left out.
    pub async fn idle(&self) {
        until("the controllers are idle", async || {
            let Some(before) = self.runs_if_quiet().await else { return false };
            for caches in self.0.overview.clusters.all_caches() {
                for store in caches.stores() {
                    if !is_current(&store, &caches).await {
                        return false;
                    }
                }
            }
            self.runs_if_quiet().await == Some(before)
        })
        .await;
    }

    async fn runs_if_quiet(&self) -> Option<u64> {
        let mut runs = 0;
        for controller in &self.0.overview.all_controllers() {
            // Asked on both sides, since routing can end, or be started, while the kind actor answers.
            let was_routing = controller.router.is_busy();
            let report = controller.ask(Message::Report).await?;
            let is_busy =
                !report.running.is_empty() || (report.queued > 0 && controller.env().parked().is_none());
            if was_routing
                || controller.router.is_busy()
                || is_busy
                || report.state == CATCHING_UP
                || !controller.env().recorder.is_empty()
            {
                return None;
            }
            runs += report.runs;
        }
        Some(runs)
    }

    /// Where the `metrics`, `health`, `debug` or `webhook` server listens, for one that was given port 0.
    pub fn address(&self, server: &str) -> SocketAddr {
        let found = self.0.servers.iter().find(|it| it.name == server).and_then(|it| it.address());
        found.unwrap_or_else(|| panic!("the manager has no {server} server, or its port is taken"))
    }

    /// Stops gracefully, as SIGTERM would.
    pub async fn stop(self) {
        self.0.stop().await;
    }
}

/// A quiet watch says nothing, so the only way to know that it has caught up is to compare it with a list.
async fn is_current(store: &Store, caches: &Caches) -> bool {
    let mut listed = HashMap::new();
    let listing = list(&caches.rest, &store.scope, &store.projection, TIMEOUT, UNLOGGED, |object| {
        let entry = store.projection.entry(object)?;
        listed.insert(entry.key, entry.version);
        Ok(())
    });
    match (caches.while_up(listing).await, store.availability()) {
        (Ok(_), Availability::Synced) => {
            let _routed = store.lock_ingest();
            let cached = store.watched_entries();
            listed == cached.iter().map(|entry| (entry.key.clone(), entry.version.clone())).collect()
        }
        (Err(error), Availability::Missing) => error.has_code(404),
        (Err(error), Availability::Forbidden(_)) => error.has_code(403),
        _ => false,
    }
}

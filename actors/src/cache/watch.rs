//! The list-and-watch loop that fills a store.
//!
//! kube's watcher hides versions and bookmarks, reports no deletes on a relist and fails a whole page for one
//! bad object, so this one is our own.

use std::{
    collections::HashSet,
    sync::Arc,
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use kube::core::Status;
use tokio::time::{sleep, timeout};

use super::{
    framing::{Lines, Malformed},
    listing::{list, within},
    store::{Availability, Health, Store, Via},
};
use crate::{
    client::{Rest, next_chunk},
    core::{Backoff, Error, Result, Task, Version, escape, json},
};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(5) };
/// A watch that ends sooner than this counts as a failure, so that a broken proxy cannot make us spin.
const SHORTEST_HEALTHY_WATCH: Duration = Duration::from_secs(1);

pub(crate) struct Watch {
    pub(crate) store: Arc<Store>,
    pub(crate) rest: Rest,
    pub(crate) stall_timeout: Duration,
}

impl Task for Watch {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let mut random = fastrand::Rng::new();
            let (mut position, mut failures) = (None, 0);
            loop {
                let began = Instant::now();
                let was_watching = position.is_some();
                let result = match &mut position {
                    None => self.relist().await.map(|version| position = Some(version)),
                    Some(version) => tokio::select! {
                        result = self.follow(version) => result,
                        () = self.store.needs_a_list() => {
                            position = None;
                            continue;
                        }
                    },
                };
                if was_watching && began.elapsed() >= SHORTEST_HEALTHY_WATCH {
                    failures = 0;
                } else if was_watching || result.is_err() {
                    failures += 1;
                }
                let asked_to_wait = result.as_ref().map_or_else(Error::retry_after, |()| Duration::ZERO);
                match result {
                    Ok(()) if !was_watching => continue,
                    Ok(()) => {}
                    Err(error) if self.report(&error) => position = None,
                    Err(_) => {}
                }
                if failures > 0 {
                    sleep(RETRY.delay(failures, &mut random).max(asked_to_wait)).await;
                }
            }
        })
    }

    fn status(&self) -> String {
        let Health { availability, failure, .. } = self.store.health();
        match (availability, failure, self.store.quarantined()) {
            (Availability::Synced, Some((since, error)), _) => {
                format!("failing for {}s: {error}", since.elapsed().as_secs())
            }
            (Availability::Synced, None, 0) => format!("{} cached", self.store.len()),
            (Availability::Synced, None, bad) => format!("{} cached, {bad} quarantined", self.store.len()),
            (unavailable, ..) => unavailable.to_string(),
        }
    }
}

impl Watch {
    async fn relist(&self) -> Result<Version> {
        let store = &self.store;
        metrics::counter!("kubecast_cache_lists_total", "resource" => store.scope.kind.to_string())
            .increment(1);
        let (began, mut listed) = (Instant::now(), HashSet::new());
        let version = list(&self.rest, store, self.stall_timeout, "", |object| {
            let _ingest = store.lock_ingest();
            let entry = store.projection.entry(object)?;
            listed.insert(entry.key.clone());
            store.upsert(entry, Via::List);
            Ok(())
        })
        .await?;
        store.note_contact();
        let _ingest = store.lock_ingest();
        store.finish_list(&listed, &version, began);
        Ok(version)
    }

    /// Follows changes after `position`, moving it along, until the server ends the watch or falls silent.
    async fn follow(&self, position: &mut Version) -> Result<()> {
        // Jitter keeps the watches of a process, and of a fleet, from reconnecting together.
        let (from, seconds) = (escape(&position.to_string()), fastrand::u32(300..600));
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}");
        let accept = self.store.projection.accept("PartialObjectMetadata");
        let mut body =
            within(self.stall_timeout, self.rest.stream(&self.store.scope.url(&query), &accept)).await?;
        self.store.note_contact();
        if self.store.set_failure(None) {
            tracing::info!("watching {} again", self.store.scope);
        }
        let mut lines = Lines::default();
        // Bookmarks are not promised, so silence is no error; but only a new connection tells quiet from dead.
        while let Ok(chunk) = timeout(self.stall_timeout, next_chunk(&mut body)).await {
            let Some(chunk) = chunk? else { break };
            self.store.note_contact();
            let _ingest = self.store.lock_ingest();
            lines.feed(&chunk, |line| self.take_event(line, position))?;
        }
        Ok(())
    }

    fn take_event(&self, line: &[u8], position: &mut Version) -> Result<()> {
        let malformed = || Error::from(Malformed);
        let object = &line[json::start_of(line, "object").ok_or_else(malformed)?..];
        let entry = || self.store.projection.entry(object).map_err(|_| malformed());
        match json::find(line, ["type"]).ok_or_else(malformed)? {
            br#""ADDED""# | br#""MODIFIED""# => {
                let entry = entry()?;
                *position = entry.version.clone();
                self.store.upsert(entry, Via::Watch);
            }
            br#""DELETED""# => {
                let entry = entry()?;
                self.store.remove(&entry);
                *position = entry.version;
            }
            br#""BOOKMARK""# => {
                let version = json::find(object, ["metadata", "resourceVersion"]).and_then(json::string);
                *position = Version::parse(&version.ok_or_else(malformed)?);
                self.store.advance(position, None);
            }
            br#""ERROR""# => {
                let status = json::read::<Option<Status>>(line, ["object"]).ok_or_else(malformed)?;
                return Err(kube::Error::Api(status.boxed()).into());
            }
            _ => return Err(malformed()),
        }
        Ok(())
    }

    /// Records a failure, and returns whether the watch's position is no longer good.
    fn report(&self, error: &Error) -> bool {
        let store = &self.store;
        let status = error.status();
        let availability = match status.map(|status| status.code) {
            Some(410) => return true,
            Some(404) => Availability::Missing,
            Some(403) => Availability::Forbidden(error.to_string()),
            _ if store.availability() == Availability::Synced => Availability::Synced,
            _ => Availability::Failing(error.to_string()),
        };
        let is_synced = availability == Availability::Synced;
        if store.set_failure(Some(error.to_string())) && !self.rest.is_cut_off() {
            if is_synced {
                tracing::warn!("the watch of {} failed and will be retried: {error}", store.scope);
            } else {
                tracing::warn!("{}: {availability}", store.scope);
            }
        }
        store.set_availability(availability);
        // After etcd is restored from a backup, our position lies in the server's future.
        let causes =
            status.and_then(|status| status.details.as_ref()).map_or(&[][..], |details| &details.causes);
        !is_synced
            || error.downcast_ref::<Malformed>().is_some()
            || causes.iter().any(|cause| cause.reason == "ResourceVersionTooLarge")
    }
}

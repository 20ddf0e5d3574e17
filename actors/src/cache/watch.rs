//! The list-and-watch loop that fills a store.
//!
//! kube's watcher hides versions and bookmarks, reports no deletes on a relist and fails a whole page for one
//! bad object, so this one is our own.
//!
//! A watch is resumed only if the server ended it in good order. After anything else the store is listed again: etcd
//! may have been restored meanwhile, and the server would accept our position without a word.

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
    listing::{Silent, list, within},
    store::{Availability, Health, Store, Via},
};
use crate::{
    client::{Rest, next_chunk},
    core::{Backoff, Error, Result, Task, Version, escape, json},
};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(5) };
/// A watch that ends sooner than this counts as a failure, so that a broken proxy cannot make us spin.
const SHORTEST_HEALTHY_WATCH: Duration = Duration::from_secs(1);
/// How late the end of a short watch may be.
const SLACK: Duration = Duration::from_secs(5);
/// How often the API server sends a bookmark, with some room.
const BOOKMARK_PERIOD: Duration = Duration::from_secs(70);
/// No API server starts this fast. If one ends a watch early and the next opens within this time, it stayed up.
const SHORTEST_RESTART: Duration = Duration::from_secs(2);

pub(crate) struct Watch {
    pub(crate) store: Arc<Store>,
    pub(crate) rest: Rest,
    pub(crate) stall_timeout: Duration,
}

enum State {
    Listing,
    Watching(Position),
}

/// Where the next watch starts, and what the last one showed.
struct Position {
    version: Version,
    length: Length,
    /// When the server ended the last watch, if that was before its time.
    ended_early: Option<Instant>,
}

/// How a dead watch is told from a quiet one.
#[derive(Clone, Copy, PartialEq)]
enum Length {
    /// The server is asked to end it within 20 s. If that end does not come, the connection is dead.
    Short,
    /// It runs for minutes. HTTP/2 pings test the connection, and the server is known to send bookmarks.
    Long,
}

/// What follows a watch that did not fail.
enum Next {
    Resume,
    List,
}

/// What one line of a watch was.
#[derive(PartialEq)]
enum Event {
    Change,
    Bookmark,
}

impl Task for Watch {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (mut state, mut failures, mut random) = (State::Listing, 0, fastrand::Rng::new());
            loop {
                let (began, was_watching) = (Instant::now(), matches!(state, State::Watching(_)));
                let error = self.step(&mut state).await.err();
                if was_watching && began.elapsed() >= SHORTEST_HEALTHY_WATCH {
                    failures = 0;
                } else if error.is_some() || (was_watching && matches!(state, State::Watching(_))) {
                    failures += 1;
                } else {
                    continue;
                }
                let asked_to_wait = error.as_ref().map_or(Duration::ZERO, Error::retry_after);
                let backoff = if failures > 0 { RETRY.delay(failures, &mut random) } else { Duration::ZERO };
                sleep(backoff.max(asked_to_wait)).await;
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
    /// Makes one list or one watch.
    async fn step(&self, state: &mut State) -> Result<()> {
        let State::Watching(position) = state else {
            let version = self.relist().await.inspect_err(|error| self.report(error))?;
            *state = State::Watching(Position { version, length: Length::Short, ended_early: None });
            return Ok(());
        };
        let next = tokio::select! {
            next = self.follow(position) => next.inspect_err(|error| self.report(error)),
            () = self.store.needs_a_list() => Ok(Next::List),
        };
        match &next {
            Ok(Next::Resume) => {}
            // The server is there but busy, and a list would add to that.
            Err(error) if error.has_code(429) && position.ended_early.is_none() => {}
            _ => {
                self.store.lose_place();
                *state = State::Listing;
            }
        }
        next.map(drop)
    }

    async fn relist(&self) -> Result<Version> {
        let store = &self.store;
        let resource = store.scope.kind.to_string();
        self.rest
            .registry
            .with(|| metrics::counter!("kubecast_cache_lists_total", "resource" => resource))
            .increment(1);
        let (began, mut listed) = (Instant::now(), HashSet::new());
        let version = list(&self.rest, &store.scope, &store.projection, self.stall_timeout, "", |object| {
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

    /// How many seconds to ask for, and how long a silence then shows that the watch is dead.
    fn limits(&self, length: Length) -> (u64, Duration) {
        // Jitter keeps the watches of a process, and of a fleet, from reconnecting together.
        match length {
            Length::Long => (fastrand::u64(300..600), self.stall_timeout),
            Length::Short => {
                let half = (self.stall_timeout / 2).as_secs().max(1);
                let seconds = fastrand::u64(15..20).min(half);
                (seconds, Duration::from_secs(seconds) + SLACK.min(Duration::from_secs(half)))
            }
        }
    }

    /// Follows changes after `position`, moving it along, until the server ends the watch.
    async fn follow(&self, position: &mut Position) -> Result<Next> {
        let (from, (seconds, silence)) =
            (escape(&position.version.to_string()), self.limits(position.length));
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}");
        let (url, accept) =
            (self.store.scope.url(&query), self.store.projection.accept("PartialObjectMetadata"));
        let began = Instant::now();
        let (head, mut body) = within(silence, self.rest.stream(&url, &accept)).await?.into_parts();
        if position.ended_early.is_some_and(|at| at.elapsed() > SHORTEST_RESTART) {
            return Ok(Next::List);
        }
        self.store.note_contact();
        if self.store.set_failure(None) {
            tracing::info!("watching {} again", self.store.scope);
        }
        tracing::debug!("watching {} for {seconds} s", self.store.scope);
        let has_pings = head.version == http::Version::HTTP_2 && self.stall_timeout > BOOKMARK_PERIOD;
        let (length, mut lines) = (position.length, Lines::default());
        loop {
            let limit = match length {
                Length::Short => silence.saturating_sub(began.elapsed()).max(SLACK.min(silence)),
                Length::Long => silence,
            };
            let Ok(chunk) = timeout(limit, next_chunk(&mut body)).await else {
                self.rest.distrust_connections();
                return Err(Silent.into());
            };
            let Some(chunk) = chunk? else { break };
            self.store.note_contact();
            let _ingest = self.store.lock_ingest();
            lines.feed(&chunk, |line| {
                if self.take_event(line, &mut position.version)? == Event::Bookmark && has_pings {
                    position.length = Length::Long;
                }
                Ok(())
            })?;
        }
        position.ended_early = (began.elapsed().as_secs() < seconds).then(Instant::now);
        Ok(Next::Resume)
    }

    fn take_event(&self, line: &[u8], position: &mut Version) -> Result<Event> {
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
                return Ok(Event::Bookmark);
            }
            br#""ERROR""# => {
                let status = json::read::<Option<Status>>(line, ["object"]).ok_or_else(malformed)?;
                return Err(kube::Error::Api(status.boxed()).into());
            }
            _ => return Err(malformed()),
        }
        Ok(Event::Change)
    }

    fn report(&self, error: &Error) {
        let store = &self.store;
        let availability = match error.status().map(|status| status.code) {
            // Versions expire in normal work.
            Some(410) => return,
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
    }
}

//! The list-and-watch loop that fills a store.
//!
//! kube's watcher hides versions and bookmarks, reports no deletes on a relist and fails a whole page for one
//! bad object, so this one is our own.
//!
//! A watch is resumed only if the server ended it in good order. After anything else the store is listed again: etcd
//! may have been restored meanwhile, and the server would accept our position without a word.
//!
//! A quiet watch says nothing, not even a bookmark. So the server is asked to end each watch at a set time, and a
//! watch that outlasts that time is dead.

use std::{
    collections::HashSet,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use tokio::time::{sleep, timeout};

use super::{
    decoder::Events,
    event::Event,
    framing::Malformed,
    health::{Availability, Health},
    listing::{Encoding, Query, Silent, within},
    store::{Store, Via},
};
use crate::{
    client::{Rest, next_chunk},
    core::{
        Backoff, Error, Result, Task, Version, escape,
        protobuf::{Message, Unreadable},
    },
};

const RETRY: Backoff = Backoff { first: Duration::from_millis(200), limit: Duration::from_secs(5) };
/// Before the list that follows a broken watch. It spreads a fleet's lists, and grows while watches keep breaking.
const RELIST: Backoff = Backoff { first: Duration::from_millis(500), limit: Duration::from_secs(20) };
/// After this long without a list, that delay starts over.
const STABLE_AFTER: Duration = Duration::from_mins(1);
/// A watch that ends sooner than this counts as a failure, so that a broken proxy cannot make us spin.
const SHORTEST_HEALTHY_WATCH: Duration = Duration::from_secs(1);
/// How late the end of a watch may be.
const SLACK: Duration = Duration::from_secs(5);
/// The longest watch on a connection that nothing else tests.
const LONGEST_WITHOUT_PINGS: Duration = Duration::from_secs(20);
const LONGEST_WITH_PINGS: Duration = Duration::from_mins(10);
/// For a list's first try on such a connection. A slow server gets the whole stall timeout in the second.
const FIRST_TRY_WITHOUT_PINGS: Duration = Duration::from_secs(15);
/// No API server starts this fast. If one ends a watch early and the next opens within this time, it stayed up.
const SHORTEST_RESTART: Duration = Duration::from_secs(2);

pub(crate) struct Watch {
    pub(crate) store: Arc<Store>,
    pub(crate) rest: Rest,
    stall_timeout: Duration,
    /// Each is given up for good once the server has shown that it will not do.
    tries_protobuf: AtomicBool,
    tries_streams: AtomicBool,
}

enum State {
    Listing,
    Watching(Position),
}

/// Where the next watch starts, and what the last one showed.
struct Position {
    version: Version,
    /// Whether it came over HTTP/2, whose pings find a dead connection sooner than the watch's end would. Until a watch
    /// has shown that, watches are short.
    has_pings: bool,
    /// When the server ended the last watch before its time, or first refused a new one as too many.
    ended_early: Option<Instant>,
}

/// What follows a watch that did not fail.
enum Next {
    Resume,
    List,
}

fn is_silence(error: &Error) -> bool {
    error.downcast_ref::<Silent>().is_some()
}

impl Task for Watch {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            let (mut state, mut failures, mut random) = (State::Listing, 0, fastrand::Rng::new());
            let (mut listed_at, mut breaks) = (Instant::now(), 0);
            loop {
                let (began, was_watching) = (Instant::now(), matches!(state, State::Watching(_)));
                let error = self.step(&mut state).await.err();
                if error.as_ref().is_some_and(is_silence) {
                    self.rest.distrust_connections();
                }
                if !was_watching {
                    listed_at = Instant::now();
                } else if let (Some(error), State::Listing) = (&error, &state) {
                    breaks = if listed_at.elapsed() < STABLE_AFTER { breaks + 1 } else { 1 };
                    failures = 0;
                    let delay = RELIST.delay(breaks, &mut random).max(error.asked_to_wait());
                    let _ = timeout(delay, self.store.needs_a_list()).await;
                    continue;
                }
                if was_watching && began.elapsed() >= SHORTEST_HEALTHY_WATCH {
                    failures = 0;
                } else if error.is_some() || (was_watching && matches!(state, State::Watching(_))) {
                    failures += 1;
                } else {
                    continue;
                }
                let asked_to_wait = error.as_ref().map_or(Duration::ZERO, Error::asked_to_wait);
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
    pub(crate) fn new(store: Arc<Store>, rest: Rest, stall_timeout: Duration) -> Self {
        let kind = &store.scope.kind;
        let tries_protobuf = Message::of(&kind.api_version, &kind.kind).is_some().into();
        Self { store, rest, stall_timeout, tries_protobuf, tries_streams: true.into() }
    }

    fn query(&self) -> Query<'_> {
        let Self { store, rest, stall_timeout, .. } = self;
        let encoding =
            if self.tries_protobuf.load(Ordering::Relaxed) { Encoding::Protobuf } else { Encoding::Json };
        Query {
            rest,
            scope: &store.scope,
            projection: &store.projection,
            encoding,
            stall_timeout: *stall_timeout,
        }
    }

    /// Says whether `error` is cured by asking for JSON, as is done from now on.
    fn gives_up_protobuf(&self, error: &Error) -> bool {
        let gives_up =
            error.downcast_ref() == Some(&Unreadable) && self.tries_protobuf.swap(false, Ordering::Relaxed);
        if gives_up {
            tracing::debug!("reading {} as JSON: {error}", self.store.scope);
        }
        gives_up
    }

    /// The same for a list in pages. An old API server refuses a stream as invalid, and one on an old etcd as its own
    /// fault. Others may answer with a plain watch.
    fn gives_up_streams(&self, error: &Error) -> bool {
        let is_refusal = [400, 405, 422, 500, 501, 504].into_iter().any(|code| error.has_code(code));
        let is_plain = error.downcast_ref::<Malformed>().is_some() || is_silence(error);
        let gives_up = (is_refusal || is_plain) && self.tries_streams.swap(false, Ordering::Relaxed);
        if gives_up {
            tracing::debug!("listing {} in pages: {error}", self.store.scope);
        }
        gives_up
    }

    /// Makes one list or one watch.
    async fn step(&self, state: &mut State) -> Result<()> {
        let State::Watching(position) = state else {
            let version = self.relist().await.inspect_err(|error| self.report(error))?;
            *state = State::Watching(Position { version, has_pings: false, ended_early: None });
            return Ok(());
        };
        let next = tokio::select! {
            next = self.follow(position) => match next {
                Err(error) if self.gives_up_protobuf(&error) => Ok(Next::Resume),
                // A watch's version expires in normal work.
                Err(error) if error.has_code(410) => Err(error),
                next => next.inspect_err(|error| self.report(error)),
            },
            () = self.store.needs_a_list() => Ok(Next::List),
        };
        match &next {
            Ok(Next::Resume) => {}
            // The server is busy, and a list would add to that. One follows only if it stays busy for long.
            Err(error) if error.has_code(429) => _ = position.ended_early.get_or_insert_with(Instant::now),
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
        let mut is_first_try = true;
        loop {
            let mut query = self.query();
            if is_first_try && self.rest.lacks_pings() {
                query.stall_timeout = self.stall_timeout.min(FIRST_TRY_WITHOUT_PINGS);
            }
            let (began, mut listed) = (Instant::now(), HashSet::default());
            let take = |object: &[u8]| {
                let _ingest = store.lock_ingest();
                let entry = store.projection.entry(object)?;
                listed.insert(entry.key.clone());
                store.upsert(entry, Via::List);
                Ok(())
            };
            let version = if self.tries_streams.load(Ordering::Relaxed) {
                query.stream(take).await
            } else {
                query.pages("", take).await
            };
            if let Err(error) = &version {
                let may_be_dead = is_silence(error) && query.stall_timeout < self.stall_timeout;
                if may_be_dead {
                    self.rest.distrust_connections();
                    is_first_try = false;
                }
                if may_be_dead || self.gives_up_protobuf(error) || self.gives_up_streams(error) {
                    continue;
                }
            }
            let version = version?;
            store.note_contact();
            let _ingest = store.lock_ingest();
            store.finish_list(&listed, &version, began);
            return Ok(version);
        }
    }

    /// How long the next watch is to last, in whole seconds, and how late its end may be.
    fn limits(&self, position: &Position) -> (Duration, Duration) {
        let slack = (self.stall_timeout / 2).clamp(Duration::from_secs(1), SLACK);
        let longest = if position.has_pings { LONGEST_WITH_PINGS } else { LONGEST_WITHOUT_PINGS };
        let seconds = longest.min(self.stall_timeout.saturating_sub(slack)).as_secs().max(2);
        // Jitter keeps the watches of a process, and of a fleet, from reconnecting together.
        (Duration::from_secs(fastrand::u64(seconds * 3 / 4..seconds)), slack)
    }

    /// Follows changes after `position`, moving it along, until the server ends the watch.
    async fn follow(&self, position: &mut Position) -> Result<Next> {
        let (length, slack) = self.limits(position);
        let (from, seconds) = (escape(&position.version.to_string()), length.as_secs());
        let query =
            format!("watch=true&allowWatchBookmarks=true&timeoutSeconds={seconds}&resourceVersion={from}");
        let (url, accept) = (self.store.scope.url(&query), self.query().accept(""));
        let began = Instant::now();
        let (head, mut body) = within(length + slack, self.rest.stream(&url, &accept)).await?.into_parts();
        if position.ended_early.is_some_and(|at| at.elapsed() > SHORTEST_RESTART) {
            return Ok(Next::List);
        }
        self.store.note_contact();
        if self.store.set_failure(None) {
            tracing::info!("watching {} again", self.store.scope);
        }
        tracing::debug!("watching {} for {seconds} s", self.store.scope);
        position.has_pings = head.version == http::Version::HTTP_2;
        // Counted from the answer, since a request can wait in the server's queue before its time starts.
        let (opened, mut events) = (Instant::now(), Events::new(&head.headers));
        loop {
            // A watch that is past its time but still delivering is only behind.
            let limit = length.saturating_sub(opened.elapsed()) + slack;
            let Some(chunk) = within(limit, next_chunk(&mut body)).await? else { break };
            self.store.note_contact();
            let _ingest = self.store.lock_ingest();
            events.feed(&chunk, |line| self.take_event(line, &mut position.version))?;
        }
        position.ended_early = (began.elapsed() < length).then(Instant::now);
        Ok(Next::Resume)
    }

    fn take_event(&self, line: &[u8], position: &mut Version) -> Result<()> {
        let entry = |object| self.store.projection.entry(object).map_err(|_| Malformed);
        match Event::read(line)? {
            Event::Added(object) | Event::Modified(object) => {
                let entry = entry(object)?;
                *position = entry.version.clone();
                self.store.upsert(entry, Via::Watch);
            }
            Event::Deleted(object) => {
                let entry = entry(object)?;
                self.store.remove(&entry);
                *position = entry.version;
            }
            Event::Bookmark(_, version) => {
                *position = version;
                self.store.advance(position, None);
            }
        }
        Ok(())
    }

    fn report(&self, error: &Error) {
        let store = &self.store;
        let availability = match error.status().map(|status| status.code) {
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

#[cfg(test)]
mod tests;

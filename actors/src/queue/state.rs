//! What is remembered about an object between runs. It lives outside the object's actor, so a panic, a timeout
//! or an eviction loses none of it.

use std::{
    collections::HashMap,
    sync::Arc,
    time::{Duration, Instant},
};

use super::{subscriptions::Topic, wake::ObservedVersion};
use crate::{
    cache::Entry,
    core::{Error, Key, KindId, Result},
};

/// A write, by its target and a digest of its body.
pub(crate) type Sent = (KindId, Key, u64);

/// Two repeats of a write that are further apart than this have nothing to do with each other.
const REPEAT_WINDOW: Duration = Duration::from_secs(15);

/// Without this, an object that is edited and keeps failing would collect on-demand watches up to their limit.
const FAILED_RUNS_PER_HOLD: u32 = 8;

/// Digests of what a write left behind. While either still holds, sending it again would change nothing.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) struct LastApplied {
    pub(crate) version: u64,
    pub(crate) contents: Option<u64>,
}

#[derive(Default)]
pub(crate) struct ObjectState {
    /// Counts runs. Subscriptions and writes carry the number of the last run that used them.
    pub(crate) run: u32,
    /// The object as the latest run found it.
    pub(crate) uid: Option<Box<str>>,
    pub(crate) read_at: Option<u64>,
    /// Kept until `gone` has succeeded.
    pub(crate) departed: Option<Arc<Entry>>,
    /// The UID of the object, if it has left the cache's selector and still has the finalizer.
    pub(crate) held_outside: Option<Box<str>>,
    /// Until when changes to anything but the object itself wait.
    pub(crate) debounced_until: Option<Instant>,
    /// Until when every change waits, because the object is in a fight.
    pub(crate) paused_until: Option<Instant>,
    /// Boxed because most objects never read or write anything else.
    dependencies: Option<Box<Dependencies>>,
}

#[derive(Default)]
struct Dependencies {
    topics: HashMap<Topic, u32>,
    last_applied: HashMap<Sent, (LastApplied, u32)>,
    echoes: Vec<(ObservedVersion, u32)>,
    /// Writes that had been undone, with how often in a row and when last.
    repeats: Vec<(Sent, u32, Instant)>,
}

impl ObjectState {
    /// Whether a run of `key` has already read this version, or wrote it itself.
    pub(crate) fn knows(&self, key: &Key, seen: &ObservedVersion) -> bool {
        let is_echo = |(echo, _): &(ObservedVersion, u32)| {
            (echo.version, echo.kind, &echo.key) == (seen.version, seen.kind, &seen.key)
        };
        (seen.is_subject && seen.key == *key && self.read_at.is_some_and(|read| seen.version <= read))
            || self.echoes().iter().any(is_echo)
    }

    pub(crate) fn has_just_written(&self) -> bool {
        self.echoes().last().is_some_and(|(_, run)| *run == self.run)
    }

    fn echoes(&self) -> &[(ObservedVersion, u32)] {
        self.dependencies.as_ref().map_or(&[], |dependencies| &dependencies.echoes)
    }

    pub(crate) fn expect_echo(&mut self, seen: ObservedVersion) {
        let echoes = &mut self.dependencies.get_or_insert_default().echoes;
        // Those of the last two runs that wrote are kept. An older one that is still on its way costs a run.
        if let Some(&(_, previous)) = echoes.last().filter(|(_, run)| *run != self.run) {
            echoes.retain(|(_, run)| *run == previous);
        }
        echoes.push((seen, self.run));
    }

    /// Returns whether the subscription is new.
    pub(crate) fn subscribe(&mut self, topic: Topic) -> bool {
        self.dependencies.get_or_insert_default().topics.insert(topic, self.run).is_none()
    }

    /// Drops and returns the subscriptions that `is_stale` among those that only earlier runs made.
    pub(crate) fn unsubscribe_earlier(&mut self, is_stale: impl Fn(&Topic) -> bool) -> Vec<Topic> {
        let Some(dependencies) = &mut self.dependencies else { return Vec::new() };
        let stale = dependencies.topics.extract_if(|topic, run| *run != self.run && is_stale(topic));
        stale.map(|(topic, _)| topic).collect()
    }

    pub(crate) fn last_applied(&mut self, sent: &Sent) -> Option<LastApplied> {
        let (last_applied, run) = self.dependencies.as_mut()?.last_applied.get_mut(sent)?;
        *run = self.run;
        Some(*last_applied)
    }

    /// An apply changes which fields are ours, so what earlier writes to the object left proves nothing now.
    pub(crate) fn forget_applied(&mut self, (kind, key, _): &Sent) {
        if let Some(dependencies) = &mut self.dependencies {
            dependencies.last_applied.retain(|other, _| (&other.0, &other.1) != (kind, key));
        }
    }

    pub(crate) fn remember_applied(&mut self, sent: Sent, last_applied: LastApplied) {
        self.dependencies.get_or_insert_default().last_applied.insert(sent, (last_applied, self.run));
    }

    /// Notes that `sent` had to be sent again, and returns how often in a row that has been.
    pub(crate) fn count_repeat(&mut self, sent: &Sent, now: Instant) -> u32 {
        let repeats = &mut self.dependencies.get_or_insert_default().repeats;
        repeats.retain(|(.., at)| now - *at < REPEAT_WINDOW);
        let count = repeats
            .iter()
            .find(|(other, ..)| other == sent)
            .map_or(1, |(_, count, _)| count.saturating_add(1));
        repeats.retain(|(other, ..)| (other.0, &other.1) != (sent.0, &sent.1));
        repeats.push((sent.clone(), count, now));
        count
    }

    pub(crate) fn has_repeated(&self, sent: &Sent) -> bool {
        self.dependencies.iter().flat_map(|it| &it.repeats).any(|(other, ..)| other == sent)
    }

    /// For another write to the same object, which may be what undid the last one.
    pub(crate) fn forget_repeats(&mut self, (kind, key, _): &Sent) {
        if let Some(dependencies) = &mut self.dependencies {
            dependencies.repeats.retain(|(other, ..)| (&other.0, &other.1) != (kind, key));
        }
    }

    /// After a restore of etcd, versions that were read or written before it can stand for other contents.
    pub(crate) fn forget_versions(&mut self) {
        self.read_at = None;
        if let Some(dependencies) = &mut self.dependencies {
            dependencies.echoes.clear();
            dependencies.last_applied.clear();
        }
    }

    /// Drops what the current run did not use, and returns the subscriptions among that. A failed run may have
    /// stopped short of a read that matters, so it keeps them, but for on-demand watches that it has long not reached.
    pub(crate) fn prune(&mut self, result: Result<(), &Error>) -> Vec<Topic> {
        let Some(dependencies) = &mut self.dependencies else { return Vec::new() };
        dependencies.last_applied.retain(|_, (_, run)| *run == self.run);
        let is_stale = |topic: &Topic, run: u32| match (result, topic) {
            (Ok(()), _) => run != self.run,
            (Err(_), Topic::Shared(_)) => self.run.wrapping_sub(run) >= FAILED_RUNS_PER_HOLD,
            (Err(_), _) => false,
        };
        dependencies.topics.extract_if(|topic, run| is_stale(topic, *run)).map(|(topic, _)| topic).collect()
    }

    pub(crate) fn into_topics(self) -> impl Iterator<Item = Topic> {
        self.dependencies.into_iter().flat_map(|dependencies| dependencies.topics.into_keys())
    }
}

//! Our own writes that a watch has not reported yet. Reads prefer them to the watched entries.

use std::{
    collections::{BTreeSet, HashMap},
    sync::Arc,
    time::Instant,
};

use super::entry::Entry;
use crate::core::{Key, Version};

pub(super) struct Unconfirmed {
    /// `None` if the write took the object out of the store's scope.
    pub(super) entry: Option<Arc<Entry>>,
    pub(super) version: u64,
    /// A deletion returns no version, so it is confirmed when this UID has left the store.
    pub(super) deleted_uid: Option<Box<str>>,
    pub(super) made: Instant,
}

/// Stands for versions without an order, which confirm every write and prove nothing else.
const UNORDERED: u64 = u64::MAX;

/// Whether the watched entry at a key has a UID.
pub(super) trait Holds: Fn(&Key, &str) -> bool {}

impl<F: Fn(&Key, &str) -> bool> Holds for F {}

impl Unconfirmed {
    fn is_confirmed(&self, key: &Key, reached: u64, holds: &impl Holds) -> bool {
        reached >= self.version && !self.deleted_uid.as_ref().is_some_and(|uid| holds(key, uid))
    }
}

#[derive(PartialEq)]
pub(super) enum Recorded {
    AheadOfWatch,
    AlreadyWatched,
}

#[derive(Default)]
pub(super) struct Overlay {
    /// The watch has delivered everything up to this version.
    reached: u64,
    /// The same without bookmarks, which each watch gets at times of its own.
    changed: u64,
    /// The same again, but it stays when the watch loses its place.
    highest: u64,
    writes: HashMap<Key, Unconfirmed>,
    /// The writes beyond `reached`, so that a lagging watch does not search them all at each event.
    ahead: BTreeSet<(u64, Key)>,
}

impl Overlay {
    pub(super) fn get(&self, key: &Key) -> Option<&Unconfirmed> {
        self.writes.get(key)
    }

    pub(super) fn entries(&self) -> impl Iterator<Item = &Arc<Entry>> {
        self.writes.values().filter_map(|write| write.entry.as_ref())
    }

    pub(super) fn has_reached(&self, version: u64) -> bool {
        (version..UNORDERED).contains(&self.reached)
    }

    /// The version at which a watch has all that readers can see here. An unconfirmed deletion has none.
    pub(super) fn newest_version(&self) -> Option<u64> {
        let newer =
            |newest: u64, write: &Unconfirmed| write.deleted_uid.is_none().then(|| newest.max(write.version));
        self.writes.values().try_fold(self.changed, newer).filter(|newest| *newest != UNORDERED)
    }

    pub(super) fn record(&mut self, key: &Key, write: Unconfirmed, holds: impl Holds) -> Recorded {
        if write.is_confirmed(key, self.reached, &holds) {
            return Recorded::AlreadyWatched;
        }
        if self.writes.get(key).is_none_or(|other| other.version <= write.version) {
            self.ahead.insert((write.version, key.clone()));
            self.writes.insert(key.clone(), write);
        }
        Recorded::AheadOfWatch
    }

    pub(super) fn advance(&mut self, version: &Version, changed: Option<&Key>, holds: impl Holds) {
        let reached = self.reach(version);
        if changed.is_some() {
            self.changed = reached;
        }
        let passed = std::iter::from_fn(|| {
            self.ahead.first().filter(|(version, _)| *version <= reached)?;
            self.ahead.pop_first().map(|(_, key)| key)
        });
        for key in passed.chain(changed.filter(|_| !self.writes.is_empty()).cloned()) {
            if self.writes.get(&key).is_some_and(|write| write.is_confirmed(&key, reached, &holds)) {
                self.writes.remove(&key);
            }
        }
    }

    /// Until the next list, no version proves anything: the server's may have gone backwards.
    pub(super) fn lose_place(&mut self) {
        if self.reached != UNORDERED {
            self.reached = 0;
        }
    }

    /// Whether a list that was requested at `began` is older than what the server had shown by then.
    pub(super) fn is_ahead_of(&self, listed: &Version, began: Instant) -> bool {
        let written = self.writes.values().filter(|write| write.made < began).map(|write| write.version);
        listed.ordinal().is_some_and(|listed| written.chain([self.highest]).any(|seen| seen > listed))
    }

    /// Takes out the writes that a list requested at `began` includes. That is all earlier ones, even if a
    /// restored etcd took versions backwards.
    pub(super) fn finish_list(
        &mut self,
        version: &Version,
        began: Instant,
        holds: impl Holds,
    ) -> Vec<(Key, Unconfirmed)> {
        let reached = self.reach(version);
        self.changed = reached;
        let confirmed = self
            .writes
            .extract_if(|key, write| write.made < began || write.is_confirmed(key, reached, &holds))
            .collect();
        self.ahead.retain(|(_, key)| self.writes.contains_key(key));
        confirmed
    }

    fn reach(&mut self, version: &Version) -> u64 {
        self.highest = version.ordinal().unwrap_or(0);
        self.reached = version.ordinal().unwrap_or(UNORDERED);
        self.reached
    }
}

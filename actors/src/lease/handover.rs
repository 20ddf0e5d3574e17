//! What one holder of a Lease tells the next: how far each of its caches had got.

use std::{collections::BTreeMap, sync::Arc, time::Instant};

use crate::cache::{Availability, Need, Store};

/// A resource version for each watched URL.
pub(super) type Seen = BTreeMap<String, u64>;

/// The versions go in an annotation, whose size is limited. The next holder lists the caches that are left out.
const MAX_PASSED_ON: usize = 500;

/// What a holder must have seen before its first run.
pub(crate) struct Handover {
    /// Empty unless the last holder freed the Lease itself.
    seen: Seen,
    /// No other replica has had the Lease since.
    since: Instant,
}

impl Handover {
    pub(super) fn new(seen: Seen) -> Arc<Self> {
        Arc::new(Self { seen, since: Instant::now() })
    }

    /// Whether the stores have caught up. If not, their listeners hear when they do.
    pub(crate) fn demand<'a>(&self, stores: impl Iterator<Item = &'a Arc<Store>>) -> bool {
        let synced = stores.filter(|store| store.availability() == Availability::Synced);
        // Every one is asked, so that they catch up side by side.
        synced.filter(|store| !store.demand(self.need_of(store))).count() == 0
    }

    /// What to tell the next holder. A store that never caught up is left out, so that one lists.
    pub(super) fn pass_on<'a>(&self, stores: impl Iterator<Item = &'a Arc<Store>>) -> Seen {
        let mut seen = BTreeMap::<String, Option<u64>>::new();
        for store in stores {
            let is_fresh = store.availability() == Availability::Synced && store.meets(&self.need_of(store));
            let version = store.newest_version().filter(|_| is_fresh);
            // Two views of the same objects have the same URL.
            let shared = seen.entry(url(store)).or_insert(version);
            *shared = shared.zip(version).map(|(one, other)| one.max(other));
        }
        seen.into_iter().filter_map(|(url, version)| Some((url, version?))).take(MAX_PASSED_ON).collect()
    }

    /// For a store that no holder passes on, such as one that a read has started.
    pub(crate) fn need_of_any(&self) -> Need {
        Need { version: None, since: self.since }
    }

    fn need_of(&self, store: &Store) -> Need {
        Need { version: self.seen.get(&url(store)).copied(), since: self.since }
    }
}

fn url(store: &Store) -> String {
    store.scope.url("watch")
}

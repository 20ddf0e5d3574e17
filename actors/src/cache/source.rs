//! The stores behind one declared cache, and reads across them.

use std::{any::TypeId, sync::Arc};

use super::{
    entry::Entry,
    store::{Availability, Store},
};
use crate::core::{ApiKind, Key, Result, Unknown};

/// One Rust type that a controller or a reader caches.
pub(crate) struct Source {
    pub(crate) rust_type: TypeId,
    pub(crate) kind: ApiKind,
    /// One per namespace, or one for all.
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) optional: bool,
    pub(crate) owned: bool,
}

/// The answer to a read of many objects, in order of key. It may have gaps, so say whether they matter.
#[must_use]
pub struct Listing<K> {
    known: Vec<Arc<K>>,
    unknown: Vec<Unknown>,
}

impl<K> Listing<K> {
    pub(crate) fn unknown(gap: Unknown) -> Self {
        Self { known: Vec::new(), unknown: vec![gap] }
    }

    /// The objects, provided that no others might belong among them. Use this before acting on an absence.
    pub fn complete(self) -> Result<Vec<Arc<K>>, Unknown> {
        self.unknown.into_iter().next().map_or(Ok(self.known), Err)
    }

    /// The objects that could be read, and the gaps.
    pub fn partial(self) -> (Vec<Arc<K>>, Vec<Unknown>) {
        (self.known, self.unknown)
    }
}

impl Source {
    pub(crate) fn store_for(&self, key: &Key) -> Option<&Arc<Store>> {
        self.stores.iter().find(|store| store.scope.covers(key))
    }

    pub(crate) fn covering(&self, key: &Key) -> Result<&Arc<Store>, Unknown> {
        let outside = || Unknown::new(format!("{} {key} is outside the cached namespaces", self.kind.kind));
        self.store_for(key).ok_or_else(outside)
    }

    /// Whether the store's contents count. Those of an optional kind that is not served read as empty.
    pub(crate) fn is_readable(&self, store: &Store) -> Result<bool, Unknown> {
        match store.availability() {
            Availability::Synced => Ok(true),
            Availability::Missing if self.optional => Ok(false),
            unavailable => Err(Unknown::new(format!("{}: {unavailable}", store.scope))),
        }
    }

    /// What `read` finds in each store.
    pub(crate) fn gather<K>(
        &self,
        read: impl Fn(&Store) -> Result<Vec<Arc<Entry>>, Unknown>,
        decode: impl Fn(&Store, &Entry) -> Result<Arc<K>, Unknown>,
    ) -> Listing<K> {
        let (mut entries, mut unknown) = (Vec::new(), Vec::new());
        for store in &self.stores {
            let found = |readable| if readable { read(store) } else { Ok(Vec::new()) };
            match self.is_readable(store).and_then(found) {
                Ok(found) => entries.extend(found.into_iter().map(|entry| (store, entry))),
                Err(gap) => unknown.push(gap),
            }
        }
        entries.sort_unstable_by(|(_, a), (_, b)| {
            (a.key.namespace(), a.key.name()).cmp(&(b.key.namespace(), b.key.name()))
        });
        let decoded = entries.into_iter().map(|(store, entry)| decode(store, &entry));
        Listing {
            known: decoded.filter_map(|it| it.map_err(|gap| unknown.push(gap)).ok()).collect(),
            unknown,
        }
    }
}

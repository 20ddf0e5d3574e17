//! The answer to a read of many objects, with the gaps in it.

use std::sync::Arc;

use super::{entry::Entry, store::Store};
use crate::core::{Result, Unknown};

/// The answer to a read of many objects, in order of key. It may have gaps, so say whether they matter.
#[must_use]
pub struct Listing<K> {
    known: Vec<Arc<K>>,
    unknown: Vec<Unknown>,
}

impl<K> Listing<K> {
    pub(crate) fn of(
        mut entries: Vec<(&Store, Arc<Entry>)>,
        mut unknown: Vec<Unknown>,
        decode: impl Fn(&Store, &Entry) -> Result<Arc<K>, Unknown>,
    ) -> Self {
        entries.sort_unstable_by(|(_, a), (_, b)| {
            (a.key.namespace(), a.key.name()).cmp(&(b.key.namespace(), b.key.name()))
        });
        let decoded = entries.into_iter().map(|(store, entry)| decode(store, &entry));
        Self { known: decoded.filter_map(|it| it.map_err(|gap| unknown.push(gap)).ok()).collect(), unknown }
    }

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

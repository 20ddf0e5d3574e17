//! What all runs of one controller share.

use std::{collections::HashSet, sync::Arc};

use parking_lot::Mutex;

use crate::{
    cache::{Availability, Remotes, Source, Store},
    client::{Recorder, Rest},
    core::Key,
    queue::Inbox,
};

/// The place of the controller's own kind among its sources.
pub(crate) const PRIMARY: usize = 0;

pub(crate) struct Environment {
    pub(crate) name: Arc<str>,
    pub(crate) sources: Vec<Arc<Source>>,
    pub(crate) expected: HashSet<Key>,
    pub(crate) finalizer: Option<&'static str>,
    /// The types of condition that any run has set with `set_condition`.
    pub(crate) condition_types: Mutex<HashSet<String>>,
    pub(crate) reports_ready: bool,
    pub(crate) rest: Rest,
    pub(crate) clusters: Arc<Remotes>,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) inbox: Arc<Inbox>,
}

impl Environment {
    pub(crate) fn primary(&self) -> &Source {
        &self.sources[PRIMARY]
    }

    /// The one key of a controller that has no kind of its own.
    pub(crate) fn singleton(&self) -> Option<Key> {
        self.primary().is_placeholder.then(|| Key::new(&self.name))
    }

    /// Whether `key` can name one of this controller's objects.
    pub(crate) fn covers(&self, key: &Key) -> bool {
        self.primary().store_for(key).is_some() || self.singleton().as_ref() == Some(key)
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = Arc<Store>> {
        self.sources.iter().flat_map(|source| source.stores())
    }

    /// Why the controller cannot run, if it cannot.
    pub(crate) fn parked(&self) -> Option<String> {
        self.parked_unless(|_| false)
    }

    /// The same, leaving out the stores that `is_excused`.
    pub(crate) fn parked_unless(&self, is_excused: impl Fn(&Store) -> bool) -> Option<String> {
        self.sources.iter().find_map(|source| {
            source.awaited().iter().filter(|store| !is_excused(store)).find_map(|store| {
                match store.availability() {
                    Availability::Synced => None,
                    answered if source.optional && answered != Availability::Loading => None,
                    unavailable => Some(format!("{}: {unavailable}", store.scope)),
                }
            })
        })
    }
}

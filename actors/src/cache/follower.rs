//! Tells a cache which namespaces match its selector, as they come and go.

use std::sync::{
    Arc,
    atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;

use super::{
    health::Availability,
    store::{Change, Listener, Store},
    watch::Watch,
};
use crate::core::{Key, Started, Unknown};

pub(super) trait Members: Send + Sync + 'static {
    fn set(&self, namespace: &str, matches: bool);
    fn availability_changed(&self, namespaces: &Store);
}

pub(super) struct Follower {
    namespaces: Arc<Started<Watch>>,
    /// Locked so that the start and the watch cannot overtake each other.
    members: Mutex<Box<dyn Members>>,
    /// Whether the first namespaces have all had an answer.
    has_loaded: AtomicBool,
}

impl Follower {
    pub(super) fn new(namespaces: Arc<Started<Watch>>, members: impl Members) -> Arc<Self> {
        Arc::new(Self { namespaces, members: Mutex::new(Box::new(members)), has_loaded: false.into() })
    }

    pub(super) fn start(self: &Arc<Self>) {
        self.store().listen(self);
        self.store().watched_entries().iter().for_each(|namespace| self.update(&namespace.key));
    }

    fn store(&self) -> &Arc<Store> {
        &self.namespaces.task.store
    }

    fn update(&self, namespace: &Key) {
        let members = self.members.lock();
        members.set(namespace.name(), self.store().get(namespace).is_some());
    }

    /// Why the set of namespaces is not known, if it is not.
    pub(super) fn gap(&self) -> Option<Unknown> {
        let availability = self.store().availability();
        (availability != Availability::Synced)
            .then(|| Unknown::new(format!("{}: {availability}", self.store().scope)))
    }

    /// The store of namespaces and, at the start, the `members` that are loading.
    pub(super) fn awaited(&self, members: impl FnOnce() -> Vec<Arc<Store>>) -> Vec<Arc<Store>> {
        let mut awaited = vec![Arc::clone(self.store())];
        if !self.has_loaded.load(Ordering::Relaxed) && self.gap().is_none() {
            awaited
                .extend(members().into_iter().filter(|store| store.availability() == Availability::Loading));
            self.has_loaded.fetch_or(awaited.len() == 1, Ordering::Relaxed);
        }
        awaited
    }
}

impl Listener for Follower {
    fn changed(&self, _: &Store, change: &Change<'_>) {
        self.update(change.key);
    }

    fn availability_changed(&self, store: &Store) {
        self.members.lock().availability_changed(store);
    }
}

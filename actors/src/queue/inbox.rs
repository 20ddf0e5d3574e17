//! Merges a controller's wake-ups ahead of its kind actor's unbounded mailbox, which then holds one message for all.

use std::{
    collections::hash_map,
    sync::atomic::{AtomicBool, Ordering},
};

use parking_lot::Mutex;

use super::{
    state::ObjectState,
    subscriptions::{Hold, Subscriptions, Topic},
    wake::{Cause, Priority, Wake},
};
use crate::{
    cache::{Change, Listener, Store},
    core::{Key, KeyMap, News, Notify},
    lease::TermChanged,
};

#[derive(Default)]
pub(crate) struct Inbox {
    pub(crate) subscriptions: Mutex<Subscriptions>,
    /// False on a standby and before the first sync. Whoever opens the inbox must then wake every object.
    pub(crate) is_open: AtomicBool,
    pending: Mutex<Pending>,
}

#[derive(Default)]
pub(crate) struct Requests {
    /// A cache's availability or a lease has changed.
    pub(crate) review: bool,
    /// Changes may have been missed, so every object must run.
    pub(crate) resync: bool,
}

#[derive(Default)]
struct Pending {
    wakes: KeyMap<Wake>,
    requests: Requests,
    /// Tells the kind actor that there is something to take.
    signal: Option<Box<dyn Fn() + Send>>,
    is_signalled: bool,
}

impl Pending {
    fn signal(&mut self) {
        if let (Some(signal), false) = (&self.signal, std::mem::replace(&mut self.is_signalled, true)) {
            signal();
        }
    }
}

impl Inbox {
    /// Starts afresh for a new kind actor, which rebuilds everything from the caches.
    pub(crate) fn reset(&self, signal: impl Fn() + Send + 'static) {
        *self.subscriptions.lock() = Subscriptions::default();
        let mut pending = self.pending.lock();
        pending.signal = Some(Box::new(signal));
        pending.is_signalled = false;
        pending.requests.review = true;
        pending.signal();
    }

    /// Call [`take_wakes`](Self::take_wakes) after it.
    pub(crate) fn take_requests(&self) -> Requests {
        let mut pending = self.pending.lock();
        pending.is_signalled = false;
        std::mem::take(&mut pending.requests)
    }

    pub(crate) fn take_wakes(&self) -> KeyMap<Wake> {
        std::mem::take(&mut self.pending.lock().wakes)
    }

    pub(crate) fn request_resync(&self) {
        let mut pending = self.pending.lock();
        pending.requests.resync = true;
        pending.signal();
    }

    /// Subscribes the object at `key`, whose state is `state`.
    pub(crate) fn subscribe(&self, key: &Key, state: &Mutex<ObjectState>, topic: Topic) {
        if state.lock().subscribe(topic.clone()) {
            self.subscriptions.lock().add(topic, key.clone());
        }
    }

    pub(crate) fn wake(&self, keys: impl IntoIterator<Item = Key>, wake: Wake) {
        if self.is_open.load(Ordering::SeqCst) {
            self.wake_even_if_closed(keys, wake);
        }
    }

    /// For keys that no cache would name when the inbox opens.
    pub(crate) fn wake_even_if_closed(&self, keys: impl IntoIterator<Item = Key>, wake: Wake) {
        let mut keys = keys.into_iter().peekable();
        if keys.peek().is_none() {
            return;
        }
        let mut pending = self.pending.lock();
        for key in keys {
            match pending.wakes.entry(key) {
                hash_map::Entry::Occupied(waiting) => waiting.into_mut().merge(wake.clone()),
                hash_map::Entry::Vacant(room) => drop(room.insert(wake.clone())),
            }
        }
        pending.signal();
    }

    /// Wakes those who read what the store holds, or failed to.
    pub(crate) fn wake_readers_of(&self, source: usize, store: &Store) {
        let readers = self.subscriptions.lock().readers_of_store(source, &store.scope);
        self.wake(readers, Wake::new(Cause::Read, Priority::Live));
    }

    pub(crate) fn request_review(&self) {
        let mut pending = self.pending.lock();
        pending.requests.review = true;
        pending.signal();
    }
}

impl Notify<TermChanged> for Inbox {
    fn notify(&self, _: &TermChanged) {
        self.request_review();
    }
}

/// From a backend.
impl Notify<Topic> for Inbox {
    fn notify(&self, topic: &Topic) {
        let readers: Vec<Key> = self.subscriptions.lock().readers(topic).collect();
        self.wake(readers, Wake::new(Cause::Backend, Priority::Live));
    }
}

impl Notify<News> for Inbox {
    fn notify(&self, News(id): &News) {
        let readers: Vec<Key> =
            self.subscriptions.lock().readers(&Topic::Shared(Hold::new(*id, None))).collect();
        self.wake(readers, Wake::new(Cause::Read, Priority::Live));
    }
}

/// For on-demand stores, which have readers but no owners or mappers to route to.
impl Listener for Inbox {
    fn changed(&self, store: &Store, change: &Change<'_>) {
        let readers = self.subscriptions.lock().readers_of_change(store.id(), change);
        if !readers.is_empty() {
            let mut wake = Wake::for_change(Cause::Read, store.scope.kind.id, change, false);
            wake.causes.origin = Some((store.id(), change.key.clone()));
            self.wake(readers, wake);
        }
    }

    fn availability_changed(&self, store: &Store) {
        self.wake_readers_of(store.id(), store);
    }

    fn restored(&self) {
        self.request_resync();
    }
}

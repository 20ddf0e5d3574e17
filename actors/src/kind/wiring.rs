//! What a controller's watches, kind actor and runs share: its caches, and the way from a change to a wake-up.

use std::{
    any::TypeId,
    collections::{HashSet, hash_map},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use parking_lot::Mutex;
use ractor::ActorRef;

use super::{Cause, Lane, Message, Policy, Runner, Sighting, Subscriptions, Topic, Wake};
use crate::{
    Key,
    cache::{Availability, Change, Entry, Filter, Listener, Store},
    error::contain,
    events::Recorder,
    key::KeyMap,
    lease::Shards,
    object::ApiKind,
    rest::Rest,
};

pub(crate) type Mapper = Box<dyn Fn(&Store, &Entry) -> Vec<Key> + Send + Sync>;

/// One Rust type that a controller caches.
pub(crate) struct Source {
    pub(crate) rust_type: TypeId,
    pub(crate) kind: ApiKind,
    /// One per namespace, or one for all.
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) optional: bool,
    pub(crate) owned: bool,
    pub(crate) filter: Option<Filter>,
    pub(crate) mappers: Vec<Mapper>,
}

impl Source {
    pub(crate) fn store_for(&self, key: &Key) -> Option<&Arc<Store>> {
        self.stores.iter().find(|store| store.scope.covers(key))
    }
}

/// The controller's own kind is the first of its sources.
const PRIMARY: usize = 0;

pub(crate) struct Wiring {
    pub(crate) name: Arc<str>,
    pub(crate) runner: Box<dyn Runner>,
    pub(crate) sources: Vec<Source>,
    pub(crate) expected: HashSet<Key>,
    pub(crate) policy: Policy,
    pub(crate) timeout: Duration,
    pub(crate) residents: usize,
    pub(crate) shards: Arc<Shards>,
    pub(crate) sharded: bool,
    pub(crate) rest: Rest,
    pub(crate) recorder: Arc<Recorder>,
    pub(crate) subscriptions: Mutex<Subscriptions>,
    pub(crate) inbox: Mutex<Inbox>,
    /// Off on a standby and before the first sync. Whoever turns it on must then wake [`Self::everything`].
    pub(crate) routing: AtomicBool,
}

/// Collapses wake-ups ahead of the kind actor's unbounded mailbox, which then holds one message for them all.
#[derive(Default)]
pub(crate) struct Inbox {
    pub(super) wakes: KeyMap<Wake>,
    /// A cache's availability or a lease has changed.
    pub(super) review: bool,
    pub(super) signalled: bool,
    pub(super) actor: Option<ActorRef<Message>>,
}

impl Inbox {
    fn add(&mut self, key: Key, wake: Wake) {
        match self.wakes.entry(key) {
            hash_map::Entry::Occupied(waiting) => waiting.into_mut().merge(wake),
            hash_map::Entry::Vacant(room) => drop(room.insert(wake)),
        }
        self.signal();
    }

    fn signal(&mut self) {
        if !self.signalled {
            self.signalled = self.actor.as_ref().is_some_and(|actor| actor.cast(Message::Wake).is_ok());
        }
    }
}

impl Wiring {
    /// Registers for changes to the controller's caches and leases.
    pub(crate) fn connect(self) -> Arc<Self> {
        let wiring = Arc::new(self);
        for (source, Source { stores, .. }) in wiring.sources.iter().enumerate() {
            stores.iter().for_each(|store| store.listen(Route { wiring: Arc::downgrade(&wiring), source }));
        }
        wiring.shards.audience.join(&wiring);
        wiring
    }

    pub(crate) fn primary(&self) -> &Source {
        &self.sources[PRIMARY]
    }

    pub(crate) fn stores(&self) -> impl Iterator<Item = &Arc<Store>> {
        self.sources.iter().flat_map(|source| &source.stores)
    }

    pub(crate) fn shard_of(&self, key: &Key) -> usize {
        if self.sharded { self.shards.of(key) } else { 0 }
    }

    /// Why the controller cannot run, if it cannot.
    pub(crate) fn parked(&self) -> Option<String> {
        self.sources.iter().find_map(|source| {
            source.stores.iter().find_map(|store| match store.availability() {
                Availability::Synced => None,
                settled if source.optional && settled != Availability::Loading => None,
                unavailable => Some(format!("{}: {unavailable}", store.scope)),
            })
        })
    }

    pub(crate) fn wake(&self, keys: impl IntoIterator<Item = Key>, wake: &Wake) {
        let mut keys = keys.into_iter().peekable();
        if keys.peek().is_none() || !self.routing.load(Ordering::SeqCst) {
            return;
        }
        let mut inbox = self.inbox.lock();
        keys.for_each(|key| inbox.add(key, wake.clone()));
    }

    pub(crate) fn wake_readers(&self, topic: &Topic, cause: Cause) {
        let readers: Vec<Key> = self.subscriptions.lock().readers(topic).collect();
        self.wake(readers, &Wake::new(cause, Lane::Live));
    }

    pub(crate) fn review(&self) {
        let mut inbox = self.inbox.lock();
        inbox.review = true;
        inbox.signal();
    }

    /// Every key that could have work: the objects, the expected keys, and what children and mappers point at.
    pub(crate) fn everything(&self, wanted: impl Fn(&Key) -> bool) -> HashSet<Key> {
        let mut keys = self.expected.clone();
        for (index, source) in self.sources.iter().enumerate() {
            for store in &source.stores {
                for entry in store.all() {
                    if index == PRIMARY && wanted(&entry.key) && self.runner.concerns(store, &entry) {
                        keys.insert(entry.key.clone());
                    }
                    keys.extend(self.owner(source, &entry));
                    keys.extend(self.mapped(source, store, &entry));
                }
            }
        }
        keys.retain(wanted);
        keys
    }

    fn owner(&self, source: &Source, child: &Entry) -> Option<Key> {
        let ours = &self.primary().kind;
        let owner = source.owned.then(|| child.controller())??;
        let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let namespace = child.key.namespace().filter(|_| ours.namespaced);
        (owner.kind == ours.kind && group == ours.group).then(|| Key::within(namespace, &owner.name))
    }

    fn mapped(&self, source: &Source, store: &Store, entry: &Entry) -> Vec<Key> {
        let map = |mapper: &Mapper| {
            contain(|| mapper(store, entry)).unwrap_or_else(|panic| {
                tracing::error!(
                    controller = &*self.name,
                    "the mapper for {} {} {panic}",
                    source.kind.kind,
                    entry.key
                );
                Vec::new()
            })
        };
        source.mappers.iter().flat_map(map).collect()
    }

    /// Runs for every event before any are merged. Comparing only the ends of a burst would miss a run that
    /// read the middle of it.
    fn route(&self, index: usize, store: &Store, change: &Change<'_>) {
        let source = &self.sources[index];
        let departed = change.old.filter(|old| change.new.is_none_or(|new| new.uid != old.uid));
        if let (Some(filter), Some(old), Some(new), None) = (&source.filter, change.old, change.new, departed)
            && old.deleting == new.deleting
            && !new.predates(old)
            && (index != PRIMARY || self.runner.concerns(store, old) == self.runner.concerns(store, new))
            && contain(|| filter(store, old, new)) == Ok(false)
        {
            return;
        }
        // A departure is never an echo, and a listed version may hide other people's changes behind ours.
        let version =
            change.new.filter(|_| !change.listed && departed.is_none()).and_then(|new| new.version.ordinal());
        let wake = |cause| {
            let sighting = |version| {
                vec![Sighting {
                    kind: source.kind.id,
                    key: change.key.clone(),
                    version,
                    is_subject: index == PRIMARY,
                }]
            };
            Wake { sightings: version.map(sighting), ..Wake::new(cause, Lane::Live) }
        };
        let wake_others = |keys: HashSet<Key>, cause| {
            if !keys.is_empty() {
                let mut wake = wake(cause);
                wake.causes.origin = Some((index, change.key.clone()));
                self.wake(keys, &wake);
            }
        };
        let sides = || change.new.into_iter().chain(change.old);

        if index == PRIMARY && sides().any(|entry| self.runner.concerns(store, entry)) {
            let cause = if departed.is_some() { Cause::Deleted } else { Cause::Changed };
            self.inbox.lock().add(change.key.clone(), Wake { departed: departed.cloned(), ..wake(cause) });
        }
        wake_others(sides().filter_map(|entry| self.owner(source, entry)).collect(), Cause::Owned);
        wake_others(sides().flat_map(|entry| self.mapped(source, store, entry)).collect(), Cause::Mapped);
        let readers = self.subscriptions.lock().readers_of_change(index, change);
        wake_others(readers, Cause::Read);
    }
}

struct Route {
    wiring: Weak<Wiring>,
    source: usize,
}

impl Listener for Route {
    fn changed(&self, store: &Store, change: &Change<'_>) {
        if let Some(wiring) = self.wiring.upgrade().filter(|wiring| wiring.routing.load(Ordering::SeqCst)) {
            wiring.route(self.source, store, change);
        }
    }

    fn availability_changed(&self) {
        if let Some(wiring) = self.wiring.upgrade() {
            let readers = wiring.subscriptions.lock().readers_of_source(self.source);
            wiring.review();
            wiring.wake(readers, &Wake::new(Cause::Read, Lane::Live));
        }
    }
}

/// The controllers that listen to something which may outlive them.
#[derive(Default)]
pub(crate) struct Audience(Mutex<Vec<Weak<Wiring>>>);

impl Audience {
    pub(crate) fn join(&self, wiring: &Arc<Wiring>) {
        let mut members = self.0.lock();
        if !members.iter().any(|member| member.as_ptr() == Arc::as_ptr(wiring)) {
            members.push(Arc::downgrade(wiring));
        }
    }

    pub(crate) fn members(&self) -> Vec<Arc<Wiring>> {
        self.0.lock().iter().filter_map(Weak::upgrade).collect()
    }
}

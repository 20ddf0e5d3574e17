//! The way from a change in a cache to the objects that it wakes.

use std::{
    collections::HashSet,
    sync::{Arc, Weak, atomic::Ordering},
};

use super::{runner::Runner, trigger::Triggered};
use crate::{
    cache::{Change, Entry, Filter, Listener, Source, Store, Via},
    context::{Environment, PRIMARY},
    core::{Key, Notify, contain},
    lease::Shards,
    queue::{Cause, ObservedVersion, Priority, Wake},
};

pub(crate) type Mapper = Box<dyn Fn(&Store, &Entry) -> Vec<Key> + Send + Sync>;

/// The author's functions for one of the controller's sources.
pub(crate) struct Callbacks {
    pub(crate) filter: Option<Filter>,
    pub(crate) mappers: Vec<Mapper>,
}

pub(crate) struct Router {
    pub(crate) env: Arc<Environment>,
    pub(crate) runner: Box<dyn Runner>,
    /// In the order of the environment's sources.
    pub(crate) callbacks: Vec<Callbacks>,
    pub(crate) shards: Arc<Shards>,
    pub(crate) sharded: bool,
}

impl Router {
    /// Registers for changes to the controller's caches and leases.
    pub(crate) fn connect(self) -> Arc<Self> {
        let router = Arc::new(self);
        for (source, Source { stores, .. }) in router.env.sources.iter().enumerate() {
            stores.iter().for_each(|store| store.listen(Route { router: Arc::downgrade(&router), source }));
        }
        router.shards.subscribers.add(&router.env.inbox);
        router.shards.stores.lock().extend(router.env.stores().cloned());
        router
    }

    pub(crate) fn shard_of(&self, key: &Key) -> usize {
        if self.sharded { self.shards.of(key) } else { 0 }
    }

    /// Whether this replica is to run `key`, now or once its caches are ready.
    pub(crate) fn has_lease_for(&self, key: &Key) -> bool {
        self.env.covers(key) && self.shards.term(self.shard_of(key)).is_some()
    }

    /// Every key that could have work: the objects, the expected keys, and what children and mappers point at.
    pub(crate) fn all_keys(&self, wanted: impl Fn(&Key) -> bool) -> HashSet<Key> {
        let mut keys = self.env.expected.clone();
        for (index, source) in self.env.sources.iter().enumerate() {
            for store in &source.stores {
                for entry in store.all() {
                    if index == PRIMARY && wanted(&entry.key) && self.runner.concerns(store, &entry) {
                        keys.insert(entry.key.clone());
                    }
                    keys.extend(self.owner(source, &entry));
                    keys.extend(self.mapped(index, store, &entry));
                }
            }
        }
        keys.retain(wanted);
        keys
    }

    fn owner(&self, source: &Source, child: &Entry) -> Option<Key> {
        let ours = &self.env.primary().kind;
        let owner = source.owned.then(|| child.controller())??;
        let group = owner.api_version.rsplit_once('/').map_or("", |(group, _)| group);
        let namespace = child.key.namespace().filter(|_| ours.namespaced);
        (owner.kind == ours.kind && group == ours.group).then(|| Key::within(namespace, &owner.name))
    }

    fn mapped(&self, index: usize, store: &Store, entry: &Entry) -> Vec<Key> {
        let (controller, kind, key) = (&*self.env.name, &store.scope.kind.kind, &entry.key);
        let log = |panic: &String| tracing::error!(controller, "the mapper for {kind} {key} {panic}");
        let map = |mapper: &Mapper| contain(|| mapper(store, entry)).inspect_err(log).unwrap_or_default();
        self.callbacks[index].mappers.iter().flat_map(map).collect()
    }

    /// Runs for every event, before any are merged. If a value goes A, B, A and a run read B, comparing the first
    /// with the last would never wake it.
    fn route(&self, index: usize, store: &Store, change: &Change<'_>) {
        let source = &self.env.sources[index];
        let departed = change.old.filter(|old| change.new.is_none_or(|new| new.uid != old.uid));
        if let (Some(filter), Some(old), Some(new), None) =
            (&self.callbacks[index].filter, change.old, change.new, departed)
            && old.deleting == new.deleting
            && !new.predates(old)
            && (index != PRIMARY || self.runner.concerns(store, old) == self.runner.concerns(store, new))
            && contain(|| filter(store, old, new)) == Ok(false)
        {
            return;
        }
        // A departure is never an echo, and a listed version may hide other people's changes behind ours.
        let version = change
            .new
            .filter(|_| change.via == Via::Watch && departed.is_none())
            .and_then(|new| new.version.ordinal());
        let (kind, is_subject) = (source.kind.id, index == PRIMARY);
        let seen = |version| vec![ObservedVersion { kind, key: change.key.clone(), version, is_subject }];
        let wake = |cause| Wake { observed: version.map(seen), ..Wake::new(cause, Priority::Live) };
        let wake_others = |keys: HashSet<Key>, cause| {
            if !keys.is_empty() {
                let mut wake = wake(cause);
                wake.causes.origin = Some((index, change.key.clone()));
                self.env.inbox.wake(keys, wake);
            }
        };
        let sides = || change.new.into_iter().chain(change.old);

        if index == PRIMARY && sides().any(|entry| self.runner.concerns(store, entry)) {
            let cause = if departed.is_some() { Cause::Deleted } else { Cause::Changed };
            self.env.inbox.wake([change.key.clone()], Wake { departed: departed.cloned(), ..wake(cause) });
        }
        wake_others(sides().filter_map(|entry| self.owner(source, entry)).collect(), Cause::Owned);
        wake_others(sides().flat_map(|entry| self.mapped(index, store, entry)).collect(), Cause::Mapped);
        let readers = self.env.inbox.subscriptions.lock().readers_of_change(index, change);
        wake_others(readers, Cause::Read);
    }
}

struct Route {
    router: Weak<Router>,
    source: usize,
}

impl Listener for Route {
    fn changed(&self, store: &Store, change: &Change<'_>) {
        if let Some(router) =
            self.router.upgrade().filter(|router| router.env.inbox.is_open.load(Ordering::SeqCst))
        {
            router.route(self.source, store, change);
        }
    }

    fn availability_changed(&self) {
        if let Some(router) = self.router.upgrade() {
            let readers = router.env.inbox.subscriptions.lock().readers_of_source(self.source);
            router.env.inbox.request_review();
            router.env.inbox.wake(readers, Wake::new(Cause::Read, Priority::Live));
        }
    }
}

impl Notify<Triggered> for Router {
    fn notify(&self, triggered: &Triggered) {
        let inbox = &self.env.inbox;
        match triggered {
            Triggered::One(key) => {
                inbox.wake_even_if_closed([key.clone()], Wake::new(Cause::Trigger, Priority::Live))
            }
            Triggered::All => {
                inbox.wake(self.all_keys(|_| true), Wake::new(Cause::Trigger, Priority::Backlog))
            }
        }
    }
}

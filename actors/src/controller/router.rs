//! The way from a change in a cache to the objects that it wakes.

use std::{
    collections::HashSet,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
};

use super::{callbacks::CallbackQueue, runner::Runner, trigger::Triggered};
use crate::{
    cache::{Change, Entry, Filter, Listener, Source, Store},
    context::{Environment, PRIMARY},
    core::{Key, Notify, contain},
    lease::Shards,
    queue::{Cause, Priority, Wake},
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
    callbacks: Vec<Callbacks>,
    pub(crate) shards: Arc<Shards>,
    pub(crate) sharded: bool,
    myself: Weak<Self>,
    runtime: tokio::runtime::Handle,
    queue: CallbackQueue,
    /// Whether the queue holds a job that wakes every object, so that a second is not needed.
    will_wake_all: AtomicBool,
    /// Whether that job has to make up for changes that found the queue full.
    has_dropped: AtomicBool,
}

impl Router {
    /// Registers for changes to the controller's caches and leases.
    pub(crate) fn connect(
        env: Arc<Environment>,
        runner: Box<dyn Runner>,
        callbacks: Vec<Callbacks>,
        shards: Arc<Shards>,
        sharded: bool,
    ) -> Arc<Self> {
        let (runtime, (queue, will_wake_all, has_dropped)) =
            (tokio::runtime::Handle::current(), Default::default());
        let router = Arc::new_cyclic(|myself| {
            let myself = Weak::clone(myself);
            Self {
                env,
                runner,
                callbacks,
                shards,
                sharded,
                myself,
                runtime,
                queue,
                will_wake_all,
                has_dropped,
            }
        });
        for (index, source) in router.env.sources.iter().enumerate() {
            source.listen(Route { router: Arc::downgrade(&router), source: index });
        }
        router.shards.subscribers.add(&router.env.inbox);
        router.shards.add_sources(&router.env.sources);
        router
    }

    pub(crate) fn shard_of(&self, key: &Key) -> usize {
        if self.sharded { self.shards.of(key) } else { 0 }
    }

    /// Whether this replica is to run `key`, now or once its caches are ready.
    pub(crate) fn has_lease_for(&self, key: &Key) -> bool {
        self.env.covers(key) && self.shards.term(self.shard_of(key)).is_some()
    }

    /// Whether routing a change in this source calls a function of the author's.
    fn has_callbacks(&self, source: usize) -> bool {
        let Callbacks { filter, mappers } = &self.callbacks[source];
        filter.is_some() || !mappers.is_empty() || (source == PRIMARY && self.runner.has_predicate())
    }

    fn enqueue(&self, job: impl FnOnce(&Self) + Send + 'static) {
        let router = Weak::clone(&self.myself);
        self.queue.push(&self.runtime, move || router.upgrade().as_deref().map_or((), job));
    }

    /// Runs `job` at once, unless it might call a function of the author's.
    fn run_over_all_sources(&self, job: impl FnOnce(&Self) + Send + 'static) {
        if (0..self.callbacks.len()).any(|source| self.has_callbacks(source)) {
            self.enqueue(job)
        } else {
            job(self)
        }
    }

    /// Whether changes are still on their way to the inbox.
    #[cfg(feature = "testing")]
    pub(crate) fn is_busy(&self) -> bool {
        self.queue.is_busy()
    }

    /// Wakes every key in the shards that have just been won.
    pub(crate) fn start_shards(&self, is_won: Vec<bool>) {
        self.run_over_all_sources(move |router| {
            let keys = router.all_keys(|key| is_won[router.shard_of(key)]);
            router.env.inbox.wake(keys, Wake::new(Cause::Startup, Priority::Backlog));
        });
    }

    fn wake_all(&self, cause: Cause) {
        if !self.env.inbox.is_open.load(Ordering::SeqCst) || self.will_wake_all.swap(true, Ordering::SeqCst) {
            return;
        }
        self.run_over_all_sources(move |router| {
            router.will_wake_all.store(false, Ordering::SeqCst);
            if router.has_dropped.swap(false, Ordering::SeqCst) {
                let controller = &*router.env.name;
                tracing::warn!(
                    controller,
                    "its mappers and filters fell too far behind, so every object runs"
                );
                router.env.inbox.request_resync();
            }
            router.env.inbox.wake(router.all_keys(|_| true), Wake::new(cause, Priority::Backlog));
        });
    }

    /// Every key that could have work: the objects, the expected keys, and what children and mappers point at.
    fn all_keys(&self, wanted: impl Fn(&Key) -> bool) -> HashSet<Key> {
        let mut keys = self.env.expected.clone();
        for (index, source) in self.env.sources.iter().enumerate() {
            for store in &source.stores() {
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
        let owner = source.is_owned().then(|| child.controller())??;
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
        let departed = change.departed();
        if let (Some(filter), Some(old), Some(new), None) =
            (&self.callbacks[index].filter, change.old, change.new, departed)
            && old.deleting == new.deleting
            && !new.predates(old)
            && (index != PRIMARY || self.runner.concerns(store, old) == self.runner.concerns(store, new))
            && contain(|| filter(store, old, new)) == Ok(false)
        {
            return;
        }
        let wake = |cause| Wake::for_change(cause, source.kind.id, change, index == PRIMARY);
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
        let Some(router) = self.router.upgrade().filter(|it| it.env.inbox.is_open.load(Ordering::SeqCst))
        else {
            return;
        };
        let source = self.source;
        if !router.has_callbacks(source) {
            router.route(source, store, change);
        } else if router.queue.is_full() {
            router.has_dropped.store(true, Ordering::SeqCst);
            router.wake_all(Cause::Resync);
        } else {
            let (key, old, new, via) =
                (change.key.clone(), change.old.cloned(), change.new.cloned(), change.via);
            router.enqueue(move |router| {
                let change = Change { key: &key, old: old.as_ref(), new: new.as_ref(), via };
                if let Some(store) = router.env.sources[source].store_for(&key) {
                    router.route(source, &store, &change);
                }
            });
        }
    }

    fn restored(&self) {
        self.router.upgrade().inspect(|router| router.env.inbox.request_resync());
    }

    fn availability_changed(&self, store: &Store) {
        let Some(router) = self.router.upgrade() else { return };
        let env = &router.env;
        env.inbox.request_review();
        env.inbox.wake_readers_of(self.source, store);
        if self.source == PRIMARY && env.primary().follows_namespaces() {
            // No event names an expected key that is missing from a namespace which has just joined.
            let expected = env.expected.iter().filter(|key| store.scope.covers(key)).cloned();
            env.inbox.wake(expected, Wake::new(Cause::Startup, Priority::Backlog));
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
            Triggered::All => self.wake_all(Cause::Trigger),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::sync::mpsc;

    use k8s_openapi::api::core::v1::ConfigMap;
    use parking_lot::Mutex;

    use super::*;
    use crate::{
        Context, Controller, Next, Result, Singleton,
        cache::Via,
        testing::{Rehearsal, until},
    };

    struct Idle;

    impl Singleton for Idle {
        async fn reconcile(&self, _: &mut Context) -> Result<Next> {
            Ok(Next::Idle)
        }
    }

    #[tokio::test]
    async fn changes_that_find_the_queue_full_still_wake_their_objects() {
        const CHANGES: usize = 20_000;
        let (unblock, blocked) = mpsc::channel::<()>();
        let blocked = Mutex::new(blocked);
        let mapper = move |map: &ConfigMap| blocked.lock().recv().err().map(|_| Key::of(map));
        let controller = Controller::singleton("slow", Idle).watches(mapper);
        let router = Rehearsal::new(controller).stage().router;
        let store = &router.env.sources[1].stores()[0];
        router.env.inbox.is_open.store(true, Ordering::SeqCst);

        for version in 1..=CHANGES {
            let object = format!(r#"{{"metadata":{{"name":"m{version}","resourceVersion":"{version}"}}}}"#);
            store.upsert(store.projection.entry(object.as_bytes()).unwrap(), Via::Watch);
        }
        assert!(router.queue.is_full());
        drop(unblock);
        until("the queue is empty", async || !router.is_busy()).await;
        assert!(router.env.inbox.take_requests().resync);
        assert_eq!(
            router.env.inbox.take_wakes().len(),
            CHANGES + 1,
            "each mapped key, and the singleton's own"
        );
    }
}

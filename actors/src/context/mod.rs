//! Everything a run can do.

mod apply;
mod cluster;
mod compare;
mod conditions;
mod environment;
mod fight;
mod finalizer;
mod objects;
mod options;
mod prune;
mod read;
mod ready;
mod rebase;
mod status;
mod verbs;
mod write;
mod writer;
mod written;

use std::{
    any::{Any, TypeId},
    collections::{HashMap, HashSet},
    fmt::Display,
    sync::{Arc, atomic::Ordering},
    time::{Duration, Instant},
};

use k8s_openapi::api::core::v1::ObjectReference;
use kube::Resource;
use parking_lot::Mutex;
use serde::de::DeserializeOwned;

pub use self::{cluster::Cluster, objects::Objects, options::WriteOptions, writer::Writer, written::Written};
pub(crate) use self::{
    conditions::READY,
    environment::{Environment, PRIMARY},
    ready::Outcome,
};
use self::{conditions::RunConditions, status::Rebased, write::OwnWrite};
use crate::{
    cache::{Availability, Entry, Store},
    client::{EventType, PendingEvent},
    core::{Error, Key, KindId, Object, Result, Unknown},
    lease::Permit,
    queue::{LONGEST_DELAY, ObjectState, Priority, Topic},
};

pub(crate) type PrivateState = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// One run's access to caches, the API server and backends.
///
/// **Reads subscribe.** Whatever a run reads from a cache, even an object that is missing, wakes this object
/// when it changes. A successful run replaces the object's subscriptions; a failed one adds to them.
///
/// **Writes are guarded.** Each carries the UID and version it was based on, so it fails with a conflict
/// rather than overwrite what the run has not seen; a [status](Self::set_status) survives unrelated changes.
/// Later reads see it at once, its own watch event causes no
/// run, and one that is known to change nothing is not sent.
pub struct Context {
    pub(crate) env: Arc<Environment>,
    key: Key,
    /// The object that this run is for, unless it is gone.
    subject: Option<Arc<Entry>>,
    /// Taken once, since a followed namespace can leave during the run.
    subject_store: Option<Arc<Store>>,
    /// How many runs in a row have failed before this one.
    pub(crate) failures: u32,
    pub(crate) state: Arc<Mutex<ObjectState>>,
    pub(crate) permit: Permit,
    pub(crate) priority: Priority,
    private: PrivateState,
    /// The latest version of each object that this run has written.
    own_writes: Mutex<Vec<OwnWrite>>,
    rebased: Mutex<Vec<Rebased>>,
    conditions: Mutex<RunConditions>,
    /// What `prune` spares.
    wanted: Mutex<HashSet<(KindId, Key)>>,
}

impl Context {
    /// The object that this run is for.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// This object's private value of type `S`, kept between its runs.
    ///
    /// It is a cache, never the record: it starts afresh after a panic, a timeout, a restart or a new UID, and
    /// when the object's actor makes room for another (see [`Controller::residents`](crate::Controller::residents)).
    pub fn state<S: Default + Send + Sync + 'static>(&mut self) -> &mut S {
        let state = self.private.entry(TypeId::of::<S>()).or_insert_with(|| Box::new(S::default()));
        state.downcast_mut().expect("state is filed under its own type")
    }

    /// For `period` from now, changes to other objects, triggers and backends do not run this object. If any come,
    /// it runs once when the period is over. Its own changes, timers and retries are not held back.
    ///
    /// Use it when a run is costly and what it reads changes often. The period can grow with the cost.
    pub fn debounce(&self, period: Duration) {
        self.state.lock().debounced_until = Some(Instant::now() + period.min(LONGEST_DELAY));
    }

    /// Records a Warning Event on this run's object. `reason` is one CamelCase word.
    ///
    /// Events are sent in the background, and repeats become one series. An object gets 25 at once and then one
    /// a minute; the rest are dropped.
    pub fn warn(&self, reason: &str, note: impl Display) {
        self.emit_on_subject(EventType::Warning, reason, note);
    }

    /// Like [`warn`](Self::warn), for a Normal Event.
    pub fn inform(&self, reason: &str, note: impl Display) {
        self.emit_on_subject(EventType::Normal, reason, note);
    }

    /// Like [`warn`](Self::warn), on another object.
    pub fn warn_on<K: Object>(&self, object: &K, reason: &str, note: impl Display) {
        let reference = self.kind_of::<K>().reference(&Key::of(object), object.meta().uid.as_deref());
        self.emit(reference, EventType::Warning, reason, note);
    }

    /// The client, for what the context cannot do. Requests made with it are not guarded, do not show in reads
    /// until the watch reports them, and wake this object like anyone else's. They do stop with the run.
    pub fn client(&self) -> &kube::Client {
        &self.env.rest.client
    }

    fn emit_on_subject(&self, type_: EventType, reason: &str, note: impl Display) {
        let uid = self.subject.as_ref().map(|entry| &*entry.uid);
        match (self.env.singleton(), type_) {
            (None, _) => self.emit(self.env.primary().kind.reference(&self.key, uid), type_, reason, note),
            (Some(_), EventType::Normal) => tracing::info!("{reason}: {note}"),
            (Some(_), EventType::Warning) => tracing::warn!("{reason}: {note}"),
        }
    }

    fn emit(&self, regarding: ObjectReference, type_: EventType, reason: &str, note: impl Display) {
        let pending = PendingEvent::new(&self.env.name, regarding, type_, reason, &note.to_string());
        self.env.recorder.record(pending, self.permit.until_lost());
    }

    /// Must come before the read itself, so that no change can fall between the two.
    pub(crate) fn subscribe(&self, topic: Topic) {
        self.env.inbox.subscribe(&self.key, &self.state, topic);
    }

    fn decode<K>(&self, store: &Store, entry: &Entry) -> Result<Arc<K>, Unknown>
    where
        K: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        store.decode(entry).inspect_err(|unknown| {
            // Announced from a run, because a standby must not write.
            if !entry.defect_announced.swap(true, Ordering::Relaxed) {
                self.emit(entry.reference(&store.scope.kind), EventType::Warning, "Undecodable", unknown);
            }
        })
    }
}

/// The steps of a run's life, for the runner.
impl Context {
    pub(crate) fn new(
        env: Arc<Environment>,
        key: Key,
        state: Arc<Mutex<ObjectState>>,
        permit: Permit,
        priority: Priority,
        private: PrivateState,
    ) -> Self {
        {
            let mut state = state.lock();
            state.run = state.run.wrapping_add(1);
        }
        Self {
            subject: None,
            subject_store: env.primary().store_for(&key),
            failures: 0,
            own_writes: Mutex::default(),
            rebased: Mutex::default(),
            conditions: Mutex::default(),
            wanted: Mutex::default(),
            env,
            key,
            state,
            permit,
            priority,
            private,
        }
    }

    /// Whether the object's namespace has stopped matching, so that nothing is known of it.
    pub(crate) fn has_left(&self) -> bool {
        self.subject_store.is_none() && self.env.primary().follows_namespaces()
    }

    /// Fails while a followed cache that the controller requires lacks this object's namespace.
    pub(crate) fn await_namespace(&self) -> Result<(), Unknown> {
        let sources = self.env.sources.iter().enumerate();
        for (index, source) in sources.filter(|(_, source)| source.follows_namespaces() && !source.optional) {
            let store =
                if index == PRIMARY { self.subject_store.clone() } else { source.store_for(&self.key) };
            if let Some(store) = store.filter(|store| store.availability() != Availability::Synced) {
                self.subscribe(Topic::Namespace { source: index, key: self.key.clone() });
                source.is_readable(&store)?;
            }
        }
        Ok(())
    }

    pub(crate) fn cached_subject(&self, counts: impl FnOnce(&Store, &Entry) -> bool) -> Option<Arc<Entry>> {
        let store = self.subject_store.as_ref()?;
        store.get(&self.key).filter(|entry| counts(store, entry))
    }

    pub(crate) fn is_successor(&self, current: &Entry) -> bool {
        self.state.lock().uid.as_ref().is_some_and(|uid| *uid != current.uid)
    }

    pub(crate) fn departed<K: Object>(&self) -> Option<Arc<K>> {
        let departed = self.state.lock().departed.clone()?;
        self.subject_store.as_ref()?.decode(&departed).ok()
    }

    /// Forgets the object that `gone` has dealt with.
    pub(crate) fn forget_departed(&mut self, successor: Option<&Entry>) {
        let mut state = self.state.lock();
        state.departed = None;
        state.read_at = None;
        if state.uid.take().is_some() || successor.is_some() {
            self.private.clear();
        }
    }

    pub(crate) fn adopt_subject<K: Object>(&mut self, entry: &Arc<Entry>) -> Result<Arc<K>, Unknown> {
        {
            let mut state = self.state.lock();
            if state.uid.is_none() {
                // What `gone` kept while nothing had this name is not the newcomer's.
                self.private.clear();
                state.uid = Some(entry.uid.clone());
            }
            state.read_at = entry.version.ordinal();
            state.departed.take_if(|departed| departed.uid != entry.uid);
        }
        self.subject = Some(Arc::clone(entry));
        let uncached = || Unknown::new(format!("{} is outside the cached namespaces", self.key));
        self.decode(self.subject_store.as_ref().ok_or_else(uncached)?, entry)
    }

    pub(crate) fn finish(&self, result: Result<(), &Error>) {
        let unused = self.state.lock().prune(result);
        if !unused.is_empty() {
            self.env.inbox.subscriptions.lock().remove(unused, &self.key);
        }
    }

    pub(crate) fn into_state(self) -> PrivateState {
        self.private
    }
}

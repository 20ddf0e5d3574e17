//! Everything a run can do.

mod apply;
mod compare;
mod read;
mod status;
mod write;

use std::{
    any::{Any, TypeId},
    collections::HashMap,
    fmt::Display,
    sync::{Arc, atomic::Ordering},
};

use k8s_openapi::api::core::v1::ObjectReference;
use parking_lot::Mutex;

pub use self::{read::Listing, write::Written};
use crate::{
    Handle, Key, Object, Reply, Result, Unknown,
    cache::{Entry, Store},
    events::{Notice, Tone},
    kind::{Ledger, Topic, Wiring},
    lease::Permit,
    object::ApiKind,
};

pub(crate) type PrivateState = HashMap<TypeId, Box<dyn Any + Send + Sync>>;

/// One run's access to caches, the API server and backends.
///
/// **Reads subscribe.** Whatever a run reads from a cache, even an object that is missing, wakes this object
/// when it changes. A successful run replaces the object's subscriptions; a failed one adds to them.
///
/// **Writes are guarded.** Each carries the UID and version it was based on, so it fails with a conflict
/// rather than overwrite what the run has not seen. Later reads see it at once, its own watch event causes no
/// run, and one that is known to change nothing is not sent.
pub struct Context {
    wiring: Arc<Wiring>,
    key: Key,
    /// The object that this run is for, unless it is gone.
    subject: Option<Arc<Entry>>,
    ledger: Arc<Mutex<Ledger>>,
    permit: Permit,
    state: PrivateState,
    /// The latest version of each object that this run has written.
    landed: Mutex<Vec<write::Landed>>,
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
        let state = self.state.entry(TypeId::of::<S>()).or_insert_with(|| Box::new(S::default()));
        state.downcast_mut().expect("state is filed under its own type")
    }

    /// Calls a backend like [`Handle::call`], and runs this object again whenever the backend comes back from
    /// a failure.
    pub async fn call<M: Send + 'static, T>(
        &self,
        backend: &Handle<M>,
        message: impl FnOnce(Reply<T>) -> M,
    ) -> Result<T> {
        self.permit.check()?;
        self.subscribe(backend.topic_for(&self.wiring));
        backend.call_under(Some(self.permit.clone()), message).await
    }

    /// Records a Warning Event on this run's object. `reason` is one CamelCase word.
    ///
    /// Events are sent in the background, and repeats become one series. An object gets 25 at once and then one
    /// a minute; the rest are dropped.
    pub fn warn(&self, reason: &str, note: impl Display) {
        self.record(self.subject_reference(), Tone::Warning, reason, note);
    }

    /// Like [`warn`](Self::warn), for a Normal Event.
    pub fn inform(&self, reason: &str, note: impl Display) {
        self.record(self.subject_reference(), Tone::Normal, reason, note);
    }

    /// Like [`warn`](Self::warn), on another object.
    pub fn warn_on<K: Object>(&self, object: &K, reason: &str, note: impl Display) {
        let reference = ApiKind::of::<K>().reference(&Key::of(object), object.meta().uid.as_deref());
        self.record(reference, Tone::Warning, reason, note);
    }

    /// The client, for what the context cannot do. Requests made with it are not guarded, do not show in reads
    /// until the watch reports them, and wake this object like anyone else's. They do stop with the run.
    pub fn client(&self) -> &kube::Client {
        &self.wiring.rest.client
    }

    fn subject_reference(&self) -> ObjectReference {
        self.wiring.primary().kind.reference(&self.key, self.subject.as_ref().map(|entry| &*entry.uid))
    }

    fn record(&self, regarding: ObjectReference, tone: Tone, reason: &str, note: impl Display) {
        let notice = Notice::new(&self.wiring.name, regarding, tone, reason, &note.to_string());
        self.wiring.recorder.record(notice, self.permit.for_errand());
    }

    /// Must come before the read itself, so that no change can fall between the two.
    fn subscribe(&self, topic: Topic) {
        if self.ledger.lock().subscribe(topic.clone()) {
            self.wiring.subscriptions.lock().add(topic, self.key.clone());
        }
    }

    fn decode<K: Object>(&self, store: &Store, entry: &Entry) -> Result<Arc<K>, Unknown> {
        store.decode(entry).inspect_err(|unknown| {
            // Announced from a run, because a standby must not write.
            if !entry.defect_announced.swap(true, Ordering::Relaxed) {
                self.record(entry.reference(&store.scope.kind), Tone::Warning, "Undecodable", unknown);
            }
        })
    }
}

/// The steps of a run's life, for the runner.
impl Context {
    pub(crate) fn new(
        wiring: Arc<Wiring>,
        key: Key,
        ledger: Arc<Mutex<Ledger>>,
        permit: Permit,
        state: PrivateState,
    ) -> Self {
        {
            let mut ledger = ledger.lock();
            ledger.run = ledger.run.wrapping_add(1);
        }
        Self { wiring, key, subject: None, ledger, permit, state, landed: Mutex::default() }
    }

    pub(crate) fn cached_subject(&self, counts: impl FnOnce(&Store, &Entry) -> bool) -> Option<Arc<Entry>> {
        let store = self.wiring.primary().store_for(&self.key)?;
        store.get(&self.key).filter(|entry| counts(store, entry))
    }

    pub(crate) fn is_expected(&self) -> bool {
        self.wiring.expected.contains(&self.key)
    }

    pub(crate) fn knew_another_than(&self, current: &Entry) -> bool {
        self.ledger.lock().uid.as_ref().is_some_and(|uid| *uid != current.uid)
    }

    pub(crate) fn departed<K: Object>(&self) -> Option<Arc<K>> {
        let departed = self.ledger.lock().departed.clone()?;
        self.wiring.primary().store_for(&self.key)?.decode(&departed).ok()
    }

    /// Forgets the object that `gone` has dealt with.
    pub(crate) fn bury(&mut self, has_successor: bool) {
        let mut ledger = self.ledger.lock();
        ledger.departed = None;
        if ledger.uid.take().is_some() || has_successor {
            self.state.clear();
        }
    }

    pub(crate) fn adopt_subject<K: Object>(&mut self, entry: &Arc<Entry>) -> Result<Arc<K>, Unknown> {
        let primary = self.wiring.primary();
        {
            let mut ledger = self.ledger.lock();
            if ledger.uid.is_none() {
                // What `gone` kept while nothing had this name is not the newcomer's.
                self.state.clear();
                ledger.uid = Some(entry.uid.clone());
            }
            ledger.read_at = entry.version.ordinal();
            ledger.departed.take_if(|departed| departed.uid != entry.uid);
        }
        self.subject = Some(Arc::clone(entry));
        self.decode(read::covering(primary, &self.key)?, entry)
    }

    pub(crate) fn settle(&self, succeeded: bool) {
        let unused = self.ledger.lock().settle(succeeded);
        if !unused.is_empty() {
            self.wiring.subscriptions.lock().remove(unused, &self.key);
        }
    }

    pub(crate) fn into_state(self) -> PrivateState {
        self.state
    }
}

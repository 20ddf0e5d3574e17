//! The objects of one scope, shared by every controller that declared it.

mod listener;

use std::{
    collections::{HashMap, HashSet},
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, Ordering},
    },
    time::Instant,
};

use dashmap::DashMap;
use kube::{
    Resource,
    core::{Selector, SelectorExt},
};
use parking_lot::{Mutex, MutexGuard, RwLock};
use serde::de::DeserializeOwned;
use tokio::sync::watch;

pub(crate) use self::listener::{Change, Listener, Via};
use super::{
    entry::{Entry, IndexKey},
    health::{Availability, Health},
    labels::{LabelIndex, Mark},
    overlay::{Overlay, Recorded, Unconfirmed},
    projection::Projection,
    scope::Scope,
};
use crate::core::{Key, KeyHasher, Result, Unknown, Version, contain, json};

/// How fresh a store must be: at `version`, or listed after `since`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Need {
    pub(crate) version: Option<u64>,
    pub(crate) since: Instant,
}

pub(crate) struct Store {
    pub(crate) scope: Scope,
    pub(crate) projection: Projection,
    /// When the last complete list was requested.
    pub(super) listed_at: Mutex<Option<Instant>>,
    pub(super) unmet: watch::Sender<Vec<Need>>,
    watched: DashMap<Key, Arc<Entry>, KeyHasher>,
    index: RwLock<HashMap<IndexKey, HashSet<Key>>>,
    /// Built by the first selector that can use it.
    labels: Mutex<Option<LabelIndex>>,
    overlay: Mutex<Overlay>,
    health: RwLock<Health>,
    /// Keys that have had a defect; some may have been mended since.
    quarantine: Mutex<HashSet<Key>>,
    listeners: RwLock<Vec<Weak<dyn Listener>>>,
    /// Marked as changed after the listeners have been prompted.
    pub(super) prompted: watch::Sender<()>,
    ingest: Mutex<()>,
    /// Whether a list has brought an older object than the cached one, or another at the same version.
    went_back: AtomicBool,
}

impl Store {
    pub(crate) fn new(scope: Scope, projection: Projection) -> Self {
        let health =
            Health { availability: Availability::Loading, last_contact: Instant::now(), failure: None };
        Self {
            scope,
            projection,
            listed_at: Mutex::default(),
            unmet: watch::Sender::default(),
            watched: DashMap::default(),
            index: RwLock::default(),
            labels: Mutex::default(),
            overlay: Mutex::default(),
            health: RwLock::new(health),
            quarantine: Mutex::default(),
            listeners: RwLock::default(),
            prompted: watch::Sender::default(),
            ingest: Mutex::default(),
            went_back: AtomicBool::new(false),
        }
    }

    /// The watch holds this while it stores a change and tells the listeners. Whoever else holds it knows that
    /// listeners have heard of everything in the store.
    pub(crate) fn lock_ingest(&self) -> MutexGuard<'_, ()> {
        self.ingest.lock()
    }

    /// Tells `listener` of changes until it is dropped. A second call for the same one does nothing.
    pub(crate) fn listen<L: Listener + 'static>(&self, listener: &Arc<L>) {
        let is_it = |other: &Weak<dyn Listener>| std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(listener));
        if !self.listeners.read().iter().any(is_it) {
            let mut listeners = self.listeners.write();
            listeners.retain(|other| other.strong_count() > 0 && !is_it(other));
            listeners.push(Arc::<L>::downgrade(listener));
        }
    }

    fn tell(&self, news: impl Fn(&dyn Listener)) {
        self.listeners.read().iter().filter_map(Weak::upgrade).for_each(|listener| news(&*listener));
    }

    /// Stands for an on-demand store in subscriptions, as its place among the sources does for a declared one.
    pub(crate) fn id(&self) -> usize {
        std::ptr::from_ref(self).addr()
    }

    pub(crate) fn availability(&self) -> Availability {
        self.health.read().availability.clone()
    }

    pub(crate) fn health(&self) -> Health {
        self.health.read().clone()
    }

    pub(crate) fn len(&self) -> usize {
        self.watched.len()
    }

    pub(crate) fn quarantined(&self) -> usize {
        let mut quarantine = self.quarantine.lock();
        quarantine.retain(|key| self.get(key).is_some_and(|entry| entry.defect.get().is_some()));
        quarantine.len()
    }

    pub(crate) fn get(&self, key: &Key) -> Option<Arc<Entry>> {
        if let Some(write) = self.overlay.lock().get(key) {
            return write.entry.clone();
        }
        self.watched_entry(key)
    }

    pub(crate) fn all(&self) -> Vec<Arc<Entry>> {
        self.with_unconfirmed(|_| true, || self.watched_entries())
    }

    pub(crate) fn selected(&self, selector: &Selector) -> Vec<Arc<Entry>> {
        let terms = Vec::from_iter(Mark::required_by(selector));
        let mut entries = if terms.is_empty() {
            self.all()
        } else {
            self.with_unconfirmed(|_| true, || self.labelled(&terms))
        };
        entries.retain(|entry| selector.selects_all() || selector.matches(&entry.labels()));
        entries
    }

    fn labelled(&self, terms: &[Vec<Mark>]) -> Vec<Arc<Entry>> {
        let mut labels = self.labels.lock();
        let index = labels.get_or_insert_with(|| {
            let mut index = LabelIndex::default();
            self.watched_entries().iter().for_each(|entry| index.refile(&entry.key, None, Some(entry)));
            index
        });
        index.candidates(terms).into_iter().filter_map(|key| self.watched_entry(key)).collect()
    }

    pub(crate) fn indexed(&self, index_key: &IndexKey) -> Vec<Arc<Entry>> {
        let watched = || {
            let index = self.index.read();
            index.get(index_key).into_iter().flatten().filter_map(|key| self.watched_entry(key)).collect()
        };
        self.with_unconfirmed(|entry| entry.index_keys.contains(index_key), watched)
    }

    pub(crate) fn watched_entries(&self) -> Vec<Arc<Entry>> {
        self.watched.iter().map(|entry| Arc::clone(&entry)).collect()
    }

    fn watched_entry(&self, key: &Key) -> Option<Arc<Entry>> {
        self.watched.get(key).map(|entry| Arc::clone(&entry))
    }

    fn with_unconfirmed(
        &self,
        wanted: impl Fn(&Entry) -> bool,
        watched: impl FnOnce() -> Vec<Arc<Entry>>,
    ) -> Vec<Arc<Entry>> {
        // Held throughout, so that no write is confirmed between the two halves.
        let overlay = self.overlay.lock();
        let mut entries = watched();
        entries.retain(|entry| overlay.get(&entry.key).is_none());
        entries.extend(overlay.entries().cloned());
        entries.retain(|entry| wanted(entry));
        entries
    }

    /// Decodes an entry as this store's type, quarantining it if that fails.
    pub(crate) fn decode<K>(&self, entry: &Entry) -> Result<Arc<K>, Unknown>
    where
        K: Resource + DeserializeOwned + Send + Sync + 'static,
    {
        if let Some(kept) = entry.decoded.get().and_then(|kept| Arc::clone(kept).downcast().ok()) {
            return Ok(kept);
        }
        if let Some(defect) = entry.defect.get() {
            return Err(self.unknown(entry, defect));
        }
        match contain(|| json::decode::<K>(&entry.json)).flatten() {
            Ok(mut object) => {
                object.meta_mut().resource_version = Some(entry.version.to_string());
                self.scope.kind.fill_in(&mut object);
                let object = Arc::new(object);
                if self.projection.keep_decoded {
                    let _ = entry.decoded.set(object.clone());
                }
                Ok(object)
            }
            Err(defect) => {
                if entry.defect.set(defect.as_str().into()).is_ok() {
                    self.report_defect(entry);
                }
                Err(self.unknown(entry, &defect))
            }
        }
    }

    fn unknown(&self, entry: &Entry, defect: &str) -> Unknown {
        let reason = format!("{} {} does not decode: {defect}", self.scope.kind.kind, entry.key);
        Unknown { key: Some(entry.key.clone()), reason }
    }

    fn report_defect(&self, entry: &Entry) {
        if let Some(defect) = entry.defect.get() {
            tracing::warn!("quarantined until it changes: {}", self.unknown(entry, defect));
            self.quarantine.lock().insert(entry.key.clone());
        }
    }

    /// Shows readers the result of our own write until the watch catches up with it.
    pub(crate) fn record_write(&self, object: &[u8]) {
        let Ok(entry) = self.projection.entry(object) else { return };
        let Some(version) = entry.version.ordinal() else { return };
        let key = entry.key.clone();
        let entry = self.scope.selects(object).then(|| Arc::new(entry));
        let write = Unconfirmed { entry: entry.clone(), version, deleted_uid: None, made: Instant::now() };
        if self.record(&key, write) == Recorded::AlreadyWatched
            && entry.is_some()
            && !self.watched.contains_key(&key)
        {
            // Already deleted again, perhaps during a gap in the watch, where no event will ever say so.
            self.announce(&key, entry.as_ref(), None, Via::List);
        }
    }

    pub(crate) fn record_delete(&self, key: &Key, uid: &str, last_version: &Version) {
        if let Some(version) = last_version.ordinal() {
            let deleted_uid = Some(uid.into());
            self.record(key, Unconfirmed { entry: None, version, deleted_uid, made: Instant::now() });
        }
    }

    fn record(&self, key: &Key, write: Unconfirmed) -> Recorded {
        self.overlay.lock().record(key, write, |key, uid| self.holds(key, uid))
    }

    fn holds(&self, key: &Key, uid: &str) -> bool {
        self.watched.get(key).is_some_and(|entry| *entry.uid == *uid)
    }

    /// Takes in an object from a watch event or a list.
    pub(crate) fn upsert(&self, entry: Entry, via: Via) {
        if via == Via::List
            && let Some(old) = self.watched_entry(&entry.key)
        {
            if old.version == entry.version && old.is_listed_as(&entry) {
                return;
            }
            self.went_back.fetch_or(old.version == entry.version || entry.predates(&old), Ordering::Relaxed);
        }
        let new = Arc::new(entry);
        let old = self.watched.insert(new.key.clone(), Arc::clone(&new));
        self.reindex(&new.key, old.as_deref(), Some(&new));
        self.report_defect(&new);
        if via == Via::Watch {
            self.advance(&new.version, Some(&new.key));
        }
        self.announce(&new.key, old.as_ref(), Some(&new), via);
    }

    /// Takes in a deletion from a watch event.
    pub(crate) fn remove(&self, last: &Entry) {
        let old = self.evict(&last.key);
        self.advance(&last.version, Some(&last.key));
        self.announce(&last.key, old.as_ref(), None, Via::Watch);
    }

    fn evict(&self, key: &Key) -> Option<Arc<Entry>> {
        let old = self.watched.remove(key).map(|(_, old)| old);
        self.reindex(key, old.as_deref(), None);
        old
    }

    /// The watch has delivered everything up to `version`, most recently for the object at `key`.
    pub(crate) fn advance(&self, version: &Version, key: Option<&Key>) {
        self.overlay.lock().advance(version, key, |key, uid| self.holds(key, uid));
    }

    /// Ends a complete list that was requested at `began`: whatever it lacks is gone.
    pub(crate) fn finish_list(&self, listed: &HashSet<Key, KeyHasher>, version: &Version, began: Instant) {
        let mut stale = self.watched_entries();
        stale.retain(|entry| !listed.contains(&entry.key));
        for entry in &stale {
            self.evict(&entry.key);
        }
        let was_ahead = self.overlay.lock().is_ahead_of(version, began);
        let confirmed = self.overlay.lock().finish_list(version, began, |key, uid| self.holds(key, uid));
        for entry in &stale {
            self.announce(&entry.key, Some(entry), None, Via::List);
        }
        // Readers saw these writes, which the list may have skipped over.
        for (key, write) in confirmed {
            self.announce(&key, write.entry.as_ref(), self.watched_entry(&key).as_ref(), Via::List);
        }
        if self.went_back.swap(false, Ordering::Relaxed) || was_ahead {
            tracing::warn!(
                "{} went back to an earlier state, as after a restore of etcd; following it",
                self.scope
            );
            self.tell(|listener| listener.restored());
        }
        *self.listed_at.lock() = Some(began);
        self.set_availability(Availability::Synced);
    }

    pub(super) fn lose_place(&self) {
        self.overlay.lock().lose_place();
    }

    pub(super) fn has_reached(&self, version: u64) -> bool {
        self.overlay.lock().has_reached(version)
    }

    /// The version that another replica's watch must reach to know as much as this store, if there is one.
    pub(crate) fn newest_version(&self) -> Option<u64> {
        // A list that is under way has brought objects that are ahead of the watch's position.
        let listed = self.watched.iter().filter_map(|entry| entry.version.ordinal()).max();
        self.overlay.lock().newest_version().map(|newest| newest.max(listed.unwrap_or(0)))
    }

    pub(super) fn prompt_listeners(&self) {
        self.tell(|listener| listener.availability_changed(self));
        self.prompted.send_replace(());
    }

    fn reindex(&self, key: &Key, old: Option<&Entry>, new: Option<&Entry>) {
        if let Some(labels) = &mut *self.labels.lock() {
            labels.refile(key, old, new);
        }
        let [old, new] = [old, new].map(|entry| entry.map_or(&[][..], |entry| &entry.index_keys));
        if old == new {
            return;
        }
        let mut index = self.index.write();
        for index_key in old {
            if index.get_mut(index_key).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                index.remove(index_key);
            }
        }
        for index_key in new {
            index.entry(index_key.clone()).or_default().insert(key.clone());
        }
    }

    fn announce(&self, key: &Key, old: Option<&Arc<Entry>>, new: Option<&Arc<Entry>>, via: Via) {
        let unchanged = match (old, new) {
            // In a metadata view, the version is the only sign that the contents have changed.
            (Some(old), Some(new)) => {
                old.looks_like(new)
                    && !new.predates(old)
                    && (!self.projection.metadata_only || old.version == new.version)
            }
            (old, new) => old.is_none() && new.is_none(),
        };
        if !unchanged {
            let change = Change { key, old, new, via };
            self.tell(|listener| listener.changed(self, &change));
        }
    }

    pub(crate) fn set_availability(&self, availability: Availability) {
        let before = std::mem::replace(&mut self.health.write().availability, availability.clone());
        if before != availability {
            self.prompt_listeners();
        }
    }

    pub(super) fn note_contact(&self) {
        self.health.write().last_contact = Instant::now();
    }

    /// Returns whether this is news.
    pub(super) fn set_failure(&self, error: Option<String>) -> bool {
        let failure = &mut self.health.write().failure;
        let (since, before) = failure.take().unzip();
        let is_news = before != error;
        *failure = error.map(|error| (since.unwrap_or_else(Instant::now), error));
        is_news
    }
}

#[cfg(test)]
mod tests;

//! Reads of a cache from outside a run.

use std::{any::type_name, marker::PhantomData, sync::Arc};

use kube::core::Selector;
use tokio::sync::watch;

use super::{
    Cache, Declared, Index,
    entry::Entry,
    gaps::Listing,
    source::Source,
    store::{Change, Listener, Store},
};
use crate::core::{Key, Object, Result, Unknown};

/// A cache for a webhook, a task or a backend to read. Give it to [`Manager::reader`](crate::Manager::reader) and
/// keep a clone.
///
/// It shares its watch with controllers that declare an equal [`Cache`], and is filled on standbys too. A read
/// subscribes to nothing, and can be a moment behind the API server. Until the first list, it is [`Unknown`].
///
/// ```
/// # use k8s_openapi::api::core::v1::{Node, Pod};
/// # use kubecast_actors::{Cache, Certificate, Key, Manager, Reader, Review, Verdict, Webhook};
/// let nodes = Reader::new(Cache::<Node>::new());
/// let manager = Manager::new().reader(&nodes);
/// let webhook = Webhook::new(([0, 0, 0, 0], 9443).into(), Certificate::new());
/// let manager = manager.webhook(webhook.validate("/pods", move |review: Review<Pod>| {
///     let name = review.object.spec.and_then(|spec| spec.node_name);
///     let node = name.map(|name| nodes.get(&Key::new(&name))).transpose();
///     async move {
///         Ok(match node? {
///             Some(None) => Verdict::allow().invalid("spec.nodeName", "there is no such node"),
///             _ => Verdict::allow(),
///         })
///     }
/// }));
/// ```
#[doc(alias = "Store", alias = "Lister")]
pub struct Reader<K> {
    pub(crate) shared: Arc<SharedReader>,
    kind: PhantomData<fn() -> K>,
}

/// A [`Reader`] with its type erased.
pub(crate) struct SharedReader {
    pub(crate) declared: Declared,
    /// Set when a manager starts, and marked as changed whenever a store's availability changes.
    source: watch::Sender<Option<Arc<Source>>>,
}

impl SharedReader {
    pub(crate) fn connect(self: &Arc<Self>, source: &Arc<Source>) {
        source.listen(Arc::downgrade(self));
        self.source.send_replace(Some(Arc::clone(source)));
    }
}

impl Listener for std::sync::Weak<SharedReader> {
    fn changed(&self, _: &Store, _: &Change<'_>) {}

    fn availability_changed(&self, _: &Store) {
        self.upgrade().inspect(|reader| reader.source.send_modify(|_| {}));
    }
}

impl<K: Object> Reader<K> {
    /// A reader of what `cache` describes. A [`filter`](Cache::filter) has no effect on it.
    pub fn new(cache: Cache<K>) -> Self {
        let shared = SharedReader { declared: cache.declared, source: watch::Sender::default() };
        Self { shared: Arc::new(shared), kind: PhantomData }
    }

    /// Waits until reads can be answered. A [followed](Cache::namespaces_matching) namespace can still be unknown.
    pub async fn synced(&self) {
        let is_synced =
            |source: &Source| source.awaited().iter().all(|store| source.is_readable(store).is_ok());
        let mut changes = self.shared.source.subscribe();
        let _ = changes.wait_for(|source| source.as_deref().is_some_and(is_synced)).await;
    }

    /// The cached object at `key`.
    pub fn get(&self, key: &Key) -> Result<Option<Arc<K>>, Unknown> {
        let source = self.source()?;
        let store = source.covering(key)?;
        let entry = if source.is_readable(&store)? { store.get(key) } else { None };
        entry.map(|entry| store.decode(&entry)).transpose()
    }

    /// Every cached object.
    pub fn list(&self) -> Listing<K> {
        self.select(&Selector::default())
    }

    /// The cached objects whose labels match.
    pub fn select(&self, selector: &Selector) -> Listing<K> {
        self.gather(|store| Ok(store.selected(selector)))
    }

    /// The cached objects that `index` files under `value`.
    pub fn lookup(&self, index: &Index<K>, value: &str) -> Listing<K> {
        self.gather(|store| Ok(index.keys(store, value)?.iter().flat_map(|key| store.indexed(key)).collect()))
    }

    fn source(&self) -> Result<Arc<Source>, Unknown> {
        let unstarted = || Unknown::new(format!("no manager has started the reader of {}", type_name::<K>()));
        self.shared.source.borrow().clone().ok_or_else(unstarted)
    }

    fn gather(&self, read: impl Fn(&Store) -> Result<Vec<Arc<Entry>>, Unknown>) -> Listing<K> {
        self.source().map_or_else(Listing::unknown, |source| source.gather(None, read, Store::decode))
    }
}

impl<K> Clone for Reader<K> {
    fn clone(&self) -> Self {
        Self { shared: Arc::clone(&self.shared), kind: PhantomData }
    }
}

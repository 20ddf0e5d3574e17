//! Reads and writes of a kind that no declaration names, in this cluster or another.

use std::{any::TypeId, marker::PhantomData, sync::Arc};

use kube::{Resource, core::Selector};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    Context,
    options::WriteOptions,
    write::{Destination, Owner},
    written::Written,
};
use crate::{
    cache::{Availability, Caches, Entry, IndexKey, Listing, Projection, Scope, Store},
    core::{ApiKind, Error, Key, Result, Unknown, is_label},
    queue::{Hold, Labels, Topic},
};

/// One kind in one cluster, from [`Context::kind`], [`Context::objects`] or a [`Cluster`](crate::Cluster).
///
/// The guarantees are the [`Context`]'s: reads subscribe, and writes are guarded, skipped when they are not needed, and
/// seen by later reads.
///
/// **The first read or apply starts a watch**, which ends with its last subscriber. It covers the whole cluster unless
/// you narrow it, and all who ask for the same objects share it. Reads wait for its list during its first 2 s. After that
/// they are [`Unknown`] until the list is there, and then the object runs again.
///
/// Permissions for it are not derived. Add them with [`Controller::rule`](crate::Controller::rule).
#[must_use]
#[doc(alias = "Api", alias = "dynamic", alias = "unstructured")]
pub struct Objects<'a, K> {
    cx: &'a Context,
    caches: Arc<Caches>,
    scope: Scope,
    options: WriteOptions,
    object: PhantomData<fn() -> K>,
}

impl<'a, K: Resource + Serialize + DeserializeOwned + Send + Sync + 'static> Objects<'a, K> {
    pub(super) fn new(cx: &'a Context, caches: &Arc<Caches>, kind: ApiKind) -> Self {
        let scope = Scope::all(caches.localize(kind));
        Self { cx, caches: Arc::clone(caches), scope, options: WriteOptions::default(), object: PhantomData }
    }

    /// Watches only this namespace, and takes it for objects that name none. No effect on a cluster-scoped kind.
    pub fn namespace(mut self, namespace: &str) -> Self {
        self.scope.namespace = self.is_namespaced().then(|| namespace.to_owned());
        self
    }

    /// Watches only objects whose labels match. The others read as absent.
    pub fn labels(mut self, selector: Selector) -> Self {
        self.scope.labels = selector;
        self
    }

    /// Watches only objects whose field at `path`, such as `metadata.name`, equals `value`. The others read as absent.
    pub fn field(mut self, path: &str, value: &str) -> Self {
        self.scope.fields.push((path.to_owned(), value.to_owned()));
        self
    }

    /// Writes with these options.
    pub fn with(mut self, options: WriteOptions) -> Self {
        self.options = options;
        self
    }

    /// Whether the kind's objects are in namespaces.
    pub fn is_namespaced(&self) -> bool {
        self.scope.kind.namespaced
    }

    /// The object called `name`, in the [namespace](Self::namespace) or else in that of this run's object.
    pub async fn get(&self, name: &str) -> Result<Option<Arc<K>>> {
        self.get_key(self.cx.locate(&self.scope.kind, self.scope.namespace.as_deref(), name)?).await
    }

    /// The object called `name` in `namespace`.
    pub async fn get_in(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>> {
        self.get_key(self.cx.locate(&self.scope.kind, Some(namespace), name)?).await
    }

    /// Every watched object. It fails if the whole kind is unknown, so the only gaps are objects that do not decode.
    pub async fn list(&self) -> Result<Listing<K>> {
        let topic = |source| Topic::Selected { source, labels: Labels(Arc::default()) };
        Ok(self.listing(self.read(topic).await?, Store::all))
    }

    /// The watched objects that this run's object controls.
    pub async fn owned(&self) -> Result<Listing<K>> {
        let Some(subject) = &self.cx.subject else { return Ok(self.listing(None, Store::all)) };
        let owner = IndexKey::Owner(subject.uid.clone());
        let store = self.read(|source| Topic::Indexed { source, index_key: owner.clone() }).await?;
        Ok(self.listing(store, |store| store.indexed(&owner)))
    }

    /// See [`Context::apply`].
    pub async fn apply(&self, object: &K) -> Result<Written> {
        self.converge(object, Owner::None).await
    }

    /// See [`Context::apply_owned`]. It fails in another cluster, where an owner reference would get the child deleted.
    pub async fn apply_owned(&self, child: &K) -> Result<Written> {
        self.converge(child, Owner::Subject).await
    }

    /// See [`Context::create`]. It starts no watch.
    pub async fn create(&self, object: &K) -> Result<Written> {
        self.cx.create_at(self.to(), object, Owner::None).await
    }

    /// See [`Context::create_owned`]. It starts no watch.
    pub async fn create_owned(&self, child: &K) -> Result<Written> {
        self.cx.create_at(self.to(), child, Owner::Subject).await
    }

    /// See [`Context::merge_patch`].
    pub async fn merge_patch(&self, object: &K, patch: &(impl Serialize + Sync)) -> Result<Written> {
        self.cx.merge_patch_at(self.to(), object, serde_json::to_value(patch)?).await
    }

    /// See [`Context::json_patch`].
    pub async fn json_patch(&self, object: &K, operations: &(impl Serialize + Sync)) -> Result<Written> {
        self.cx.json_patch_at(self.to(), object, serde_json::to_value(operations)?).await
    }

    /// See [`Context::set_status_of`].
    pub async fn set_status_of<S: Serialize + DeserializeOwned + Sync>(
        &self,
        object: &K,
        status: &S,
    ) -> Result<Written> {
        self.cx.set_status_at(self.to(), object, status).await
    }

    /// See [`Context::delete`].
    pub async fn delete(&self, object: &K) -> Result<()> {
        self.cx.delete_at(self.to(), object).await
    }

    /// See [`Context::prune`]. It looks among the watched objects.
    pub async fn prune(&self) -> Result<Vec<Key>> {
        self.cx.prune_among(self.owned().await?, || self.to()).await
    }

    /// See [`Context::keep`].
    pub fn keep(&self, child: &K) {
        self.cx.keep_at(&self.to(), child);
    }

    fn to(&self) -> Destination {
        let Scope { kind, namespace, .. } = self.scope.clone();
        Destination { caches: Arc::clone(&self.caches), kind, options: self.options.clone(), namespace }
    }

    async fn converge(&self, object: &K, owner: Owner) -> Result<Written> {
        let (target, body) = self.cx.manifest(self.to(), object, owner)?;
        let Some(store) = self.read_key(&target.key).await? else {
            return Err(self.unknown(&Availability::Missing));
        };
        self.cx.converge(target, body, owner, Some(&store)).await
    }

    async fn get_key(&self, key: Key) -> Result<Option<Arc<K>>> {
        let Some(store) = self.read_key(&key).await? else { return Ok(None) };
        Ok(store.get(&key).map(|entry| self.decode(&store, &entry)).transpose()?)
    }

    async fn read_key(&self, key: &Key) -> Result<Option<Arc<Store>>> {
        if !self.scope.covers(key) {
            return Err(Error::terminal(format!("{key} is not among the {}", self.scope)));
        }
        self.read(|source| Topic::Object { source, key: key.clone() }).await
    }

    /// Subscribes to `topic` in the store, whose watch this may start. `None` if the kind is not served.
    async fn read(&self, topic: impl FnOnce(usize) -> Topic) -> Result<Option<Arc<Store>>> {
        if let Some(name) = self.scope.namespace.as_ref().filter(|name| !is_label(name)) {
            return Err(Error::terminal(format!("{name:?} cannot be a namespace")));
        }
        self.caches.check()?;
        let projection = Projection::on_demand(TypeId::of::<K>(), K::metadata_api());
        let watch = self.caches.on_demand(&self.scope, &projection)?;
        let (store, need) = (Arc::clone(&watch.task.store), self.cx.permit.need());
        self.cx.subscribe(Topic::Shared(Hold::new(store.id() as u64, Some(watch.clone()))));
        // The wait comes before the topic, or the first list would wake this object again.
        watch.while_new(store.answered()).await;
        store.listen(&self.cx.env.inbox);
        self.cx.subscribe(topic(store.id()));
        match store.availability() {
            Availability::Synced if need.is_none_or(|need| store.demand(need)) => Ok(Some(store)),
            Availability::Synced => Err(self.unknown(&"catching up with the Lease's last holder")),
            Availability::Missing => Ok(None),
            unavailable => Err(self.unknown(&unavailable)),
        }
    }

    fn unknown(&self, why: &dyn std::fmt::Display) -> Error {
        Unknown::new(format!("{}: {why}", self.caches.describe(&self.scope))).into()
    }

    fn listing(&self, store: Option<Arc<Store>>, read: impl Fn(&Store) -> Vec<Arc<Entry>>) -> Listing<K> {
        let entries = store.iter().flat_map(|store| read(store).into_iter().map(|entry| (&**store, entry)));
        Listing::of(entries.collect(), Vec::new(), |store, entry| self.decode(store, entry))
    }

    /// An Event goes to the manager's own cluster, so none is made for an object in another.
    fn decode(&self, store: &Store, entry: &Entry) -> Result<Arc<K>, Unknown> {
        if self.caches.is_remote() { store.decode(entry) } else { self.cx.decode(store, entry) }
    }
}

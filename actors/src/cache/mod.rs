//! Shared caches: what an author declares, and the stores and watches behind it.

mod caches;
mod decoder;
mod discovery;
mod entry;
mod event;
mod follower;
mod framing;
mod freshness;
mod gaps;
mod health;
#[cfg(feature = "testing")]
pub mod invariants;
mod labels;
mod listing;
mod overlay;
mod projection;
mod reader;
mod remote;
mod scope;
mod source;
mod store;
mod watch;

use std::{any::TypeId, marker::PhantomData, sync::Arc};

use k8s_openapi::api::core::v1::Namespace;
use kube::core::Selector;

pub(crate) use self::{
    caches::Caches,
    entry::{Entry, IndexKey},
    health::Availability,
    labels::Mark,
    listing::list,
    projection::Projection,
    reader::SharedReader,
    remote::Remotes,
    scope::Scope,
    source::Source,
    store::{Change, Listener, Need, Store, Via},
    watch::Watch,
};
pub use self::{gaps::Listing, reader::Reader};
use crate::core::{ApiKind, Object, Result, Unknown};

/// Says whether an update, from the first entry to the second, is worth a run.
pub(crate) type Filter = Box<dyn Fn(&Store, &Entry, &Entry) -> bool + Send + Sync>;

/// How a controller caches one kind. Pass it to [`Controller::cache`](crate::Controller::cache).
///
/// By default a cache holds every object of the kind in the cluster, as JSON without `managedFields`, and a
/// read decodes it. For metadata alone, make `K` a [`PartialObjectMeta`](kube::core::PartialObjectMeta);
/// every write to an object then counts as a change, since its contents cannot be compared.
/// Controllers that declare the same type, scope and trimming share one cache and one watch.
///
/// ```
/// # use k8s_openapi::api::core::v1::Pod;
/// # use kubecast_actors::{Cache, Index};
/// const BY_NODE: Index<Pod> =
///     Index::new("node", |pod| pod.spec.iter().filter_map(|spec| spec.node_name.clone()).collect());
///
/// let pods = Cache::<Pod>::new()
///     .namespaces(["edge", "core"])
///     .labels([("app", "router")].into_iter().collect())
///     .trim(|pod| pod.status = None)
///     .index(&BY_NODE);
/// ```
#[must_use]
pub struct Cache<K> {
    pub(crate) declared: Declared,
    kind: PhantomData<fn() -> K>,
}

/// A [`Cache`] with its type erased.
pub(crate) struct Declared {
    /// Everything but the namespace, of which there may be several.
    pub(crate) scope: Scope,
    /// `None` is every namespace.
    pub(crate) namespaces: Option<Vec<String>>,
    /// Chooses the namespaces by their labels instead.
    pub(crate) namespace_labels: Option<Selector>,
    pub(crate) projection: Projection,
    pub(crate) optional: bool,
    pub(crate) filter: Option<Filter>,
    /// Stands for the kind that a singleton does not have. Nothing is listed.
    pub(crate) is_placeholder: bool,
}

impl Declared {
    /// The namespaces that it follows, if it does.
    pub(crate) fn followed(&self) -> Option<Scope> {
        let labels = self.namespace_labels.clone().filter(|_| self.scope.kind.namespaced)?;
        Some(Scope { labels, ..Scope::all(ApiKind::of::<Namespace>()) })
    }

    /// For a cache that follows namespaces, this is all that it might come to hold.
    pub(crate) fn scopes(&self) -> Vec<Scope> {
        let within = |namespace: &String| Scope { namespace: Some(namespace.clone()), ..self.scope.clone() };
        match &self.namespaces {
            _ if self.is_placeholder => Vec::new(),
            Some(namespaces) if self.scope.kind.namespaced => namespaces.iter().map(within).collect(),
            _ => vec![self.scope.clone()],
        }
    }
}

impl<K: Object> Cache<K> {
    /// A cache of every `K` in the cluster.
    pub fn new() -> Self {
        let declared = Declared {
            scope: Scope::all(ApiKind::of::<K>()),
            namespaces: None,
            namespace_labels: None,
            projection: Projection::new(TypeId::of::<K>(), K::metadata_api()),
            optional: false,
            filter: None,
            is_placeholder: false,
        };
        Self { declared, kind: PhantomData }
    }

    /// Caches these namespaces only, and needs permission only there. Reads elsewhere are
    /// [`Unknown`](crate::Unknown). As in client-go, `""` means every namespace. An empty list, or a name that no
    /// namespace can have, fails the manager's start. No effect on a cluster-scoped kind.
    pub fn namespaces(mut self, namespaces: impl IntoIterator<Item = impl Into<String>>) -> Self {
        let mut namespaces: Vec<String> = namespaces.into_iter().map(Into::into).collect();
        namespaces.sort();
        namespaces.dedup();
        self.declared.namespaces = Some(namespaces).filter(|all| !all.contains(&String::new()));
        self.declared.namespace_labels = None;
        self
    }

    /// Caches the namespaces whose labels match, as they come and go, in place of a fixed [list](Self::namespaces).
    /// Each has a watch of its own, so permission is needed only there, and to list and watch Namespaces.
    ///
    /// A namespace that is still loading or forbidden holds back only its own objects. When one stops matching, its
    /// objects read as [`Unknown`](crate::Unknown) and get no more runs, not even `gone` or `finalize`. They keep their
    /// finalizer until it matches again. No effect on a cluster-scoped kind.
    pub fn namespaces_matching(mut self, selector: Selector) -> Self {
        self.declared.namespaces = None;
        self.declared.namespace_labels = Some(selector);
        self
    }

    /// Caches only objects whose labels match. The others read as absent.
    pub fn labels(mut self, selector: Selector) -> Self {
        self.declared.scope.labels = selector;
        self
    }

    /// Caches only objects whose field at `path`, such as `spec.nodeName`, equals `value`. The others read as
    /// absent. The API server decides which fields can be selected on.
    pub fn field(mut self, path: &str, value: &str) -> Self {
        self.declared.scope.fields.push((path.to_owned(), value.to_owned()));
        self
    }

    /// Keeps only the fields that `K` has, for a `K` that is a narrow view of a large kind. A change to any
    /// other field wakes nobody.
    pub fn trimmed(mut self) -> Self {
        self.declared.projection.trim::<K>(None);
        self
    }

    /// Like [`trimmed`](Self::trimmed), and lets `trim` drop more. Leave the name, namespace, UID, finalizers
    /// and deletion timestamp in place, and the owner references of an owned kind.
    pub fn trim(mut self, trim: fn(&mut K)) -> Self {
        self.declared.projection.trim(Some(trim));
        self
    }

    /// Maintains `index` for [`Context::lookup`](crate::Context::lookup).
    pub fn index(mut self, index: &Index<K>) -> Self {
        self.declared.projection.index(index);
        self
    }

    /// Decodes each object once instead of on every read. Worth the memory when many runs read a few objects.
    pub fn keep_decoded(mut self) -> Self {
        self.declared.projection.keep_decoded = true;
        self
    }

    /// Lets the controller run without this kind. While its CRD is missing it reads as empty, and while it is
    /// forbidden or unreachable as [`Unknown`](crate::Unknown). By default the controller is parked until
    /// the kind can be listed, as it always is for its own kind.
    pub fn optional(mut self) -> Self {
        self.declared.optional = true;
        self
    }

    /// Ignores an update unless `wakes(old, new)`. The cache still takes it in. Creations, deletions, the start
    /// of a deletion, a change in what [`only`](crate::Controller::only) says, timers and resyncs are never filtered.
    /// Like a [mapper](crate::Controller::watches), it runs on a thread of its controller's own.
    pub fn filter(mut self, wakes: impl Fn(&K, &K) -> bool + Send + Sync + 'static) -> Self {
        self.declared.filter = Some(Box::new(move |store, old, new| {
            let both: (Result<Arc<K>, _>, Result<Arc<K>, _>) = (store.decode(old), store.decode(new));
            let (Ok(old), Ok(new)) = both else { return true };
            wakes(&old, &new)
        }));
        self
    }
}

impl<K: Object> Default for Cache<K> {
    fn default() -> Self {
        Self::new()
    }
}

/// A way to find cached objects by something other than their name. See [`Cache`] for an example.
pub struct Index<K> {
    pub(crate) name: &'static str,
    pub(crate) values: fn(&K) -> Vec<String>,
}

impl<K> Index<K> {
    /// An index that files each object under all of its `values`. Indexes of one type with the same `name` are
    /// taken to be the same index.
    pub const fn new(name: &'static str, values: fn(&K) -> Vec<String>) -> Self {
        Self { name, values }
    }

    /// The places in the index of `store` that a lookup of `value` reads.
    pub(crate) fn keys(&self, store: &Store, value: &str) -> Result<[IndexKey; 2], Unknown> {
        let index = self.name;
        if !store.projection.has_index(index) {
            return Err(Unknown::misuse(format!(
                "index {index:?} is not declared; add it with Cache::index"
            )));
        }
        Ok([IndexKey::Declared { index, value: value.into() }, IndexKey::Unindexable])
    }
}

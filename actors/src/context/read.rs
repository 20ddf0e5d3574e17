//! Reads, from the caches and live.

use std::{
    any::{TypeId, type_name},
    sync::Arc,
};

use bytes::Bytes;
use kube::core::Selector;

use super::Context;
use crate::{
    cache::{Caches, Entry, Index, IndexKey, Listing, Source, Store},
    core::{ApiKind, Error, Key, Object, Result, Unknown, json},
    queue::{Labels, Topic},
};

impl Context {
    /// The cached object called `name`. A namespaced kind is looked up in this run's object's namespace, or, if
    /// that has none, in the one namespace that the kind's cache covers.
    pub fn get<K: Object>(&self, name: &str) -> Result<Option<Arc<K>>, Unknown> {
        let (index, source) = self.source::<K>()?;
        self.get_key(index, source, self.locate(&source.kind, None, name)?)
    }

    /// The cached object called `name` in `namespace`.
    pub fn get_in<K: Object>(&self, namespace: &str, name: &str) -> Result<Option<Arc<K>>, Unknown> {
        let (index, source) = self.source::<K>()?;
        self.get_key(index, source, self.locate(&source.kind, Some(namespace), name)?)
    }

    /// Every cached object of the kind, in all cached namespaces.
    pub fn list<K: Object>(&self) -> Listing<K> {
        self.select(&Selector::default())
    }

    /// The cached objects whose labels match, in all cached namespaces.
    pub fn select<K: Object>(&self, selector: &Selector) -> Listing<K> {
        self.gather(None, |source, store| {
            self.subscribe(Topic::Selected { source, labels: Labels(Arc::new(selector.clone())) });
            Ok(store.selected(selector))
        })
    }

    /// The cached objects that `index` files under `value`.
    pub fn lookup<K: Object>(&self, index: &Index<K>, value: &str) -> Listing<K> {
        self.gather(None, |source, store| {
            Ok(index
                .keys(store, value)?
                .into_iter()
                .flat_map(|index_key| self.indexed(source, store, index_key))
                .collect())
        })
    }

    /// The cached children that this run's object controls. The kind must be declared with
    /// [`Controller::owns`](crate::Controller::owns).
    pub fn owned<K: Object>(&self) -> Listing<K> {
        // Children are in their owner's namespace, so another one that cannot be read is no gap.
        let is_near = |source: &Source| source.follows_namespaces() && self.key.namespace().is_some();
        let near = self.source::<K>().is_ok_and(|(_, source)| is_near(source)).then_some(&self.key);
        self.gather(near, |source, store| {
            if !self.env.sources[source].is_owned() {
                return Err(Unknown::misuse(format!(
                    "{} is not declared with Controller::owns",
                    type_name::<K>()
                )));
            }
            let owner = self.subject.as_ref().map(|subject| IndexKey::Owner(subject.uid.clone()));
            Ok(owner.map(|owner| store.indexed(&owner)).unwrap_or_default())
        })
    }

    /// Whether the API server serves an [optional](crate::Cache::optional) kind at all.
    pub fn is_served<K: Object>(&self) -> Result<bool, Unknown> {
        let (index, source) = self.source::<K>()?;
        self.subscribe(Topic::Availability { source: index });
        source.stores().iter().try_fold(true, |served, store| Ok(served && source.is_readable(store)?))
    }

    /// Reads one object from the API server. This needs no cache and subscribes to nothing.
    pub async fn fetch<K: Object>(&self, key: &Key) -> Result<Option<K>> {
        let kind = self.kind_of::<K>();
        let decode = |object: Bytes| {
            json::decode(&object)
                .map_err(|defect| Error::msg(format!("{} {key} does not decode: {defect}", kind.kind)))
        };
        self.fetch_json(&self.env.clusters.home, &kind, key).await?.map(decode).transpose()
    }

    pub(super) async fn fetch_json(
        &self,
        caches: &Caches,
        kind: &ApiKind,
        key: &Key,
    ) -> Result<Option<Bytes>> {
        match caches.while_up(caches.rest.get(&kind.path(key)?)).await {
            Err(error) if error.has_code(404) => Ok(None),
            answer => answer.map(Some).map_err(|error| error.context(format!("reading {} {key}", kind.kind))),
        }
    }

    /// The key that a name stands for in this run.
    pub(super) fn locate(&self, kind: &ApiKind, namespace: Option<&str>, name: &str) -> Result<Key, Unknown> {
        if !kind.namespaced {
            return Ok(Key::new(name));
        }
        if let Some(namespace) = namespace.or(self.key.namespace()) {
            return Ok(Key::namespaced(namespace, name));
        }
        let cached = self.env.sources.iter().find(|source| source.kind.id == kind.id);
        let namespace = cached.and_then(|source| source.only_namespace());
        let namespace =
            namespace.ok_or_else(|| Unknown::misuse(format!("{} {name} needs a namespace", kind.kind)))?;
        Ok(Key::namespaced(&namespace, name))
    }

    fn source<K: Object>(&self) -> Result<(usize, &Source), Unknown> {
        let mut sources = self.env.sources.iter().map(|source| &**source).enumerate();
        sources.find(|(_, source)| source.rust_type() == TypeId::of::<K>()).ok_or_else(|| {
            Unknown::misuse(format!("{} is not cached; declare it with Controller::reads", type_name::<K>()))
        })
    }

    fn get_key<K: Object>(&self, index: usize, source: &Source, key: Key) -> Result<Option<Arc<K>>, Unknown> {
        self.subscribe(Topic::Object { source: index, key: key.clone() });
        // A followed namespace may yet come, and the others never will.
        let outside =
            |gap: Unknown| if source.follows_namespaces() { gap } else { Unknown::misuse(gap.reason) };
        let store = source.covering(&key).map_err(outside)?;
        let entry = if source.is_readable(&store)? { store.get(&key) } else { None };
        entry.map(|entry| self.decode(&store, &entry)).transpose()
    }

    fn indexed(&self, source: usize, store: &Store, index_key: IndexKey) -> Vec<Arc<Entry>> {
        self.subscribe(Topic::Indexed { source, index_key: index_key.clone() });
        store.indexed(&index_key)
    }

    fn gather<K: Object>(
        &self,
        near: Option<&Key>,
        read: impl Fn(usize, &Store) -> Result<Vec<Arc<Entry>>, Unknown>,
    ) -> Listing<K> {
        self.source::<K>().map_or_else(Listing::unknown, |(index, source)| {
            self.subscribe(match near {
                Some(key) => Topic::Namespace { source: index, key: key.clone() },
                None => Topic::Availability { source: index },
            });
            source.gather(near, |store| read(index, store), |store, entry| self.decode(store, entry))
        })
    }
}

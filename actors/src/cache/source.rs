//! The stores behind one declared cache, and reads across them.

use std::{
    any::TypeId,
    collections::BTreeMap,
    sync::{Arc, OnceLock, Weak},
};

use parking_lot::RwLock;

use super::{
    Declared,
    caches::Caches,
    entry::Entry,
    follower::{Follower, Members},
    gaps::Listing,
    health::Availability,
    projection::Projection,
    scope::Scope,
    store::{Change, Listener, Store, Via},
    watch::Watch,
};
use crate::core::{ApiKind, Key, Result, Started, Unknown};

/// One Rust type that a controller or a reader caches. Its watches last as long as it does.
pub(crate) struct Source {
    pub(crate) kind: ApiKind,
    pub(crate) optional: bool,
    /// What it asks of its stores. One that is shared may keep more.
    pub(crate) projection: Projection,
    pub(crate) is_placeholder: bool,
    /// Everything but the namespace.
    pub(crate) scope: Scope,
    /// By namespace, where `""` is all of them.
    members: RwLock<BTreeMap<String, Member>>,
    follower: Option<Arc<Follower>>,
    listener: OnceLock<Box<dyn Listener>>,
    caches: Arc<Caches>,
}

struct Member {
    watch: Arc<Started<Watch>>,
    /// A store can outlive its membership, and stops telling of its changes when this is dropped.
    _relay: Arc<Relay>,
}

struct Relay(Weak<Source>);

impl Relay {
    fn tell(&self, news: impl FnOnce(&dyn Listener)) {
        if let Some(listener) = self.0.upgrade().as_ref().and_then(|source| source.listener.get()) {
            news(&**listener);
        }
    }
}

impl Listener for Relay {
    fn changed(&self, store: &Store, change: &Change<'_>) {
        self.tell(|listener| listener.changed(store, change));
    }

    fn availability_changed(&self, store: &Store) {
        self.tell(|listener| listener.availability_changed(store));
    }

    fn restored(&self) {
        self.tell(|listener| listener.restored());
    }
}

/// What a [`Follower`] tells its source.
struct Membership(Relay);

impl Members for Membership {
    fn set(&self, namespace: &str, matches: bool) {
        let Some(source) = self.0.0.upgrade() else { return };
        if matches && !source.members.read().contains_key(namespace) {
            if let Err(error) = source.join(Some(namespace.to_owned())) {
                tracing::error!("cannot watch {} in {namespace}: {error}", source.kind);
            }
        } else if !matches {
            let left = source.members.write().remove(namespace);
            left.inspect(|member| self.0.availability_changed(&member.watch.task.store));
        }
    }

    fn availability_changed(&self, namespaces: &Store) {
        self.0.availability_changed(namespaces);
    }
}

impl Source {
    /// Finds or starts a watch for each of the cache's namespaces.
    pub(crate) fn start(cache: &Declared, projection: Projection, caches: &Arc<Caches>) -> Result<Arc<Self>> {
        let namespaces = cache.followed().map(|scope| caches.declared(scope, &Projection::metadata()));
        let namespaces = namespaces.transpose()?;
        let source = Arc::new_cyclic(|myself| Self {
            kind: cache.scope.kind.clone(),
            optional: cache.optional,
            projection,
            is_placeholder: cache.is_placeholder,
            scope: cache.scope.clone(),
            members: RwLock::default(),
            follower: namespaces.map(|watch| Follower::new(watch, Membership(Relay(Weak::clone(myself))))),
            listener: OnceLock::new(),
            caches: Arc::clone(caches),
        });
        match &source.follower {
            Some(follower) => follower.start(),
            None => cache.scopes().into_iter().try_for_each(|scope| source.join(scope.namespace))?,
        }
        Ok(source)
    }

    fn join(self: &Arc<Self>, namespace: Option<String>) -> Result<()> {
        let scope = Scope { namespace: namespace.clone(), ..self.scope.clone() };
        let watch = self.caches.declared(scope, &self.projection)?;
        let (store, relay) = (Arc::clone(&watch.task.store), Arc::new(Relay(Arc::downgrade(self))));
        store.listen(&relay);
        let member = Member { watch, _relay: Arc::clone(&relay) };
        self.members.write().insert(namespace.unwrap_or_default(), member);
        relay.tell(|listener| {
            // A store that others use already will not announce what it has.
            for entry in store.all() {
                listener.changed(
                    &store,
                    &Change { key: &entry.key, old: None, new: Some(&entry), via: Via::List },
                );
            }
            listener.availability_changed(&store);
        });
        Ok(())
    }

    /// Sets the one listener, which hears of every store, also of those that join later.
    pub(crate) fn listen(&self, listener: impl Listener + 'static) {
        let _ = self.listener.set(Box::new(listener));
    }

    pub(crate) fn rust_type(&self) -> TypeId {
        self.projection.rust_type
    }

    pub(crate) fn is_owned(&self) -> bool {
        self.projection.index_owners
    }

    pub(crate) fn follows_namespaces(&self) -> bool {
        self.follower.is_some()
    }

    pub(crate) fn stores(&self) -> Vec<Arc<Store>> {
        self.members.read().values().map(|member| Arc::clone(&member.watch.task.store)).collect()
    }

    /// The stores without which nothing can run. Followed namespaces are among them only until each has had its first
    /// answer, and only at the start, so that no namespace can hold up the others later.
    pub(crate) fn awaited(&self) -> Vec<Arc<Store>> {
        match &self.follower {
            Some(follower) => follower.awaited(|| self.stores()),
            None => self.stores(),
        }
    }

    pub(crate) fn store_for(&self, key: &Key) -> Option<Arc<Store>> {
        let members = self.members.read();
        let member = members.get("").or_else(|| members.get(key.namespace()?))?;
        Some(Arc::clone(&member.watch.task.store))
    }

    pub(crate) fn covering(&self, key: &Key) -> Result<Arc<Store>, Unknown> {
        let outside = || Unknown::new(format!("{} {key} is outside the cached namespaces", self.kind.kind));
        self.store_for(key).ok_or_else(outside)
    }

    /// The namespace, if the cache is declared with exactly one.
    pub(crate) fn only_namespace(&self) -> Option<String> {
        let members = self.members.read();
        let is_one = members.len() == 1 && self.follower.is_none();
        members.keys().next().filter(|name| is_one && !name.is_empty()).cloned()
    }

    /// Whether the store's contents count. Those of an optional kind that is not served read as empty.
    pub(crate) fn is_readable(&self, store: &Store) -> Result<bool, Unknown> {
        match store.availability() {
            Availability::Synced => Ok(true),
            Availability::Missing if self.optional => Ok(false),
            unavailable => Err(Unknown::new(format!("{}: {unavailable}", store.scope))),
        }
    }

    /// What `read` finds in each store, or only in the one that covers `near`.
    pub(crate) fn gather<K>(
        &self,
        near: Option<&Key>,
        read: impl Fn(&Store) -> Result<Vec<Arc<Entry>>, Unknown>,
        decode: impl Fn(&Store, &Entry) -> Result<Arc<K>, Unknown>,
    ) -> Listing<K> {
        let namespaces = self.follower.as_ref().and_then(|follower| follower.gap());
        let (mut entries, mut gaps) = (Vec::new(), Vec::from_iter(namespaces));
        let stores = match near {
            Some(key) => Vec::from_iter(self.covering(key).map_err(|gap| gaps.push(gap)).ok()),
            None => self.stores(),
        };
        for store in &stores {
            let found = |readable| if readable { read(store) } else { Ok(Vec::new()) };
            match self.is_readable(store).and_then(found) {
                Ok(found) => entries.extend(found.into_iter().map(|entry| (&**store, entry))),
                Err(gap) => gaps.push(gap),
            }
        }
        Listing::of(entries, gaps, decode)
    }
}

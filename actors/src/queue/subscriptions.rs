//! Which objects of a controller wait on which reads.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use kube::core::{Selector, SelectorExt};

use crate::{
    cache::{Change, IndexKey, Scope},
    core::Key,
};

/// Something that a run read. `source` is the cache's place among the controller's sources, or the ID of an
/// on-demand store.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) enum Topic {
    /// One object, which may be missing.
    Object { source: usize, key: Key },
    /// The objects at one place in an index.
    Indexed { source: usize, index_key: IndexKey },
    /// The objects that a selector matches.
    Selected { source: usize, labels: Labels },
    /// Only whether the cache is available, which every other read of it subscribes to as well.
    Availability { source: usize },
    /// The same, for the one namespace that this key is in.
    Namespace { source: usize, key: Key },
    /// A kind, a cluster or a watch that reads have asked for.
    Shared(Hold),
    /// Whether a backend is up.
    Backend { id: usize },
    /// Something in a backend, by the digest of its author's name for it.
    InBackend { id: usize, digest: u64 },
}

/// The ID in a thing's [`News`](crate::core::News). It can keep a task running, which so ends with its last subscriber.
#[derive(Clone)]
pub(crate) struct Hold {
    id: u64,
    _task: Option<Arc<dyn Any + Send + Sync>>,
}

impl Hold {
    pub(crate) fn new(id: u64, task: Option<Arc<dyn Any + Send + Sync>>) -> Self {
        Self { id, _task: task }
    }
}

impl PartialEq for Hold {
    fn eq(&self, other: &Self) -> bool {
        self.id == other.id
    }
}

impl Eq for Hold {}

impl Hash for Hold {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.id.hash(state);
    }
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Labels(pub(crate) Arc<Selector>);

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_string().hash(state);
    }
}

impl Topic {
    fn is_in(&self, wanted: usize, scope: &Scope) -> bool {
        match self {
            Self::Object { source, key } | Self::Namespace { source, key } => {
                *source == wanted && scope.covers(key)
            }
            Self::Indexed { source, .. } | Self::Selected { source, .. } | Self::Availability { source } => {
                *source == wanted
            }
            Self::Shared(_) | Self::Backend { .. } | Self::InBackend { .. } => false,
        }
    }
}

type Table = HashMap<Topic, HashSet<Key>>;

#[derive(Default)]
pub(crate) struct Subscriptions {
    exact: Table,
    /// Selectors cannot be looked up from a change, so they are kept apart and each is tried.
    selected: Table,
}

impl Subscriptions {
    fn table(&mut self, topic: &Topic) -> &mut Table {
        if matches!(topic, Topic::Selected { .. }) { &mut self.selected } else { &mut self.exact }
    }

    pub(crate) fn add(&mut self, topic: Topic, reader: Key) {
        self.table(&topic).entry(topic).or_default().insert(reader);
    }

    pub(crate) fn remove(&mut self, topics: impl IntoIterator<Item = Topic>, reader: &Key) {
        for topic in topics {
            let table = self.table(&topic);
            if table.get_mut(&topic).is_some_and(|readers| readers.remove(reader) && readers.is_empty()) {
                table.remove(&topic);
            }
        }
    }

    pub(crate) fn readers(&self, topic: &Topic) -> impl Iterator<Item = Key> {
        self.exact.get(topic).into_iter().flatten().cloned()
    }

    /// Those whose reads of `source` may have gone to its store of `scope`.
    pub(crate) fn readers_of_store(&self, source: usize, scope: &Scope) -> HashSet<Key> {
        let topics = self.exact.iter().chain(&self.selected).filter(|(topic, _)| topic.is_in(source, scope));
        topics.flat_map(|(_, readers)| readers).cloned().collect()
    }

    /// Those who read the old value or would now read the new one.
    pub(crate) fn readers_of_change(&self, source: usize, change: &Change<'_>) -> HashSet<Key> {
        let sides = || change.old.into_iter().chain(change.new);
        let mut readers = HashSet::new();
        if !self.exact.is_empty() {
            readers.extend(self.readers(&Topic::Object { source, key: change.key.clone() }));
            for index_key in sides().flat_map(|entry| &entry.index_keys) {
                readers.extend(self.readers(&Topic::Indexed { source, index_key: index_key.clone() }));
            }
        }
        let labels = std::cell::LazyCell::new(|| sides().map(|entry| entry.labels()).collect::<Vec<_>>());
        for (topic, keys) in &self.selected {
            if let Topic::Selected { source: theirs, labels: Labels(selector) } = topic
                && *theirs == source
                && (selector.selects_all() || labels.iter().any(|labels| selector.matches(labels)))
            {
                readers.extend(keys.iter().cloned());
            }
        }
        readers
    }
}

//! Which objects of a controller wait on which reads.

use std::{
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use kube::core::{Selector, SelectorExt};

use crate::{
    cache::{Change, IndexKey},
    core::Key,
};

/// Something that a run read. `source` is the cache's place among the controller's sources.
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
    /// Whether a backend is up.
    Backend { id: usize },
    /// Something in a backend, by the digest of its author's name for it.
    InBackend { id: usize, digest: u64 },
}

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Labels(pub(crate) Arc<Selector>);

impl Hash for Labels {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.0.to_string().hash(state);
    }
}

impl Topic {
    fn source(&self) -> Option<usize> {
        match self {
            Self::Object { source, .. }
            | Self::Indexed { source, .. }
            | Self::Selected { source, .. }
            | Self::Availability { source } => Some(*source),
            Self::Backend { .. } | Self::InBackend { .. } => None,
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

    pub(crate) fn readers_of_source(&self, source: usize) -> HashSet<Key> {
        let topics =
            self.exact.iter().chain(&self.selected).filter(|(topic, _)| topic.source() == Some(source));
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

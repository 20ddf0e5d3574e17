//! Which objects of a controller wait on which reads.

use std::{
    any::Any,
    collections::{HashMap, HashSet},
    hash::{Hash, Hasher},
    sync::Arc,
};

use kube::core::{Selector, SelectorExt};

use crate::{
    cache::{Change, Entry, IndexKey, Mark, Scope},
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
    selected: Selectors,
}

/// Each selector is filed under the marks of one of its terms, so that a change tries only those that it could match.
/// One that needs no particular label is filed under `None`, and always tried.
#[derive(Default)]
struct Selectors {
    readers: Table,
    by_mark: HashMap<(usize, Option<Mark>), HashSet<Labels>>,
}

impl Selectors {
    fn file(&mut self, source: usize, labels: &Labels) {
        let crowd = |marks: &Vec<Mark>| -> usize {
            marks.iter().filter_map(|mark| self.by_mark.get(&(source, Some(*mark)))).map(HashSet::len).sum()
        };
        let marks = Mark::required_by(&labels.0).min_by_key(crowd);
        for mark in marks.map_or(vec![None], |marks| marks.into_iter().map(Some).collect()) {
            self.by_mark.entry((source, mark)).or_default().insert(labels.clone());
        }
    }

    fn unfile(&mut self, source: usize, labels: &Labels) {
        for mark in Mark::required_by(&labels.0).flatten().map(Some).chain([None]) {
            if self.by_mark.get_mut(&(source, mark)).is_some_and(|all| all.remove(labels) && all.is_empty()) {
                self.by_mark.remove(&(source, mark));
            }
        }
    }

    fn readers_of(&self, source: usize, entry: &Entry) -> impl Iterator<Item = &Key> {
        let labels = entry.labels();
        let marks = Vec::from_iter(Mark::all_of(&labels).map(Some).chain([None]));
        let filed = marks.into_iter().filter_map(move |mark| self.by_mark.get(&(source, mark))).flatten();
        let matching = filed.filter(move |Labels(selector)| selector.matches(&labels));
        matching
            .filter_map(move |it| self.readers.get(&Topic::Selected { source, labels: it.clone() }))
            .flatten()
    }
}

impl Subscriptions {
    fn table(&mut self, topic: &Topic) -> &mut Table {
        if matches!(topic, Topic::Selected { .. }) { &mut self.selected.readers } else { &mut self.exact }
    }

    pub(crate) fn add(&mut self, topic: Topic, reader: Key) {
        if let Topic::Selected { source, labels } = &topic
            && !self.selected.readers.contains_key(&topic)
        {
            self.selected.file(*source, labels);
        }
        self.table(&topic).entry(topic).or_default().insert(reader);
    }

    pub(crate) fn remove(&mut self, topics: impl IntoIterator<Item = Topic>, reader: &Key) {
        for topic in topics {
            let table = self.table(&topic);
            if table.get_mut(&topic).is_some_and(|readers| readers.remove(reader) && readers.is_empty()) {
                table.remove(&topic);
                if let Topic::Selected { source, labels } = &topic {
                    self.selected.unfile(*source, labels);
                }
            }
        }
    }

    pub(crate) fn readers(&self, topic: &Topic) -> impl Iterator<Item = Key> {
        self.exact.get(topic).into_iter().flatten().cloned()
    }

    /// Those whose reads of `source` may have gone to its store of `scope`.
    pub(crate) fn readers_of_store(&self, source: usize, scope: &Scope) -> HashSet<Key> {
        let topics =
            self.exact.iter().chain(&self.selected.readers).filter(|(topic, _)| topic.is_in(source, scope));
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
        if !self.selected.readers.is_empty() {
            readers.extend(sides().flat_map(|entry| self.selected.readers_of(source, entry)).cloned());
        }
        readers
    }
}

#[cfg(test)]
mod tests {
    use std::collections::{BTreeMap, BTreeSet};

    use k8s_openapi::api::core::v1::ConfigMap;
    use kube::core::Expression;
    use proptest::{collection, prelude::*};

    use super::*;
    use crate::{
        cache::{Projection, Store, Via},
        core::ApiKind,
    };

    fn selector() -> impl Strategy<Value = Selector> {
        let term = ("[ab]", "[12]", collection::btree_set("[123]", 0..3), 0..6).prop_map(
            |(key, value, values, kind)| match kind {
                0 => Expression::Exists(key),
                1 => Expression::NotEqual(key, value),
                2 => Expression::In(key, values),
                3 => Expression::NotIn(key, values),
                _ => Expression::Equal(key, value),
            },
        );
        collection::vec(term, 0..3).prop_map(Selector::from_iter)
    }

    proptest! {
        /// Each step subscribes or unsubscribes a selector, and relabels or deletes an object.
        #[test]
        fn the_indexes_find_what_trying_everything_finds(
            selectors in collection::vec(selector(), 5),
            steps in collection::vec((0..5_usize, "[xyz]", prop::option::of(collection::btree_map("[ab]", "[123]", 0..3))), 0..30),
        ) {
            let store = Store::new(Scope::all(ApiKind::of::<ConfigMap>()), Projection::whole());
            let (mut subscriptions, mut readers, mut objects) = (Subscriptions::default(), BTreeSet::new(), BTreeMap::new());
            let reader = |place: usize| Key::new(&place.to_string());
            for (version, (place, name, labels)) in steps.into_iter().enumerate() {
                let topic = Topic::Selected { source: 0, labels: Labels(selectors[place].clone().into()) };
                if readers.remove(&place) {
                    subscriptions.remove([topic], &reader(place));
                } else {
                    readers.insert(place);
                    subscriptions.add(topic, reader(place));
                }
                let metadata = serde_json::json!({"name": name, "resourceVersion": version.to_string(), "labels": labels});
                let entry = store.projection.entry(format!(r#"{{"metadata":{metadata}}}"#).as_bytes()).unwrap();
                let (key, old) = (entry.key.clone(), store.get(&entry.key));
                let before = objects.remove(&key);
                objects.extend(labels.clone().map(|labels| (key.clone(), labels)));
                if labels.is_some() { store.upsert(entry, Via::Watch) } else { store.remove(&entry) }

                let new = store.get(&key);
                let change = Change { key: &key, old: old.as_ref(), new: new.as_ref(), via: Via::Watch };
                let woken = readers.iter().filter(|&&it| before.iter().chain(&labels).any(|side| selectors[it].matches(side)));
                prop_assert_eq!(subscriptions.readers_of_change(0, &change), woken.map(|&it| reader(it)).collect());
                let mut found = Vec::from_iter(store.selected(&selectors[place]).iter().map(|entry| entry.key.clone()));
                found.sort();
                let matching = objects.iter().filter(|(_, labels)| selectors[place].matches(labels));
                prop_assert_eq!(found, Vec::from_iter(matching.map(|(key, _)| key.clone())));
            }
        }
    }
}

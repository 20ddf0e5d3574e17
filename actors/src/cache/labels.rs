//! Finds objects by a selector, and selectors by an object, without trying each against each.
//!
//! Both are filed under marks, which stand for a label with its value. Two labels may share a mark, so what is found
//! must still be matched.

use std::collections::{BTreeMap, HashMap, HashSet};

use kube::core::{Expression, Selector};

use super::entry::Entry;
use crate::core::{Key, KeyHasher, digest};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Mark(u64);

impl Mark {
    pub(crate) fn all_of(labels: &BTreeMap<String, String>) -> impl Iterator<Item = Self> {
        labels.iter().map(|label| Self(digest(label)))
    }

    /// For each `=` and `in` of `selector`, the marks of which a matching object has one.
    pub(crate) fn required_by(selector: &Selector) -> impl Iterator<Item = Vec<Self>> {
        selector.clone().into_iter().filter_map(|term| match term {
            Expression::Equal(key, value) => Some(vec![Self(digest((&key, &value)))]),
            Expression::In(key, values) => {
                Some(values.iter().map(|value| Self(digest((&key, value)))).collect())
            }
            _ => None,
        })
    }
}

#[derive(Default)]
pub(super) struct LabelIndex(HashMap<Mark, HashSet<Key, KeyHasher>, KeyHasher>);

impl LabelIndex {
    pub(super) fn refile(&mut self, key: &Key, old: Option<&Entry>, new: Option<&Entry>) {
        if old.and_then(Entry::labels_text) == new.and_then(Entry::labels_text) {
            return;
        }
        let [old, new] = [old, new].map(|entry| entry.map(Entry::labels).unwrap_or_default());
        for mark in Mark::all_of(&old) {
            if self.0.get_mut(&mark).is_some_and(|keys| keys.remove(key) && keys.is_empty()) {
                self.0.remove(&mark);
            }
        }
        for mark in Mark::all_of(&new) {
            self.0.entry(mark).or_default().insert(key.clone());
        }
    }

    /// The objects that pass the narrowest of `terms`.
    pub(super) fn candidates(&self, terms: &[Vec<Mark>]) -> HashSet<&Key, KeyHasher> {
        let filed = |marks: &Vec<Mark>| Vec::from_iter(marks.iter().filter_map(|mark| self.0.get(mark)));
        let narrowest =
            terms.iter().map(filed).min_by_key(|sets| sets.iter().map(|keys| keys.len()).sum::<usize>());
        narrowest.into_iter().flatten().flatten().collect()
    }
}

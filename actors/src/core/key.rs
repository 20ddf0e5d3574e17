//! The identity of an object within its kind.

use std::{
    collections::HashMap,
    fmt,
    hash::{BuildHasher, Hash, Hasher, RandomState},
    sync::{Arc, LazyLock},
};

/// A key carries a hash that already resists flooding, so maps on the path of a run can use a cheap hasher.
pub(crate) type KeyHasher = foldhash::fast::RandomState;
pub(crate) type KeyMap<V> = HashMap<Key, V, KeyHasher>;

/// An object's namespace and name. Cheap to clone.
#[derive(Clone, Eq, PartialOrd, Ord)]
pub struct Key {
    text: Arc<str>,
    /// Kept rather than searched for, so that a `/` in a user's text cannot pose as a namespace.
    name_at: usize,
    /// Of the text. A run looks its key up in many maps, and reading the text each time would miss the CPU's cache.
    hash: u64,
}

impl Key {
    /// The key of a cluster-scoped object.
    pub fn new(name: &str) -> Self {
        Self::from_text(name.into(), 0)
    }

    /// The key of a namespaced object.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self::from_text([namespace, name].join("/").into(), namespace.len() + 1)
    }

    fn from_text(text: Arc<str>, name_at: usize) -> Self {
        static HASHER: LazyLock<RandomState> = LazyLock::new(RandomState::new);
        Self { hash: HASHER.hash_one(&text), text, name_at }
    }

    /// The key of `object`.
    pub fn of(object: &impl kube::Resource) -> Self {
        let metadata = object.meta();
        Self::within(metadata.namespace.as_deref(), metadata.name.as_deref().unwrap_or_default())
    }

    pub(crate) fn within(namespace: Option<&str>, name: &str) -> Self {
        namespace.map_or_else(|| Self::new(name), |namespace| Self::namespaced(namespace, name))
    }

    /// The object's name.
    pub fn name(&self) -> &str {
        &self.text[self.name_at..]
    }

    /// The object's namespace, unless it is cluster-scoped.
    pub fn namespace(&self) -> Option<&str> {
        self.name_at.checked_sub(1).map(|end| &self.text[..end])
    }

    pub(crate) fn as_str(&self) -> &str {
        &self.text
    }
}

impl PartialEq for Key {
    fn eq(&self, other: &Self) -> bool {
        (self.hash, self.name_at) == (other.hash, other.name_at)
            && (Arc::ptr_eq(&self.text, &other.text) || self.text == other.text)
    }
}

impl Hash for Key {
    fn hash<H: Hasher>(&self, state: &mut H) {
        state.write_u64(self.hash);
    }
}

impl fmt::Display for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.text)
    }
}

impl fmt::Debug for Key {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(&self.text, f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_in_a_name_is_not_a_namespace() {
        let posing = Key::new("kube-system/root");
        assert_ne!(posing, Key::namespaced("kube-system", "root"));
        assert_eq!((posing.namespace(), posing.name()), (None, "kube-system/root"));
    }
}

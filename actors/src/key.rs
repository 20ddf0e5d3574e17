//! The identity of an object within its kind.

use std::{fmt, sync::Arc};

/// An object's namespace and name. Cheap to clone.
#[derive(Clone, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Key {
    text: Arc<str>,
    /// Kept rather than searched for, so that a `/` in a user's text cannot pose as a namespace.
    name_at: usize,
}

impl Key {
    /// The key of a cluster-scoped object.
    pub fn new(name: &str) -> Self {
        Self { text: name.into(), name_at: 0 }
    }

    /// The key of a namespaced object.
    pub fn namespaced(namespace: &str, name: &str) -> Self {
        Self { text: [namespace, name].join("/").into(), name_at: namespace.len() + 1 }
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

//! What the runtime needs to know about a kind and about an object's version.

use std::{
    any::TypeId,
    fmt,
    hash::{BuildHasher, BuildHasherDefault, DefaultHasher, Hash},
    sync::Arc,
};

use kube::{
    Resource,
    core::{ApiResource, NamespaceResourceScope},
};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde::{Serialize, de::DeserializeOwned};

use super::{
    error::{Error, Result},
    key::Key,
};

/// A Rust type for a Kubernetes kind: one from `k8s-openapi`, a derived `CustomResource`,
/// [`PartialObjectMeta<K>`](kube::core::PartialObjectMeta) for metadata alone, or a struct of your own with
/// `#[resource(inherit = K)]` for a few fields. Implemented for you.
pub trait Object:
    Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

impl<K> Object for K where
    K: Resource<DynamicType = (), Scope: 'static> + Serialize + DeserializeOwned + Send + Sync + 'static
{
}

/// A hash that lives no longer than the process.
pub(crate) fn digest(value: impl Hash) -> u64 {
    BuildHasherDefault::<DefaultHasher>::default().hash_one(value)
}

/// FNV-1a, folded because its low bits are weak. Replicas of different releases must agree on it for ever.
pub(crate) fn stable_hash(text: &str) -> u64 {
    let step = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
    let hash = text.bytes().fold(0xcbf2_9ce4_8422_2325, step);
    hash ^ (hash >> 32)
}

/// Makes `text` one path segment or query value.
pub(crate) fn escape(text: &str) -> String {
    const RESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'.').remove(b'_').remove(b'~');
    utf8_percent_encode(text, RESERVED).to_string()
}

/// Whether `text` is a DNS label, as a namespace's name must be.
pub(crate) fn is_label(text: &str) -> bool {
    let is_allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    (1..=63).contains(&text.len()) && text.trim_matches('-') == text && text.chars().all(is_allowed)
}

/// Equal for every Rust type and API version that stand for the same stored objects, and so different in each cluster.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct KindId(pub(crate) u64);

/// A kind as the API server names it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) struct ApiKind {
    pub(crate) id: KindId,
    pub(crate) group: String,
    pub(crate) api_version: String,
    pub(crate) kind: String,
    pub(crate) plural: String,
    pub(crate) namespaced: bool,
}

impl ApiKind {
    pub(crate) fn of<K: Object>() -> Self {
        let namespaced = TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>();
        Self::new(ApiResource::erase::<K>(&()), namespaced)
    }

    pub(crate) fn new(resource: ApiResource, namespaced: bool) -> Self {
        let ApiResource { group, api_version, kind, plural, .. } = resource;
        Self { id: KindId(digest((&group, &plural))), group, api_version, kind, plural, namespaced }
    }

    pub(crate) fn version(&self) -> &str {
        self.api_version.rsplit('/').next().unwrap_or_default()
    }

    /// Checks the names that go into a path, which for a dynamic kind can be a user's.
    pub(crate) fn check(&self) -> Result<()> {
        let is_group = self.group.is_empty() || self.group.split('.').all(is_label);
        let is_joined =
            self.api_version == format!("{}/{}", self.group, self.version()).trim_start_matches('/');
        if is_group && is_joined && is_label(self.version()) && is_label(&self.plural) {
            return Ok(());
        }
        Err(Error::terminal(format!("{:?} in {:?} cannot be a kind", self.kind, self.api_version)))
    }

    pub(crate) fn group_path(&self) -> String {
        format!("/{}/{}", if self.group.is_empty() { "api" } else { "apis" }, self.api_version)
    }

    pub(crate) fn collection_path(&self, namespace: Option<&str>) -> String {
        let (group, plural) = (self.group_path(), &self.plural);
        match namespace {
            Some(namespace) => format!("{group}/namespaces/{}/{plural}", escape(namespace)),
            None => format!("{group}/{plural}"),
        }
    }

    pub(crate) fn path(&self, key: &Key) -> Result<String> {
        // Any of these would address something other than one object.
        let unusable = |segment| matches!(segment, "" | "." | "..");
        if unusable(key.name()) || key.namespace().is_some_and(unusable) {
            return Err(Error::terminal(format!("{key:?} is not a valid name for a {}", self.kind)));
        }
        Ok(format!("{}/{}", self.collection_path(key.namespace()), escape(key.name())))
    }

    /// Whether `word` names this kind the way `kubectl` would take it.
    pub(crate) fn answers_to(&self, word: &str) -> bool {
        [&self.kind, &self.plural, &self.to_string()].iter().any(|name| name.eq_ignore_ascii_case(word))
    }
}

impl fmt::Display for ApiKind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.group.as_str() {
            "" => f.write_str(&self.plural),
            group => write!(f, "{}.{group}", self.plural),
        }
    }
}

/// A `resourceVersion`. Those from etcd are ordered within a kind; an aggregated server's may not be.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Version {
    Ordered(u64),
    Opaque(Arc<str>),
}

impl Version {
    pub(crate) fn parse(text: &str) -> Self {
        let canonical = text.starts_with(|first: char| ('1'..='9').contains(&first));
        text.parse().ok().filter(|_| canonical).map_or_else(|| Self::Opaque(text.into()), Self::Ordered)
    }

    pub(crate) fn ordinal(&self) -> Option<u64> {
        match self {
            Self::Ordered(ordinal) => Some(*ordinal),
            Self::Opaque(_) => None,
        }
    }
}

impl fmt::Display for Version {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Ordered(ordinal) => ordinal.fmt(f),
            Self::Opaque(text) => text.fmt(f),
        }
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::Secret;

    use super::*;

    #[test]
    fn a_name_stays_one_path_segment() {
        let kind = ApiKind::of::<Secret>();
        let path = kind.path(&Key::namespaced("a", "../b?watch=1")).unwrap();
        assert_eq!(path, "/api/v1/namespaces/a/secrets/..%2Fb%3Fwatch%3D1");
        assert!(kind.path(&Key::namespaced("a", "")).is_err());
        assert!(kind.path(&Key::namespaced("..", "b")).is_err());
    }

    #[test]
    fn every_version_prints_as_it_was_read() {
        for text in ["7", "007", "+7", "12/abc", "", "99999999999999999999999"] {
            assert_eq!(Version::parse(text).to_string(), text);
        }
    }
}

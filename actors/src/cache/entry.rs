//! One version of one cached object.

use std::{
    any::Any,
    collections::BTreeMap,
    sync::{Arc, OnceLock, atomic::AtomicBool},
};

use k8s_openapi::{api::core::v1::ObjectReference, apimachinery::pkg::apis::meta::v1::OwnerReference};
use serde_json::Map;

use crate::core::{ApiKind, Key, Version, json};

/// A place in a store's index.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum IndexKey {
    /// By a value of the author's index of this name.
    Declared { index: &'static str, value: Box<str> },
    /// By the UID of the controlling owner.
    Owner(Box<str>),
    /// Objects whose values could not be worked out. Any lookup might have wanted them.
    Unindexable,
}

pub(crate) struct Entry {
    pub(crate) key: Key,
    pub(crate) uid: Box<str>,
    pub(crate) version: Version,
    pub(crate) deleting: bool,
    /// Without `resourceVersion` and `managedFields`, so that equal views are equal bytes.
    pub(crate) json: Box<[u8]>,
    pub(crate) index_keys: Box<[IndexKey]>,
    /// The `managedFields` entries of this process's own applies, as a JSON array; usually empty.
    pub(crate) applied: Box<[u8]>,
    pub(crate) decoded: OnceLock<Arc<dyn Any + Send + Sync>>,
    /// Why the object is quarantined. Decoding is lazy, so this can be set late.
    pub(crate) defect: OnceLock<Box<str>>,
    pub(crate) defect_announced: AtomicBool,
}

impl Entry {
    pub(crate) fn looks_like(&self, other: &Self) -> bool {
        self.uid == other.uid && self.deleting == other.deleting && self.json == other.json
    }

    /// Like [`looks_like`](Self::looks_like), and slower. In a page, the items of a built-in kind do not name their
    /// kind. And the JSON that is made from an older server's protobuf may lack a null that its own JSON has.
    pub(crate) fn is_listed_as(&self, listed: &Self) -> bool {
        let contents = |entry: &Self| {
            let mut members: Map<_, _> = serde_json::from_slice(&entry.json).ok()?;
            members.retain(|name, _| name != "kind" && name != "apiVersion");
            let mut contents = members.into();
            json::drop_nulls(&mut contents);
            Some(contents)
        };
        self.looks_like(listed) || (self.uid == listed.uid && contents(self) == contents(listed))
    }

    /// True only after etcd was restored. Runs must then be woken, or they would mistake new versions for old ones.
    pub(crate) fn predates(&self, other: &Self) -> bool {
        self.version.ordinal() < other.version.ordinal()
    }

    pub(crate) fn labels(&self) -> BTreeMap<String, String> {
        json::read(&self.json, ["metadata", "labels"])
    }

    pub(super) fn labels_text(&self) -> Option<&[u8]> {
        json::find(&self.json, ["metadata", "labels"])
    }

    pub(crate) fn finalizers(&self) -> Vec<String> {
        json::read(&self.json, ["metadata", "finalizers"])
    }

    pub(crate) fn controller(&self) -> Option<OwnerReference> {
        let owners: Vec<OwnerReference> = json::read(&self.json, ["metadata", "ownerReferences"]);
        owners.into_iter().find(|owner| owner.controller == Some(true))
    }

    pub(crate) fn reference(&self, kind: &ApiKind) -> ObjectReference {
        kind.reference(&self.key, Some(&self.uid))
    }
}

impl ApiKind {
    pub(crate) fn reference(&self, key: &Key, uid: Option<&str>) -> ObjectReference {
        ObjectReference {
            api_version: Some(self.api_version.clone()),
            kind: Some(self.kind.clone()),
            namespace: key.namespace().map(Into::into),
            name: Some(key.name().into()),
            uid: uid.map(Into::into),
            ..ObjectReference::default()
        }
    }
}

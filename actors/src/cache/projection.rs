//! Turns an object from the wire into the compact form that a store keeps.

use std::{
    any::TypeId,
    sync::{Arc, OnceLock},
};

use serde::Deserialize;
use serde_json::value::RawValue;

use super::{
    Index,
    entry::{Entry, IndexKey},
};
use crate::core::{Error, Key, Object, Result, Version, contain, json};

/// Decodes JSON and makes something of it, or says why it does not decode.
type Derive<T> = Arc<dyn Fn(&[u8]) -> Result<T, String> + Send + Sync>;

#[derive(Clone)]
pub(crate) struct Projection {
    pub(crate) rust_type: TypeId,
    pub(crate) metadata_only: bool,
    pub(crate) keep_decoded: bool,
    pub(crate) index_owners: bool,
    /// Field managers whose applied fields are worth keeping.
    pub(crate) appliers: Vec<String>,
    /// For a store whose users are not known beforehand.
    keeps_all_appliers: bool,
    /// With the address of the author's function, by which equal declarations are recognised.
    trim: Option<(usize, Derive<Vec<u8>>)>,
    indexes: Vec<(&'static str, Derive<Vec<String>>)>,
}

impl Projection {
    pub(crate) fn new(rust_type: TypeId, metadata_only: bool) -> Self {
        let (keep_decoded, index_owners, appliers, keeps_all_appliers, trim, indexes) = Default::default();
        Self {
            rust_type,
            metadata_only,
            keep_decoded,
            index_owners,
            appliers,
            keeps_all_appliers,
            trim,
            indexes,
        }
    }

    /// For an object that is read or written once and not cached.
    pub(crate) fn whole() -> Self {
        Self::new(TypeId::of::<()>(), false)
    }

    pub(crate) fn metadata() -> Self {
        Self::new(TypeId::of::<()>(), true)
    }

    /// For the answer to a write, which may have been made under any field manager.
    pub(crate) fn with_all_appliers() -> Self {
        Self { keeps_all_appliers: true, ..Self::whole() }
    }

    /// For a watch that a read starts, which any controller may come to share.
    pub(crate) fn on_demand(rust_type: TypeId, metadata_only: bool) -> Self {
        Self { index_owners: true, keeps_all_appliers: true, ..Self::new(rust_type, metadata_only) }
    }

    pub(crate) fn keeps_applies_of(&self, manager: &str) -> bool {
        self.keeps_all_appliers || self.appliers.iter().any(|ours| ours == manager)
    }

    pub(super) fn trim<K: Object>(&mut self, trim: Option<fn(&mut K)>) {
        let narrow = move |text: &[u8]| {
            let mut view: K = json::decode(text)?;
            if let Some(trim) = trim {
                trim(&mut view);
            }
            serde_json::to_vec(&view).map_err(|error| error.to_string())
        };
        self.trim = Some((trim.map_or(0, |trim| trim as usize), Arc::new(narrow)));
    }

    pub(super) fn index<K: Object>(&mut self, index: &Index<K>) {
        let values = index.values;
        self.indexes.push((index.name, Arc::new(move |text| json::decode(text).map(|view| values(&view)))));
    }

    pub(crate) fn has_index(&self, name: &str) -> bool {
        self.indexes.iter().any(|(known, _)| *known == name)
    }

    pub(crate) fn is_whole(&self) -> bool {
        !self.metadata_only && self.trim.is_none()
    }

    fn view(&self) -> (TypeId, bool, Option<usize>) {
        (self.rust_type, self.metadata_only, self.trim.as_ref().map(|(address, _)| *address))
    }

    /// Whether a store with this projection keeps all that `other` needs.
    pub(super) fn covers(&self, other: &Self) -> bool {
        self.view() == other.view()
            && (self.keep_decoded || !other.keep_decoded)
            && (self.index_owners || !other.index_owners)
            && other.appliers.iter().all(|manager| self.keeps_applies_of(manager))
            && other.indexes.iter().all(|(name, _)| self.has_index(name))
    }

    /// Takes on what `other` needs, if the two keep the same view and so can share a store.
    pub(crate) fn absorb(&mut self, other: &Self) -> bool {
        if self.view() != other.view() {
            return false;
        }
        self.keep_decoded |= other.keep_decoded;
        self.index_owners |= other.index_owners;
        self.appliers.extend_from_slice(&other.appliers);
        for index in &other.indexes {
            if !self.has_index(index.0) {
                self.indexes.push(index.clone());
            }
        }
        true
    }

    /// Reads the object that the text starts with, in one pass. Fails only if that is cut short or has no identity.
    /// One that does not decode becomes an entry with a defect.
    pub(crate) fn entry(&self, object: &[u8]) -> Result<Entry> {
        let mut entry = self.compact(object).ok_or_else(|| Error::msg("an object has no name or version"))?;
        let mut index_keys = Vec::new();
        if self.index_owners {
            index_keys.extend(entry.controller().map(|owner| IndexKey::Owner(owner.uid.into())));
        }
        if let Err(defect) = contain(|| self.derive(&mut entry, &mut index_keys)).flatten() {
            entry.defect = OnceLock::from(defect.into_boxed_str());
            index_keys.push(IndexKey::Unindexable);
        }
        entry.index_keys = index_keys.into();
        Ok(entry)
    }

    fn derive(&self, entry: &mut Entry, index_keys: &mut Vec<IndexKey>) -> Result<(), String> {
        if let Some((_, trim)) = &self.trim {
            entry.json = trim(&entry.json)?.as_slice().into();
            if matches!(index_keys[..], [IndexKey::Owner(_)]) && entry.controller().is_none() {
                return Err("the trim of an owned kind must keep metadata.ownerReferences".into());
            }
        }
        for (index, values) in &self.indexes {
            let values = values(&entry.json)?.into_iter();
            index_keys.extend(values.map(|value| IndexKey::Declared { index, value: value.into() }));
        }
        Ok(())
    }

    fn compact(&self, object: &[u8]) -> Option<Entry> {
        let (before, metadata) = object.split_at(json::start_of(object, "metadata")?);
        let (mut name, mut namespace, mut uid, mut version) = (None, None, None, None);
        let (mut deleting, mut applied) = (false, Box::default());
        let (mut pieces, mut read) = (Vec::with_capacity(24), 0);
        pieces.push(if self.metadata_only { br#"{"metadata":"# } else { before });
        for member in json::members(metadata) {
            read = member.value.end;
            let value = &metadata[member.value];
            match member.name {
                b"resourceVersion" => {
                    version = json::string(value);
                    continue;
                }
                b"managedFields" => {
                    applied = self.own_applies(value).unwrap_or_default();
                    continue;
                }
                b"name" => name = json::string(value),
                b"namespace" => namespace = json::string(value).filter(|namespace| !namespace.is_empty()),
                b"uid" => uid = json::string(value),
                b"deletionTimestamp" => deleting = value != b"null",
                _ => {}
            }
            pieces.extend([if pieces.len() == 1 { b"{" } else { b"," }, &metadata[member.whole]]);
        }
        let after = &metadata[json::container_end(metadata, read)?..];
        let after = &after[..json::container_end(after, 0)?];
        pieces.extend([&b"}"[..], if self.metadata_only { b"}" } else { after }]);
        Some(Entry {
            key: Key::within(namespace.as_deref(), &name?),
            uid: uid.unwrap_or_default().into(),
            version: Version::parse(&version?),
            deleting,
            json: pieces.concat().into(),
            index_keys: Box::default(),
            applied,
            decoded: OnceLock::new(),
            defect: OnceLock::new(),
            defect_announced: false.into(),
        })
    }

    fn own_applies(&self, managed_fields: &[u8]) -> Option<Box<[u8]>> {
        #[derive(Deserialize)]
        struct Manager<'a> {
            manager: &'a str,
            operation: &'a str,
        }
        if (self.appliers.is_empty() && !self.keeps_all_appliers) || !self.is_whole() {
            return None;
        }
        let mut entries: Vec<&RawValue> = serde_json::from_slice(managed_fields).ok()?;
        entries.retain(|entry| {
            serde_json::from_str(entry.get()).is_ok_and(|Manager { manager, operation }| {
                operation == "Apply" && self.keeps_applies_of(manager)
            })
        });
        (!entries.is_empty()).then(|| serde_json::to_vec(&entries).ok().map(Into::into))?
    }
}

#[cfg(test)]
mod tests {
    use k8s_openapi::api::core::v1::ConfigMap;

    use super::*;

    const OBJECT: &[u8] = br#"{"data":{"a":"1"},"metadata":{"managedFields":[{}],"name":"n","namespace":"s","resourceVersion":"7","uid":"u"},"z":1}"#;

    #[test]
    fn an_entry_drops_managed_fields_and_lifts_the_version_out() {
        let entry = Projection::whole().entry(OBJECT).unwrap();
        assert_eq!(
            &*entry.json,
            br#"{"data":{"a":"1"},"metadata":{"name":"n","namespace":"s","uid":"u"},"z":1}"#
        );
        assert_eq!((entry.key, entry.version), (Key::namespaced("s", "n"), Version::Ordered(7)));
    }

    #[test]
    fn an_entry_ends_where_its_object_does() {
        let followed = Projection::whole().entry(&[OBJECT, br#","type":"ADDED"}"#].concat()).unwrap();
        assert_eq!(followed.json, Projection::whole().entry(OBJECT).unwrap().json);
        assert!(Projection::whole().entry(&OBJECT[..OBJECT.len() - 1]).is_err());
    }

    #[test]
    fn a_metadata_view_of_a_whole_object_keeps_no_contents() {
        let entry = Projection::metadata().entry(OBJECT).unwrap();
        assert_eq!(&*entry.json, br#"{"metadata":{"name":"n","namespace":"s","uid":"u"}}"#);
    }

    #[test]
    fn a_panicking_index_quarantines_its_object() {
        let mut projection = Projection::whole();
        projection.index(&Index::<ConfigMap>::new("broken", |_| panic!("oops")));
        let entry = projection.entry(OBJECT).unwrap();
        assert_eq!(entry.defect.get().map(|defect| &**defect), Some("panicked: oops"));
        assert_eq!(*entry.index_keys, [IndexKey::Unindexable]);
    }
}

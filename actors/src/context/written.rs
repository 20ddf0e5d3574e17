//! What a write returns.

use std::{any::TypeId, fmt, sync::Arc};

use bytes::Bytes;
use kube::Resource;
use serde::de::DeserializeOwned;

use crate::{
    cache::{Entry, Projection},
    core::{Error, Key, Result, json},
};

/// What a write left on the API server.
#[derive(Clone)]
pub struct Written {
    key: Key,
    version: String,
    changed: bool,
    object: Returned,
}

#[derive(Clone)]
enum Returned {
    Answer(Bytes),
    /// The write was skipped. `view` is the type that `entry` has been cut down to, if it may have been.
    Known {
        entry: Arc<Entry>,
        view: Option<TypeId>,
    },
}

impl Written {
    pub(super) fn answered(answer: Bytes, changed: bool) -> Self {
        let metadata = |name| json::read::<Option<String>>(&answer, ["metadata", name]);
        Self {
            key: Key::within(metadata("namespace").as_deref(), &metadata("name").unwrap_or_default()),
            version: metadata("resourceVersion").unwrap_or_default(),
            changed,
            object: Returned::Answer(answer),
        }
    }

    pub(super) fn skipped(entry: &Arc<Entry>, view: Option<TypeId>) -> Self {
        let object = Returned::Known { entry: Arc::clone(entry), view };
        Self { key: entry.key.clone(), version: entry.version.to_string(), changed: false, object }
    }

    /// The object's `resourceVersion` now. It means nothing if no such object is stored, as after a dry run of its creation.
    pub fn resource_version(&self) -> &str {
        &self.version
    }

    /// Whether the object was created or changed. After a dry run, it never was.
    pub fn changed(&self) -> bool {
        self.changed
    }

    /// The object's key, with the name that the server made from a `generateName`.
    pub fn key(&self) -> &Key {
        &self.key
    }

    /// The object as the server answered, with its defaults, UID and status. If the write was skipped, it is the
    /// object that showed it to be needless.
    ///
    /// # Errors
    ///
    /// If it does not decode as `K`, or if the write was skipped and the object is known only through another, maybe
    /// narrower type.
    pub fn object<K: Resource + DeserializeOwned + 'static>(&self) -> Result<K> {
        let text = match &self.object {
            Returned::Answer(answer) => &answer[..],
            Returned::Known { view: Some(view), .. } if *view != TypeId::of::<K>() => {
                let key = &self.key;
                return Err(Error::terminal(format!(
                    "{key} was not written, and is known only as another type"
                )));
            }
            Returned::Known { entry, .. } => &entry.json,
        };
        let undecodable = |defect| Error::msg(format!("{} does not decode: {defect}", self.key));
        let mut object: K = json::decode(text).map_err(undecodable)?;
        object.meta_mut().resource_version = Some(self.version.clone()).filter(|version| !version.is_empty());
        Ok(object)
    }
}

/// The type that entries with this projection are cut down to, if they are.
pub(super) fn view_of(projection: &Projection) -> Option<TypeId> {
    (!projection.is_whole()).then_some(projection.rust_type)
}

/// Without the object, which may be a Secret.
impl fmt::Debug for Written {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Written").field("version", &self.version).field("changed", &self.changed).finish()
    }
}

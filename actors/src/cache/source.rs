//! The stores behind one declared cache.

use std::{any::TypeId, sync::Arc};

use super::store::Store;
use crate::core::{ApiKind, Key};

/// One Rust type that a controller caches.
pub(crate) struct Source {
    pub(crate) rust_type: TypeId,
    pub(crate) kind: ApiKind,
    /// One per namespace, or one for all.
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) optional: bool,
    pub(crate) owned: bool,
}

impl Source {
    pub(crate) fn store_for(&self, key: &Key) -> Option<&Arc<Store>> {
        self.stores.iter().find(|store| store.scope.covers(key))
    }
}

//! What a store tells those who follow it.

use std::sync::Arc;

use super::Store;
use crate::{cache::entry::Entry, core::Key};

/// A change to the cached view of one object. At least one side is there.
pub(crate) struct Change<'a> {
    pub(crate) key: &'a Key,
    pub(crate) old: Option<&'a Arc<Entry>>,
    pub(crate) new: Option<&'a Arc<Entry>>,
    pub(crate) via: Via,
}

impl<'a> Change<'a> {
    /// The old side, if it has been deleted or replaced.
    pub(crate) fn departed(&self) -> Option<&'a Arc<Entry>> {
        self.old.filter(|old| self.new.is_none_or(|new| new.uid != old.uid))
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Via {
    Watch,
    /// One change may then stand for any number of writes.
    List,
}

/// Called on the watch's task, after the store has changed. It may read the store.
pub(crate) trait Listener: Send + Sync {
    fn changed(&self, store: &Store, change: &Change<'_>);
    fn availability_changed(&self, store: &Store);
    /// The server has gone back in time, so versions from before now may be used again for other contents.
    fn restored(&self) {}
}

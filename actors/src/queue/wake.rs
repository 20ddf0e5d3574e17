//! Reasons to run an object, and how they merge.

use std::{fmt, sync::Arc};

use crate::{
    cache::{Change, Entry, Via},
    core::{Key, KindId},
};

/// For diagnosis only: a reconciler that branched on it would stop being level-triggered.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Cause {
    Startup,
    Changed,
    Deleted,
    Owned,
    Mapped,
    Read,
    Trigger,
    Backend,
    Requeue,
    Retry,
    Resync,
}

impl Cause {
    pub(crate) const NAMES: [&str; 11] = [
        "startup", "changed", "deleted", "owned", "mapped", "read", "trigger", "backend", "requeue", "retry",
        "resync",
    ];
}

#[derive(Clone, Debug, Default)]
pub(crate) struct Causes {
    bits: u16,
    /// The latest other object involved: its place among the controller's sources, and its key.
    pub(crate) origin: Option<(usize, Key)>,
}

impl Causes {
    pub(crate) fn has_any(&self, causes: &[Cause]) -> bool {
        causes.iter().any(|cause| self.bits & (1 << *cause as u16) != 0)
    }

    pub(crate) fn indices(&self) -> impl Iterator<Item = usize> {
        (0..Cause::NAMES.len()).filter(|index| self.bits & (1 << index) != 0)
    }

    pub(crate) fn names(&self) -> Vec<&'static str> {
        self.indices().map(|index| Cause::NAMES[index]).collect()
    }
}

impl fmt::Display for Causes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.names().join(","))
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Priority {
    /// Start-up and resync: work that probably changes nothing.
    Backlog,
    Live,
}

/// One version of one object, as a watch event or a write's response showed it.
#[derive(Clone, Debug)]
pub(crate) struct ObservedVersion {
    pub(crate) kind: KindId,
    pub(crate) key: Key,
    pub(crate) version: u64,
    /// Seen in the cache that runs get their own object from. Another view of the kind can lag behind that.
    pub(crate) is_subject: bool,
}

/// Past this many events a wake-up stops listing them and simply stands, which bounds its size.
const MAX_OBSERVED: usize = 64;

#[derive(Clone)]
pub(crate) struct Wake {
    pub(crate) causes: Causes,
    pub(crate) priority: Priority,
    /// The events behind this wake-up, which is void if a run turns out to have known of them all. `None` if it
    /// stands regardless.
    pub(crate) observed: Option<Vec<ObservedVersion>>,
    /// The object as it was when it was deleted or replaced.
    pub(crate) departed: Option<Arc<Entry>>,
}

impl Wake {
    pub(crate) fn new(cause: Cause, priority: Priority) -> Self {
        let causes = Causes { bits: 1 << cause as u16, origin: None };
        Self { causes, priority, observed: None, departed: None }
    }

    /// A wake-up that is void if its run turns out to know of `change` already.
    pub(crate) fn for_change(cause: Cause, kind: KindId, change: &Change<'_>, is_subject: bool) -> Self {
        // A departure is never an echo, and a listed version may hide other people's changes behind ours.
        let new = change.new.filter(|_| change.via == Via::Watch && change.departed().is_none());
        let seen = |version| vec![ObservedVersion { kind, key: change.key.clone(), version, is_subject }];
        Self {
            observed: new.and_then(|new| new.version.ordinal()).map(seen),
            ..Self::new(cause, Priority::Live)
        }
    }

    pub(crate) fn merge(&mut self, later: Self) {
        self.causes.bits |= later.causes.bits;
        self.causes.origin = later.causes.origin.or(self.causes.origin.take());
        self.priority = self.priority.max(later.priority);
        self.departed = self.departed.take().or(later.departed);
        match (&mut self.observed, later.observed) {
            (Some(ours), Some(theirs)) if ours.len() + theirs.len() <= MAX_OBSERVED => ours.extend(theirs),
            _ => self.observed = None,
        }
    }

    /// Drops the events that `is_known`, and says whether there is still a reason to run.
    pub(crate) fn retain_unknown(&mut self, is_known: impl Fn(&ObservedVersion) -> bool) -> bool {
        self.observed.as_mut().is_none_or(|observed| {
            observed.retain(|seen| !is_known(seen));
            !observed.is_empty()
        })
    }
}

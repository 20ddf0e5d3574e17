//! Wake-ups from outside Kubernetes.

use std::sync::Arc;

use crate::core::{Key, Subscribers};

/// Wakes objects on news that no watch brings. Attach it with
/// [`Controller::triggered_by`](crate::Controller::triggered_by) and keep a clone.
///
/// Calls never block, and they collapse like any other change. A replica that lacks an object's Lease ignores
/// them: whoever takes the object over starts with a run anyway. One that has the Lease and is still loading its
/// caches keeps them.
#[derive(Clone, Default)]
pub struct Trigger {
    pub(crate) routers: Arc<Subscribers<Triggered>>,
}

pub(crate) enum Triggered {
    One(Key),
    All,
}

impl Trigger {
    /// A trigger that is attached to nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs the object at `key`, or [`gone`](crate::Reconciler::gone) if there is none.
    pub fn wake(&self, key: &Key) {
        self.routers.notify(&Triggered::One(key.clone()));
    }

    /// Runs every object, behind any live changes.
    pub fn wake_all(&self) {
        self.routers.notify(&Triggered::All);
    }
}

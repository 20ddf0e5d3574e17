//! Wake-ups from outside Kubernetes.

use std::sync::Arc;

use crate::{
    Key,
    kind::{Audience, Cause, Lane, Wake},
};

/// Wakes objects on news that no watch brings. Attach it with
/// [`Controller::triggered_by`](crate::Controller::triggered_by) and keep a clone.
///
/// Calls never block, and they collapse like any other change. A replica that is not running an object ignores
/// them: whoever takes the object over starts with a run anyway.
#[derive(Clone, Default)]
pub struct Trigger {
    pub(crate) audience: Arc<Audience>,
}

impl Trigger {
    /// A trigger that is attached to nothing yet.
    pub fn new() -> Self {
        Self::default()
    }

    /// Runs the object at `key`, or [`gone`](crate::Reconciler::gone) if there is none.
    pub fn wake(&self, key: &Key) {
        for wiring in self.audience.members() {
            wiring.wake([key.clone()], &Wake::new(Cause::Trigger, Lane::Live));
        }
    }

    /// Runs every object, behind any live changes.
    pub fn wake_all(&self) {
        for wiring in self.audience.members() {
            wiring.wake(wiring.everything(|_| true), &Wake::new(Cause::Trigger, Lane::Backlog));
        }
    }
}

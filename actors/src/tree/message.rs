//! What kind actors and object actors are sent.

use std::{sync::Arc, time::Duration};

use parking_lot::Mutex;
use ractor::{ActorId, ActorRef};
use tokio::sync::oneshot;
use tokio_util::task::{TaskTracker, task_tracker::TaskTrackerToken};

use super::report::{KindReport, ObjectReport};
use crate::{
    context::Environment,
    controller::Router,
    lease::Permit,
    queue::{Policy, RunResult, Start},
};

pub(super) type ActorResult<T = ()> = Result<T, ractor::ActorProcessingErr>;

pub(crate) struct Job {
    pub(super) start: Start,
    pub(super) permit: Permit,
    pub(super) running: TaskTrackerToken,
}

/// What an object actor would lose if it were given another object.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Keeps {
    Nothing,
    PrivateState,
}

pub(crate) enum Message {
    /// There is something in the inbox.
    Wake,
    /// A timer is due.
    Tick,
    /// An object actor has finished its run.
    Finished(ActorId, RunResult, Keeps),
    /// Also brings the controller's gauges up to date.
    Report(oneshot::Sender<KindReport>),
    /// Asks about the objects with this name, in one namespace or in any.
    Explain(Option<String>, String, oneshot::Sender<Vec<ObjectReport>>),
}

/// One controller, and the way to its kind actor across restarts.
pub(crate) struct KindHandle {
    pub(crate) router: Arc<Router>,
    pub(super) policy: Policy,
    pub(super) timeout: Duration,
    pub(super) pool_size: usize,
    /// Closed when the controller is being removed, and no more runs may start.
    pub(crate) runs: TaskTracker,
    pub(super) actor: Mutex<Option<ActorRef<Message>>>,
}

impl KindHandle {
    pub(crate) fn new(router: Arc<Router>, policy: Policy, timeout: Duration, pool_size: usize) -> Arc<Self> {
        Arc::new(Self {
            router,
            policy,
            timeout,
            pool_size,
            runs: TaskTracker::new(),
            actor: Mutex::default(),
        })
    }

    pub(crate) fn env(&self) -> &Environment {
        &self.router.env
    }

    /// Asks the kind actor, unless it is being restarted.
    pub(crate) async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Message) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.actor.lock().as_ref()?.cast(question(reply)).ok()?;
        answer.await.ok()
    }
}

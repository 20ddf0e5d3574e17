//! The object actor: runs the reconciler for one object at a time and keeps that object's private state.

use std::sync::{Arc, Weak};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use ractor::{Actor, ActorRef};
use tracing::{Instrument, Level};

use super::message::{ActorResult, Job, Keeps, KindHandle, Message};
use crate::{
    context::{Context, PrivateState},
    core::Result,
    queue::{ObjectState, RunResult},
};

pub(super) struct ObjectActor {
    pub(super) handle: Arc<KindHandle>,
    pub(super) parent: ActorRef<Message>,
}

#[derive(Default)]
pub(super) struct WorkerState {
    /// Identifies the object that `private` belongs to.
    state: Weak<Mutex<ObjectState>>,
    private: PrivateState,
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {0:?}")]
pub(super) struct TimedOut(std::time::Duration);

impl Actor for ObjectActor {
    type Msg = Job;
    type State = WorkerState;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> ActorResult<WorkerState> {
        Ok(WorkerState::default())
    }

    /// A panic or an error here ends this actor, and the kind actor hears of it as its supervisor.
    async fn handle(&self, myself: ActorRef<Job>, job: Job, worker: &mut WorkerState) -> ActorResult {
        // Boxed so that an idle actor does not carry room for a run.
        let result = Box::pin(self.run(job, worker)).await?;
        let keeps = if worker.private.is_empty() { Keeps::Nothing } else { Keeps::PrivateState };
        self.parent.cast(Message::Finished(myself.get_id(), result, keeps)).map_err(|_| "orphaned".into())
    }
}

impl ObjectActor {
    async fn run(&self, Job { start, permit }: Job, worker: &mut WorkerState) -> Result<RunResult, TimedOut> {
        let KindHandle { router, timeout, .. } = &*self.handle;
        if !worker.state.ptr_eq(&Arc::downgrade(&start.state)) {
            *worker = WorkerState { state: Arc::downgrade(&start.state), private: PrivateState::default() };
        }
        let span = tracing::info_span!(
            parent: None, "reconcile", controller = &*router.env.name, object = %start.key, causes = %start.causes
        );
        // Taken before the lease is checked. If the process freezes here, the log line's own time is too late.
        let logged = tracing::enabled!(Level::DEBUG).then(|| (Timestamp::now(), router.shard_of(&start.key)));
        let private = std::mem::take(&mut worker.private);
        let mut cx = Context::new(
            Arc::clone(&router.env),
            start.key,
            start.state,
            permit.clone(),
            start.priority,
            private,
        );
        let run = async {
            logged.inspect(|(began, shard)| tracing::debug!(shard, %began, "running"));
            router.runner.run(&mut cx).await
        };
        let result = tokio::select! {
            biased;
            result = permit.fence(run.instrument(span)) => result,
            () = async { tokio::time::sleep(*timeout).await } => return Err(TimedOut(*timeout)),
        };
        if result.is_none() {
            tracing::warn!(
                controller = &*router.env.name, object = %cx.key(),
                "a run was cut off, because this replica is stopping or has lost the Lease; its work may be half done"
            );
        }
        worker.private = cx.into_state();
        Ok(result.unwrap_or(RunResult::Dismissed))
    }
}

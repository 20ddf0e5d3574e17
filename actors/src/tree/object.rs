//! The object actor: runs the reconciler for one object at a time and keeps that object's private state.

use std::{
    panic::{AssertUnwindSafe, resume_unwind},
    sync::{Arc, Weak},
    time::Duration,
};

use futures::FutureExt;
use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use ractor::{Actor, ActorRef};
use tracing::{Instrument, Level, Span, field::Empty};

use super::message::{ActorResult, Job, Keeps, KindHandle, Message};
use crate::{
    context::{Context, Outcome, PrivateState},
    core::{Error, Result, panic_message},
    queue::{ObjectState, RunResult},
};

/// For telling the object of a panic or a timeout.
const REPORT_TIMEOUT: Duration = Duration::from_secs(10);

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
pub(super) struct TimedOut(Duration);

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
    async fn run(&self, job: Job, worker: &mut WorkerState) -> Result<RunResult, TimedOut> {
        let Job { start, permit, running: _running } = job;
        let KindHandle { router, timeout, .. } = &*self.handle;
        if !worker.state.ptr_eq(&Arc::downgrade(&start.state)) {
            *worker = WorkerState { state: Arc::downgrade(&start.state), private: PrivateState::default() };
        }
        let span = tracing::info_span!(
            parent: None, "reconcile", controller = &*router.env.name, object = %start.key, causes = %start.causes,
            otel.status_code = Empty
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
        cx.failures = start.failures;
        let run = async {
            logged.inspect(|(began, shard)| tracing::debug!(shard, %began, "running"));
            router.runner.run(&mut cx).await
        };
        let ended = tokio::select! {
            biased;
            ended = AssertUnwindSafe(permit.fence(run.instrument(span.clone()))).catch_unwind() => Some(ended),
            () = async { tokio::time::sleep(*timeout).await } => None,
        };
        let result = match ended {
            Some(Ok(result)) => result,
            Some(Err(panic)) => {
                report_death(&cx, panic_message(&*panic), span).await;
                resume_unwind(panic)
            }
            None => {
                report_death(&cx, TimedOut(*timeout).to_string(), span).await;
                return Err(TimedOut(*timeout));
            }
        };
        if let Some(RunResult::Failed(_)) = result {
            span.record("otel.status_code", "error");
        }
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

/// Tells the object why its run is about to end this actor. If that fails, the retry tells it.
async fn report_death(cx: &Context, why: String, span: Span) {
    span.record("otel.status_code", "error");
    let error = Error::msg(why);
    let report = cx.permit.fence(cx.report(Outcome::Failed(&error))).instrument(span);
    let _ = tokio::time::timeout(REPORT_TIMEOUT, report).await;
}

//! The object actor: runs the reconciler for one object at a time and keeps that object's private state.

use std::{
    future::poll_fn,
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
};

use k8s_openapi::jiff::Timestamp;
use parking_lot::Mutex;
use ractor::{Actor, ActorProcessingErr, ActorRef};
use tracing::{Instrument, Level};

use super::{Ledger, Message, Outcome, Start, Wiring};
use crate::{Context, context::PrivateState, lease::Permit};

pub(crate) struct Job {
    pub(super) start: Start,
    pub(super) permit: Permit,
}

pub(super) struct ObjectActor {
    pub(super) wiring: Arc<Wiring>,
    pub(super) parent: ActorRef<Message>,
}

#[derive(Default)]
pub(super) struct Tenancy {
    /// Identifies the object that `state` belongs to.
    ledger: Weak<Mutex<Ledger>>,
    state: PrivateState,
}

#[derive(Debug, thiserror::Error)]
#[error("timed out after {0:?}")]
pub(super) struct TimedOut(std::time::Duration);

impl Actor for ObjectActor {
    type Msg = Job;
    type State = Tenancy;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Job>, (): ()) -> Result<Tenancy, ActorProcessingErr> {
        Ok(Tenancy::default())
    }

    /// A panic or an error here ends this actor, and the kind actor hears of it as its supervisor.
    async fn handle(
        &self,
        myself: ActorRef<Job>,
        job: Job,
        tenancy: &mut Tenancy,
    ) -> Result<(), ActorProcessingErr> {
        // Boxed so that an idle actor does not carry room for a run.
        let outcome = Box::pin(self.run(job, tenancy)).await?;
        self.parent
            .cast(Message::Finished { actor: myself.get_id(), outcome, has_state: !tenancy.state.is_empty() })
            .map_err(|_| "orphaned".into())
    }
}

impl ObjectActor {
    async fn run(&self, Job { start, permit }: Job, tenancy: &mut Tenancy) -> Result<Outcome, TimedOut> {
        let wiring = &self.wiring;
        if !tenancy.ledger.ptr_eq(&Arc::downgrade(&start.ledger)) {
            *tenancy = Tenancy { ledger: Arc::downgrade(&start.ledger), state: PrivateState::default() };
        }
        let span = tracing::info_span!(
            parent: None, "reconcile", controller = &*wiring.name, object = %start.key, causes = %start.causes
        );
        // Read before the lease is checked. The log's own time is later, by a whole freeze if one comes between.
        let logged = tracing::enabled!(Level::DEBUG).then(|| (Timestamp::now(), wiring.shard_of(&start.key)));
        let state = std::mem::take(&mut tenancy.state);
        let mut cx = Context::new(Arc::clone(wiring), start.key, start.ledger, permit.clone(), state);
        let outcome = {
            let run = async {
                logged.inspect(|(began, shard)| tracing::debug!(shard, %began, "running"));
                wiring.runner.run(&mut cx).await
            };
            let mut run = pin!(run.instrument(span));
            // The lease is checked before every step of the run, not by a timer: a process that was frozen past
            // its deadline must not take even one more.
            let fenced = poll_fn(|task| {
                if permit.holds() { run.as_mut().poll(task) } else { Poll::Ready(Outcome::Dismissed) }
            });
            tokio::select! {
                biased;
                outcome = fenced => outcome,
                () = permit.ended() => Outcome::Dismissed,
                () = tokio::time::sleep(wiring.timeout) => return Err(TimedOut(wiring.timeout)),
            }
        };
        tenancy.state = cx.into_state();
        Ok(outcome)
    }
}

//! The kind actor: feeds the scheduler and supervises the object actors. It never awaits I/O.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};
use tokio::sync::oneshot;
use tokio_util::task::AbortOnDropHandle;

use super::{
    Cause, KindReport, Lane, Ledger, ObjectReport, Outcome, Phase, Scheduler, Start, Subscriptions, Wake,
    Wiring,
    meters::Meters,
    object::{Job, ObjectActor, TimedOut},
    report::RunReport,
    residents::Residents,
    wiring::Inbox,
};
use crate::{Error, Key, error::Severity, lease::Grant};

/// An object that has changed during this many runs in a row is probably waking itself.
const RESTLESS_RUNS: u32 = 50;
pub(crate) const CATCHING_UP: &str = "catching up";

pub(crate) enum Message {
    /// There is something in the inbox.
    Wake,
    /// A timer is due.
    Tick,
    Finished {
        actor: ActorId,
        outcome: Outcome,
        has_state: bool,
    },
    /// Also brings the controller's gauges up to date.
    Report(oneshot::Sender<KindReport>),
    Explain {
        namespace: Option<String>,
        name: String,
        reply: oneshot::Sender<Vec<ObjectReport>>,
    },
}

impl Wiring {
    /// Asks the kind actor, unless it is being restarted.
    pub(crate) async fn ask<T>(&self, question: impl FnOnce(oneshot::Sender<T>) -> Message) -> Option<T> {
        let (reply, answer) = oneshot::channel();
        self.inbox.lock().actor.as_ref()?.cast(question(reply)).ok()?;
        answer.await.ok()
    }
}

pub(crate) struct KindActor;

pub(crate) struct Kind {
    wiring: Arc<Wiring>,
    myself: ActorRef<Message>,
    scheduler: Scheduler,
    residents: Residents,
    /// By shard: the leases under which objects have been queued.
    grants: Vec<Option<Arc<Grant>>>,
    /// Whether a lease has been won whose runs wait for the caches.
    catching_up: bool,
    parked: Option<String>,
    alarm: Option<(Instant, AbortOnDropHandle<()>)>,
    meters: Meters,
    runs: u64,
}

impl Actor for KindActor {
    type Msg = Message;
    type State = Kind;
    type Arguments = Arc<Wiring>;

    async fn pre_start(
        &self,
        myself: ActorRef<Message>,
        wiring: Arc<Wiring>,
    ) -> Result<Kind, ActorProcessingErr> {
        // After a restart everything is rebuilt from the caches.
        *wiring.subscriptions.lock() = Subscriptions::default();
        *wiring.inbox.lock() = Inbox { actor: Some(myself.clone()), ..Inbox::default() };
        wiring.review();
        Ok(Kind {
            scheduler: Scheduler::new(wiring.policy, fastrand::Rng::new()),
            residents: Residents::new(wiring.residents),
            grants: Vec::new(),
            catching_up: false,
            parked: wiring.parked(),
            alarm: None,
            meters: Meters::new(&wiring.name, wiring.policy.concurrency),
            runs: 0,
            wiring,
            myself,
        })
    }

    async fn handle(
        &self,
        _: ActorRef<Message>,
        message: Message,
        kind: &mut Kind,
    ) -> Result<(), ActorProcessingErr> {
        match message {
            Message::Wake => kind.take_inbox(),
            Message::Tick => kind.alarm = None,
            Message::Finished { actor, outcome, has_state } => {
                if let Some(key) = kind.residents.set_idle(actor, has_state) {
                    kind.finish(&key, &outcome);
                }
            }
            Message::Report(reply) => drop(reply.send(kind.report())),
            Message::Explain { namespace, name, reply } => {
                drop(reply.send(kind.explain(namespace.as_deref(), &name)))
            }
        }
        kind.dispatch().await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Message>,
        event: SupervisionEvent,
        kind: &mut Kind,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, error) = match event {
            SupervisionEvent::ActorFailed(actor, error) if error.is::<TimedOut>() => {
                kind.meters.timeouts.increment(1);
                (actor, Error::msg(error))
            }
            SupervisionEvent::ActorFailed(actor, panic) => {
                kind.meters.panics.increment(1);
                (actor, Error::msg(format!("panicked: {panic}")))
            }
            SupervisionEvent::ActorTerminated(actor, ..) => (actor, Error::msg("its actor was stopped")),
            _ => return Ok(()),
        };
        if let Some(key) = kind.residents.set_idle(actor.get_id(), false) {
            kind.residents.remove(&key);
            kind.finish(&key, &Outcome::Failed(error));
        }
        kind.dispatch().await
    }
}

impl Kind {
    fn take_inbox(&mut self) {
        let (wakes, review) = {
            let mut inbox = self.wiring.inbox.lock();
            inbox.signalled = false;
            (std::mem::take(&mut inbox.wakes), std::mem::take(&mut inbox.review))
        };
        if review {
            self.review();
        }
        let now = Instant::now();
        for (key, wake) in wakes {
            if self.grant(&key).is_some() && self.wiring.primary().store_for(&key).is_some() {
                self.scheduler.wake(key, wake, now);
            }
        }
    }

    fn grant(&self, key: &Key) -> Option<&Arc<Grant>> {
        self.grants.get(self.wiring.shard_of(key))?.as_ref()
    }

    /// Catches up with the caches' availability and with the leases.
    fn review(&mut self) {
        let wiring = Arc::clone(&self.wiring);
        let was_parked = std::mem::replace(&mut self.parked, wiring.parked());
        self.meters.parked.set(u8::from(self.parked.is_some()));
        match (&was_parked, &self.parked) {
            (Some(_), None) => tracing::info!(controller = &*wiring.name, "caches are synced"),
            (None, Some(reason)) => tracing::warn!(controller = &*wiring.name, "parked: {reason}"),
            _ => {}
        }
        if self.parked.is_some() {
            return;
        }
        let (before, mut grants) = (std::mem::take(&mut self.grants), wiring.shards.grants());
        let address =
            |grants: &[Option<Arc<Grant>>], shard: usize| grants.get(shard)?.as_ref().map(Arc::as_ptr);
        grants.truncate(if wiring.sharded { usize::MAX } else { 1 });
        self.catching_up = false;
        for (shard, grant) in grants.iter_mut().enumerate() {
            let is_early = |grant: &mut Arc<Grant>| {
                address(&before, shard) != Some(Arc::as_ptr(grant))
                    && grant.handover.as_ref().is_some_and(|handover| !handover.demand(wiring.stores()))
            };
            self.catching_up |= grant.take_if(is_early).is_some();
        }
        self.grants = grants;
        let changed: Vec<bool> = (0..self.grants.len())
            .map(|shard| address(&before, shard) != address(&self.grants, shard))
            .collect();
        if !changed.contains(&true) {
            return;
        }
        for (key, ledger) in self.scheduler.forget(|key| changed[wiring.shard_of(key)]) {
            self.retire(&key, ledger);
        }
        let active = self.is_active();
        wiring.routing.store(active, Ordering::SeqCst);
        if active {
            let is_gained = |key: &Key| changed[wiring.shard_of(key)] && self.grant(key).is_some();
            let now = Instant::now();
            for key in wiring.everything(|key| is_gained(key) && wiring.primary().store_for(key).is_some()) {
                self.scheduler.wake(key, Wake::new(Cause::Startup, Lane::Backlog), now);
            }
        }
    }

    fn is_active(&self) -> bool {
        self.grants.iter().any(Option::is_some)
    }

    /// Starts as many runs as there is room for, and sets the alarm.
    async fn dispatch(&mut self) -> Result<(), ActorProcessingErr> {
        let now = Instant::now();
        for (key, ledger) in self.scheduler.tick(now) {
            self.retire(&key, ledger);
        }
        while self.parked.is_none()
            && let Some(start) = self.scheduler.start(now)
        {
            self.launch(start).await?;
        }
        if let Some(due) = self.scheduler.next_timer()
            && self.alarm.as_ref().is_none_or(|(set_for, _)| due < *set_for)
        {
            let myself = self.myself.clone();
            let alarm = tokio::spawn(async move {
                tokio::time::sleep_until(due.into()).await;
                let _ = myself.cast(Message::Tick);
            });
            self.alarm = Some((due, AbortOnDropHandle::new(alarm)));
        }
        Ok(())
    }

    async fn launch(&mut self, start: Start) -> Result<(), ActorProcessingErr> {
        let key = start.key.clone();
        let Some(permit) = self.grant(&key).and_then(Grant::permit) else {
            // The lease is on its way out. Whoever holds it next starts with every object.
            let finish = self.scheduler.finish(&key, &Outcome::Dismissed, Instant::now());
            finish.and_then(|finish| finish.retired).into_iter().for_each(|ledger| self.retire(&key, ledger));
            return Ok(());
        };
        let actor = match self.residents.take_for(&key) {
            Some(actor) => actor,
            None => {
                let actor = ObjectActor { wiring: Arc::clone(&self.wiring), parent: self.myself.clone() };
                Actor::spawn_linked(None, actor, (), self.myself.get_cell()).await?.0
            }
        };
        self.runs += 1;
        self.meters.started(&start);
        if actor.cast(Job { start, permit }).is_ok() {
            self.residents.set_busy(key, actor);
        } else {
            self.finish(&key, &Outcome::Failed(Error::new(Severity::Quiet, "its actor had stopped")));
        }
        Ok(())
    }

    fn finish(&mut self, key: &Key, outcome: &Outcome) {
        let Some(finish) = self.scheduler.finish(key, outcome, Instant::now()) else { return };
        self.meters.finished(outcome, finish.ran_for);
        let controller = &*self.wiring.name;
        if let Outcome::Failed(error) = outcome {
            match error.severity {
                Severity::Quiet => tracing::debug!(controller, object = %key, "will run again: {error}"),
                Severity::Retry => tracing::error!(controller, object = %key, "failed, will retry: {error}"),
                Severity::Terminal => {
                    tracing::error!(controller, object = %key, "failed, will not retry: {error}")
                }
            }
        }
        if finish.restless == RESTLESS_RUNS {
            tracing::warn!(
                controller, object = %key,
                "changed during each of its last {RESTLESS_RUNS} runs; is it written past the Context, or fought over?"
            );
        }
        if let Some(ledger) = finish.retired {
            self.retire(key, ledger);
        }
    }

    fn retire(&mut self, key: &Key, ledger: Ledger) {
        self.wiring.subscriptions.lock().remove(ledger.into_topics(), key);
        if let Some(actor) = self.residents.remove(key) {
            actor.stop(None);
        }
    }

    fn report(&mut self) -> KindReport {
        self.take_inbox();
        let running_for = |key: &Key| match self.scheduler.slots().get(key)?.phase {
            Phase::Running { since, .. } => {
                Some(RunReport { object: key.to_string(), seconds: since.elapsed().as_secs_f64() })
            }
            _ => None,
        };
        let mut running: Vec<RunReport> = self.residents.busy().filter_map(running_for).collect();
        running.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.meters.sample(&self.scheduler, self.residents.len(), &running);
        KindReport {
            name: self.wiring.name.to_string(),
            kind: self.wiring.primary().kind.kind.clone(),
            state: match &self.parked {
                Some(reason) => format!("parked: {reason}"),
                None if self.catching_up => CATCHING_UP.into(),
                None if self.is_active() => "running".into(),
                None => "standby".into(),
            },
            objects: self.scheduler.slots().len(),
            actors: self.residents.len(),
            queued: self.scheduler.queued(Lane::Live) + self.scheduler.queued(Lane::Backlog),
            runs: self.runs,
            running,
        }
    }

    fn explain(&self, namespace: Option<&str>, name: &str) -> Vec<ObjectReport> {
        let slots = self.scheduler.slots().iter();
        let named = slots
            .filter(|(key, _)| key.name() == name && (namespace.is_none() || key.namespace() == namespace));
        named
            .map(|(key, slot)| ObjectReport::new(&self.wiring, key, slot, self.residents.contains(key)))
            .collect()
    }
}

//! The kind actor: feeds the scheduler and supervises the object actors. It never awaits I/O.
//!
//! Each message changes the scheduler: `Wake` brings the inbox's wake-ups, `Finished` or an object actor's death a
//! run's result, and `Tick` only the time. Then `dispatch` starts whatever can run.

use std::{
    sync::{Arc, atomic::Ordering},
    time::Instant,
};

use ractor::{Actor, ActorRef, SupervisionEvent};
use tokio_util::task::AbortOnDropHandle;

use super::{
    message::{ActorResult, Job, Keeps, KindHandle, Message},
    meters::Meters,
    object::{ObjectActor, TimedOut},
    pool::Pool,
    report::{KindReport, ObjectReport, RunReport},
};
use crate::{
    client::{EventType, PendingEvent},
    core::{Error, Key, KeyMap, PERSISTENT_FAILURES, Severity},
    lease::Term,
    queue::{Cause, ObjectState, Phase, Requests, RunResult, Scheduler, Start, Wake},
};

/// An object that has changed during this many runs in a row is probably waking itself.
const HOT_LOOP_RUNS: u32 = 50;
pub(crate) const CATCHING_UP: &str = "catching up";

pub(crate) struct KindActor;

pub(crate) struct Kind {
    handle: Arc<KindHandle>,
    myself: ActorRef<Message>,
    scheduler: Scheduler,
    pool: Pool,
    /// By shard: the lease term under which its objects run.
    terms: Vec<Option<Arc<Term>>>,
    /// Whether a Lease has been won, and its runs wait for the caches to catch up.
    catching_up: bool,
    /// Why no run may start: a cache that the controller needs is unavailable.
    parked: Option<String>,
    /// Triggers that came between winning a Lease and the first run under it.
    early_triggers: KeyMap<Wake>,
    /// Sends a `Tick` when the scheduler's next timer is due.
    alarm: Option<(Instant, AbortOnDropHandle<()>)>,
    /// Looks for objects that left the cache with the finalizer.
    finalizer_search: Option<AbortOnDropHandle<()>>,
    meters: Meters,
    runs: u64,
}

impl Actor for KindActor {
    type Msg = Message;
    type State = Kind;
    type Arguments = Arc<KindHandle>;

    async fn pre_start(&self, myself: ActorRef<Message>, handle: Arc<KindHandle>) -> ActorResult<Kind> {
        let (env, actor) = (handle.env(), myself.clone());
        *handle.actor.lock() = Some(myself.clone());
        env.inbox.reset(move || drop(actor.cast(Message::Wake)));
        Ok(Kind {
            scheduler: Scheduler::new(handle.policy, fastrand::Rng::new()),
            pool: Pool::new(handle.pool_size),
            terms: Vec::new(),
            catching_up: false,
            parked: env.parked(),
            early_triggers: KeyMap::default(),
            alarm: None,
            finalizer_search: None,
            meters: env.rest.registry.with(|| Meters::new(&env.name, handle.policy.concurrency)),
            runs: 0,
            handle,
            myself,
        })
    }

    async fn handle(&self, _: ActorRef<Message>, message: Message, kind: &mut Kind) -> ActorResult {
        match message {
            Message::Wake => kind.take_inbox(),
            Message::Tick => kind.alarm = None,
            Message::Finished(actor, result, keeps) => {
                if let Some(key) = kind.pool.set_idle(actor, keeps) {
                    kind.finish(&key, result);
                }
            }
            Message::Report(reply) => drop(reply.send(kind.report())),
            Message::Explain(namespace, name, reply) => drop(reply.send(kind.explain(namespace, &name))),
        }
        kind.dispatch().await
    }

    async fn handle_supervisor_evt(
        &self,
        _: ActorRef<Message>,
        event: SupervisionEvent,
        kind: &mut Kind,
    ) -> ActorResult {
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
        if let Some(key) = kind.pool.set_idle(actor.get_id(), Keeps::Nothing) {
            kind.pool.remove(&key);
            kind.finish(&key, RunResult::Failed(error));
        }
        kind.dispatch().await
    }
}

fn is_same_term(one: &Option<Arc<Term>>, other: &Option<Arc<Term>>) -> bool {
    one.as_ref().map(Arc::as_ptr) == other.as_ref().map(Arc::as_ptr)
}

impl Kind {
    /// Looks at the caches and Leases again if either has changed, and then hands the wake-ups to the scheduler.
    fn take_inbox(&mut self) {
        let (Requests { review, resync }, now) = (self.handle.env().inbox.take_requests(), Instant::now());
        if review {
            self.review_caches();
            if self.parked.is_none() {
                self.review_terms();
            }
        }
        if resync {
            self.scheduler.resync(now);
        }
        // Only a review can have opened the term that these wait for.
        let early = if review { std::mem::take(&mut self.early_triggers) } else { KeyMap::default() };
        let singleton = self.handle.env().singleton();
        for (key, wake) in early.into_iter().chain(self.handle.env().inbox.take_wakes()) {
            // A singleton has one key, whichever a mapper or a trigger names.
            let key = singleton.clone().unwrap_or(key);
            if self.is_ours(&key) {
                self.scheduler.wake(key, wake, now);
            } else if wake.causes.has_any(&[Cause::Trigger]) && self.handle.router.has_lease_for(&key) {
                match self.early_triggers.get_mut(&key) {
                    Some(earlier) => earlier.merge(wake),
                    None => drop(self.early_triggers.insert(key, wake)),
                }
            }
        }
    }

    fn term(&self, key: &Key) -> Option<&Arc<Term>> {
        self.terms.get(self.handle.router.shard_of(key))?.as_ref()
    }

    fn is_ours(&self, key: &Key) -> bool {
        self.term(key).is_some() && self.handle.env().covers(key)
    }

    /// Parks the controller while a cache that it needs is unavailable, and forgets the namespaces that have left.
    fn review_caches(&mut self) {
        let env = self.handle.env();
        let was_parked = std::mem::replace(&mut self.parked, env.parked());
        self.meters.parked.set(u8::from(self.parked.is_some()));
        match (&was_parked, &self.parked) {
            (Some(_), None) => tracing::info!(controller = &*env.name, "caches are synced"),
            (None, Some(reason)) => tracing::warn!(controller = &*env.name, "parked: {reason}"),
            _ => {}
        }
        let env = Arc::clone(&self.handle.router.env);
        if env.primary().follows_namespaces() {
            for (key, state) in self.scheduler.forget(|key| !env.covers(key)) {
                self.retire(&key, state);
            }
        }
    }

    /// Forgets the objects of shards that were lost, and wakes those of shards that were won.
    fn review_terms(&mut self) {
        let router = Arc::clone(&self.handle.router);
        let mut held = router.shards.terms();
        if !router.sharded {
            held.truncate(1);
        }
        self.terms.resize(held.len(), None);
        self.catching_up = false;
        let mut changed = Vec::new();
        for (old, mut new) in self.terms.iter_mut().zip(held) {
            // A new term counts only once the caches have all that its last holder saw.
            if !is_same_term(old, &new)
                && let Some(handover) = new.as_ref().and_then(|term| term.handover.as_ref())
            {
                // This may start a list.
                let has_caught_up = handover.demand(Vec::from_iter(router.env.stores()).iter());
                if !has_caught_up {
                    self.catching_up = true;
                    new = None;
                }
            }
            changed.push(!is_same_term(old, &new));
            *old = new;
        }
        if !changed.contains(&true) {
            return;
        }
        let has_changed = |key: &Key| changed[router.shard_of(key)];
        for (key, state) in self.scheduler.forget(has_changed) {
            self.retire(&key, state);
        }
        // The inbox opens before the caches are read, so that no change can fall between the two.
        router.env.inbox.is_open.store(self.is_active(), Ordering::SeqCst);
        if self.is_active() {
            let is_won = changed.iter().zip(&self.terms).map(|(changed, term)| *changed && term.is_some());
            router.start_shards(is_won.collect());
            let search = tokio::spawn(Arc::clone(&router.env).wake_held_outside_cache());
            self.finalizer_search = Some(AbortOnDropHandle::new(search));
        }
    }

    fn is_active(&self) -> bool {
        self.terms.iter().any(Option::is_some)
    }

    /// Starts as many runs as there is room for, and sets the alarm.
    async fn dispatch(&mut self) -> ActorResult {
        let now = Instant::now();
        for (key, state) in self.scheduler.tick(now) {
            self.retire(&key, state);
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

    async fn launch(&mut self, start: Start) -> ActorResult {
        let key = start.key.clone();
        // The token comes first, so that a removal either waits for it or has already closed the tracker.
        let running = self.handle.runs.token();
        let Some(permit) = self.term(&key).and_then(Term::permit).filter(|_| !self.handle.runs.is_closed())
        else {
            // The term or the controller is ending. Whoever comes next starts with every object.
            let finish = self.scheduler.finish(&key, &RunResult::Dismissed, Instant::now());
            if let Some(state) = finish.and_then(|finish| finish.retired) {
                self.retire(&key, state);
            }
            return Ok(());
        };
        let actor = match self.pool.take_for(&key) {
            Some(actor) => actor,
            None => {
                let actor = ObjectActor { handle: Arc::clone(&self.handle), parent: self.myself.clone() };
                Actor::spawn_linked(None, actor, (), self.myself.get_cell()).await?.0
            }
        };
        self.runs += 1;
        self.meters.started(&start);
        if actor.cast(Job { start, permit, running }).is_ok() {
            self.pool.set_busy(key, actor);
        } else {
            self.finish(&key, RunResult::Failed(Error::new(Severity::Quiet, "its actor had stopped")));
        }
        Ok(())
    }

    fn finish(&mut self, key: &Key, mut result: RunResult) {
        if let RunResult::Failed(error) = &mut result {
            self.escalate(key, error);
        }
        let Some(finish) = self.scheduler.finish(key, &result, Instant::now()) else { return };
        self.meters.finished(&result, finish.ran_for);
        let controller = &*self.handle.env().name;
        if let RunResult::Failed(error) = result {
            match error.severity {
                Severity::Quiet | Severity::Reported => {
                    tracing::debug!(controller, object = %key, "will run again: {error}")
                }
                Severity::Retry => tracing::error!(controller, object = %key, "failed, will retry: {error}"),
                Severity::Terminal => {
                    tracing::error!(controller, object = %key, "failed, will not retry: {error}")
                }
            }
        }
        if finish.hot_loops == HOT_LOOP_RUNS {
            tracing::warn!(
                controller, object = %key,
                "changed during each of its last {HOT_LOOP_RUNS} runs; is it written past the Context, or fought over?"
            );
        }
        if let Some(state) = finish.retired {
            self.retire(key, state);
        }
    }

    /// Makes a failure that goes on show in the log, the error count and an Event on the object, which is
    /// repeated at each multiple of [`PERSISTENT_FAILURES`].
    ///
    /// It raises the error's severity, so it comes before the scheduler has counted this failure.
    fn escalate(&self, key: &Key, error: &mut Error) {
        let failures = self.scheduler.slots().get(key).map_or(0, |slot| slot.failures).saturating_add(1);
        if error.severity == Severity::Quiet && failures >= PERSISTENT_FAILURES {
            error.severity = Severity::Retry;
        }
        let env = self.handle.env();
        if error.severity == Severity::Retry
            && failures.is_multiple_of(PERSISTENT_FAILURES)
            && !env.rest.is_cut_off()
            && let Some(object) = env.primary().store_for(key).and_then(|store| store.get(key))
            && let Some(permit) = self.term(key).and_then(Term::permit)
        {
            let (regarding, note) = (object.reference(&env.primary().kind), error.to_string());
            let event = PendingEvent::new(&env.name, regarding, EventType::Warning, "ReconcileFailed", &note);
            env.recorder.record(event, permit.until_lost());
        }
    }

    /// Drops the subscriptions and the actor of an object that the scheduler has forgotten.
    fn retire(&mut self, key: &Key, state: ObjectState) {
        self.handle.env().inbox.subscriptions.lock().remove(state.into_topics(), key);
        if let Some(actor) = self.pool.remove(key) {
            actor.stop(None);
        }
    }

    fn report(&mut self) -> KindReport {
        // So that the counts include wake-ups whose message is behind this question.
        self.take_inbox();
        let running_for = |key: &Key| match self.scheduler.slots().get(key)?.phase {
            Phase::Running { since, .. } => {
                Some(RunReport { object: key.to_string(), seconds: since.elapsed().as_secs_f64() })
            }
            _ => None,
        };
        let mut running: Vec<RunReport> = self.pool.busy().filter_map(running_for).collect();
        running.sort_by(|a, b| b.seconds.total_cmp(&a.seconds));
        self.meters.sample(&self.scheduler, self.pool.len(), &running);
        KindReport {
            name: self.handle.env().name.to_string(),
            kind: self.handle.env().primary().kind.kind.clone(),
            state: match &self.parked {
                Some(reason) => format!("parked: {reason}"),
                None if self.catching_up => CATCHING_UP.into(),
                None if self.is_active() => "running".into(),
                None => "standby".into(),
            },
            objects: self.scheduler.slots().len(),
            actors: self.pool.len(),
            queued: self.scheduler.waiting(),
            runs: self.runs,
            running,
        }
    }

    fn explain(&self, namespace: Option<String>, name: &str) -> Vec<ObjectReport> {
        let is_in = |key: &Key| namespace.is_none() || key.namespace() == namespace.as_deref();
        let named = self.scheduler.slots().iter().filter(|(key, _)| key.name() == name && is_in(key));
        named
            .map(|(key, slot)| ObjectReport::new(self.handle.env(), key, slot, self.pool.contains(key)))
            .collect()
    }
}

//! Decides which object runs next. A plain state machine: wake-ups, results and the time go in, starts come out.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{
    state::ObjectState,
    wake::{Cause, Causes, Priority, Wake},
};
use crate::core::{Backoff, Error, Key, KeyMap, Pacer, Rate};

/// While both priorities have work, the backlog gets one start in this many.
pub(crate) const BACKLOG_SHARE: u32 = 4;
/// With this concurrency or more, backlog work never takes the last worker, so a live change starts at once.
const SPARE_SLOT_FROM: usize = 8;
/// Longer delays are cut to this, so that adding one to the clock cannot overflow.
pub(crate) const LONGEST_DELAY: Duration = Duration::from_hours(24 * 365);

/// A wait of at least the first may end up to the second late, so that many such timers share one wake-up of the threads.
const COARSE_TIMERS: (Duration, Duration) = (Duration::from_secs(2), Duration::from_millis(20));

/// How long a dismissed object is remembered if its last run wrote, so that the echoes do not bring it back.
const ECHO_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) concurrency: usize,
    pub(crate) backoff: Backoff,
    pub(crate) resync: Duration,
    pub(crate) debounce: Duration,
    pub(crate) rate: Rate,
}

impl Policy {
    /// When a wake-up that first came at `since` may be queued.
    fn debounced(&self, causes: &Causes, since: Instant, state: &ObjectState) -> Instant {
        let earliest = (since + self.debounce.min(LONGEST_DELAY)).max(state.paused_until.unwrap_or(since));
        if causes.has_any(&[Cause::Startup, Cause::Requeue, Cause::Retry, Cause::Resync]) {
            since
        } else if causes.has_any(&[Cause::Changed, Cause::Deleted]) {
            earliest
        } else {
            state.debounced_until.map_or(earliest, |until| until.max(earliest))
        }
    }
}

/// When to run again if nothing changes. Each run's answer replaces the one before.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Next {
    /// Not until the next resync.
    Idle,
    /// After this long. A wait of two seconds or more may be 20 ms longer.
    After(Duration),
    /// As soon as it is this object's turn. A run's own writes do not wake it, so ask when there is a next step.
    Again,
}

pub(crate) enum RunResult {
    Done(Next),
    /// The object is gone, or none of this replica's business.
    Dismissed,
    Failed(Error),
}

#[derive(Default)]
pub(crate) enum Phase {
    #[default]
    Idle,
    /// The wake-up waits for the object's timer, and collects later ones.
    Debouncing { wake: Wake, since: Instant },
    /// `ticket` tells this object's current queue entry from one that a promotion left behind.
    Queued { wake: Wake, since: Instant, ticket: u64 },
    /// `next` collects the wake-ups that arrive meanwhile.
    Running { since: Instant, priority: Priority, next: Option<Wake> },
}

#[derive(Default)]
pub(crate) struct Slot {
    pub(crate) phase: Phase,
    pub(crate) state: Arc<Mutex<ObjectState>>,
    pub(crate) timer: Option<Timer>,
    pub(crate) failures: u32,
    /// Backoffs waited out since the last success. Counting failures instead would let a burst of changes during
    /// a short outage earn the longest wait.
    retries: u8,
    pub(crate) last_start: Option<(Instant, Causes)>,
    pub(crate) last_error: Option<Box<str>>,
    /// Runs in a row after which the object's own change was already waiting.
    pub(crate) hot_loops: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub(crate) due: Instant,
    pub(crate) action: Action,
    priority: Priority,
}

/// What a timer does when it is due.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Action {
    Wake(Cause),
    EndDebounce,
    Forget,
}

pub(crate) struct Start {
    pub(crate) key: Key,
    pub(crate) state: Arc<Mutex<ObjectState>>,
    pub(crate) causes: Causes,
    pub(crate) priority: Priority,
    pub(crate) waited: Duration,
    /// How many runs in a row have failed before this one.
    pub(crate) failures: u32,
}

pub(crate) struct Finish {
    pub(crate) ran_for: Duration,
    pub(crate) hot_loops: u32,
    /// Handed back when the object was forgotten, so that its subscriptions can be dropped.
    pub(crate) retired: Option<ObjectState>,
}

pub(crate) struct Scheduler {
    policy: Policy,
    random: fastrand::Rng,
    slots: KeyMap<Slot>,
    /// These two are indexed by [`Priority`].
    queues: [VecDeque<(Key, u64)>; 2],
    queued: [usize; 2],
    timers: BTreeSet<(Instant, Key)>,
    tickets: u64,
    running: usize,
    debouncing: usize,
    starts_since_backlog: u32,
    pacer: Pacer,
    /// When the rate limit lets the next run start, if one is waiting for that.
    next_turn: Option<Instant>,
    /// When the latest long requeue is due. The next joins it if it can.
    coarse_due: Option<Instant>,
}

impl Scheduler {
    pub(crate) fn new(policy: Policy, random: fastrand::Rng) -> Self {
        Self {
            policy,
            random,
            slots: KeyMap::default(),
            queues: Default::default(),
            queued: [0; 2],
            timers: BTreeSet::new(),
            tickets: 0,
            running: 0,
            debouncing: 0,
            starts_since_backlog: 0,
            pacer: Pacer::new(policy.rate),
            next_turn: None,
            coarse_due: None,
        }
    }

    pub(crate) fn wake(&mut self, key: Key, mut wake: Wake, now: Instant) {
        let slot = self.slots.entry(key.clone()).or_default();
        let mut state = slot.state.lock();
        if !wake.retain_unknown(|seen| state.knows(&key, seen)) {
            return;
        }
        if let Some(departed) = wake.departed.take() {
            state.departed.get_or_insert(departed);
            slot.failures = 0;
            slot.retries = 0;
        }
        let (wake, since) = match &mut slot.phase {
            Phase::Running { next: next @ None, .. } => return *next = Some(wake),
            Phase::Running { next: Some(next), .. } => {
                // Drop the events that are known by now, or the run's own writes would fill the list.
                next.retain_unknown(|seen| state.knows(&key, seen));
                return next.merge(wake);
            }
            Phase::Queued { wake: queued, .. } if wake.priority <= queued.priority => {
                return queued.merge(wake);
            }
            Phase::Queued { wake: queued, since, .. } => {
                self.queued[queued.priority as usize] -= 1;
                queued.merge(wake);
                (queued.clone(), *since)
            }
            Phase::Debouncing { wake: held, since } => {
                self.debouncing -= 1;
                held.merge(wake);
                (held.clone(), *since)
            }
            Phase::Idle => (wake, now),
        };
        let due = self.policy.debounced(&wake.causes, since, &state);
        if due > now && !matches!(slot.phase, Phase::Queued { .. }) {
            if slot.timer.is_none_or(|timer| due < timer.due) {
                slot.timer.inspect(|later| _ = self.timers.remove(&(later.due, key.clone())));
                slot.timer = Some(Timer { due, action: Action::EndDebounce, priority: wake.priority });
                self.timers.insert((due, key));
            }
            self.debouncing += 1;
            return slot.phase = Phase::Debouncing { wake, since };
        }
        if let Some(timer) = slot.timer.take() {
            self.timers.remove(&(timer.due, key.clone()));
        }
        self.tickets += 1;
        self.queued[wake.priority as usize] += 1;
        self.queues[wake.priority as usize].push_back((key, self.tickets));
        slot.phase = Phase::Queued { wake: Wake { observed: None, ..wake }, since, ticket: self.tickets };
    }

    /// Runs every known object again, behind live changes, trusting no version that it has read or written.
    pub(crate) fn resync(&mut self, now: Instant) {
        self.slots.values().for_each(|slot| slot.state.lock().forget_versions());
        for key in Vec::from_iter(self.slots.keys().cloned()) {
            self.wake(key, Wake::new(Cause::Resync, Priority::Backlog), now);
        }
    }

    /// Wakes the objects whose timers are due, and returns those that are forgotten instead.
    pub(crate) fn tick(&mut self, now: Instant) -> Vec<(Key, ObjectState)> {
        let mut forgotten = Vec::new();
        self.next_turn.take_if(|turn| *turn <= now);
        while self.timers.first().is_some_and(|(due, _)| *due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            let Some(slot) = self.slots.get_mut(&key) else { continue };
            match (slot.expire_timer(), &slot.phase) {
                (Some(Timer { action: Action::Wake(cause), priority, .. }), _) => {
                    self.wake(key, Wake::new(cause, priority), now)
                }
                (_, Phase::Debouncing { wake, .. }) => {
                    let wake = Wake { observed: None, ..wake.clone() };
                    self.wake(key, wake, now);
                }
                _ => forgotten.extend(self.slots.remove(&key).map(|slot| (key, slot.into_state()))),
            }
        }
        forgotten
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due).into_iter().chain(self.next_turn).min()
    }

    pub(crate) fn start(&mut self, now: Instant) -> Option<Start> {
        if self.running >= self.policy.concurrency {
            return None;
        }
        let priority = match self.queued {
            [0, 0] => {
                self.queues.iter_mut().for_each(VecDeque::clear);
                return None;
            }
            [_, 0] if self.running + 1 == self.policy.concurrency && self.running + 1 >= SPARE_SLOT_FROM => {
                return None;
            }
            [_, 0] => Priority::Backlog,
            [backlog, _] if backlog > 0 && self.starts_since_backlog + 1 >= BACKLOG_SHARE => {
                Priority::Backlog
            }
            _ => Priority::Live,
        };
        self.next_turn = self.pacer.next_turn(now);
        if self.next_turn.is_some() {
            return None;
        }
        let backlog_waits = priority == Priority::Live && self.queued[Priority::Backlog as usize] > 0;
        self.starts_since_backlog = if backlog_waits { self.starts_since_backlog + 1 } else { 0 };
        loop {
            let (key, presented) = self.queues[priority as usize].pop_front()?;
            if let Some(slot) = self.slots.get_mut(&key)
                && let Phase::Queued { wake, since, ticket } = &mut slot.phase
                && *ticket == presented
            {
                let (causes, waited) = (std::mem::take(&mut wake.causes), now - *since);
                slot.phase = Phase::Running { since: now, priority, next: None };
                slot.last_start = Some((now, causes.clone()));
                self.queued[priority as usize] -= 1;
                self.running += 1;
                self.pacer.take_turn(now);
                let (state, failures) = (Arc::clone(&slot.state), slot.failures);
                return Some(Start { key, state, causes, priority, waited, failures });
            }
        }
    }

    pub(crate) fn finish(&mut self, key: &Key, result: &RunResult, now: Instant) -> Option<Finish> {
        let slot = self.slots.get_mut(key)?;
        let Phase::Running { since, priority, next } = &mut slot.phase else { return None };
        let (ran_for, priority, next) = (now - *since, *priority, next.take());
        slot.phase = Phase::Idle;
        self.running -= 1;

        let next = next.and_then(|mut wake| {
            let state = slot.state.lock();
            wake.retain_unknown(|seen| state.knows(key, seen)).then_some(Wake { observed: None, ..wake })
        });
        let changed_itself = next.as_ref().is_some_and(|wake| wake.causes.origin.is_none());
        slot.hot_loops = if changed_itself { slot.hot_loops + 1 } else { 0 };
        if let RunResult::Failed(error) = result {
            slot.failures = slot.failures.saturating_add(1);
            slot.last_error = Some(error.to_string().into());
        } else {
            slot.failures = 0;
            slot.retries = 0;
            slot.last_error = None;
        }
        let mut finish = Finish { ran_for, hot_loops: slot.hot_loops, retired: None };

        let timer = match result {
            RunResult::Dismissed if next.is_some() => None,
            RunResult::Dismissed if slot.state.lock().has_just_written() => {
                Some((ECHO_WAIT, Action::Forget, priority))
            }
            RunResult::Dismissed => {
                finish.retired = self.slots.remove(key).map(Slot::into_state);
                return Some(finish);
            }
            RunResult::Done(Next::Again) => Some((Duration::ZERO, Action::Wake(Cause::Requeue), priority)),
            RunResult::Done(Next::After(delay)) => Some((*delay, Action::Wake(Cause::Requeue), priority)),
            RunResult::Done(Next::Idle) => {
                let resync = self.policy.resync.min(LONGEST_DELAY).mul_f64(0.9 + self.random.f64() / 5.0);
                Some((resync, Action::Wake(Cause::Resync), Priority::Backlog))
            }
            RunResult::Failed(error) if error.is_terminal() => None,
            RunResult::Failed(error) => {
                let delay = self.policy.backoff.delay(u32::from(slot.retries) + 1, &mut self.random);
                let delay = if error.delay.is_zero() { delay } else { error.delay };
                Some((delay.max(error.asked_to_wait()), Action::Wake(Cause::Retry), priority))
            }
        };
        if let Some((delay, action, priority)) = timer {
            let mut due = now + delay.min(LONGEST_DELAY);
            if delay >= COARSE_TIMERS.0 && action == Action::Wake(Cause::Requeue) {
                let shared = self.coarse_due.filter(|shared| (due..=due + COARSE_TIMERS.1).contains(shared));
                due = *self.coarse_due.insert(shared.unwrap_or(due + COARSE_TIMERS.1));
            }
            slot.timer = Some(Timer { due, action, priority });
            self.timers.insert((due, key.clone()));
        }
        if let Some(wake) = next {
            self.wake(key.clone(), wake, now);
        }
        Some(finish)
    }

    /// Forgets the objects that `is_lost`, except for running ones, whose result is still to come.
    pub(crate) fn forget(&mut self, is_lost: impl Fn(&Key) -> bool) -> Vec<(Key, ObjectState)> {
        let lost =
            self.slots.extract_if(|key, slot| !matches!(slot.phase, Phase::Running { .. }) && is_lost(key));
        lost.map(|(key, slot)| {
            match &slot.phase {
                Phase::Queued { wake, .. } => self.queued[wake.priority as usize] -= 1,
                Phase::Debouncing { .. } => self.debouncing -= 1,
                Phase::Idle | Phase::Running { .. } => {}
            }
            if let Some(timer) = slot.timer {
                self.timers.remove(&(timer.due, key.clone()));
            }
            (key, slot.into_state())
        })
        .collect()
    }

    pub(crate) fn slots(&self) -> &KeyMap<Slot> {
        &self.slots
    }

    pub(crate) fn queued(&self, priority: Priority) -> usize {
        self.queued[priority as usize]
    }

    /// How many objects have a run ahead of them, whatever it waits for.
    pub(crate) fn waiting(&self) -> usize {
        self.queued.iter().sum::<usize>() + self.debouncing
    }

    pub(crate) fn running(&self) -> usize {
        self.running
    }

    /// How many times an object has been queued.
    pub(crate) fn adds(&self) -> u64 {
        self.tickets
    }
}

impl Slot {
    /// Takes the timer, which has run out.
    fn expire_timer(&mut self) -> Option<Timer> {
        let timer = self.timer.take()?;
        self.retries = self.retries.saturating_add(u8::from(timer.action == Action::Wake(Cause::Retry)));
        Some(timer)
    }

    fn into_state(self) -> ObjectState {
        std::mem::take(&mut self.state.lock())
    }
}

#[cfg(test)]
mod tests;

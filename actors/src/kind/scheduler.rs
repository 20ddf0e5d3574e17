//! Decides which object runs next. A plain state machine: wake-ups, outcomes and the time go in, starts come out.

use std::{
    collections::{BTreeSet, VecDeque},
    sync::Arc,
    time::{Duration, Instant},
};

use parking_lot::Mutex;

use super::{Cause, Causes, Lane, Ledger, Wake};
use crate::{Error, Key, Next, backoff::Backoff, key::KeyMap};

/// While both lanes have work, the backlog gets one start in this many.
const BACKLOG_SHARE: u32 = 4;
/// From this concurrency on, one slot is cheap enough to keep free for live changes.
const SPARE_SLOT_FROM: usize = 8;
/// Longer delays are cut to this, so that adding one to the clock cannot overflow.
const LONGEST_DELAY: Duration = Duration::from_hours(24 * 365);

/// How long a dismissed object is remembered if its last run wrote, so that the echoes do not bring it back.
const ECHO_WAIT: Duration = Duration::from_mins(1);

#[derive(Clone, Copy)]
pub(crate) struct Policy {
    pub(crate) concurrency: usize,
    pub(crate) backoff: Backoff,
    pub(crate) resync: Duration,
}

pub(crate) enum Outcome {
    Done(Next),
    /// The object is gone, or none of this replica's business.
    Dismissed,
    Failed(Error),
}

pub(crate) enum Phase {
    Idle,
    /// `ticket` tells this object's current queue entry from one that a promotion left behind.
    Queued {
        wake: Wake,
        since: Instant,
        ticket: u64,
    },
    Running {
        since: Instant,
        lane: Lane,
        next: Option<Wake>,
    },
}

pub(crate) struct Slot {
    pub(crate) phase: Phase,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) timer: Option<Timer>,
    pub(crate) failures: u32,
    /// Backoffs waited out since the last success. Counting failures instead would let a burst of changes during
    /// a short outage earn the longest wait.
    retries: u8,
    pub(crate) last_start: Option<(Instant, Causes)>,
    pub(crate) last_error: Option<Box<str>>,
    /// Runs in a row after which the object's own change was already waiting.
    pub(crate) restless: u32,
}

#[derive(Clone, Copy)]
pub(crate) struct Timer {
    pub(crate) due: Instant,
    /// `None` forgets the object.
    pub(crate) cause: Option<Cause>,
    lane: Lane,
}

pub(crate) struct Start {
    pub(crate) key: Key,
    pub(crate) ledger: Arc<Mutex<Ledger>>,
    pub(crate) causes: Causes,
    pub(crate) waited: Duration,
}

pub(crate) struct Finish {
    pub(crate) ran_for: Duration,
    pub(crate) restless: u32,
    /// Handed back when the object was forgotten, so that its subscriptions can be dropped.
    pub(crate) retired: Option<Ledger>,
}

pub(crate) struct Scheduler {
    policy: Policy,
    random: fastrand::Rng,
    slots: KeyMap<Slot>,
    /// These two are indexed by [`Lane`].
    queues: [VecDeque<(Key, u64)>; 2],
    queued: [usize; 2],
    timers: BTreeSet<(Instant, Key)>,
    tickets: u64,
    running: usize,
    starts_since_backlog: u32,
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
            starts_since_backlog: 0,
        }
    }

    pub(crate) fn wake(&mut self, key: Key, mut wake: Wake, now: Instant) {
        let slot = self.slots.entry(key.clone()).or_insert_with(|| Slot {
            phase: Phase::Idle,
            ledger: Arc::default(),
            timer: None,
            failures: 0,
            retries: 0,
            last_start: None,
            last_error: None,
            restless: 0,
        });
        let mut ledger = slot.ledger.lock();
        if !wake.stands(|sighting| ledger.knows(&key, sighting)) {
            return;
        }
        if let Some(departed) = wake.departed.take() {
            ledger.departed.get_or_insert(departed);
            (slot.failures, slot.retries) = (0, 0);
        }
        let (wake, since) = match &mut slot.phase {
            Phase::Running { next: next @ None, .. } => return *next = Some(wake),
            Phase::Running { next: Some(next), .. } => {
                // Sifted as the run goes, so that the echoes of many writes never fill the wake-up.
                next.stands(|sighting| ledger.knows(&key, sighting));
                return next.merge(wake);
            }
            Phase::Queued { wake: queued, .. } if wake.lane <= queued.lane => return queued.merge(wake),
            Phase::Queued { wake: queued, since, .. } => {
                self.queued[queued.lane as usize] -= 1;
                queued.merge(wake);
                (queued.clone(), *since)
            }
            Phase::Idle => (wake, now),
        };
        if let Some(timer) = slot.timer.take() {
            self.timers.remove(&(timer.due, key.clone()));
        }
        self.tickets += 1;
        self.queued[wake.lane as usize] += 1;
        self.queues[wake.lane as usize].push_back((key, self.tickets));
        slot.phase = Phase::Queued { wake: Wake { sightings: None, ..wake }, since, ticket: self.tickets };
    }

    /// Wakes the objects whose timers are due, and returns those that are forgotten instead.
    pub(crate) fn tick(&mut self, now: Instant) -> Vec<(Key, Ledger)> {
        let mut forgotten = Vec::new();
        while self.next_timer().is_some_and(|due| due <= now)
            && let Some((_, key)) = self.timers.pop_first()
        {
            match self.slots.get_mut(&key).and_then(Slot::ring) {
                Some(Timer { cause: Some(cause), lane, .. }) => self.wake(key, Wake::new(cause, lane), now),
                _ => forgotten.extend(self.slots.remove(&key).map(|slot| (key, slot.into_ledger()))),
            }
        }
        forgotten
    }

    pub(crate) fn next_timer(&self) -> Option<Instant> {
        self.timers.first().map(|(due, _)| *due)
    }

    pub(crate) fn start(&mut self, now: Instant) -> Option<Start> {
        if self.running >= self.policy.concurrency {
            return None;
        }
        let lane = match self.queued {
            [0, 0] => {
                self.queues.iter_mut().for_each(VecDeque::clear);
                return None;
            }
            [_, 0] if self.running + 1 == self.policy.concurrency && self.running + 1 >= SPARE_SLOT_FROM => {
                return None;
            }
            [_, 0] => Lane::Backlog,
            [backlog, _] if backlog > 0 && self.starts_since_backlog + 1 >= BACKLOG_SHARE => Lane::Backlog,
            _ => Lane::Live,
        };
        let backlog_waits = lane == Lane::Live && self.queued[Lane::Backlog as usize] > 0;
        self.starts_since_backlog = if backlog_waits { self.starts_since_backlog + 1 } else { 0 };
        loop {
            let (key, presented) = self.queues[lane as usize].pop_front()?;
            if let Some(slot) = self.slots.get_mut(&key)
                && let Phase::Queued { wake, since, ticket } = &mut slot.phase
                && *ticket == presented
            {
                let (causes, waited) = (std::mem::take(&mut wake.causes), now - *since);
                slot.phase = Phase::Running { since: now, lane, next: None };
                slot.last_start = Some((now, causes.clone()));
                self.queued[lane as usize] -= 1;
                self.running += 1;
                return Some(Start { key, ledger: Arc::clone(&slot.ledger), causes, waited });
            }
        }
    }

    pub(crate) fn finish(&mut self, key: &Key, outcome: &Outcome, now: Instant) -> Option<Finish> {
        let slot = self.slots.get_mut(key)?;
        let Phase::Running { since, lane, next } = &mut slot.phase else { return None };
        let (ran_for, lane, next) = (now - *since, *lane, next.take());
        slot.phase = Phase::Idle;
        self.running -= 1;

        let next = next.and_then(|mut wake| {
            let ledger = slot.ledger.lock();
            wake.stands(|sighting| ledger.knows(key, sighting)).then_some(Wake { sightings: None, ..wake })
        });
        slot.restless = if next.as_ref().is_some_and(|wake| wake.causes.origin.is_none()) {
            slot.restless + 1
        } else {
            0
        };
        (slot.failures, slot.retries, slot.last_error) = match outcome {
            Outcome::Failed(error) => {
                (slot.failures.saturating_add(1), slot.retries, Some(error.to_string().into()))
            }
            Outcome::Done(_) | Outcome::Dismissed => (0, 0, None),
        };
        let mut finish = Finish { ran_for, restless: slot.restless, retired: None };

        let (delay, cause, lane) = match (next, outcome) {
            (Some(wake), _) => {
                self.wake(key.clone(), wake, now);
                return Some(finish);
            }
            (None, Outcome::Dismissed) if slot.ledger.lock().has_just_written() => (ECHO_WAIT, None, lane),
            (None, Outcome::Dismissed) => {
                finish.retired = self.slots.remove(key).map(Slot::into_ledger);
                return Some(finish);
            }
            (None, Outcome::Done(Next::Again)) => (Duration::ZERO, Some(Cause::Requeue), lane),
            (None, Outcome::Done(Next::After(delay))) => (*delay, Some(Cause::Requeue), lane),
            (None, Outcome::Failed(error)) if !error.is_terminal() => {
                let delay = self.policy.backoff.delay(u32::from(slot.retries) + 1, &mut self.random);
                (delay.max(error.retry_after()), Some(Cause::Retry), lane)
            }
            (None, Outcome::Failed(_)) => return Some(finish),
            (None, Outcome::Done(Next::Idle)) => {
                let resync = self.policy.resync.min(LONGEST_DELAY);
                (resync.mul_f64(0.9 + self.random.f64() / 5.0), Some(Cause::Resync), Lane::Backlog)
            }
        };
        let due = now + delay.min(LONGEST_DELAY);
        slot.timer = Some(Timer { due, cause, lane });
        self.timers.insert((due, key.clone()));
        Some(finish)
    }

    /// Forgets the objects that `is_lost`, except for running ones, whose outcome is still to come.
    pub(crate) fn forget(&mut self, is_lost: impl Fn(&Key) -> bool) -> Vec<(Key, Ledger)> {
        let lost =
            self.slots.extract_if(|key, slot| !matches!(slot.phase, Phase::Running { .. }) && is_lost(key));
        lost.map(|(key, slot)| {
            if let Phase::Queued { wake, .. } = &slot.phase {
                self.queued[wake.lane as usize] -= 1;
            }
            if let Some(timer) = slot.timer {
                self.timers.remove(&(timer.due, key.clone()));
            }
            (key, slot.into_ledger())
        })
        .collect()
    }

    pub(crate) fn slots(&self) -> &KeyMap<Slot> {
        &self.slots
    }

    pub(crate) fn queued(&self, lane: Lane) -> usize {
        self.queued[lane as usize]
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
    fn ring(&mut self) -> Option<Timer> {
        let timer = self.timer.take()?;
        self.retries = self.retries.saturating_add(u8::from(timer.cause == Some(Cause::Retry)));
        Some(timer)
    }

    fn into_ledger(self) -> Ledger {
        std::mem::take(&mut self.ledger.lock())
    }
}

#[cfg(test)]
mod tests;

//! The right to run a shard's objects, and the fence that ends it.

use std::{
    future::{pending, poll_fn},
    pin::pin,
    sync::{Arc, Weak},
    task::Poll,
    time::{Duration, Instant},
};

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::handover::Handover;
use crate::{
    cache::{Need, Source, Store},
    core::{Error, Key, Result, Severity, Subscribers, stable_hash},
};

/// How long dropped runs get to unwind. Only one that blocks its thread needs more than an instant.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(2);

/// One unbroken period of holding a Lease. An ended term never resumes, so no run can span a gap.
pub(crate) struct Term {
    /// This and the deadline are `None` without an election.
    pub(crate) handover: Option<Arc<Handover>>,
    deadline: Mutex<Option<Instant>>,
    ended: CancellationToken,
    /// Cancelled when a drain begins, or the term ends.
    closing: CancellationToken,
    /// Closed when no more runs may start.
    runs: TaskTracker,
    /// Events that are being sent. A drain waits for them during its grace, but not after it.
    tasks: TaskTracker,
}

impl Term {
    pub(crate) fn uncontested() -> Arc<Self> {
        Self::new(None, None)
    }

    pub(super) fn until(deadline: Instant, handover: Arc<Handover>) -> Arc<Self> {
        Self::new(Some(deadline), Some(handover))
    }

    fn new(deadline: Option<Instant>, handover: Option<Arc<Handover>>) -> Arc<Self> {
        let ended = CancellationToken::new();
        Arc::new(Self {
            handover,
            deadline: Mutex::new(deadline),
            closing: ended.child_token(),
            ended,
            runs: TaskTracker::new(),
            tasks: TaskTracker::new(),
        })
    }

    pub(crate) fn holds(&self) -> bool {
        self.extend(None)
    }

    /// Moves the deadline, unless it has passed. Returns whether the term still holds.
    pub(super) fn extend(&self, to: Option<Instant>) -> bool {
        let mut deadline = self.deadline.lock();
        if deadline.is_some_and(|deadline| Instant::now() >= deadline) {
            self.end();
        }
        *deadline = to.or(*deadline);
        !self.ended.is_cancelled()
    }

    pub(crate) fn end(&self) {
        self.ended.cancel();
    }

    pub(crate) fn permit(self: &Arc<Self>) -> Option<Permit> {
        // The token comes first, so that a drain either waits for it or has already closed the tracker.
        let token = self.runs.token();
        (!self.runs.is_closed() && self.holds()).then(|| Permit { term: Arc::clone(self), _token: token })
    }

    /// Runs `work` until the term ends or begins to drain. Such work has no end to wait for, so it gets no grace.
    pub(crate) async fn while_open<T>(self: &Arc<Self>, work: impl Future<Output = T>) -> Option<T> {
        self.closing.run_until_cancelled(self.permit()?.fence(work)).await.flatten()
    }

    /// Lets current runs finish within `grace` and drops the rest.
    pub(crate) async fn drain(&self, grace: Duration) -> Result<(), StuckRun> {
        self.runs.close();
        self.closing.cancel();
        self.tasks.close();
        // Even if this is cut off, the term must end: it can start no more runs.
        let end = self.ended.drop_guard_ref();
        let _ = timeout(grace, self.runs.wait().then(|()| self.tasks.wait())).await;
        drop(end);
        timeout(UNWIND_TIMEOUT, self.runs.wait()).await.map_err(|_| StuckRun)
    }
}

/// A run blocks its thread, so it could not be dropped.
pub(crate) struct StuckRun;

/// Held for as long as a run, or an Event of its, is under way.
#[derive(Clone)]
pub(crate) struct Permit {
    term: Arc<Term>,
    _token: TaskTrackerToken,
}

impl Permit {
    /// Completes when the term ends. For background work that outlives its run.
    pub(crate) fn until_lost(&self) -> BoxFuture<'static, ()> {
        let permit = Self { term: Arc::clone(&self.term), _token: self.term.tasks.token() };
        Box::pin(async move { permit.fence(pending()).await.unwrap_or_default() })
    }

    pub(crate) fn holds(&self) -> bool {
        self.term.holds()
    }

    /// How fresh an on-demand store must be, so as not to be behind the Lease's last holder.
    pub(crate) fn need(&self) -> Option<Need> {
        self.term.handover.as_ref().map(|handover| handover.need_of_any())
    }

    pub(crate) fn check(&self) -> Result<()> {
        let lost = || Error::new(Severity::Reported, "this replica no longer holds the lease");
        self.holds().then_some(()).ok_or_else(lost)
    }

    /// Runs `work` until the term ends. The deadline is checked before every poll, not by a timer, because a
    /// process that was frozen past it must not take even one more step.
    pub(crate) async fn fence<T>(&self, work: impl Future<Output = T>) -> Option<T> {
        let mut work = pin!(work);
        let checked =
            poll_fn(|task| if self.holds() { work.as_mut().poll(task).map(Some) } else { Poll::Ready(None) });
        tokio::select! {
            biased;
            output = checked => output,
            () = self.term.ended.cancelled() => None,
        }
    }
}

/// The terms of the controllers that share a Lease name.
pub(crate) struct Shards {
    terms: Mutex<Vec<Option<Arc<Term>>>>,
    count: usize,
    pub(crate) subscribers: Subscribers<TermChanged>,
    /// The caches of those controllers, whose versions a handover passes on.
    sources: Mutex<Vec<Weak<Source>>>,
}

pub(crate) struct TermChanged;

impl Shards {
    pub(crate) fn contested(count: usize) -> Arc<Self> {
        let (subscribers, sources) = Default::default();
        Arc::new(Self { terms: Mutex::new(vec![None; count]), count, subscribers, sources })
    }

    pub(crate) fn uncontested() -> Arc<Self> {
        let shards = Self::contested(1);
        shards.set(0, Some(Term::uncontested()));
        shards
    }

    pub(crate) fn add_sources(&self, added: &[Arc<Source>]) {
        let mut sources = self.sources.lock();
        sources.retain(|source| source.strong_count() > 0);
        sources.extend(added.iter().map(Arc::downgrade));
    }

    pub(super) fn stores(&self) -> Vec<Arc<Store>> {
        self.sources.lock().iter().filter_map(Weak::upgrade).flat_map(|source| source.stores()).collect()
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn of(&self, key: &Key) -> usize {
        (stable_hash(key.as_str()) % self.count as u64) as usize
    }

    pub(crate) fn terms(&self) -> Vec<Option<Arc<Term>>> {
        self.terms.lock().clone()
    }

    pub(crate) fn term(&self, shard: usize) -> Option<Arc<Term>> {
        self.terms.lock()[shard].clone()
    }

    pub(super) fn set(&self, shard: usize, term: Option<Arc<Term>>) {
        self.terms.lock()[shard] = term;
        self.subscribers.notify(&TermChanged);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_shard_hash_never_changes() {
        // FNV-1a's published value for "a" is 0xaf63dc4c8601ec8c.
        assert_eq!(stable_hash("a"), 0xaf63_dc4c_8601_ec8c ^ 0xaf63_dc4c);
    }

    #[test]
    fn a_late_renewal_does_not_revive_a_term() {
        let term = Term::new(Some(Instant::now()), None);
        assert!(!term.extend(Some(Instant::now() + Duration::from_hours(1))));
        assert!(!term.holds() && term.permit().is_none());
    }
}

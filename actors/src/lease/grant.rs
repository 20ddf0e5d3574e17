//! The right to run a shard's objects, and the fence that ends it.

use std::{
    sync::Arc,
    time::{Duration, Instant},
};

use futures::FutureExt;
use parking_lot::Mutex;
use tokio::time::timeout;
use tokio_util::{
    sync::CancellationToken,
    task::{TaskTracker, task_tracker::TaskTrackerToken},
};

use super::handover::Handover;
use crate::{Error, Key, Result, error::Severity, kind::Audience};

/// How long dropped runs get to unwind. Only one that blocks its thread needs more than an instant.
const UNWIND_TIMEOUT: Duration = Duration::from_secs(2);

/// One unbroken tenure. Once over it stays over, so a run can never straddle a gap.
pub(crate) struct Grant {
    /// This and the deadline are `None` without an election.
    pub(crate) handover: Option<Arc<Handover>>,
    deadline: Mutex<Option<Instant>>,
    ended: CancellationToken,
    /// Closed when no more runs may start.
    runs: TaskTracker,
    /// Events on their way: worth the grace period, but no reason to keep a Lease after it.
    errands: TaskTracker,
}

impl Grant {
    pub(crate) fn uncontested() -> Arc<Self> {
        Self::new(None, None)
    }

    pub(super) fn until(deadline: Instant, handover: Arc<Handover>) -> Arc<Self> {
        Self::new(Some(deadline), Some(handover))
    }

    fn new(deadline: Option<Instant>, handover: Option<Arc<Handover>>) -> Arc<Self> {
        Arc::new(Self {
            handover,
            deadline: Mutex::new(deadline),
            ended: CancellationToken::new(),
            runs: TaskTracker::new(),
            errands: TaskTracker::new(),
        })
    }

    pub(crate) fn holds(&self) -> bool {
        self.extend(None)
    }

    /// Moves the deadline, unless it has passed.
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
        // The token comes first, so that a drain either waits for it or has already closed the door.
        let token = self.runs.token();
        (!self.runs.is_closed() && self.holds()).then(|| Permit { grant: Arc::clone(self), _token: token })
    }

    /// Lets current runs finish within `grace` and drops the rest. Returns whether all are over.
    pub(crate) async fn drain(&self, grace: Duration) -> bool {
        self.runs.close();
        self.errands.close();
        // Even if this is cut off, the grant must not linger with its door shut.
        let end = self.ended.drop_guard_ref();
        let _ = timeout(grace, self.runs.wait().then(|()| self.errands.wait())).await;
        drop(end);
        timeout(UNWIND_TIMEOUT, self.runs.wait()).await.is_ok()
    }
}

/// Held for as long as a run, or an Event of its, is under way.
#[derive(Clone)]
pub(crate) struct Permit {
    grant: Arc<Grant>,
    _token: TaskTrackerToken,
}

impl Permit {
    pub(crate) fn for_errand(&self) -> Self {
        Self { grant: Arc::clone(&self.grant), _token: self.grant.errands.token() }
    }

    pub(crate) fn holds(&self) -> bool {
        self.grant.holds()
    }

    pub(crate) fn check(&self) -> Result<()> {
        if self.holds() {
            Ok(())
        } else {
            Err(Error::new(Severity::Quiet, "this replica no longer holds the lease"))
        }
    }

    pub(crate) async fn ended(&self) {
        self.grant.ended.cancelled().await;
    }
}

/// The grants of the controllers that share a Lease name.
pub(crate) struct Shards {
    grants: Mutex<Vec<Option<Arc<Grant>>>>,
    count: usize,
    pub(crate) audience: Audience,
}

impl Shards {
    pub(crate) fn contested(count: usize) -> Arc<Self> {
        Arc::new(Self { grants: Mutex::new(vec![None; count]), count, audience: Audience::default() })
    }

    pub(crate) fn uncontested() -> Arc<Self> {
        let shards = Self::contested(1);
        shards.set(0, Some(Grant::uncontested()));
        shards
    }

    pub(super) fn count(&self) -> usize {
        self.count
    }

    pub(crate) fn of(&self, key: &Key) -> usize {
        (stable_hash(key.as_str()) % self.count as u64) as usize
    }

    pub(crate) fn grants(&self) -> Vec<Option<Arc<Grant>>> {
        self.grants.lock().clone()
    }

    pub(super) fn set(&self, shard: usize, grant: Option<Arc<Grant>>) {
        self.grants.lock()[shard] = grant;
        self.audience.members().iter().for_each(|wiring| wiring.review());
    }
}

/// FNV-1a, folded because its low bits are weak. Replicas of different releases must agree on it for ever.
pub(super) fn stable_hash(text: &str) -> u64 {
    let hash = text
        .bytes()
        .fold(0xcbf2_9ce4_8422_2325_u64, |hash, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3));
    hash ^ (hash >> 32)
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
    fn a_late_renewal_does_not_revive_a_grant() {
        let grant = Grant::new(Some(Instant::now()), None);
        assert!(!grant.extend(Some(Instant::now() + Duration::from_hours(1))));
        assert!(!grant.holds() && grant.permit().is_none());
    }
}

//! The last moment at which a store is known to have had everything.
//!
//! A quiet watch and a stalled one look the same. A replica that has just taken a Lease cannot live with that: it
//! would undo whatever the last holder did for objects that it has yet to hear of.

use std::time::Instant;

use parking_lot::Mutex;
use tokio::sync::watch;

#[derive(Default)]
pub(crate) struct Freshness {
    proven: Mutex<Option<Instant>>,
    wanted: watch::Sender<Option<Instant>>,
}

impl Freshness {
    /// Whether the store has all that happened before `moment`. If not, its watch will see to that.
    pub(crate) fn demand(&self, moment: Instant) -> bool {
        // Asked first, so that a proof that comes in between is announced.
        self.wanted.send_modify(|wanted| *wanted = Some(moment).max(*wanted));
        *self.proven.lock() >= Some(moment)
    }

    /// Returns whether anyone may be waiting for this.
    pub(super) fn prove(&self, moment: Instant) -> bool {
        let before = self.proven.lock().replace(moment);
        *self.wanted.borrow() > before
    }

    /// Ends when a request that was sent at `sent` is too old for what has been demanded.
    pub(super) async fn outdates(&self, sent: Instant) {
        let _ = self.wanted.subscribe().wait_for(|wanted| *wanted > Some(sent)).await;
    }
}

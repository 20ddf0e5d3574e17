//! Notices that a write is undone again and again, says so, and slows it down.
//!
//! Two writers that want different values wake each other for ever, and every one of their runs succeeds.

use std::time::{Duration, Instant};

use super::{Context, write::Target, written::Written};
use crate::queue::{LastApplied, Sent};

/// A write that must be repeated this often in a row is being fought over.
const REPEATS: u32 = 10;
/// How long the object then waits before it repairs the damage again.
const PAUSE: Duration = Duration::from_secs(5);

impl Context {
    /// Call it after a write. `before` is what the same write left the last time, if it has been sent before.
    pub(super) fn watch_for_fight(
        &self,
        target: &Target,
        sent: &Sent,
        before: Option<LastApplied>,
        written: &Written,
    ) {
        let (now, mut state) = (Instant::now(), self.state.lock());
        // A conflict, which is common in a fight, makes the object forget `before`.
        let is_repeat = before.is_some() || state.has_repeated(sent);
        if !is_repeat || !written.changed() {
            return state.forget_repeats(sent);
        }
        if state.count_repeat(sent, now) < REPEATS {
            return;
        }
        state.paused_until = Some(now + PAUSE);
        drop(state);
        let Target { kind, key, .. } = target;
        let note = format!(
            "another writer keeps undoing the same write to {} {key}, so it is now repeated only every {PAUSE:?}",
            kind.kind
        );
        tracing::error!("{note}");
        let errors = || metrics::counter!("controller_runtime_reconcile_errors_total", "controller" => self.env.name.clone());
        self.env.rest.registry.with(errors).increment(1);
        if self.subject.is_some() {
            self.warn("WriteUndone", note);
        }
    }
}

//! Proof that a store is not behind the replica that last held a Lease.
//!
//! A quiet watch and a stalled one look the same. A replica that has just taken a Lease cannot live with that: it
//! would undo whatever the last holder did for objects that it has yet to hear of. Only a version or a list is
//! proof. Time decides which of the two it will be, and nothing more.

use std::time::{Duration, Instant};

use parking_lot::Mutex;
use tokio::{sync::watch, time::sleep_until};

use super::Store;

/// How long a watch gets to reach a version before a list takes its place.
const LAG: Duration = Duration::from_millis(200);

/// Met by reaching `version`, or by a list requested after `since`.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Need {
    pub(crate) version: Option<u64>,
    pub(crate) since: Instant,
}

impl Need {
    fn due(&self) -> Instant {
        self.since + self.version.map_or(Duration::ZERO, |_| LAG)
    }
}

#[derive(Default)]
pub(super) struct Freshness {
    /// When the last complete list was requested.
    pub(super) listed: Mutex<Option<Instant>>,
    unmet: watch::Sender<Vec<Need>>,
}

impl Store {
    pub(crate) fn meets(&self, need: &Need) -> bool {
        let is_listed = *self.freshness.listed.lock() >= Some(need.since);
        is_listed || need.version.is_some_and(|version| self.has_reached(version))
    }

    /// Whether `need` is met. If not, the watch sees to it and then tells the listeners.
    pub(crate) fn demand(&self, need: Need) -> bool {
        let is_met = self.meets(&need);
        if !is_met {
            self.freshness.unmet.send_modify(|unmet| unmet.extend((!unmet.contains(&need)).then_some(need)));
        }
        is_met
    }

    /// Reports each need that is met in time, and ends at the first that is not.
    pub(super) async fn needs_a_list(&self) {
        let mut unmet = self.freshness.unmet.subscribe();
        loop {
            let any_met = self
                .freshness
                .unmet
                .send_if_modified(|unmet| unmet.extract_if(.., |need| self.meets(need)).count() > 0);
            if any_met {
                self.prompt_listeners();
            }
            let due = unmet.borrow_and_update().iter().map(Need::due).min();
            match due {
                Some(due) if due <= Instant::now() => return,
                Some(due) => sleep_until(due.into()).await,
                None => drop(unmet.changed().await),
            }
        }
    }
}

//! Proof that a store is not behind the replica that last held a Lease.
//!
//! A quiet watch and a stalled one look the same. If a new holder ran on a stalled one, it would undo the last
//! holder's work. So it waits until its watch has reached the last holder's version, or else lists again.

use std::time::{Duration, Instant};

use tokio::time::sleep_until;

use super::{
    health::Availability,
    store::{Need, Store},
};

/// How long a watch gets to reach a version before a list takes its place.
const LAG: Duration = Duration::from_millis(200);

impl Need {
    fn due(&self) -> Instant {
        self.since + self.version.map_or(Duration::ZERO, |_| LAG)
    }
}

impl Store {
    pub(crate) fn meets(&self, need: &Need) -> bool {
        let is_listed = *self.listed_at.lock() >= Some(need.since);
        is_listed || need.version.is_some_and(|version| self.has_reached(version))
    }

    /// Whether `need` is met. If not, the watch sees to it and then tells the listeners.
    pub(crate) fn demand(&self, need: Need) -> bool {
        let is_met = self.meets(&need);
        if !is_met {
            self.unmet.send_modify(|unmet| unmet.extend((!unmet.contains(&need)).then_some(need)));
        }
        is_met
    }

    /// Waits until the first list has been answered, for better or worse.
    pub(crate) async fn answered(&self) {
        let _ = self.prompted.subscribe().wait_for(|()| self.availability() != Availability::Loading).await;
    }

    /// Reports each need that is met in time, and ends at the first that is not.
    pub(super) async fn needs_a_list(&self) {
        let mut unmet = self.unmet.subscribe();
        loop {
            let any_met = self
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

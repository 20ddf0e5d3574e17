//! Which object runs when: wake-ups, subscriptions, what is known of each object, and the scheduler. No I/O.

mod inbox;
mod scheduler;
mod state;
mod subscriptions;
mod wake;

pub use self::scheduler::Next;
pub(crate) use self::{
    inbox::{Inbox, Requests},
    scheduler::{Action, BACKLOG_SHARE, LONGEST_DELAY, Phase, Policy, RunResult, Scheduler, Slot, Start},
    state::{LastApplied, ObjectState, Sent},
    subscriptions::{Hold, Labels, Topic},
    wake::{Cause, ObservedVersion, Priority, Wake},
};

//! One controller at work: its kind actor, the object actors below it, and the state they share.

mod actor;
mod ledger;
mod meters;
mod object;
mod report;
mod residents;
mod runner;
mod scheduler;
mod subscriptions;
mod wake;
mod wiring;

#[cfg(feature = "testing")]
pub(crate) use self::actor::CATCHING_UP;
pub(crate) use self::{
    actor::{KindActor, Message},
    ledger::{Ledger, Receipt, Sent},
    report::{KindReport, ObjectReport},
    runner::{Predicate, Runner, Typed},
    scheduler::{Outcome, Phase, Policy, Scheduler, Slot, Start},
    subscriptions::{Labels, Subscriptions, Topic},
    wake::{Cause, Causes, Lane, Sighting, Wake},
    wiring::{Audience, Mapper, Source, Wiring},
};

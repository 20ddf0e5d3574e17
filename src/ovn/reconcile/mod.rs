//! The reconcilers. Each turns an object into a goal, hands it to the backend and reports the outcome.

mod cluster;
mod networks;
mod pods;

use std::time::{Duration, Instant};

use kubecast_actors::{Context, Key, Next};

pub use self::cluster::{cluster, nodes};
pub use self::networks::networks;
pub use self::pods::pods;
use super::names::Name;
use super::plan::Outcome;

/// The controllers share a Lease, so that one session plans all changes.
const LEASE: &str = "ovn";
/// How long something that should take a moment can take before it is worth an Event.
const PATIENCE: Duration = Duration::from_secs(30);

#[derive(Default)]
struct PendingSince(Option<Instant>);

/// Records an Event if `outcome` needs a person's attention. Nothing polls for an obstacle to clear: the backend
/// wakes the object.
fn report(cx: &mut Context, outcome: &Outcome) -> Next {
    let since = cx.state::<PendingSince>().0.take().unwrap_or_else(Instant::now);
    match outcome {
        Outcome::Reached(_) => {}
        Outcome::Blocked(obstacle) => cx.warn(obstacle.reason.as_str(), &obstacle.note),
        Outcome::Pending(why) => {
            cx.state::<PendingSince>().0 = Some(since);
            match PATIENCE.checked_sub(since.elapsed()) {
                Some(left) => return Next::After(left),
                None => cx.warn("NetworkPending", why),
            }
        }
    }
    Next::Idle
}

fn name_of(key: &Key) -> Name {
    Name::new(key.namespace().unwrap_or_default(), key.name())
}

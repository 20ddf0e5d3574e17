//! The reconcilers. Each turns an object into a goal, hands it to the backend and reports the progress.

mod agents;
mod cluster;
mod networks;
mod pods;
mod reach;
mod record;
mod sweep;

use std::time::{Duration, Instant};

use kube::core::PartialObjectMeta;
use kubecast_actors::{Cache, Context, Key, Next};

pub use self::agents::agents;
pub use self::cluster::{cluster, nodes};
pub use self::networks::networks;
pub use self::pods::pods;
pub use self::record::Records;
pub use self::sweep::sweep;
use super::api::names::Name;
use super::plan::Progress;

/// The controllers share a Lease, so that one session plans all changes.
const LEASE: &str = "ovn";
/// How long something that should take a moment can take before it is worth an Event.
const PENDING_TIMEOUT: Duration = Duration::from_secs(30);

type Node = PartialObjectMeta<k8s_openapi::api::core::v1::Node>;

fn node_cache() -> Cache<Node> {
    Cache::new().trim(|node: &mut Node| node.metadata.annotations = None)
}

#[derive(Default)]
struct PendingSince(Option<Instant>);

/// Records an Event if `progress` needs a person's attention. Nothing polls for a blocker to clear: the backend
/// wakes the object.
fn report(cx: &mut Context, progress: &Progress) -> Next {
    let since = cx.state::<PendingSince>().0.take().unwrap_or_else(Instant::now);
    match progress {
        Progress::Reached(_) => {}
        Progress::Blocked(blocker) => cx.warn(blocker.reason.as_str(), &blocker.note),
        Progress::Pending(why) => {
            cx.state::<PendingSince>().0 = Some(since);
            match PENDING_TIMEOUT.checked_sub(since.elapsed()) {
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

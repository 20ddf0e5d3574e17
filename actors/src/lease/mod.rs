//! Leader election and sharding, as one mechanism: a Lease per shard, and one shard unless asked for more.

mod elector;
mod group;
mod handover;
mod plan;
mod record;
mod term;

use std::time::Duration;

pub(crate) use self::{
    elector::Elector,
    term::{Permit, Shards, Term, TermChanged},
};
use crate::{
    client::host_name,
    core::{Error, Result},
};

const MAX_SHARDS: usize = 256;

/// How replicas share the work. Pass it to [`Manager::election`](crate::Manager::election).
///
/// Each controller runs under a `coordination.k8s.io` Lease that client-go's election can share. Standbys keep
/// their caches warm. A replica that cannot renew stops its runs at its deadline and goes back to standing by;
/// the process carries on.
#[derive(Clone, Debug)]
#[must_use]
pub struct Election {
    pub(crate) namespace: String,
    pub(crate) identity: String,
    pub(crate) shards: usize,
    lease_duration: Duration,
    pub(crate) handover_grace: Duration,
}

impl Election {
    /// An election on Leases in `namespace`.
    pub fn new(namespace: &str) -> Self {
        Self {
            namespace: namespace.to_owned(),
            identity: format!("{}_{:016x}", host_name(), fastrand::u64(..)),
            shards: 1,
            lease_duration: Duration::from_secs(15),
            handover_grace: Duration::from_millis(500),
        }
    }

    /// This replica's name in the Leases. No two processes may share one, so the default is the host name with a
    /// random suffix.
    pub fn identity(mut self, identity: &str) -> Self {
        identity.clone_into(&mut self.identity);
        self
    }

    /// Splits each [sharded](crate::Controller::sharded) controller's objects into 1 to 256 shards, spread evenly
    /// over the live replicas. The default is 1. Every replica still caches every object.
    ///
    /// A replica whose count differs from that of the current holders runs nothing, and says so, until they have
    /// all left. Changing the count from more than one then pauses the controller for one lease duration.
    pub fn shards(mut self, shards: usize) -> Self {
        self.shards = shards;
        self
    }

    /// How long others wait before they take an unrenewed Lease, in whole seconds. The default is 15. The holder
    /// renews every 2/15 of it, and stops at 2/3 of it from before its last successful renewal.
    pub fn lease_seconds(mut self, seconds: u16) -> Self {
        self.lease_duration = Duration::from_secs(seconds.into());
        self
    }

    /// How long runs get to finish when this replica gives a Lease up, before they are dropped. The default is
    /// 500 ms, which keeps a handover under a second. At most a third of the lease duration.
    pub fn handover_grace(mut self, grace: Duration) -> Self {
        self.handover_grace = grace;
        self
    }

    fn renew_deadline(&self) -> Duration {
        self.lease_duration * 2 / 3
    }

    fn retry_period(&self) -> Duration {
        self.lease_duration * 2 / 15
    }

    pub(crate) fn validate(&self) -> Result<()> {
        let problem = if !(1..=MAX_SHARDS).contains(&self.shards) {
            &format!("the shard count must be 1 to {MAX_SHARDS}, not {}", self.shards)
        } else if self.lease_duration.is_zero() || self.identity.is_empty() || self.namespace.is_empty() {
            "an election needs a namespace, an identity and a lease of at least 1 s"
        } else if self.handover_grace > self.lease_duration / 3 {
            // Renewals wait while a shard is given up.
            "the handover grace must be at most a third of the lease duration"
        } else {
            return Ok(());
        };
        Err(Error::terminal(problem))
    }
}

//! Finds the rows of objects that went while no replica was watching.

use std::time::Duration;

use kubecast_actors::{Context, Controller, Next, Result, Single, Singleton};

use super::LEASE;
use crate::ovn::api::names::Subject;
use crate::ovn::backend::{Message, Northbound};

pub(super) const PERIOD: Duration = Duration::from_mins(10);

/// It also runs on winning the Lease, and after each reconnection.
pub fn sweep(northbound: &Northbound) -> Controller<Single<Sweep>> {
    Controller::singleton("ovn-sweep", Sweep(northbound.clone())).lease(LEASE)
}

pub struct Sweep(Northbound);

impl Singleton for Sweep {
    /// Wakes each pod and network that has rows. If it is gone, that run removes them.
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        let subjects = cx.call(&self.0.handle, Message::ListSubjects).await?;
        for subject in subjects.iter().filter(|it| !matches!(it, Subject::Cluster | Subject::Node(_))) {
            self.0.triggers.wake(subject);
        }
        Ok(Next::After(PERIOD))
    }
}

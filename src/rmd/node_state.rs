//! Polls each node's daemon into its `RmdNodeState`.

use std::time::Duration;

use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result};

use super::{
    api::{NodeStatus, READY, RmdNodeState},
    daemon::Dialer,
    locate::{Locator, Node},
    report,
};

const PERIOD: Duration = Duration::from_secs(5);
/// A poll is mostly waiting, and a stalled daemon holds its place until the deadline, so there must be many.
const CONCURRENT_POLLS: usize = 512;

pub struct Poller {
    locator: Locator,
    dialer: Dialer,
}

pub fn controller(locator: &Locator, dialer: &Dialer) -> Controller<Poller> {
    Controller::new("rmd-node-state", Poller { locator: locator.clone(), dialer: dialer.clone() })
        .cache(Cache::<RmdNodeState>::new().namespaces([&locator.namespace]))
        .cache(locator.pods())
        .cache(Node::cache())
        .concurrency(CONCURRENT_POLLS)
}

impl Reconciler for Poller {
    type Resource = RmdNodeState;

    async fn reconcile(&self, state: &RmdNodeState, cx: &mut Context) -> Result<Next> {
        let polled = match self.locator.find(&state.spec.node, cx)? {
            Ok(address) => {
                self.dialer.session(address).list().await.map_err(|it| (it.reason(), it.to_string()))
            }
            Err(missing) => Err((missing.reason(), missing.to_string())),
        };
        let (workloads, condition) = match &polled {
            Ok(listed) => {
                (report::node_workloads(listed), cx.condition(READY, true, "Polled", "the daemon answers"))
            }
            Err((reason, message)) => {
                let last_known = state.status.clone().unwrap_or_default().workloads;
                (last_known, cx.condition(READY, false, reason, message))
            }
        };
        let written = cx.set_status(&NodeStatus { workloads, conditions: vec![condition] }).await?;
        if let Err((reason, message)) = polled
            && written.changed()
        {
            cx.warn(reason, message);
        }
        // A daemon that is down is no failed run: backing off would only delay the news of its return.
        Ok(Next::After(PERIOD))
    }
}

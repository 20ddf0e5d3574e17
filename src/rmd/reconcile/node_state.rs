//! Polls each node's daemon into its `RmdNodeState`.

use std::time::Duration;

use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result};

use super::locate::{Locator, Node};
use crate::rmd::{
    api::{NodeStatus, READY, RmdNodeState},
    backend::client::Client,
    plan::report,
};

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A poll is mostly waiting, and a stalled daemon holds its place until the deadline, so there must be many.
const CONCURRENT_POLLS: usize = 512;

pub struct NodeStates {
    locator: Locator,
    client: Client,
}

pub fn controller(locator: &Locator, client: &Client) -> Controller<NodeStates> {
    Controller::new("rmd-node-state", NodeStates { locator: locator.clone(), client: client.clone() })
        .cache(Cache::<RmdNodeState>::new().namespaces([&locator.namespace]))
        .cache(locator.pods())
        .cache(Node::cache())
        .concurrency(CONCURRENT_POLLS)
}

impl Reconciler for NodeStates {
    type Resource = RmdNodeState;

    async fn reconcile(&self, state: &RmdNodeState, cx: &mut Context) -> Result<Next> {
        let polled = match self.locator.find(&state.spec.node, cx)? {
            Ok(address) => {
                self.client.session(address).list().await.map_err(|it| (it.reason(), it.to_string()))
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
        Ok(Next::After(POLL_INTERVAL))
    }
}

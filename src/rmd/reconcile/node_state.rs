//! Polls each node's daemon into its `RmdNodeState`, and its Node's capacity.

use std::time::Duration;

use k8s_openapi::api::rbac::v1::PolicyRule;
use kubecast_actors::{Cache, Context, Controller, Key, Next, Reconciler, Result};

use super::locate::{Locator, Node};
use super::{capacity, upstream};
use crate::rmd::{
    api::{NodeStatus, READY, RmdNodeState},
    backend::client::{Client, Session},
    plan::report,
};

const POLL_INTERVAL: Duration = Duration::from_secs(5);
/// A poll is mostly waiting, and a stalled daemon holds its place until the deadline, so there must be many.
const CONCURRENT_POLLS: usize = 512;

pub struct NodeStates {
    locator: Locator,
    client: Client,
}

/// The daemon's free cache ways. They change only with its workloads.
#[derive(Default)]
struct FreeWays(Option<u32>);

pub fn controller(locator: &Locator, client: &Client) -> Controller<NodeStates> {
    let capacity = PolicyRule {
        api_groups: Some(vec![String::new()]),
        resources: Some(vec!["nodes/status".into()]),
        verbs: vec!["patch".into()],
        ..PolicyRule::default()
    };
    Controller::new("rmd-node-state", NodeStates { locator: locator.clone(), client: client.clone() })
        .cache(Cache::<RmdNodeState>::new().namespaces([&locator.namespace]))
        .cache(locator.pods())
        .cache(Node::cache())
        .cache(upstream::lock(&locator.namespace))
        .rule(capacity)
        .concurrency(CONCURRENT_POLLS)
}

impl Reconciler for NodeStates {
    type Resource = RmdNodeState;

    async fn reconcile(&self, state: &RmdNodeState, cx: &mut Context) -> Result<Next> {
        if upstream::is_running(&self.locator.namespace, cx).await? {
            return Ok(Next::Idle);
        }
        let mut session =
            self.locator.find(&state.spec.node, cx)?.map(|address| self.client.session(address));
        let polled = match &mut session {
            Ok(session) => session.list().await.map_err(|it| (it.reason(), it.to_string())),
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
        match (polled, session) {
            (Ok(_), Ok(mut session)) => {
                let known = cx.state::<FreeWays>().0.take().filter(|_| !written.changed());
                // A failure here is no reason to poll less often.
                if let Err(error) = self.publish_capacity(&state.spec.node, known, &mut session, cx).await {
                    cx.warn("CapacityNotPublished", error);
                }
            }
            (Err((reason, message)), _) if written.changed() => cx.warn(reason, message),
            _ => {}
        }
        // A daemon that is down is no failed run: backing off would only delay the news of its return.
        Ok(Next::After(POLL_INTERVAL))
    }

    async fn gone(&self, _: &Key, last: Option<&RmdNodeState>, cx: &mut Context) -> Result<Next> {
        if let Some(state) = last {
            capacity::publish(&state.spec.node, None, &self.locator, cx).await?;
        }
        Ok(Next::Idle)
    }
}

impl NodeStates {
    async fn publish_capacity(
        &self,
        node: &str,
        known: Option<u32>,
        session: &mut Session<'_>,
        cx: &mut Context,
    ) -> Result<()> {
        let ways = match known {
            Some(ways) => ways,
            None => session.free_ways().await?,
        };
        cx.state::<FreeWays>().0 = Some(ways);
        capacity::publish(node, Some(ways), &self.locator, cx).await
    }
}

//! Keeps a daemon and an `RmdNodeState` for each node that the `RmdConfig` selects.

use futures::{StreamExt, stream};
use k8s_openapi::api::apps::v1::DaemonSet;
use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result};

use super::locate::{Locator, Node};
use super::{daemon_set, upstream};
use crate::rmd::api::{CONFIG_NAME, ConfigStatus, NodeSpec, READY, RmdConfig, RmdNodeState, node_state_name};

const CONCURRENT_WRITES: usize = 16;

pub struct Configs {
    locator: Locator,
}

pub fn controller(locator: &Locator) -> Controller<Configs> {
    let namespace = &locator.namespace;
    let states = Cache::<RmdNodeState>::new().namespaces([namespace]);
    Controller::new("rmd-config", Configs { locator: locator.clone() })
        .cache(Cache::<RmdConfig>::new().namespaces([namespace]))
        .cache(
            states
                .filter(|old, new| old.spec != new.spec || old.owner_references() != new.owner_references()),
        )
        .owns::<RmdNodeState>()
        .cache(Node::cache())
        .cache(daemon_set::cache(namespace))
        .owns::<DaemonSet>()
        .cache(locator.pods())
        .cache(upstream::lock(namespace))
}

impl Reconciler for Configs {
    type Resource = RmdConfig;

    async fn reconcile(&self, config: &RmdConfig, cx: &mut Context) -> Result<Next> {
        if config.metadata.deletion_timestamp.is_some() {
            return Ok(Next::Idle);
        }
        if config.name_any() != CONFIG_NAME {
            let message = format!("only the RmdConfig named {CONFIG_NAME} counts");
            cx.set_condition(cx.condition(READY, false, "Ignored", message)).await?;
            return Ok(Next::Idle);
        }
        if upstream::is_running(&self.locator.namespace, cx).await? {
            return Ok(Next::Idle);
        }

        let nodes = Node::matching(&config.spec.rmd_node_selector, cx)?;
        let names: Vec<String> = nodes.iter().map(|node| node.name_any()).collect();
        // Every write is made, so that one node's failure is no other's.
        let writes: Vec<_> = nodes.iter().map(|node| ensure_state(config, node, cx)).collect();
        let results: Vec<_> = stream::iter(writes).buffered(CONCURRENT_WRITES).collect().await;
        let mut failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        failures.extend(cx.prune::<RmdNodeState>().await.err());
        let image_unused =
            daemon_set::ensure(config, &names, &self.locator, cx).await.unwrap_or_else(|failure| {
                failures.push(failure);
                None
            });

        // A conflict is only a poll that wrote first.
        let condition = match failures.iter().find(|failure| !failure.is_conflict()) {
            Some(failure) => cx.condition(READY, false, "WriteFailed", failure),
            None => cx.condition(READY, true, "Listed", summary(config, names.len(), image_unused)),
        };
        cx.set_status(&ConfigStatus { nodes: names, conditions: vec![condition] }).await?;
        failures.into_iter().next().map_or(Ok(Next::Idle), Err)
    }
}

async fn ensure_state(config: &RmdConfig, node: &Node, cx: &Context) -> Result<()> {
    let name = node_state_name(&node.name_any());
    let spec = NodeSpec { node: node.name_any(), node_uid: node.uid().unwrap_or_default() };
    let wanted = RmdNodeState::new(&name, spec);
    // The read below can fail, and that is no reason to prune it.
    cx.keep(&wanted);
    // Upstream's first release made the Node the owner. Such a state is polled all the same, and goes with its node.
    let is_anothers = cx.get::<RmdNodeState>(&name)?.is_some_and(|state| {
        let controller = state.owner_references().iter().find(|owner| owner.controller == Some(true));
        controller.is_some_and(|owner| Some(&owner.uid) != config.metadata.uid.as_ref())
    });
    if !is_anothers {
        cx.apply_owned(&wanted).await?;
    }
    Ok(())
}

fn summary(config: &RmdConfig, nodes: usize, image_unused: Option<String>) -> String {
    let image = image_unused.map(|why| format!("; rmdImage has no effect, since {why}")).unwrap_or_default();
    let agent = if config.spec.deploy_node_agent { "; deployNodeAgent has no effect" } else { "" };
    format!("matching nodes: {nodes}{image}{agent}")
}

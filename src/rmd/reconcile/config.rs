//! Keeps one `RmdNodeState` for each node that the `RmdConfig` selects.

use futures::{StreamExt, stream};
use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result};

use super::locate::Node;
use crate::rmd::api::{CONFIG_NAME, ConfigStatus, NodeSpec, READY, RmdConfig, RmdNodeState, node_state_name};

const CONCURRENT_WRITES: usize = 16;

pub struct Configs;

pub fn controller(namespace: &str) -> Controller<Configs> {
    let states = Cache::<RmdNodeState>::new().namespaces([namespace]);
    Controller::new("rmd-config", Configs)
        .cache(Cache::<RmdConfig>::new().namespaces([namespace]))
        .cache(
            states
                .filter(|old, new| old.spec != new.spec || old.owner_references() != new.owner_references()),
        )
        .owns::<RmdNodeState>()
        .cache(Node::cache())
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

        let nodes = Node::matching(&config.spec.rmd_node_selector, cx)?;
        let names: Vec<String> = nodes.iter().map(|node| node.name_any()).collect();
        // Every write is made, so that one node's failure is no other's.
        let writes: Vec<_> = nodes.iter().map(|node| ensure_state(config, node, cx)).collect();
        let results: Vec<_> = stream::iter(writes).buffered(CONCURRENT_WRITES).collect().await;
        let mut failures: Vec<_> = results.into_iter().filter_map(Result::err).collect();
        failures.extend(cx.prune::<RmdNodeState>().await.err());

        // A conflict is only a poll that wrote first.
        let condition = match failures.iter().find(|failure| !failure.is_conflict()) {
            Some(failure) => cx.condition(READY, false, "WriteFailed", failure),
            None => cx.condition(READY, true, "Listed", summary(config, names.len())),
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

fn summary(RmdConfig { spec, .. }: &RmdConfig, nodes: usize) -> String {
    let expects_pods = spec.deploy_node_agent || !spec.rmd_image.is_empty();
    let caveat = if expects_pods { "; rmdImage and deployNodeAgent have no effect" } else { "" };
    format!("matching nodes: {nodes}{caveat}")
}

//! Gives each node a Calico HostEndpoint that carries the node's labels.

use kube::ResourceExt;
use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result, Verb};

use super::{calico_reason, node_cache, problems::Problems, require_calico};
use crate::bgp::{
    api::{NodeLabels, calico::HostEndpoint},
    plan::endpoint,
};

/// The most that Kubernetes supports. Each node's actor holds its [`LastCopied`].
const MAX_NODES: usize = 5000;

pub struct Endpoints {
    interface: String,
}

pub fn controller(interface: &str) -> Controller<Endpoints> {
    Controller::new("bgp-host-endpoints", Endpoints { interface: interface.to_owned() })
        .cache(node_cache())
        .cache(Cache::<HostEndpoint>::new().optional())
        // Nothing is deleted, but clusters that guard owner references ask for that right to edit them.
        .permits::<HostEndpoint>([Verb::Create, Verb::Patch, Verb::Delete])
        .residents(MAX_NODES)
}

/// Stands in for the annotation on an inherited HostEndpoint, which gets one only with its first real change.
#[derive(Default)]
struct LastCopied(String);

impl Reconciler for Endpoints {
    type Resource = NodeLabels;

    async fn reconcile(&self, node: &NodeLabels, cx: &mut Context) -> Result<Next> {
        let mut problems = Problems::default();
        if node.metadata.deletion_timestamp.is_none()
            && let Err(error) = self.converge(node, cx).await
        {
            problems.fail(calico_reason(&error), error);
        }
        problems.finish(cx, None)
    }
}

impl Endpoints {
    async fn converge(&self, node: &NodeLabels, cx: &mut Context) -> Result<()> {
        require_calico::<HostEndpoint>(cx)?;
        let wanted = endpoint::render(node, &self.interface);
        match cx.get::<HostEndpoint>(&node.name_any())? {
            None => drop(cx.create(&wanted).await?),
            Some(found) => {
                if let Some(patch) = endpoint::patch(&found, &wanted, &cx.state::<LastCopied>().0) {
                    cx.merge_patch(&*found, &patch).await?;
                }
            }
        }
        cx.state::<LastCopied>().0 = endpoint::label_keys(node);
        Ok(())
    }
}

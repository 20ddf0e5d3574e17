//! The cluster's own rows, and a port for each node.

use k8s_openapi::api::core::v1::Namespace;
use kubecast_actors::{Cache, Context, Controller, Key, Next, Reconciler, Result};

use super::{LEASE, Node, node_cache, report};
use crate::ovn::api::subnet::Subnet;
use crate::ovn::backend::{CLUSTER_NAMESPACE, Northbound};
use crate::ovn::plan::Goal;

pub fn cluster(northbound: &Northbound, default_subnet: Option<Subnet>) -> Controller<Cluster> {
    Controller::new("ovn-cluster", Cluster { northbound: northbound.clone(), default_subnet })
        .cache(Cache::<Namespace>::new().field("metadata.name", CLUSTER_NAMESPACE))
        .triggered_by(&northbound.triggers.cluster)
        .lease(LEASE)
}

pub struct Cluster {
    northbound: Northbound,
    default_subnet: Option<Subnet>,
}

impl Reconciler for Cluster {
    type Resource = Namespace;

    async fn reconcile(&self, _: &Namespace, cx: &mut Context) -> Result<Next> {
        let progress = self.northbound.ensure(cx, Goal::Cluster(self.default_subnet.clone())).await?;
        Ok(report(cx, &progress))
    }
}

pub fn nodes(northbound: &Northbound) -> Controller<Nodes> {
    Controller::new("ovn-nodes", Nodes { northbound: northbound.clone() })
        .cache(node_cache())
        .triggered_by(&northbound.triggers.nodes)
        .lease(LEASE)
}

pub struct Nodes {
    northbound: Northbound,
}

impl Reconciler for Nodes {
    type Resource = Node;

    // The port outlives its Node. A machine that registers again still has the port's address on an interface,
    // and its pods still have that address as their gateway.
    async fn reconcile(&self, node: &Self::Resource, cx: &mut Context) -> Result<Next> {
        let progress = self.northbound.ensure(cx, Goal::Node(Key::of(node).name().to_owned())).await?;
        Ok(report(cx, &progress))
    }
}

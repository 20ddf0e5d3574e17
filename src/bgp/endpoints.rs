//! Gives each node a Calico HostEndpoint that carries the node's labels.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use kubecast_actors::{Cache, Context, Controller, Next, Reconciler, Result, Verb};
use serde_json::{Value, json};

use super::{
    api::{NodeLabels, node_cache},
    calico::{self, HostEndpoint, HostEndpointSpec},
    problems::Problems,
};

/// The comma-separated keys of the labels that came from the node, and so must go when it loses them.
const COPIED: &str = "kubecast.io/copied-labels";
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
            problems.fail(calico::reason(&error), error);
        }
        problems.conclude(cx, None)
    }
}

impl Endpoints {
    async fn converge(&self, node: &NodeLabels, cx: &mut Context) -> Result<()> {
        calico::require::<HostEndpoint>(cx)?;
        let wanted = endpoint(node, &self.interface);
        match cx.get::<HostEndpoint>(&node.name_any())? {
            None => drop(cx.create(&wanted).await?),
            Some(found) => {
                if let Some(patch) = patch(&found, &wanted, &cx.state::<LastCopied>().0) {
                    cx.merge_patch(&*found, &patch).await?;
                }
            }
        }
        cx.state::<LastCopied>().0 = label_keys(node);
        Ok(())
    }
}

fn label_keys(node: &NodeLabels) -> String {
    Vec::from_iter(node.labels().keys().map(String::as_str)).join(",")
}

fn endpoint(node: &NodeLabels, interface: &str) -> HostEndpoint {
    let spec = HostEndpointSpec { node: Some(node.name_any()), interface_name: Some(interface.to_owned()) };
    let mut endpoint = HostEndpoint::new(&node.name_any(), spec);
    endpoint.labels_mut().clone_from(node.labels());
    endpoint.annotations_mut().insert(COPIED.to_owned(), label_keys(node));
    endpoint.owner_references_mut().extend(node.owner_ref(&()));
    endpoint
}

/// The merge patch that makes `found` as wanted and leaves other people's labels and owners, if one is needed.
fn patch(found: &HostEndpoint, wanted: &HostEndpoint, last_copied: &str) -> Option<Value> {
    let recorded = found.annotations().get(COPIED);
    let copied = recorded.map_or(last_copied, String::as_str).split(',');
    let keys: BTreeSet<&str> = copied.chain(wanted.labels().keys().map(String::as_str)).collect();
    let differs = |key: &&str| found.labels().get(*key) != wanted.labels().get(*key);
    let labels: BTreeMap<_, _> =
        keys.into_iter().filter(differs).map(|key| (key, wanted.labels().get(key))).collect();

    let node = wanted.owner_references().first()?;
    let mut owners = found.owner_references().to_vec();
    if owners.iter().all(|owner| owner.uid != node.uid) {
        let is_predecessor = |owner: &OwnerReference| owner.kind == node.kind && owner.name == node.name;
        owners.retain(|owner| !is_predecessor(owner));
        owners.push(node.clone());
    }

    let is_current = labels.is_empty()
        && owners == found.owner_references()
        && found.spec == wanted.spec
        && (recorded.is_none() || recorded == wanted.annotations().get(COPIED));
    let metadata = json!({"labels": labels, "annotations": wanted.annotations(), "ownerReferences": owners});
    (!is_current).then(|| json!({"metadata": metadata, "spec": wanted.spec}))
}

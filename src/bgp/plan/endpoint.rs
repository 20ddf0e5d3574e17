//! A node's HostEndpoint.

use std::collections::{BTreeMap, BTreeSet};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::{Resource, ResourceExt};
use serde_json::{Value, json};

use crate::bgp::api::{
    NodeLabels,
    calico::{HostEndpoint, HostEndpointSpec},
};

/// The comma-separated keys of the labels that came from the node, and so must go when it loses them.
const COPIED: &str = "kubecast.io/copied-labels";

pub fn label_keys(node: &NodeLabels) -> String {
    Vec::from_iter(node.labels().keys().map(String::as_str)).join(",")
}

pub fn render(node: &NodeLabels, interface: &str) -> HostEndpoint {
    let spec = HostEndpointSpec { node: Some(node.name_any()), interface_name: Some(interface.to_owned()) };
    let mut endpoint = HostEndpoint::new(&node.name_any(), spec);
    endpoint.labels_mut().clone_from(node.labels());
    endpoint.annotations_mut().insert(COPIED.to_owned(), label_keys(node));
    endpoint.owner_references_mut().extend(node.owner_ref(&()));
    endpoint
}

/// The merge patch that makes `found` as wanted and leaves other people's labels and owners, if one is needed.
pub fn patch(found: &HostEndpoint, wanted: &HostEndpoint, last_copied: &str) -> Option<Value> {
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

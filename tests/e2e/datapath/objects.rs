//! From objects as the API server sends them to the rules of one node, with no cluster.

use k8s_openapi::jiff::Timestamp;
use kube::{ResourceExt, core::TypeMeta};
use kubecast::firewall::{
    merge::merge,
    model::{BoundPolicy, ListName, Listed, Policy, Tiers},
    wire::{NodeView, StoredPolicy, StoredSet},
};

/// The rules of the first Node among the objects, or of one with no labels. Its first interface is its main one.
pub fn tiers(objects: impl IntoIterator<Item = impl ToString>, interfaces: &[&str]) -> Tiers {
    let (mut policies, mut sets) = (Vec::<StoredPolicy>::new(), Vec::<StoredSet>::new());
    let (mut firewalls, mut nodes) = (Vec::new(), Vec::<NodeView>::new());
    for text in objects.into_iter().map(|object| object.to_string()) {
        match &*serde_json::from_str::<TypeMeta>(&text).unwrap().kind {
            "NodeFirewallPolicy" => policies.push(serde_json::from_str(&text).unwrap()),
            "AddressSet" => sets.push(serde_json::from_str(&text).unwrap()),
            "IngressNodeFirewall" => firewalls.push(Policy::read(&serde_json::from_str(&text).unwrap())),
            _ => nodes.push(serde_json::from_str(&text).unwrap()),
        }
    }
    let labels = nodes.first().map(|node| node.labels().clone()).unwrap_or_default();
    let bind = |stored: &StoredPolicy| {
        let policy = stored.current().clone().unwrap();
        let list = |name: &ListName| match name {
            ListName::Set(name) => {
                Some(sets.iter().find(|set| set.name_any() == *name)?.listed.clone().unwrap())
            }
            ListName::Nodes(text) => {
                let peers = nodes.iter().filter(|node| policy.node_peers[text].matches(node.labels()));
                let addresses = peers.flat_map(NodeView::addresses).map(ipnet::IpNet::from).collect();
                Some(Listed { addresses: std::sync::Arc::new(addresses), version: String::new() })
            }
        };
        let is_meant =
            |name: &&&str| policy.interfaces.as_ref().map_or(**name == interfaces[0], |it| it.matches(name));
        let bound = BoundPolicy {
            lists: policy.lists.iter().filter_map(|name| Some((name.clone(), list(name)?))).collect(),
            interfaces: interfaces.iter().filter(is_meant).map(ToString::to_string).collect(),
            ..BoundPolicy::new(policy.clone())
        };
        policy.selector.matches(&labels).then(|| bound.as_of(Timestamp::now()).into())
    };
    let merged = merge(&Vec::from_iter(&firewalls), None).unwrap();
    assert_eq!(merged.warnings().next(), None);
    Tiers::new(merged.rules.into(), policies.iter().filter_map(bind).collect())
}

//! The spec of a NodeFirewallPolicy or of an AddressSet.

use std::{net::IpAddr, sync::Arc};

use ipnet::IpNet;
use kube::core::ObjectMeta;
use kubecast::firewall::{
    compile::Compiled,
    model::{
        Addresses, BoundPolicy, Direction, Family, OrderedPolicy, Packet, Protocol, Tiers, Traffic, Version,
        parse_network,
    },
    wire::StoredSet,
};
use serde_json::{Value, json};

use crate::Target;

pub const TARGET: Target = Target { name: "ordered", check, seeds };

fn check(input: &[u8]) {
    let Ok(spec) = serde_json::from_slice(input) else { return };
    match OrderedPolicy::read(Version::default(), &spec) {
        Ok(policy) => check_policy(policy),
        Err(errors) => assert!(!errors.is_empty() && errors.iter().all(|it| it.field.starts_with("spec"))),
    }
    match StoredSet::new(ObjectMeta::default(), &spec).listed {
        Ok(set) => check_set(&set.addresses, &spec),
        Err(errors) => assert!(!errors.is_empty() && errors.iter().all(|it| it.field.starts_with("spec"))),
    }
}

/// Its stored form reads back, and its table gives each rule's first packet the verdict that its rules do.
fn check_policy(policy: OrderedPolicy) {
    let stored = serde_json::from_str(policy.spec.get()).unwrap();
    assert_eq!(OrderedPolicy::read(Version::default(), &stored).unwrap(), policy);
    let bound =
        Arc::new(BoundPolicy { interfaces: ["eth0".into()].into(), ..BoundPolicy::new(policy.into()) });
    let tiers = Tiers::new(Arc::default(), vec![bound.clone()]);
    let compiled = Compiled::new(&tiers, false).unwrap();
    for rule in bound.all_rules() {
        let first =
            |peers: &Option<Vec<_>>| bound.addresses(peers.as_ref()?).flat_map(|it| it.all_ranges()).next();
        let (family, remote, _) = first(&rule.remote).unwrap_or((Family::V4, 0, 0));
        let local = family.address(first(&rule.local).map_or(0, |range| range.1));
        let traffic = match rule.protocols.iter().flatten().next() {
            Some(&Protocol::Ports(transport, ports)) => Traffic::Port(transport, ports.last),
            Some(&Protocol::Icmp { kind, code, .. }) => {
                Traffic::Icmp { kind: kind.unwrap_or(3), code: code.unwrap_or(0) }
            }
            _ => Traffic::Other(47),
        };
        for (direction, is_reply) in Direction::BOTH.into_iter().flat_map(|it| [(it, false), (it, true)]) {
            let packet = Packet { direction, remote: family.address(remote), local, traffic, is_reply };
            assert_eq!(
                compiled.explain("eth0", packet).rule,
                tiers.decide("eth0", packet, false).rule.as_ref(),
                "{packet}"
            );
        }
    }
}

/// It has what `networks` has and `except` has not, on and beside the edges of each.
fn check_set(set: &Addresses, spec: &Value) {
    let parse = |text: &Value| parse_network(text.as_str().unwrap()).unwrap();
    let [networks, except] = ["networks", "except"]
        .map(|name| Vec::from_iter(spec[name].as_array().into_iter().flatten().map(parse)));
    let has = |list: &[IpNet], address: IpAddr| list.iter().any(|network| network.contains(&address));
    for (family, edge) in
        networks.iter().chain(&except).flat_map(|it| [it.network(), it.broadcast()]).map(Family::split)
    {
        for address in [edge.wrapping_sub(1), edge, edge.wrapping_add(1)].map(|bits| family.address(bits)) {
            assert_eq!(set.contains(address), has(&networks, address) && !has(&except, address), "{address}");
        }
    }
    assert_eq!(Addresses::from_iter(set.networks()), *set);
}

fn seeds() -> Vec<Vec<u8>> {
    let rules = json!({"subject": {"nodes": {}}, "ingress": [
        {"action": "Pass", "from": [{"networks": ["10.1.0.0/16", "fe80::1"]}], "protocols": [{"icmp": {"type": 3, "code": 4}}]},
        {"name": "a", "action": "Accept", "to": [{"networks": ["192.0.2.10"]}], "rateLimit": {"perMinute": 10, "burst": 1}},
        {"action": "Deny", "protocols": [{"udp": {"destinationPort": {"range": {"start": 1, "end": 68}}}}, {"ip": {"number": 47}}]},
    ]});
    let fields = json!({"tier": "Admin", "priority": 10, "mode": "Audit", "replaces": "b", "allowReplies": false,
        "subject": {"nodes": {"matchLabels": {"a": "b"}}, "interfaces": ["e*"]}, "rollout": {"steps": ["1", "10%"]},
        "egress": [{"action": "Deny", "to": [{"addressSet": "c"}, {"nodes": {}}], "expiresAt": "2027-01-31T18:00:00Z"}]});
    let set = json!({"networks": ["10.0.0.0/8", "11.0.0.0", "255.255.255.255/31", "::/1"], "except": ["10.1.2.3/17", "::1", "ffff::/16"]});
    [rules, fields, set].map(|spec| spec.to_string().into_bytes()).into()
}

//! Random policies from a few addresses and ports, and packets that tell all of those apart.

use std::net::IpAddr;

use fastrand::Rng;
use serde_json::{Value, json};

use crate::firewall::{
    api::{AddressSet, Firewall, NodePolicy},
    fixtures,
    model::{Direction, Labels, Packet, Traffic, Transport},
};

pub const INTERFACES: [&str; 2] = ["eth0", "eth1"];

const CIDRS: [&str; 8] = [
    "0.0.0.0/0",
    "::/0",
    "10.0.0.0/8",
    "10.1.0.0/16",
    "10.1.1.0/24",
    "10.2.0.0/16",
    "fd00::/8",
    "fd00:1::/32",
];
const ADDRESSES: [&str; 8] =
    ["192.0.2.1", "10.0.0.1", "10.1.0.1", "10.1.1.1", "10.2.0.1", "2001:db8::1", "fd00::1", "fd00:1::1"];

fn one<T: Clone>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())].clone()
}

fn some<T>(rng: &mut Rng, most: usize, mut make: impl FnMut(&mut Rng) -> T) -> Vec<T> {
    (0..rng.usize(1..=most)).map(|_| make(rng)).collect()
}

fn selector(rng: &mut Rng) -> Value {
    let not_a = json!({ "matchExpressions": [{ "key": "pool", "operator": "NotIn", "values": ["a"] }] });
    let label = |key: &str, value: &str| json!({ "matchLabels": { key: value } });
    one(rng, &[json!({}), json!({}), label("pool", "a"), label("pool", "b"), label("edge", "on"), not_a])
}

/// Every node that the selectors can tell apart.
pub fn nodes() -> Vec<Labels> {
    let with = |pool: &str, edge: &str| {
        [("pool", pool), ("edge", edge)].map(|(key, value)| (key.into(), value.into())).into()
    };
    ["a", "b", "c"].into_iter().flat_map(|pool| ["on", "off"].map(|edge| with(pool, edge))).collect()
}

pub fn firewall(rng: &mut Rng, name: &str) -> Firewall {
    let matchers =
        ["", "", " TCP 22", " TCP 80-82", " TCP 81", " UDP 60-70", " SCTP 22", " ICMP 8", " ICMPv6 135"];
    let entry = |rng: &mut Rng| {
        let cidrs = some(rng, 2, |rng| one(rng, &CIDRS)).join(" ");
        let orders = Vec::from_iter((1..=9).filter(|_| rng.u8(..4) == 0));
        let rules = orders
            .iter()
            .map(|order| format!("{order} {}{}", one(rng, &["Allow", "Deny"]), one(rng, &matchers)));
        format!("{cidrs}: {}", Vec::from_iter(rules).join(", "))
    };
    let entries = some(rng, 3, entry);
    let mut firewall = fixtures::firewall(name, &Vec::from_iter(entries.iter().map(String::as_str)));
    firewall.spec.node_selector = serde_json::from_value(selector(rng)).unwrap();
    firewall.spec.allow_replies = Some(rng.bool());
    let firewall = firewall.on(one(rng, &[&INTERFACES[..], &INTERFACES[..1], &INTERFACES[1..]]));
    if rng.u8(..5) == 0 { firewall.in_mode("audit") } else { firewall }
}

pub fn set(rng: &mut Rng) -> AddressSet {
    let spec = json!({ "networks": some(rng, 3, |rng| one(rng, &CIDRS)), "except": [one(rng, &CIDRS[2..])] });
    AddressSet::new("set", serde_json::from_value(spec).unwrap())
}

pub fn ordered(rng: &mut Rng, name: &str) -> NodePolicy {
    let peer = |rng: &mut Rng| match rng.u8(..4) {
        0 => json!({ "addressSet": "set" }),
        _ => json!({ "networks": [one(rng, &CIDRS)] }),
    };
    let protocols = [
        json!({ "tcp": {} }),
        json!({ "tcp": { "destinationPort": { "number": 22 } } }),
        json!({ "tcp": { "destinationPort": { "range": { "start": 81, "end": 82 } } } }),
        json!({ "udp": { "destinationPort": { "range": { "start": 67, "end": 68 } } } }),
        json!({ "icmp": { "type": 3 } }),
        json!({ "icmpv6": {} }),
        json!({ "ip": { "number": 47 } }),
        json!({ "ip": { "number": 17 } }),
    ];
    let rule = |rng: &mut Rng| {
        json!({
            "action": one(rng, &["Accept", "Deny", "Deny", "Pass"]),
            "from": rng.bool().then(|| some(rng, 2, peer)),
            "to": rng.bool().then(|| some(rng, 2, peer)),
            "protocols": (rng.u8(..3) > 0).then(|| some(rng, 2, |rng| one(rng, &protocols))),
            "expiresAt": (rng.u8(..8) == 0).then_some("2001-01-01T00:00:00Z"),
        })
    };
    let spec = json!({
        "tier": one(rng, &["Admin", "Baseline"]), "priority": rng.u8(..3), "allowReplies": rng.bool(),
        "mode": one(rng, &["Enforce", "Enforce", "Enforce", "Audit"]),
        "subject": { "nodes": selector(rng), "interfaces": one(rng, &[json!(null), json!(["eth*"]), json!(["eth0"])]) },
        "ingress": some(rng, 3, rule), "egress": some(rng, 2, rule),
    });
    NodePolicy::new(name, serde_json::from_value(spec).unwrap())
}

/// Arriving packets for no address in particular, as requests and as replies.
pub fn arrivals() -> Vec<Packet> {
    let tcp = [22, 79, 80, 81, 82, 83].map(|port| Traffic::Port(Transport::Tcp, port));
    let udp = [60, 67, 68, 70, 546].map(|port| Traffic::Port(Transport::Udp, port));
    let icmp = [0, 1, 3, 8, 135].map(|kind| Traffic::Icmp { kind, code: 0 });
    let all =
        [&tcp[..], &udp, &icmp, &[Traffic::Port(Transport::Sctp, 22), Traffic::Other(4), Traffic::Other(47)]]
            .concat();
    let packets = addresses()
        .into_iter()
        .flat_map(|source| all.iter().map(move |traffic| Packet::arriving(source, *traffic)));
    packets.flat_map(|packet| [false, true].map(|is_reply| Packet { is_reply, ..packet })).collect()
}

/// Those in both directions, with every local address.
pub fn packets() -> Vec<Packet> {
    let with_local = |packet: Packet| {
        let locals = addresses().into_iter().filter(move |local| local.is_ipv4() == packet.remote.is_ipv4());
        locals.flat_map(move |local| Direction::BOTH.map(|direction| Packet { direction, local, ..packet }))
    };
    arrivals().into_iter().flat_map(with_local).collect()
}

fn addresses() -> [IpAddr; 8] {
    ADDRESSES.map(|text| text.parse().unwrap())
}

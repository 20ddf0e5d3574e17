//! Random objects of all three kinds, and packets that are aimed at their edges.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr};

use fastrand::Rng;
use ipnet::IpNet;
use serde_json::{Value, json};

use super::{INTERFACES, probe::Probe};
use crate::agent::frames::{ACK, AH, Described, Fragment, GRE, ICMP, ICMPV6, SCTP, SYN, TCP, UDP};

const HOSTS: [&str; 11] = [
    "0.0.0.0",
    "10.0.0.1",
    "10.0.0.130",
    "10.0.1.255",
    "192.0.2.10",
    "255.255.255.255",
    "fe80::1",
    "2001:db8::1",
    "2001:db8:0:1::8000",
    "2001:db8:0:1:8000::",
    "ffff:ffff:ffff:ffff:ffff:ffff:ffff:ffff",
];
const PORTS: [u16; 8] = [1, 22, 80, 81, 256, 8080, 65_534, 65_535];
const TRANSPORTS: [(&str, u8); 4] = [("tcp", TCP), ("tcp", TCP), ("udp", UDP), ("sctp", SCTP)];
const ICMP_TYPES: [&[u8]; 2] = [&[0, 3, 3, 5, 8, 11, 12, 255], &[1, 2, 2, 4, 128, 129, 130, 134, 135, 143]];
const ERRORS: [&[u8]; 2] = [&[3, 11, 12], &[1, 2, 3, 4]];

pub struct Mix {
    rng: Rng,
    pub objects: Vec<Value>,
    /// All that the objects name.
    networks: Vec<IpNet>,
    ports: Vec<(u8, u16)>,
}

impl Mix {
    pub fn new(seed: u64) -> Self {
        let ports = PORTS.iter().flat_map(|port| TRANSPORTS.map(|(_, protocol)| (protocol, *port))).collect();
        let networks = ["10.0.0.0/8", "fe80::/10"].map(|text| text.parse().unwrap()).into();
        let mut mix = Self { rng: Rng::with_seed(seed), objects: Vec::new(), networks, ports };
        (0..4).for_each(|index| mix.add_node(index));
        (0..2).for_each(|index| mix.add_set(index));
        (0..mix.rng.u32(0..4)).for_each(|index| mix.add_firewall(index));
        let (count, is_wide) = (mix.rng.usize(1..7), seed % 4 == 3);
        (0..count).for_each(|index| mix.add_policy(index, count, is_wide && index < 2));
        mix
    }

    fn chance(&mut self, percent: u8) -> bool {
        self.rng.u8(..100) < percent
    }

    fn pick<T: Clone>(&mut self, items: &[T]) -> T {
        items[self.rng.usize(..items.len())].clone()
    }

    fn some(&mut self, fewest: usize, most: usize, mut one: impl FnMut(&mut Self) -> Value) -> Value {
        (0..self.rng.usize(fewest..=most)).map(|_| one(self)).collect()
    }

    fn add(&mut self, kind: &str, metadata: Value, spec: Value) {
        let group =
            if kind == "IngressNodeFirewall" { "ingressnodefirewall.openshift.io" } else { "kubecast.io" };
        self.objects.push(json!({"apiVersion": format!("{group}/v1alpha1"), "kind": kind, "metadata": metadata, "spec": spec}));
    }

    /// With its host bits set.
    fn cidr(&mut self) -> IpNet {
        let host: IpAddr = self.pick(&HOSTS).parse().unwrap();
        let lengths =
            if host.is_ipv4() { [0, 1, 8, 23, 24, 25, 31, 32] } else { [0, 10, 32, 63, 64, 65, 127, 128] };
        let cidr = IpNet::new(host, self.pick(&lengths)).unwrap();
        self.networks.push(cidr);
        cidr
    }

    fn network(&mut self) -> Value {
        let cidr = self.cidr();
        if cidr.prefix_len() == cidr.max_prefix_len() { json!(cidr.addr()) } else { json!(cidr) }
    }

    fn add_node(&mut self, index: usize) {
        let address = |mix: &mut Self| json!({"type": mix.pick(&["InternalIP", "ExternalIP", "Hostname"]), "address": mix.pick(&HOSTS)});
        let metadata =
            json!({"name": format!("node-{index}"), "labels": {"pool": (["edge", "core"][index % 2])}});
        let status = json!({"addresses": self.some(1, 3, address)});
        self.objects
            .push(json!({"apiVersion": "v1", "kind": "Node", "metadata": metadata, "status": status}));
    }

    fn add_set(&mut self, index: usize) {
        let spec =
            json!({"networks": self.some(0, 8, Self::network), "except": self.some(0, 2, Self::network)});
        self.add("AddressSet", json!({"name": format!("set-{index}")}), spec);
    }

    fn add_firewall(&mut self, index: u32) {
        let mut orders = Vec::from_iter((1..=12).map(|order| 10 * order + index));
        self.rng.shuffle(&mut orders);
        let mut rule = |mix: &mut Self| {
            let mut rule = json!({"order": orders.pop(), "action": mix.pick(&["Allow", "Deny"])});
            let ((name, _), [a, b]) = (mix.pick(&TRANSPORTS), [mix.pick(&PORTS), mix.pick(&PORTS)]);
            let ports = if a == b { json!(a) } else { json!(format!("{}-{}", a.min(b), a.max(b))) };
            let (family, code) = (mix.rng.usize(..2), mix.rng.u8(..2));
            let (icmp, kind) = (["ICMP", "ICMPv6"][family], mix.pick(ICMP_TYPES[family]));
            match mix.rng.u8(..4) {
                0 => {}
                1 => {
                    rule["protocolConfig"] =
                        json!({"protocol": icmp, icmp.to_lowercase(): {"icmpType": kind, "icmpCode": code}})
                }
                _ => {
                    rule["protocolConfig"] = json!({"protocol": name.to_uppercase(), name: {"ports": ports}})
                }
            }
            rule
        };
        let entry = |mix: &mut Self| json!({"sourceCIDRs": mix.some(1, 3, |mix| json!(mix.cidr())), "rules": mix.some(0, 4, &mut rule)});
        let interfaces = self.pick(&[&INTERFACES[..], &INTERFACES[..1], &INTERFACES[1..]]);
        let spec = json!({"interfaces": interfaces, "allowReplies": self.rng.bool(), "ingress": self.some(1, 3, entry)});
        let mode = if self.chance(25) { "audit" } else { "enforce" };
        let metadata =
            json!({"name": format!("firewall-{index}"), "annotations": {"kubecast.io/mode": mode}});
        self.add("IngressNodeFirewall", metadata, spec);
    }

    fn add_policy(&mut self, index: usize, count: usize, is_wide: bool) {
        let nodes = if self.chance(80) { json!({}) } else { self.selector() };
        let mut spec = json!({"subject": {"nodes": nodes}});
        if self.chance(70) {
            spec["subject"]["interfaces"] =
                self.pick(&[json!(["*"]), json!(["eth*"]), json!(["eth0", "ens*"]), json!(["eth1"])]);
        }
        for (field, values) in [
            ("tier", [json!("Admin"), json!("Admin"), json!("Baseline")]),
            ("priority", [json!(0), json!(500), json!(1000)]),
            ("allowReplies", [json!(false), json!(false), json!(true)]),
        ] {
            if self.chance(60) {
                spec[field] = self.pick(&values);
            }
        }
        if self.chance(25) {
            spec["mode"] = json!("Audit");
            if self.chance(60) {
                spec["replaces"] = json!(name_of((index + self.rng.usize(1..count.max(2))) % count.max(2)));
            }
        }
        for (direction, most) in [("ingress", 5), ("egress", 3)] {
            let mut rules = Vec::from_iter(
                (0..self.rng.usize(0..=most)).map(|place| self.rule(direction, place, is_wide)),
            );
            if self.chance(25) {
                rules.push(json!({"name": "rest", "action": "Deny"}));
            }
            spec[direction] = rules.into();
        }
        self.add("NodeFirewallPolicy", json!({"name": name_of(index)}), spec);
    }

    fn selector(&mut self) -> Value {
        self.pick(&[
            json!({}),
            json!({"matchLabels": {"pool": "edge"}}),
            json!({"matchLabels": {"pool": "core"}}),
        ])
    }

    fn rule(&mut self, direction: &str, place: usize, is_wide: bool) -> Value {
        let mut rule = json!({"action": self.pick(&["Accept", "Accept", "Deny", "Deny", "Pass"])});
        if self.chance(70) {
            rule["name"] = json!(format!("rule-{place}"));
        }
        let [remote, local] = if direction == "ingress" { ["from", "to"] } else { ["to", "from"] };
        for (field, percent) in [(remote, 60), (local, 25)] {
            if self.chance(percent) {
                rule[field] = self.some(1, 3, Self::peer);
            }
        }
        if is_wide {
            rule["protocols"] = self.some(40, 120, Self::scattered_ports);
        } else if self.chance(75) {
            rule["protocols"] = self.some(1, 4, Self::protocol);
        }
        if rule["action"] == "Accept" && self.chance(30) {
            rule["rateLimit"] =
                json!({"perMinute": 1_000_000, "burst": 1_000_000, "by": self.pick(&["Source", "Rule"])});
        }
        if self.chance(20) {
            rule["expiresAt"] = json!(self.pick(&["2001-01-01T00:00:00Z", "2999-01-01T00:00:00Z"]));
        }
        rule
    }

    fn peer(&mut self) -> Value {
        match self.rng.u8(..5) {
            0 => json!({"nodes": self.selector()}),
            1 | 2 => json!({"addressSet": self.pick(&["set-0", "set-0", "set-1", "set-1", "missing"])}),
            _ => json!({"networks": self.some(1, 3, Self::network)}),
        }
    }

    fn protocol(&mut self) -> Value {
        let ((name, _), [a, b]) = (self.pick(&TRANSPORTS), [self.pick(&PORTS), self.pick(&PORTS)]);
        match self.rng.u8(..10) {
            0 => json!({name: {}}),
            1 => json!({name: {"destinationPort": {"number": a}}}),
            2..=4 => json!({name: {"destinationPort": {"range": {"start": a.min(b), "end": a.max(b)}}}}),
            5 => json!({"udp": {"destinationPort": {"number": self.pick(&[67, 68, 546, 547])}}}),
            6 => json!({"ip": {"number": self.pick(&[ICMP, TCP, UDP, GRE, GRE, AH, ICMPV6, 255])}}),
            _ => {
                let (family, mut message) = (self.rng.usize(..2), json!({}));
                if self.chance(60) {
                    message["type"] = self.pick(ICMP_TYPES[family]).into();
                }
                if self.chance(30) {
                    message["code"] = self.rng.u8(..2).into();
                }
                json!({["icmp", "icmpv6"][family]: message})
            }
        }
    }

    fn scattered_ports(&mut self) -> Value {
        let (name, protocol) = self.pick(&TRANSPORTS[..3]);
        let start = if self.chance(95) { self.rng.u16(8000..12_000) } else { self.rng.u16(1000..65_000) };
        let end = start + self.pick(&[0, 0, 1, 40]);
        self.ports.extend([(protocol, start), (protocol, end)]);
        json!({name: {"destinationPort": {"range": {"start": start, "end": end}}}})
    }

    /// On or beside an edge of a network, or one of the hosts.
    fn address(&mut self, ipv6: bool) -> IpAddr {
        let of_family =
            Vec::from_iter(self.networks.iter().copied().filter(|it| it.addr().is_ipv6() == ipv6));
        let (network, step) = (self.pick(&of_family), self.pick(&[-1, 0, 0, 0, 0, 1]));
        match self.pick(&[network.network(), network.addr(), network.addr(), network.broadcast()]) {
            IpAddr::V4(edge) => Ipv4Addr::from_bits(edge.to_bits().wrapping_add_signed(step)).into(),
            IpAddr::V6(edge) => Ipv6Addr::from_bits(edge.to_bits().wrapping_add_signed(step.into())).into(),
        }
    }

    fn port(&mut self) -> (u8, u16) {
        let (protocol, edge) = self.ports[self.rng.usize(..self.ports.len())];
        (protocol, edge.wrapping_add_signed(self.pick(&[-1, 0, 0, 1])))
    }

    fn plain(&mut self) -> Probe {
        let (ipv6, interface) = (self.rng.bool(), self.pick(&INTERFACES));
        let (protocol, port) = match self.rng.u8(..10) {
            0 => (self.pick(&[GRE, AH, 255, if ipv6 { ICMP } else { ICMPV6 }]), 0),
            1 | 2 => {
                (icmp(ipv6), u16::from_be_bytes([self.pick(ICMP_TYPES[usize::from(ipv6)]), self.rng.u8(..2)]))
            }
            _ => self.port(),
        };
        let packet = Described {
            source_port: self.port().1,
            tcp_flags: self.pick(&[SYN, ACK]),
            ..Described::plain(self.address(ipv6), protocol, port)
        };
        let (egress, destination) = (self.chance(40), self.address(ipv6));
        let is_impostor = protocol == ICMPV6 && (130..=143).contains(&(port >> 8));
        Probe { interface, egress, packet, destination, hop_limit: 64, is_impostor, quotes: None }
    }

    fn upkeep(&mut self) -> Probe {
        let mut probe = Probe { is_impostor: self.chance(30), ..self.plain() };
        let (ipv6, packet) = (probe.is_ipv6(), &mut probe.packet);
        if ipv6 && self.chance(80) {
            let kind = self.pick(&[130, 131, 132, 133, 134, 135, 136, 137, 143]);
            (packet.protocol, packet.port, packet.extras) = (ICMPV6, kind << 8, self.rng.usize(..2));
            packet.source =
                self.pick(&[packet.source, "fe80::1".parse().unwrap(), Ipv6Addr::UNSPECIFIED.into()]);
            let [right, wrong] = if (133..=137).contains(&kind) { [255, 254] } else { [1, 255] };
            probe.hop_limit = if probe.is_impostor { wrong } else { right };
        } else {
            let mut ports = if ipv6 { [546, 547] } else { [67, 68] };
            self.rng.shuffle(&mut ports);
            (packet.protocol, packet.port) = (UDP, ports[0]);
            packet.source_port = ports[1] + if probe.is_impostor { 1000 } else { 0 };
        }
        probe
    }

    /// Tags, options and the like, which now and then make it malformed.
    fn disguised(&mut self, mut probe: Probe) -> Probe {
        if self.chance(35) {
            probe.packet.vlan_tags = self.pick(&[0, 0, 0, 0, 1, 2, 3]);
            probe.packet.extras = self.pick(&[0, 0, 1, 2, 7, 9]);
            probe.packet.fragment = self.pick(&[Fragment::Whole, Fragment::First]);
            probe.packet.cut_short = self.chance(15);
        }
        probe
    }

    pub fn later_fragment(&mut self) -> Probe {
        let mut probe = self.plain();
        probe.packet.fragment = Fragment::Later;
        probe
    }

    /// One packet, or one and what answers it or pretends to.
    pub fn conversation(&mut self) -> Vec<Probe> {
        let (mut first, kind) = (self.plain(), self.rng.u8(..10));
        let ipv6 = first.is_ipv6();
        if kind < 4 {
            return vec![if kind == 0 { self.upkeep() } else { self.disguised(first) }];
        }
        if first.is_icmp() {
            first.packet.port = if ipv6 { 128 << 8 } else { 8 << 8 };
            first.is_impostor = false;
        }
        let mut second = first.answer();
        match self.rng.u8(..12) {
            0 => second.packet.tcp_flags = SYN,
            1 => second.packet.source_port ^= 1,
            2 => second.destination = self.address(ipv6),
            _ => {}
        }
        if kind < 8 {
            return vec![first, self.disguised(second)];
        }
        let message = u16::from_be_bytes([self.pick(ERRORS[usize::from(ipv6)]), self.rng.u8(..2)]);
        second.packet = Described::plain(self.address(ipv6), icmp(ipv6), message);
        second.quotes = Some(first.clone().into());
        if self.chance(80) { vec![first, second] } else { vec![second] }
    }
}

fn icmp(ipv6: bool) -> u8 {
    if ipv6 { ICMPV6 } else { ICMP }
}

/// Not in the order in which they are made.
fn name_of(index: usize) -> String {
    format!("policy-{}", index * 4 % 7)
}

//! Reads the objects' JSON for the naive model. It uses nothing of the product.

use std::{net::IpAddr, ops::RangeInclusive};

use ipnet::IpNet;
use serde_json::Value;

use super::{INTERFACES, probe::Probe};
use crate::agent::frames::{ICMP, ICMPV6, SCTP, TCP, UDP};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tier {
    Admin,
    Firewalls,
    Baseline,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Action {
    Accept,
    Deny,
    Pass,
}

#[derive(Debug)]
pub struct Policy {
    pub name: String,
    pub tier: Tier,
    pub priority: u64,
    pub audit: bool,
    pub replaces: Option<String>,
    pub interfaces: Vec<&'static str>,
    /// Of an IngressNodeFirewall, also those of entries with no rules.
    pub cidrs: Vec<IpNet>,
    pub rules: Vec<Rule>,
}

#[derive(Debug)]
pub struct Rule {
    /// As `policy/egress/name`, or `policy/ingress/order`.
    pub id: String,
    pub tier: Tier,
    pub order: u64,
    pub egress: bool,
    pub action: Action,
    pub allow_replies: bool,
    pub from: Option<Vec<Peer>>,
    pub to: Option<Vec<Peer>>,
    pub protocols: Option<Vec<Protocol>>,
    pub json: Value,
}

#[derive(Debug)]
pub struct Peer {
    pub networks: Vec<IpNet>,
    pub except: Vec<IpNet>,
}

#[derive(Debug)]
pub enum Protocol {
    Ports(u8, RangeInclusive<u16>),
    Icmp { number: u8, kind: Option<u8>, code: Option<u8> },
    Ip(u8),
}

impl Peer {
    pub fn has(&self, address: IpAddr) -> bool {
        let among = |networks: &[IpNet]| networks.iter().any(|network| network.contains(&address));
        among(&self.networks) && !among(&self.except)
    }
}

impl Protocol {
    pub fn has(&self, probe: &Probe) -> bool {
        let (protocol, port) = (probe.packet.protocol, probe.packet.port);
        match self {
            Self::Ports(number, ports) => protocol == *number && ports.contains(&port),
            Self::Icmp { number, kind, code } => {
                let mut fields = [kind, code].into_iter().zip(port.to_be_bytes());
                probe.is_icmp()
                    && protocol == *number
                    && fields.all(|(named, found)| named.is_none_or(|it| it == found))
            }
            Self::Ip(number) => protocol == *number,
        }
    }
}

/// The policies that select the first Node, in the order in which they are tried.
pub fn read(objects: &[Value]) -> Vec<Policy> {
    let node = of_kind(objects, "Node").next().unwrap();
    let ordered =
        of_kind(objects, "NodeFirewallPolicy").filter(|it| selects(&it["spec"]["subject"]["nodes"], node));
    let firewalls = of_kind(objects, "IngressNodeFirewall").map(firewall);
    let mut policies = Vec::from_iter(ordered.map(|it| policy(it, objects)).chain(firewalls));
    policies.sort_by_key(|policy| (policy.tier, policy.priority, policy.name.clone()));
    policies
}

fn policy(object: &Value, objects: &[Value]) -> Policy {
    let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
    let tier = if spec["tier"] == "Admin" { Tier::Admin } else { Tier::Baseline };
    let mut rules = Vec::new();
    for direction in ["ingress", "egress"] {
        let has_expired = |rule: &Value| rule["expiresAt"].as_str().is_some_and(|time| time < "2020");
        for (index, rule) in items(&spec[direction]).enumerate().filter(|(_, rule)| !has_expired(rule)) {
            let peers =
                |list: &Value| list.is_array().then(|| items(list).map(|it| peer(it, objects)).collect());
            let own_name = rule["name"].as_str().map_or(format!("{direction}[{index}]"), str::to_owned);
            rules.push(Rule {
                id: format!("{name}/{direction}/{own_name}"),
                tier,
                order: 0,
                egress: direction == "egress",
                action: action(rule),
                allow_replies: spec["allowReplies"] != false,
                from: peers(&rule["from"]),
                to: peers(&rule["to"]),
                protocols: rule.get("protocols").map(|list| items(list).map(protocol).collect()),
                json: rule.clone(),
            });
        }
    }
    let matches = |pattern: &str, name: &str| {
        pattern.strip_suffix('*').map_or(pattern == name, |start| name.starts_with(start))
    };
    let is_named = |name: &&str| match spec["subject"].get("interfaces") {
        Some(patterns) => items(patterns).any(|pattern| matches(text(pattern), name)),
        None => *name == INTERFACES[0],
    };
    Policy {
        name: name.into(),
        tier,
        priority: spec["priority"].as_u64().unwrap_or(500),
        audit: spec["mode"] == "Audit",
        replaces: spec["replaces"].as_str().map(str::to_owned),
        interfaces: INTERFACES.into_iter().filter(is_named).collect(),
        cidrs: Vec::new(),
        rules,
    }
}

fn peer(peer: &Value, objects: &[Value]) -> Peer {
    if let Some(selector) = peer.get("nodes") {
        let nodes = of_kind(objects, "Node").filter(|node| selects(selector, node));
        let addresses =
            nodes.flat_map(|node| items(&node["status"]["addresses"])).filter(|it| it["type"] != "Hostname");
        return Peer { networks: addresses.map(|it| network(&it["address"])).collect(), except: Vec::new() };
    }
    let set = of_kind(objects, "AddressSet").find(|set| set["metadata"]["name"] == peer["addressSet"]);
    let lists = set.map_or(peer, |set| &set["spec"]);
    Peer { networks: networks(&lists["networks"]), except: networks(&lists["except"]) }
}

fn protocol(item: &Value) -> Protocol {
    let (name, fields) = item.as_object().unwrap().iter().next().unwrap();
    let (byte, port) = (|name| fields[name].as_u64().map(|it| it as u8), &fields["destinationPort"]);
    let end = |name, open| port["number"].as_u64().or(port["range"][name].as_u64()).unwrap_or(open) as u16;
    match &**name {
        "ip" => Protocol::Ip(byte("number").unwrap()),
        "icmp" | "icmpv6" => Protocol::Icmp { number: number(name), kind: byte("type"), code: byte("code") },
        _ => Protocol::Ports(number(name), end("start", 0)..=end("end", 65_535)),
    }
}

fn firewall(object: &Value) -> Policy {
    let (name, spec) = (text(&object["metadata"]["name"]), &object["spec"]);
    let rule = |entry: &Value, rule: &Value| Rule {
        id: format!("{name}/ingress/{}", rule["order"]),
        tier: Tier::Firewalls,
        order: rule["order"].as_u64().unwrap(),
        egress: false,
        action: action(rule),
        allow_replies: spec["allowReplies"] == true,
        from: Some(vec![Peer { networks: networks(&entry["sourceCIDRs"]), except: Vec::new() }]),
        to: None,
        protocols: rule.get("protocolConfig").map(|config| vec![firewall_protocol(config)]),
        json: rule.clone(),
    };
    Policy {
        name: name.into(),
        tier: Tier::Firewalls,
        priority: 0,
        audit: object["metadata"]["annotations"]["kubecast.io/mode"] == "audit",
        replaces: None,
        interfaces: INTERFACES
            .into_iter()
            .filter(|name| items(&spec["interfaces"]).any(|it| it == name))
            .collect(),
        cidrs: items(&spec["ingress"]).flat_map(|entry| networks(&entry["sourceCIDRs"])).collect(),
        rules: items(&spec["ingress"])
            .flat_map(|entry| items(&entry["rules"]).map(|it| rule(entry, it)))
            .collect(),
    }
}

fn firewall_protocol(config: &Value) -> Protocol {
    let name = text(&config["protocol"]).to_lowercase();
    let (number, fields) = (number(&name), &config[&name]);
    let byte = |name| Some(fields[name].as_u64().unwrap_or(0) as u8);
    match &fields["ports"] {
        Value::Null => Protocol::Icmp { number, kind: byte("icmpType"), code: byte("icmpCode") },
        Value::String(range) => {
            let (start, end) = range.split_once('-').unwrap();
            Protocol::Ports(number, start.parse().unwrap()..=end.parse::<u16>().unwrap() - 1)
        }
        port => Protocol::Ports(number, port.as_u64().unwrap() as u16..=port.as_u64().unwrap() as u16),
    }
}

fn action(rule: &Value) -> Action {
    match text(&rule["action"]) {
        "Deny" => Action::Deny,
        "Pass" => Action::Pass,
        _ => Action::Accept,
    }
}

fn number(protocol: &str) -> u8 {
    let known = [("tcp", TCP), ("udp", UDP), ("sctp", SCTP), ("icmp", ICMP), ("icmpv6", ICMPV6)];
    known.iter().find(|(name, _)| *name == protocol).unwrap().1
}

fn selects(selector: &Value, node: &Value) -> bool {
    selector["matchLabels"]
        .as_object()
        .into_iter()
        .flatten()
        .all(|(key, value)| node["metadata"]["labels"][key] == *value)
}

fn network(value: &Value) -> IpNet {
    text(value).parse().unwrap_or_else(|_| IpNet::from(text(value).parse::<IpAddr>().unwrap())).trunc()
}

fn networks(list: &Value) -> Vec<IpNet> {
    items(list).map(network).collect()
}

fn of_kind<'a>(objects: &'a [Value], kind: &str) -> impl Iterator<Item = &'a Value> {
    objects.iter().filter(move |object| object["kind"] == kind)
}

fn items(list: &Value) -> impl Iterator<Item = &Value> {
    list.as_array().into_iter().flatten()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

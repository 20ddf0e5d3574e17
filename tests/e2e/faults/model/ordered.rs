//! NodeFirewallPolicies, with sets, nodes as peers, egress and rollouts, and their tiers around the IngressNodeFirewalls.

use std::net::IpAddr;

use fastrand::Rng;
use ipnet::IpNet;
use kube::Result;
use serde_json::{Value, json};

use super::{Facts, TIERS, condition, has_labels, status_of};
use crate::faults::{
    api::*,
    script::{Change::*, Family, numbered, some_of},
    stage::HOSTS,
};

/// The UDP ports of all rules but the first ones of the policy `guard`.
pub const PORTS: [u16; 3] = [5000, 5001, 5002];
/// The subnets of `eth0` and `eth1`, and one that holds both.
pub const CIDRS: [&str; 3] = ["10.1.0.0/24", "10.2.0.0/24", "10.0.0.0/8"];
pub const INTERFACES: [&str; 2] = ["eth0", "eth1"];
const SETS: [&str; 2] = ["set0", "set1"];

pub fn families() -> Vec<Family> {
    let set = |random: &mut Rng, _| json!({"spec": {"networks": some_of(random, &CIDRS)}});
    let plain = |random: &mut Rng, _| {
        let labels =
            if random.bool() { json!({"host": "true"}) } else { json!({"tier": random.choice(TIERS)}) };
        let interfaces = some_of(random, &INTERFACES);
        policy(random, labels, &interfaces)
    };
    // A missing set or interface would halt a rollout, so it has only such as stay.
    let staged = |random: &mut Rng, _| {
        let mut policy = policy(random, json!({"host": "true"}), &INTERFACES[..1]);
        policy["spec"]["rollout"] = json!({"steps": ["1"], "pauseSeconds": 1});
        policy
    };
    vec![
        Family::new(ADDRESS_SET, SETS, &[Edit; 2], set),
        Family::new(ORDERED_POLICY, numbered("ordered", 3), &[Edit, Delete, Recreate, Rename], plain),
        Family::new(ORDERED_POLICY, ["staged"], &[Edit, Edit, Edit, Recreate], staged),
    ]
}

fn policy(random: &mut Rng, labels: Value, interfaces: &[&str]) -> Value {
    let mut spec = json!({
        "subject": {"nodes": {"matchLabels": labels}, "interfaces": interfaces},
        "tier": random.choice(["Admin", "Baseline"]),
        "priority": random.u8(..3),
        "ingress": [rule(random, "from"), rule(random, "from")],
    });
    if random.bool() {
        spec["egress"] = json!([rule(random, "to"), rule(random, "to")]);
    }
    json!({"spec": spec})
}

fn rule(random: &mut Rng, far_end: &str) -> Value {
    let peer = match random.u8(..3) {
        0 => json!({"networks": some_of(random, &CIDRS)}),
        1 => json!({"addressSet": random.choice(SETS)}),
        _ => json!({"nodes": {"matchLabels": {"tier": random.choice(TIERS)}}}),
    };
    json!({"action": random.choice(["Accept", "Deny", "Deny", "Pass"]), far_end: [peer],
        "protocols": [{"udp": {"destinationPort": {"number": random.choice(PORTS)}}}]})
}

#[derive(Clone, Copy, Debug)]
pub enum Direction {
    Ingress,
    Egress,
}

/// A datagram between a node and the peer on one of its interfaces.
pub struct Datagram<'a> {
    pub node: &'a str,
    pub interface: &'a str,
    pub direction: Direction,
    pub peer: IpAddr,
    pub port: u16,
}

pub struct Ordered<'a> {
    policies: Objects,
    sets: Objects,
    nodes: &'a Objects,
}

impl<'a> Ordered<'a> {
    pub async fn read(api: &Api, nodes: &'a Objects) -> Result<Self> {
        Ok(Self { policies: api.list(ORDERED_POLICY).await?, sets: api.list(ADDRESS_SET).await?, nodes })
    }

    /// The specs that apply there, by name.
    pub fn on(&self, node: &str, interface: &str) -> impl Iterator<Item = &Value> {
        self.policies.values().map(|policy| &policy["spec"]).filter(move |spec| {
            has_labels(&self.nodes[node], &spec["subject"]["nodes"]["matchLabels"])
                && items(&spec["subject"]["interfaces"]).any(|it| it == interface)
        })
    }

    /// `between` is the verdict of the IngressNodeFirewalls, if they have one.
    pub fn passes(&self, datagram: &Datagram, between: Option<bool>) -> bool {
        self.verdict("Admin", datagram).or(between).or(self.verdict("Baseline", datagram)).unwrap_or(true)
    }

    fn verdict(&self, tier: &str, datagram: &Datagram) -> Option<bool> {
        let (list, far_end) = match datagram.direction {
            Direction::Ingress => ("ingress", "from"),
            Direction::Egress => ("egress", "to"),
        };
        let mut specs =
            Vec::from_iter(self.on(datagram.node, datagram.interface).filter(|spec| spec["tier"] == tier));
        specs.sort_by_key(|spec| spec["priority"].as_u64());
        let first = specs.iter().flat_map(|spec| items(&spec[list])).find(|rule| {
            rule["protocols"][0]["udp"]["destinationPort"]["number"] == datagram.port
                && self.holds(&rule[far_end][0], datagram.peer)
        })?;
        (first["action"] != "Pass").then(|| first["action"] == "Accept")
    }

    fn holds(&self, peer: &Value, address: IpAddr) -> bool {
        if let Some(selector) = peer.get("nodes") {
            let mut selected = self.nodes.values().filter(|node| has_labels(node, &selector["matchLabels"]));
            return selected.any(|node| node["status"]["addresses"][0]["address"] == json!(address));
        }
        let listed = self.sets.get(text(&peer["addressSet"])).map_or(peer, |set| &set["spec"]);
        items(&listed["networks"]).any(|cidr| text(cidr).parse::<IpNet>().unwrap().contains(&address))
    }

    pub(super) fn compare_status(&self, facts: &mut Facts) {
        for (name, policy) in &self.policies {
            let labels = &policy["spec"]["subject"]["nodes"]["matchLabels"];
            let selected = Vec::from_iter(self.nodes.iter().filter(|(_, node)| has_labels(node, labels)));
            let installed = selected.iter().filter(|(node, _)| HOSTS.contains(&node.as_str())).count();
            let status = &policy["status"];
            facts.expect(
                format!("status of ordered policy {name}"),
                json!([status_of(installed > 0 && installed == selected.len()), installed, selected.len()]),
                json!([
                    condition(policy, "Enforced")["status"],
                    status["installedNodes"],
                    status["selectedNodes"]
                ]),
            );
        }
    }
}

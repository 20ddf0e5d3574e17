//! Policies, merged into NodeStates and enforced on real packets.

use std::{
    cell::Cell,
    collections::{BTreeMap, BTreeSet},
    time::SystemTime,
};

use fastrand::Rng;
use kube::Result;
use kubecast_actors::testing::Request;
use serde_json::{Value, json};

use super::{
    Facts, TIERS, condition, has_labels,
    ordered::{CIDRS, Datagram, Direction, INTERFACES, Ordered, PORTS},
    owners, status_of, uid,
};
use crate::{
    agent::{wire::Probe, world::rule},
    faults::{
        api::*,
        host::Host,
        script::{Change::*, Family, numbered, some_of},
        stage::{HOSTS, Stage},
    },
};

pub const FLAGS: &str = "--agent-image=kubecast";
/// UDP ports on which every version of the policy `guard` has the first say.
pub const DENIED: u16 = 7000;
pub const ALLOWED: u16 = 7001;
/// On these UDP and TCP ports, the policy `replies` lets in nothing else. The agents' own connections use the latter.
pub const FLOODING: u16 = 7002;
const EPHEMERAL: &str = "32768-61000";
/// The order of a rule in `guard` whose port goes up with each edit.
const EDITION: u32 = 3;

pub fn families() -> Vec<Family> {
    let edition = Cell::new(20_000);
    let guard = move |random: &mut Rng, _| {
        edition.set(edition.get() + 1);
        let fixed = [
            rule(1, "Deny", "UDP", DENIED),
            rule(2, "Allow", "UDP", ALLOWED),
            rule(EDITION, "Deny", "UDP", edition.get()),
        ];
        for_hosts([fixed.into(), rules(random)].concat())
    };
    let other = |random: &mut Rng, _| {
        let labels =
            if random.bool() { json!({"host": "true"}) } else { json!({"tier": random.choice(TIERS)}) };
        policy(labels, &some_of(random, &INTERFACES), &some_of(random, &CIDRS), rules(random))
    };
    // The hosts have both labels, so that a rollout waits for them.
    let config = |random: &mut Rng, _| json!({"spec": {"nodeSelector": {random.choice(["host", "rdt"]).unwrap(): "true"}}});
    let replies = |_: &mut Rng, _| {
        let mut policy = for_hosts(vec![rule(4, "Deny", "UDP", FLOODING), rule(5, "Deny", "TCP", EPHEMERAL)]);
        policy["spec"]["allowReplies"] = json!(true);
        policy
    };
    vec![
        Family::new(POLICY, ["replies"], &[], replies),
        Family::new(POLICY, ["guard"], &[Edit; 8], guard),
        Family::new(POLICY, numbered("policy", 4), &[Edit, Delete, Recreate, Rename], other),
        Family::new(FIREWALL_CONFIG, ["ingressnodefirewallconfig"], &[Edit], config),
    ]
}

/// Drops the API server's answers.
pub fn locking_out() -> Value {
    for_hosts(vec![rule(6, "Deny", "TCP", EPHEMERAL)])
}

fn for_hosts(rules: Vec<Value>) -> Value {
    policy(json!({"host": "true"}), &INTERFACES[..1], &CIDRS[..1], rules)
}

fn policy(labels: Value, interfaces: &[&str], cidrs: &[&str], rules: Vec<Value>) -> Value {
    let ingress = json!([{"sourceCIDRs": cidrs, "rules": rules}]);
    json!({"spec": {"nodeSelector": {"matchLabels": labels}, "interfaces": interfaces, "ingress": ingress}})
}

/// From few enough orders that policies often conflict.
fn rules(random: &mut Rng) -> Vec<Value> {
    let orders = [random.u32(10..16), random.u32(16..22)];
    orders
        .map(|order| rule(order, random.choice(["Allow", "Deny"]).unwrap(), "UDP", random.choice(PORTS)))
        .into()
}

/// An interface, a CIDR and an order.
type Slot<'a> = (&'a str, &'a str, u64);
/// An action and a port.
type Rule<'a> = (&'a str, u64);

fn slots<'a>(interface: &'a str, entries: &'a Value) -> Vec<(Slot<'a>, Rule<'a>)> {
    let mut slots = Vec::new();
    for entry in items(entries) {
        for (cidr, rule) in
            items(&entry["sourceCIDRs"]).flat_map(|it| items(&entry["rules"]).map(move |r| (it, r)))
        {
            let port = rule["protocolConfig"]["udp"]["ports"].as_u64().unwrap_or_default();
            slots.push((
                (interface, text(cidr), rule["order"].as_u64().unwrap()),
                (text(&rule["action"]), port),
            ));
        }
    }
    slots
}

/// The edition of `guard` in each write to a NodeState. Going back would lift a Deny that was in force.
#[derive(Default)]
pub struct Editions {
    by_path: BTreeMap<String, BTreeMap<SystemTime, u64>>,
    writes: usize,
    is_restored: bool,
}

impl Editions {
    pub fn note_request(&mut self, request: &Request) {
        let written = slots(INTERFACES[0], &request.body["spec"]["interfaceIngressRules"][INTERFACES[0]]);
        let edition = written.iter().find(|((.., order), _)| *order == u64::from(EDITION));
        if let (Some((_, (_, port))), "PATCH", Some(200)) = (edition, &*request.method, request.code) {
            self.writes += 1;
            self.by_path.entry(request.path.clone()).or_default().insert(request.at, *port);
        }
    }

    /// A restore of etcd takes the policy itself back, so the rest of its round does not count.
    pub fn before_restore(&mut self) {
        self.assert_none_went_back();
        self.is_restored = true;
    }

    pub fn end_round(&mut self) {
        if std::mem::take(&mut self.is_restored) {
            self.by_path.clear();
        }
        self.assert_none_went_back();
    }

    fn assert_none_went_back(&self) {
        for (path, writes) in &self.by_path {
            let mut pairs = writes.iter().zip(writes.iter().skip(1));
            assert_eq!(pairs.find(|(old, new)| new.1 < old.1), None, "{path} went back to older rules");
        }
    }

    pub fn writes(&self) -> usize {
        self.writes
    }
}

pub(super) async fn compare(stage: &Stage, api: &Api, nodes: &Objects, facts: &mut Facts) -> Result<()> {
    let policies = api.list(POLICY).await?;
    let mut by_age = Vec::from_iter(&policies);
    by_age.sort_by_key(|(name, policy)| (text(&policy["metadata"]["creationTimestamp"]), *name));
    let selects = |policy: &Value, node| has_labels(node, &policy["spec"]["nodeSelector"]["matchLabels"]);

    let ordered = Ordered::read(api, nodes).await?;
    ordered.compare_status(facts);

    let mut losers = BTreeSet::new();
    for (name, node) in nodes {
        let (mut merged, mut uids) = (BTreeMap::new(), BTreeSet::new());
        for (policy_name, policy) in by_age.iter().filter(|(_, policy)| selects(policy, node)) {
            uids.insert(text(uid(policy)));
            let spec = &policy["spec"];
            for (slot, rule) in items(&spec["interfaces"]).flat_map(|it| slots(text(it), &spec["ingress"])) {
                if *merged.entry(slot).or_insert(rule) != rule {
                    losers.insert(*policy_name);
                }
            }
        }
        if !uids.is_empty() {
            facts.want(format!("NodeState {name}"), json!({"owners": uids, "deleted": null}));
        }
        merged.iter().for_each(|(slot, rule)| facts.want(format!("NodeState {name} {slot:?}"), json!(rule)));
        if let Some(host) = stage.hosts.iter().find(|host| host.node.name == *name) {
            compare_kernel(host, &merged, &ordered, facts);
        }
    }
    for (name, state) in api.list(NODE_STATE).await? {
        let deleted = &state["metadata"]["deletionTimestamp"];
        facts.find(format!("NodeState {name}"), json!({"owners": owners(&state), "deleted": deleted}));
        let interfaces = fields(&state["spec"]["interfaceIngressRules"]);
        for (slot, rule) in interfaces.flat_map(|(interface, entries)| slots(interface, entries)) {
            facts.find(format!("NodeState {name} {slot:?}"), json!(rule));
        }
    }

    for (name, policy) in &policies {
        let selected =
            Vec::from_iter(nodes.iter().filter(|(_, node)| selects(policy, node)).map(|(it, _)| &**it));
        let has_agents = !selected.is_empty() && selected.iter().all(|node| HOSTS.contains(node));
        facts.expect(
            format!("status of policy {name}"),
            json!([status_of(has_agents && !losers.contains(name)), selected.len()]),
            json!([condition(policy, "Enforced")["status"], policy["status"]["selectedNodes"]]),
        );
    }

    for config in api.list(FIREWALL_CONFIG).await?.values() {
        facts.want("DaemonSet kubecast-agent".into(), json!([[], config["spec"]["nodeSelector"]]));
    }
    for (name, set) in api.list(DAEMON_SET).await? {
        facts.find(
            format!("DaemonSet {name}"),
            json!([owners(&set), set["spec"]["template"]["spec"]["nodeSelector"]]),
        );
    }
    Ok(())
}

/// The longest CIDR that holds the source is chosen, and its first rule for the port decides.
fn compare_kernel(host: &Host, merged: &BTreeMap<Slot, Rule>, ordered: &Ordered, facts: &mut Facts) {
    let name = &host.node.name;
    for (index, wire) in [&host.node.eth0, &host.eth1].into_iter().enumerate() {
        let (interface, peer) = (INTERFACES[index], [10, index as u8 + 1, 0, 2].into());
        let rules_of = |cidr| {
            Vec::from_iter(
                merged.range((interface, cidr, 0)..(interface, cidr, u64::MAX)).map(|(_, rule)| *rule),
            )
        };
        let rules =
            [CIDRS[index], CIDRS[2]].map(rules_of).into_iter().find(|it| !it.is_empty()).unwrap_or_default();
        for port in PORTS {
            let first = rules.iter().find(|(_, theirs)| *theirs == u64::from(port));
            let allowed = first.map(|(action, _)| *action == "Allow");
            for (direction, between, found) in [
                (Direction::Ingress, allowed, wire.passes_from(peer, Probe::Udp(port))),
                (Direction::Egress, None, wire.leaves_for(peer, Probe::Udp(port))),
            ] {
                let passes =
                    ordered.passes(&Datagram { node: name, interface, direction, peer, port }, between);
                facts.expect(format!("{name} {interface} {direction:?} passes {port}"), passes, found);
            }
        }
    }
    let stranger = host.node.eth0.passes_from([10, 1, 0, 2].into(), Probe::Udp(FLOODING));
    facts.expect(format!("{name} passes what is no reply"), false, stranger);
    // There are no pins to list before the first rules are in.
    let links = host.node.snapshot().digest.map(|_| host.node.pins("links")).unwrap_or_default();
    let devices = BTreeSet::from_iter(links.iter().map(|link| link.split('-').next()));
    let has_rules = |interface: &&str| {
        merged.keys().any(|slot| slot.0 == *interface) || ordered.on(name, interface).next().is_some()
    };
    let interfaces = INTERFACES.into_iter().filter(has_rules).count();
    facts.expect(format!("devices with links pinned on {name}"), interfaces, devices.len());
}

//! The same node, with ordered policies.

use serde_json::json;

use super::*;
use crate::firewall::model::{
    BoundPolicy, ListName, Listed, OrderedPolicy, Policies, Version, parse_network,
};

const API: &str = "10.0.0.2";

/// A policy on `eth0` with one rule, for the sources in a set that has one network.
fn policy(name: &str, generation: i64, action: &str, network: &str) -> Arc<BoundPolicy> {
    let rule = json!({"action": action, "from": [{"addressSet": "set"}]});
    let tier = if action == "Accept" { "Admin" } else { "Baseline" };
    let spec = json!({"tier": tier, "allowReplies": false, "subject": {"nodes": {}}, "ingress": [rule]});
    let policy =
        OrderedPolicy::read(Version { name: name.into(), generation, ..Version::default() }, &spec).unwrap();
    let addresses = Arc::new(std::iter::once(parse_network(network).unwrap()).collect());
    let lists = [(ListName::Set("set".into()), Listed { addresses, version: network.into() })].into();
    Arc::new(BoundPolicy { lists, interfaces: ["eth0".into()].into(), ..BoundPolicy::new(policy.into()) })
}

impl Node {
    fn offer(&mut self, policies: &[&Arc<BoundPolicy>]) {
        let policies = policies.iter().copied().cloned().collect();
        self.feed(Event::Desired(Wanted { policies, ..Wanted::default() }));
        self.finish_trial();
    }

    fn policies(&self) -> Policies {
        self.pinned.as_ref().map(|it| it.ordered.policies.clone()).unwrap_or_default()
    }

    fn held_policies(&self) -> Vec<String> {
        self.machine.state().target().unwrap().held.ordered.iter().map(|it| it.name.to_string()).collect()
    }
}

#[test]
fn a_set_that_cuts_the_node_off_is_held_back_until_it_no_longer_would() {
    let [good, bad, worse, mended] =
        ["192.0.2.0/24", API, "10.0.0.0/8", "11.0.0.0/8"].map(|it| policy("block", 1, "Deny", it));
    let mut node = Node::new(Guard::On);
    node.offer(&[&good]);
    node.offer(&[&bad]);
    node.restart();
    node.feed(Event::Desired(Wanted { policies: vec![worse], ..Wanted::default() }));
    assert_eq!((node.policies(), node.probe), (vec![good], None), "there is no second trial");
    node.offer(&[&mended]);
    assert_eq!((node.policies(), node.held_policies()), (vec![mended], vec![]));
}

#[test]
fn an_edit_of_a_held_policy_gets_a_new_trial() {
    let mut node = Node::new(Guard::On);
    node.offer(&[&policy("block", 1, "Deny", API)]);
    node.feed(Event::Desired(Wanted {
        policies: vec![policy("block", 2, "Deny", API)],
        ..Wanted::default()
    }));
    assert!(node.is_cut_off());
}

#[test]
fn the_removal_of_an_accept_that_the_other_kind_needs_is_held_back() {
    let (accept, mut node) = (policy("api", 1, "Accept", API), Node::new(Guard::On));
    let both = Wanted {
        merged: Some(rules(&[("all", DENY_ALL)])),
        policies: vec![accept.clone()],
        ..Wanted::default()
    };
    node.feed(Event::Desired(both));
    node.finish_trial();
    node.offer(&[]);
    assert_eq!(
        (node.policies(), node.held_policies(), node.held()),
        (vec![accept], vec!["api".into()], None)
    );
}

#[test]
fn an_accept_releases_a_held_policy_of_the_other_kind() {
    let mut node = Node::enforcing(&[("all", DENY_ALL)]);
    let policies = vec![policy("api", 1, "Accept", API)];
    node.feed(Event::Desired(Wanted {
        merged: Some(rules(&[("all", DENY_ALL)])),
        policies,
        ..Wanted::default()
    }));
    node.finish_trial();
    assert!(matches!(node.machine.state(), State::Enforcing(_)));
}

#[test]
fn the_version_that_stands_in_follows_its_sets_unless_that_cuts_the_node_off() {
    let mut node = Node::new(Guard::On);
    node.offer(&[&policy("block", 1, "Deny", "192.0.2.0/24")]);
    let bad = policy("block", 2, "Deny", API);
    node.offer(&[&bad]);
    let harmless = policy("block", 1, "Deny", "11.0.0.0/8");
    for stand_in in [harmless.clone(), policy("block", 1, "Deny", API)] {
        node.feed(Event::Desired(Wanted {
            policies: vec![bad.clone()],
            stand_ins: vec![stand_in],
            ..Wanted::default()
        }));
        assert_eq!(node.policies(), std::slice::from_ref(&harmless));
    }
}

#[test]
fn a_rule_of_a_held_policy_expires_though_its_set_is_at_fault() {
    let mut node = Node::new(Guard::On);
    node.offer(&[&policy("block", 1, "Deny", "192.0.2.0/24")]);
    let bad = policy("block", 1, "Deny", API);
    node.offer(&[&bad]);
    let expired = Arc::new(BoundPolicy { absent: [0].into(), ..BoundPolicy::clone(&bad) });
    node.feed(Event::Desired(Wanted { policies: vec![bad], stand_ins: vec![expired], ..Wanted::default() }));
    assert_eq!(node.policies()[0].absent, [0].into());
}

#[test]
fn an_agent_that_knows_no_ordered_policies_finds_the_merged_rules_untried() {
    let mut node = Node::enforcing(&[("dns", DENY_DNS)]);
    node.offer(&[&policy("api", 1, "Accept", API)]);
    assert_eq!(node.saved.as_ref().unwrap().untried, ["eth0".to_owned()].into());
    node.restart();
    assert_eq!(node.probe, None);
}

#[test]
fn a_saved_policy_that_cuts_the_node_off_comes_off_that_interface() {
    let (harmless, mut node) = (policy("other", 1, "Deny", "192.0.2.0/24"), Node::new(Guard::On));
    let policies = vec![policy("block", 1, "Deny", API), harmless.clone()];
    node.saved = Some(Checkpoint {
        ordered: OrderedCheckpoint { policies, ..Default::default() },
        ..Default::default()
    });
    node.reboot();
    node.finish_trial();
    assert!(!node.is_cut_off() && node.policies().contains(&harmless));
    assert_eq!(node.held_policies(), ["block"]);
}

fn offers() -> impl Strategy<Value = Policies> {
    let network = prop::sample::select(&["0.0.0.0/0", "10.0.0.0/8", API, "192.0.2.0/24"][..]);
    let one = prop::option::weighted(
        0.7,
        (1..3i64, prop::sample::select(&["Deny", "Accept", "Pass"][..]), network),
    );
    prop::array::uniform3(one).prop_map(|all| {
        let named = |(name, it): (_, Option<_>)| {
            it.map(|(generation, action, network)| policy(name, generation, action, network))
        };
        ["x", "y", "z"].into_iter().zip(all).filter_map(named).collect()
    })
}

proptest! {
    #![proptest_config(Config { cases: 200, rng_seed: RngSeed::Fixed(19), failure_persistence: None, ..Config::default() })]

    #[test]
    fn with_both_kinds_a_node_comes_to_rest_reachable_and_with_all_that_is_not_held_back(
        edits in prop::collection::vec((policies(), offers(), 0..4u8), 1..6),
    ) {
        let mut node = Node::new(Guard::On);
        for (firewalls, policies, then) in edits {
            let wanted = Wanted { merged: Some(merged(&firewalls)), policies: policies.clone(), ..Wanted::default() };
            node.feed(Event::Desired(wanted.clone()));
            match then {
                0 => continue,
                1 => node.restart(),
                _ => {}
            }
            // The agent repeats its wishes at each resync.
            for _ in 0..3 {
                node.finish_trial();
                node.feed(Event::Desired(wanted.clone()));
            }
            prop_assert!(node.probe.is_none() && !node.is_cut_off(), "{:?}", node.machine.state());
            let held = node.held_policies();
            let unheld = |all: Policies| Tiers::new(Arc::default(), all.into_iter().filter(|it| !held.contains(&it.name().to_string())).collect());
            prop_assert_eq!(unheld(node.policies()), unheld(policies));
        }
    }
}

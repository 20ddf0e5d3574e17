use fastrand::Rng;
use k8s_openapi::jiff::Timestamp;
use serde_json::json;

use super::*;
use crate::firewall::{
    cli::fixtures::{self, INTERFACES},
    compile::{Effect, changes},
    merge::FleetNode,
    model::{AnyRule, OrderedPolicy, Version},
    wire::StoredSet,
};

/// Replaces about one part in `odds` with a random one.
fn edit(fleet: &mut Fleet, rng: &mut Rng, odds: u8) {
    for name in ["a", "b", "c"] {
        if rng.u8(..odds) == 0 {
            fleet.policies.retain(|it| *it.name != *name);
            fleet.policies.extend(rng.bool().then(|| fixtures::firewall(rng, name).read().into()));
        }
        if rng.u8(..odds) == 0 {
            let policy = fixtures::ordered(rng, name);
            fleet.ordered.retain(|it| **it.name() != *name);
            fleet.ordered.push(
                OrderedPolicy::read(Version::of(&policy.metadata), &json!(policy.spec)).unwrap().into(),
            );
        }
    }
    if rng.u8(..odds) == 0 {
        let set = fixtures::set(rng);
        fleet.sets.insert(set.name_any(), StoredSet::new(set.metadata, &json!(set.spec)).listed.unwrap());
    }
    if rng.u8(..odds) == 0 {
        fleet.filter_other_protocols = rng.bool();
    }
}

#[test]
fn the_changes_are_exactly_the_packets_whose_verdicts_differ() {
    let (packets, now) = (fixtures::packets(), Timestamp::now());
    let mut seen = std::collections::BTreeSet::new();
    for seed in 0..70 {
        let (mut rng, mut old) = (Rng::with_seed(seed), Fleet::default());
        let (labels, interface) = (rng.choice(fixtures::nodes()).unwrap(), rng.choice(INTERFACES).unwrap());
        old.nodes.insert("node".into(), FleetNode { labels: labels.clone(), ..FleetNode::default() }.into());
        edit(&mut old, &mut rng, 1);
        let mut new = old.clone();
        edit(&mut new, &mut rng, 3);

        let interfaces = INTERFACES.map(String::from).into_iter().collect();
        let tiers = [&old, &new].map(|fleet| fleet.tiers(&labels, &interfaces, now).unwrap());
        let versions = [(&tiers[0], old.filter_other_protocols), (&tiers[1], new.filter_other_protocols)];
        let found = changes(versions, interface).unwrap();
        for packet in &packets {
            let rules = versions.map(|(tiers, filter)| tiers.decide(interface, *packet, filter).rule);
            let expected = match rules.each_ref().map(|rule| rule.as_ref().is_some_and(AnyRule::denies)) {
                [true, false] => Some(Effect::Opens),
                [false, true] => Some(Effect::Closes),
                _ => None,
            };
            let covering = Vec::from_iter(found.iter().filter(|change| change.covers(*packet)));
            assert_eq!(
                Vec::from_iter(covering.iter().map(|it| it.effect)),
                Vec::from_iter(expected),
                "seed {seed}: {packet}"
            );
            for change in covering.iter().filter(|_| !packet.is_reply) {
                assert_eq!([&change.before, &change.after], rules.each_ref(), "seed {seed}: {packet}");
            }
            seen.extend(covering.iter().map(|it| (it.direction, it.scope, it.local.is_some())));
        }

        let sides = [old, new].map(|fleet| Side { fleet, stored: Ordered::default() });
        let report = compare(sides, &MainInterfaces::new(), now).unwrap();
        let reported = report
            .groups
            .iter()
            .find(|it| it.nodes == ["node"] && it.interfaces.iter().any(|name| name == interface));
        let is_named = |name: &&str| {
            report.groups.iter().any(|it| it.nodes == ["node"] && it.interfaces.iter().any(|it| it == name))
        };
        match reported {
            Some(group) => assert_eq!(group.changes.len(), found.len(), "seed {seed}"),
            None => assert!(found.is_empty() || ["eth*", "(main)"].iter().any(is_named), "seed {seed}"),
        }
    }
    assert_eq!(seen.len(), 2 * 3 * 2, "not every sort of change came up: {seen:?}");
}

#[test]
fn a_note_says_when_pairs_of_selectors_are_left_out() {
    for (selectors, notes) in [(23, 0), (24, 1)] {
        let policy = |i| {
            let spec = json!({ "subject": { "nodes": { "matchLabels": { format!("key{i}"): "on" } } } });
            OrderedPolicy::read(Version { name: format!("p{i}").into(), ..Version::default() }, &spec)
                .unwrap()
                .into()
        };
        let fleet = Fleet { ordered: (0..selectors).map(policy).collect(), ..Fleet::default() };
        let sides = [fleet.clone(), fleet].map(|fleet| Side { fleet, stored: Ordered::default() });
        let report = compare(sides, &MainInterfaces::new(), Timestamp::now()).unwrap();
        assert_eq!(report.notes.iter().filter(|note| note.contains("256 pairs")).count(), notes);
    }
}

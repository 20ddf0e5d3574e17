//! The compiler at its limits. Its verdicts are tested against a model, on the kernel.

use std::{collections::BTreeMap, sync::Arc};

use serde_json::{Value, json};

use super::{Compiled, TableFull};
use crate::firewall::{
    fixtures::large::{self, INTERFACES},
    model::{
        Addresses, BoundPolicy, Family, ListName, Listed, OrderedPolicy, Packet, Tiers, Traffic, Transport,
        Version,
    },
};

type Sets = BTreeMap<ListName, Listed>;

fn sets(objects: impl Iterator<Item = Value>) -> Sets {
    let read = |mut set: Value| {
        let addresses =
            Addresses::of_set(&serde_json::from_value(set["spec"].take()).unwrap()).unwrap().into();
        (
            ListName::Set(set["metadata"]["name"].as_str().unwrap().into()),
            Listed { addresses, version: String::new() },
        )
    };
    objects.map(read).collect()
}

fn bind(object: &Value, sets: &Sets) -> Arc<BoundPolicy> {
    let version = Version { name: object["metadata"]["name"].as_str().unwrap().into(), ..Version::default() };
    let policy = Arc::new(OrderedPolicy::read(version, &object["spec"]).unwrap());
    let names =
        INTERFACES.into_iter().filter(|name| policy.interfaces.as_ref().is_none_or(|it| it.matches(name)));
    let lists = policy.lists.iter().map(|name| (name.clone(), sets[name].clone())).collect();
    BoundPolicy { lists, interfaces: names.map(str::to_owned).collect(), ..BoundPolicy::new(policy.clone()) }
        .into()
}

fn tiers(policies: impl IntoIterator<Item = Value>, sets: &Sets) -> Tiers {
    Tiers::new(Arc::default(), policies.into_iter().map(|policy| bind(&policy, sets)).collect())
}

fn policy(name: &str, rules: impl Iterator<Item = Value>) -> Value {
    json!({"metadata": {"name": name}, "spec": {"subject": {"nodes": {}}, "ingress": Vec::from_iter(rules)}})
}

fn accept(end: &str, network: &str, port: u32) -> Value {
    json!({"action": "Accept", end: [{"networks": [network]}], "protocols": [{"tcp": {"destinationPort": {"number": port}}}]})
}

#[test]
fn the_large_case_fits_and_its_table_agrees_with_its_rules() {
    let tiers = tiers(large::policies(), &sets(large::sets()));
    assert_eq!(tiers.ordered().iter().map(|it| it.all_rules().count()).sum::<usize>(), 2000);
    let compiled = Compiled::new(&tiers, false).unwrap();
    println!("{} bytes", compiled.size());

    let mut rng = fastrand::Rng::with_seed(1);
    for bound in tiers.ordered() {
        let team = bound.name().strip_prefix("team-").map_or(0, |number| number.parse().unwrap());
        for (family, first, _) in bound.all_addresses().filter_map(|list| list.all_ranges().last()) {
            let traffic = Traffic::Port(Transport::Tcp, large::first_port(team) + 2 * rng.u16(..8));
            let local = if family == Family::V4 { [192, 0, 2, team as u8].into() } else { family.address(1) };
            let packet = Packet { local, ..Packet::arriving(family.address(first), traffic) };
            let interface = rng.choice(&bound.interfaces).unwrap();
            let expected = tiers.decide(interface, packet, false).rule;
            assert_eq!(
                compiled.explain(interface, packet).rule,
                expected.as_ref(),
                "{packet} on {interface}"
            );
        }
    }
}

#[test]
fn rules_whose_product_overflows_are_refused() {
    let rules = |end, start: u32| {
        (1..=1000)
            .map(move |i: u32| accept(end, &format!("10.{start}.{}.{}", i / 250, i % 250), 2 * i + start))
    };
    let [sources, destinations] =
        [policy("sources", rules("from", 0)), policy("destinations", rules("to", 1))];
    let compile = |policies: &[Value]| Compiled::new(&tiers(policies.to_vec(), &Sets::new()), false).err();
    assert_eq!(
        [compile(std::slice::from_ref(&sources)), compile(std::slice::from_ref(&destinations))],
        [None, None]
    );
    assert!(matches!(compile(&[sources, destinations]), Some(TableFull::Rules | TableFull::Combinations)));
}

#[test]
fn an_edit_reuses_the_address_maps_unless_it_changes_a_list() {
    let version =
        |network, port| tiers([policy("web", [accept("from", network, port)].into_iter())], &Sets::new());
    let first = Compiled::new(&version("10.0.0.0/8", 80), false).unwrap();
    for (network, source, is_reused) in
        [("10.0.0.0/8", [10, 0, 0, 1], true), ("11.0.0.0/8", [11, 0, 0, 1], false)]
    {
        let second = Compiled::after(&first.numbers, Some(&first), &version(network, 443), false).unwrap();
        assert_eq!(Arc::ptr_eq(&first.addresses, &second.addresses), is_reused);
        let has_rule = |port| {
            second
                .explain("eth0", Packet::arriving(source.into(), Traffic::Port(Transport::Tcp, port)))
                .rule
                .is_some()
        };
        assert_eq!([80, 443].map(has_rule), [false, true]);
    }
}

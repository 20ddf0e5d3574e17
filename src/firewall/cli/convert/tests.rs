use fastrand::Rng;
use kube::ResourceExt;

use super::{
    objects::{Objects, convert},
    verify::{Converted, View},
};
use crate::firewall::{
    api::{Firewall, NodePolicy},
    cli::fixtures::{self, INTERFACES},
    compile::{Compiled, Effect, changes},
    fixtures::{firewall, hosts},
    merge::merge,
    model::{Labels, Mode, OrderedPolicy, Policy, Version},
};

fn converted(firewalls: &[Firewall]) -> anyhow::Result<Objects> {
    convert(&Vec::from_iter(firewalls), &[], false)
}

/// A line for each policy, and one for each of its rules.
fn lines(firewalls: &[Firewall]) -> Vec<String> {
    let describe = |object: &NodePolicy| {
        let policy =
            OrderedPolicy::read(Version::of(&object.metadata), &serde_json::json!(object.spec)).unwrap();
        let mode = policy.replaces.as_ref().map(|name| format!(" replaces {name}")).unwrap_or_default();
        let rules = policy
            .rules
            .iter()
            .map(|it| format!("  {}: {:?} {}", it.named.name, it.named.action, it.named.packets));
        Vec::from_iter(
            [format!("{} {} [{}]{mode}", policy.priority, policy.name(), policy.selector)]
                .into_iter()
                .chain(rules),
        )
    };
    converted(firewalls).unwrap().policies.iter().flat_map(describe).collect()
}

/// Against the tables that the kernel would get, on every node, where `convert` itself compares steps on a few.
#[test]
fn random_policies_keep_every_verdict_and_every_would_be_drop() {
    let (packets, mut would_be_drops, mut joint) = (fixtures::arrivals(), 0, 0);
    for seed in 0..40 {
        let mut rng = Rng::with_seed(seed);
        let firewalls = Vec::from_iter(["a", "b", "c", "d"].map(|name| fixtures::firewall(&mut rng, name)));
        let (originals, filter) = (Vec::from_iter(firewalls.iter().map(Policy::read)), rng.bool());
        let Objects { policies, sets } = convert(&Vec::from_iter(&firewalls), &[], filter)
            .unwrap_or_else(|it| panic!("seed {seed}: {it:#}"));
        joint += policies.iter().filter(|policy| policy.name_any().contains("-and-")).count();
        let views =
            [View::Enforced, View::Audited].map(|view| Converted::read(&policies, &sets, view).unwrap());
        for node in fixtures::nodes() {
            let merged =
                merge(&Vec::from_iter(originals.iter().filter(|it| it.selects(&node))), None).unwrap();
            let before = Compiled::new(&merged.rules.into(), filter).unwrap();
            let [after, trial] = views.each_ref().map(|view| Compiled::new(&view.on(&node), filter).unwrap());
            for (interface, packet) in
                INTERFACES.into_iter().flat_map(|name| packets.iter().map(move |it| (name, *it)))
            {
                let verdict = before.explain(interface, packet);
                assert_eq!(
                    after.explain(interface, packet).drops(),
                    verdict.drops(),
                    "seed {seed}: {packet} on {node:?}"
                );
                if verdict.audited.is_some() {
                    would_be_drops += 1;
                    assert!(trial.explain(interface, packet).drops(), "seed {seed}: {packet} on {node:?}");
                }
            }
        }
    }
    assert!(would_be_drops > 0 && joint > 0);
}

#[test]
fn nothing_opens_while_the_result_is_applied_in_order_and_the_originals_are_deleted_in_any() {
    for seed in 0..15 {
        let mut rng = Rng::with_seed(seed);
        let firewalls = ["a", "b", "c"].map(|name| fixtures::firewall(&mut rng, name).in_mode("enforce"));
        let (Objects { policies, sets }, originals) =
            (converted(&firewalls).unwrap(), firewalls.each_ref().map(Policy::read));
        let node = rng.choice(fixtures::nodes()).unwrap();
        let state = |applied: usize, kept: usize| {
            let left =
                originals.iter().enumerate().filter(|(bit, it)| (kept >> bit) & 1 == 1 && it.selects(&node));
            let merged = merge(&Vec::from_iter(left.map(|(_, policy)| policy)), None).unwrap();
            Converted::read(&policies[..applied], &sets, View::Enforced)
                .unwrap()
                .on(&node)
                .with_merged(merged.rules.into())
        };
        let start = state(0, 0b111);
        for (applied, kept) in
            (1..policies.len()).map(|it| (it, 0b111)).chain((0..8).map(|it| (policies.len(), it)))
        {
            let found = changes([(&start, false), (&state(applied, kept), false)], "eth0").unwrap();
            assert!(
                found.iter().all(|it| it.effect == Effect::Closes && kept != 0 && kept != 0b111),
                "seed {seed}: {found:?}"
            );
        }
    }
}

#[test]
fn a_range_loses_its_end_and_a_narrower_cidr_is_carved_out() {
    let policies = [firewall("web", &["10.0.0.0/8: 1 Deny TCP 80-90", "10.0.0.0/9: 5 Deny UDP 53"])];
    let rules = ["  web-5: Deny UDP 53 from 10.0.0.0/9", "  web-1: Deny TCP 80-89 from 10.128.0.0/9"];
    assert_eq!(lines(&policies), [&["900 web []"][..], &rules].concat());
}

#[test]
fn a_block_list_becomes_one_set_however_many_pools_it_meets() {
    let scattered = Vec::from_iter(hosts(2_000).split(' ').step_by(2).map(str::to_owned)).join(" ");
    let pool = |name| firewall(name, &["0.0.0.0/0: 1 Allow TCP 443, 2 Deny"]).selecting("pool", name);
    let policies = [
        firewall("list", &[&format!("{scattered}: 1 Deny")]),
        pool("a"),
        pool("b"),
        firewall("rest", &["198.18.0.0/16: 1 Deny TCP 22"]),
    ];
    let Objects { sets, .. } = converted(&policies).unwrap();
    assert_eq!(
        Vec::from_iter(sets.iter().map(|set| (set.spec.networks.len(), set.spec.except.len()))),
        [(1_000, 0)]
    );
}

#[test]
fn a_pool_that_escapes_a_broader_deny_ends_with_a_pass() {
    let edge = firewall("edge", &["10.1.0.0/16: 1 Deny TCP 22"]).selecting("pool", "edge");
    assert_eq!(
        lines(&[firewall("all", &["0.0.0.0/0: 1 Deny TCP 80"]), edge]),
        [
            "900 edge-and-all [pool=edge]",
            "  edge-1: Deny TCP 22 from 10.1.0.0/16",
            "  edge-rest: Pass all from 10.1.0.0/16",
            "901 all []",
            "  all-1: Deny TCP 80",
        ]
    );
}

#[test]
fn denials_that_differ_about_replies_get_consecutive_priorities() {
    let policies = [
        firewall("a", &["10.0.0.0/8: 1 Deny TCP 22"]),
        firewall("b", &["10.0.0.0/8: 2 Deny UDP 53"]).allowing_replies(),
    ];
    let second = "  b-2: Deny UDP 53 from 10.0.0.0/8 except replies";
    assert_eq!(lines(&policies), ["900 a []", "  a-1: Deny TCP 22 from 10.0.0.0/8", "901 b []", second]);
}

#[test]
fn an_audited_policy_becomes_a_trial_of_the_whole() {
    let policies = [
        firewall("a", &["10.0.0.0/8: 1 Deny TCP 22"]),
        firewall("b", &["10.0.0.0/8: 2 Deny UDP 53"]).in_mode("audit"),
    ];
    let ssh = "  a-1: Deny TCP 22 from 10.0.0.0/8";
    assert_eq!(
        lines(&policies),
        ["900 a []", ssh, "900 a-audit [] replaces a", ssh, "  b-2: Deny UDP 53 from 10.0.0.0/8"]
    );
    assert_eq!(converted(&policies[1..]).unwrap().policies[0].spec.mode, Mode::Audit);
}

#[test]
fn more_rules_than_a_policy_takes_are_spread_over_several() {
    let rules = |first: usize| {
        Vec::from_iter((first..first + 600).map(|n| format!("{n} Deny TCP {}", 2 * n))).join(", ")
    };
    let policy =
        firewall("many", &[&format!("10.0.0.0/8: {}", rules(1)), &format!("11.0.0.0/8: {}", rules(601))]);
    assert_eq!(converted(&[policy]).unwrap().policies.len(), 3);
}

#[test]
fn what_cannot_be_converted_is_named() {
    let plain = || firewall("a", &["10.0.0.0/8: 1 Deny TCP 22"]);
    let vlans = Vec::from_iter((0..257).map(|id| format!("eth0.{id}")));
    for (policy, reason) in [
        (
            firewall("a", &["10.0.0.0/8: 1 Deny ICMP 3 4"]).allowing_replies(),
            "on eth0: ICMP type 3/4 from 10.0.0.0/8 would be dropped as a reply",
        ),
        (plain().on(&["enp*"]), "policy a: interface \"enp*\" matches nothing today"),
        (plain().on(&["lo"]), "policy a: interface \"lo\" is loopback"),
        (plain().on(&["eth+"]), "only * is special"),
        (
            plain().on(&Vec::from_iter(vlans.iter().map(String::as_str))),
            "policy a: the result would be invalid: spec.subject.interfaces",
        ),
    ] {
        let error = format!("{:#}", converted(&[policy]).unwrap_err());
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn selectors_that_can_meet_in_too_many_ways_need_the_nodes() {
    let team = |n: usize| {
        firewall(&format!("t{n}"), &[&format!("10.0.0.0/8: {n} Deny TCP {n}")])
            .selecting(&format!("t{n}"), "on")
    };
    let teams = Vec::from_iter((1..=12).map(team));
    assert!(converted(&teams).unwrap_err().to_string().contains("more than 1000 ways"));
    let node = Labels::from(["t1", "t2"].map(|key| (key.to_owned(), "on".to_owned())));
    assert_eq!(convert(&Vec::from_iter(&teams), &[node], false).unwrap().policies.len(), 12);
}

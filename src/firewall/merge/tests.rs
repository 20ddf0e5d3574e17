use ipnet::IpNet;
use proptest::prelude::*;

use super::*;
use crate::firewall::{
    api::Firewall,
    fixtures::{self, firewall, hosts},
    model::{Action, MAX_CIDRS, MAX_RULES_PER_CIDR, RuleSet, enclosing},
};

fn merged(firewalls: &[&Firewall], before: Option<&Merged>) -> Merged {
    let policies: Vec<_> = firewalls.iter().map(|firewall| firewall.read()).collect();
    let policies: Vec<_> = policies.iter().collect();
    let state = |merged: &Merged| merged.stored.clone().into_node_state("node");
    let merged = merge(&policies, before.map(state).as_ref()).unwrap();
    assert!(merge(&policies, Some(&state(&merged))).unwrap() == merged, "a second merge must change nothing");
    merged
}

fn lines(merged: &Merged) -> Vec<String> {
    fixtures::lines(&merged.rules)
}

fn errors(merged: &Merged) -> Vec<(&str, MergeErrorKind)> {
    merged.records.iter().filter_map(|record| Some((&*record.name, record.error.as_ref()?.reason))).collect()
}

fn message<'a>(merged: &'a Merged, policy: &str) -> &'a str {
    &merged.records.iter().find(|record| record.name == policy).unwrap().error.as_ref().unwrap().message
}

#[test]
fn spellings_of_one_network_merge_and_equal_rules_share_an_entry() {
    let a =
        firewall("a", &["10.0.0.1/24 2001:DB8::1/64 10.9.0.0/16: 5000 Deny TCP 22"]).on(&["eth0", "eth0"]);
    let b = firewall("b", &["10.0.0.0/24 10.0.0.7/24 2001:db8:0::/64: 1 Allow UDP 53"]);
    assert_eq!(
        lines(&merged(&[&a, &b], None)),
        [
            "eth0 10.0.0.0/24 2001:db8::/64: 1 Allow UDP 53, 5000 Deny TCP 22",
            "eth0 10.9.0.0/16: 5000 Deny TCP 22"
        ]
    );
}

#[test]
fn the_wildcard_that_was_named_last_is_written_last_as_upstream_does() {
    let (v4, v6) = ("0.0.0.0/0: 1 Deny TCP 22", "::/0: 1 Deny TCP 23");
    for (firewalls, written) in [
        (vec![firewall("a", &[v6, v4])], ["::/0", "0.0.0.0/0"]),
        (vec![firewall("a", &[v4, v6])], ["0.0.0.0/0", "::/0"]),
        (vec![firewall("b", &[v4]), firewall("a", &[v6])], ["::/0", "0.0.0.0/0"]),
        (vec![firewall("a", &["::/0 0.0.0.0/0: 2 Deny TCP 24", v6])], ["::/0", "0.0.0.0/0"]),
    ] {
        let merged = merged(&firewalls.iter().collect::<Vec<_>>(), None);
        let entries = &merged.stored.spec.interface_ingress_rules["eth0"];
        assert_eq!(entries.iter().flat_map(|entry| &entry.source_cidrs).collect::<Vec<_>>(), written);
        assert_eq!(NodeRules::from_node_state(&merged.stored.into_node_state("node")).0, merged.rules);
    }
}

#[test]
fn in_a_conflict_the_older_policy_keeps_the_slot_and_everything_else_merges() {
    let old = firewall("z-old", &["10.0.0.0/8: 1 Deny TCP 22"]).created(1);
    let new = firewall("a-new", &["10.0.0.0/8: 1 Allow TCP 22, 2 Deny UDP 53"]).created(2);
    let other = firewall("other", &["10.0.0.0/8: 3 Deny TCP 23"]).created(3);
    let merged = merged(&[&new, &other, &old], None);
    assert_eq!(lines(&merged), ["eth0 10.0.0.0/8: 1 Deny TCP 22, 2 Deny UDP 53, 3 Deny TCP 23"]);
    assert_eq!(errors(&merged), [("a-new", MergeErrorKind::Conflict), ("z-old", MergeErrorKind::Contested)]);
    assert_eq!(
        message(&merged, "a-new"),
        "10.0.0.0/8 on eth0: order 1 (Deny TCP 22) of z-old wins over order 1 (Allow TCP 22) of a-new"
    );
}

#[test]
fn at_equal_age_the_lower_name_wins_and_identical_rules_do_not_conflict() {
    let policy = |name, rule: &str| firewall(name, &[&format!("10.0.0.0/8: {rule}")]).created(1);
    assert_eq!(
        lines(&merged(&[&policy("b", "1 Allow"), &policy("a", "1 Deny")], None)),
        ["eth0 10.0.0.0/8: 1 Deny all"]
    );
    assert_eq!(errors(&merged(&[&policy("b", "1 Deny TCP 80-81"), &policy("a", "1 Deny TCP 80")], None)), []);
}

#[test]
fn an_invalid_policy_freezes_its_interfaces_and_no_others() {
    let steady = firewall("steady", &["10.0.0.0/8: 9 Deny UDP 53"]);
    let before = merged(&[&firewall("a", &["10.0.0.0/8: 1 Deny TCP 22"]), &steady], None);

    let broken = firewall("a", &["10.0.0.0/88: 1 Deny TCP 22"]).on(&["eth2"]).edited();
    let late = firewall("late", &["10.0.0.0/8: 2 Deny TCP 23"]).on(&["eth0", "eth1"]);
    let after = merged(&[&broken, &late, &steady], Some(&before));
    assert_eq!(
        lines(&after),
        ["eth0 10.0.0.0/8: 1 Deny TCP 22, 9 Deny UDP 53", "eth1 10.0.0.0/8: 2 Deny TCP 23"]
    );
    assert_eq!(errors(&after), [("a", MergeErrorKind::Invalid), ("late", MergeErrorKind::Frozen)]);

    assert_eq!(errors(&merged(&[&late, &steady], Some(&after))), []);
}

#[test]
fn an_invalid_policy_is_left_out_where_there_are_no_rules_yet() {
    let broken = firewall("broken", &["10.0.0.0/8: 1 Deny TCP ssh, 2 Deny TCP 22"]);
    let merged = merged(&[&broken, &firewall("good", &["10.0.0.0/8: 3 Deny UDP 53"])], None);
    assert_eq!(lines(&merged), ["eth0 10.0.0.0/8: 3 Deny UDP 53"]);
    assert_eq!(errors(&merged), [("broken", MergeErrorKind::Invalid)]);
}

#[test]
fn a_misspelt_mode_enforces_nothing_and_an_invalid_audit_policy_freezes_nothing() {
    assert!(lines(&merged(&[&firewall("a", &["10.0.0.0/8: 1 Deny"]).in_mode("Audit")], None)).is_empty());

    let before = merged(&[&firewall("a", &["10.0.0.0/8: 1 Deny"])], None);
    let broken = firewall("trial", &["nonsense"]).in_mode("audit");
    let after = merged(&[&firewall("a", &["10.0.0.0/8: 2 Deny"]).edited(), &broken], Some(&before));
    assert_eq!(lines(&after), ["eth0 10.0.0.0/8: 2 Deny all"]);
}

#[test]
fn past_the_cidr_limit_the_change_is_refused_and_the_old_rules_stay() {
    let full = firewall("full", &[&format!("{}: 1 Deny", hosts(MAX_CIDRS))]);
    let before = merged(&[&full], None);
    let after = merged(&[&full, &firewall("extra", &["10.0.0.0/8: 1 Deny"]).on(&["eth1"])], Some(&before));
    assert!(after.rules == before.rules);
    assert_eq!(errors(&after), [("extra", MergeErrorKind::OverLimit)]);
    assert_eq!(
        message(&after, "extra"),
        "50001 CIDRs, counted once per interface, exceed the limit of 50000 per node"
    );
}

#[test]
fn the_rule_limit_counts_merged_rules_and_refuses_an_audit_policy_first() {
    let rules: Vec<_> = (1..=MAX_RULES_PER_CIDR).map(|i| format!("{i} Deny TCP {i}")).collect();
    let full = firewall("full", &[&format!("10.0.0.0/8: {}", rules.join(", "))]);
    let extra = firewall("extra", &["10.0.0.0/8: 2000 Deny UDP 1"]);
    let bystander = firewall("bystander", &[&format!("{}: 1 Deny", hosts(100))]).on(&["eth1"]);
    let after = merged(&[&full, &extra, &bystander], Some(&merged(&[&full], None)));
    assert_eq!(errors(&after), [("extra", MergeErrorKind::OverLimit)]);

    let extra = extra.in_mode("audit");
    let after = merged(&[&full, &extra], Some(&merged(&[&extra], None)));
    assert_eq!(errors(&after), [("extra", MergeErrorKind::OverLimit)]);
}

#[test]
fn the_byte_limits_are_named() {
    let long: Vec<_> = (0..40_000).map(|i| format!("2001:db8:aaaa:bbbb:cccc:dddd:1111:{i:x}/128")).collect();
    let large = firewall("large", &[&long.join(" ")]).read();
    assert!(matches!(check_limits(&[&large]), Err(LimitError::Size { .. })));

    let entries: Vec<_> = (1..4000).map(|i| format!("2001:db8:{i}::/48: 1 Deny TCP {i}")).collect();
    let varied = firewall("varied", &entries.iter().map(String::as_str).collect::<Vec<_>>());
    assert!(check_limits(&[&varied.read()]).is_ok());
    assert!(matches!(check_limits(&[&varied.in_mode("audit").read()]), Err(LimitError::Provenance { .. })));
}

#[test]
fn a_small_policy_that_multiplies_is_stopped_early() {
    let rules: Vec<_> = (1..1000).map(|i| format!("{i} Deny TCP {i}")).collect();
    let mut entries = vec![format!("{}: {}", hosts(2000), rules.join(", "))];
    entries
        .extend(hosts(2000).split(' ').zip(1..).map(|(host, port)| format!("{host}: 1000 Deny UDP {port}")));
    let policy = firewall("product", &entries.iter().map(String::as_str).collect::<Vec<_>>());
    assert_eq!(check_limits(&[&policy.read()]), Err(LimitError::Expansion));
}

fn firewalls() -> impl Strategy<Value = Vec<Firewall>> {
    let cidrs = ["0.0.0.0/0", "10.0.0.0/8", "10.1.0.0/16", "10.1.1.1/32", "::/0", "2001:db8::/32"];
    let rules = prop::collection::btree_map(1..5, "(Allow|Deny)( TCP 8[01])?", 0..3);
    let entry = (prop::sample::subsequence(cidrs.to_vec(), 1..3), rules).prop_map(|(cidrs, rules)| {
        let rules: Vec<_> = rules.iter().map(|(order, rule)| format!("{order} {rule}")).collect();
        format!("{}: {}", cidrs.join(" "), rules.join(", "))
    });
    prop::collection::vec((prop::collection::vec(entry, 1..3), "audit|enforce", 0..3_i64), 1..5).prop_map(
        |all| {
            let build = |(i, (entries, mode, age)): (usize, &(Vec<String>, String, i64))| {
                let entries: Vec<_> = entries.iter().map(String::as_str).collect();
                firewall(&format!("p{i}"), &entries).in_mode(mode).created(*age)
            };
            all.iter().enumerate().map(build).collect()
        },
    )
}

fn rules_for(merged: &Merged, source: &str) -> RuleSet {
    let source = IpNet::from(source.parse::<std::net::IpAddr>().unwrap());
    let sources: BTreeMap<_, _> =
        merged.rules.interfaces.values().flat_map(InterfaceRules::sources).collect();
    enclosing(source).find_map(|cidr| sources.get(&cidr).copied()).cloned().unwrap_or_default()
}

proptest! {
    #[test]
    fn the_order_of_policies_does_not_matter_and_storing_loses_nothing(firewalls in firewalls()) {
        let forward = merged(&firewalls.iter().collect::<Vec<_>>(), None);
        prop_assert_eq!(&forward, &merged(&firewalls.iter().rev().collect::<Vec<_>>(), None));
        prop_assert_eq!(NodeRules::from_node_state(&forward.stored.into_node_state("n")), (forward.rules, vec![]));
    }

    #[test]
    fn audit_changes_no_verdict_and_predicts_enforcement(firewalls in firewalls()) {
        let (audited, enforced): (Vec<_>, Vec<_>) = firewalls.iter().partition(|firewall| firewall.read().audit);
        let promote = |firewall: &&Firewall| {
            let age = firewall.read().created.unwrap().as_second();
            (*firewall).clone().in_mode("enforce").created(age + 10)
        };
        let promoted: Vec<_> = audited.iter().map(promote).collect();
        let with = merged(&firewalls.iter().collect::<Vec<_>>(), None);
        let without = merged(&enforced, None);
        let later = merged(&enforced.into_iter().chain(&promoted).collect::<Vec<_>>(), None);
        let effect = |rules: Vec<&Rule>| -> Vec<(_, Action)> { rules.iter().map(|rule| (rule.matcher, rule.action)).collect() };
        for source in ["192.0.2.1", "10.2.0.1", "10.1.0.1", "10.1.1.1", "2001:db8::1", "fd00::1"] {
            prop_assert_eq!(rules_for(&with, source).enforced, rules_for(&without, source).enforced);
            prop_assert_eq!(effect(rules_for(&with, source).with_audit()), effect(rules_for(&later, source).with_audit()));
        }
    }
}

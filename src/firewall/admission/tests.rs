use super::*;
use crate::firewall::fixtures::{firewall, hosts};

fn among(others: &[&Firewall]) -> AdmissionContext {
    AdmissionContext {
        policies: others.iter().map(|other| other.read()).collect(),
        ..AdmissionContext::default()
    }
}

fn with_node(mut context: AdmissionContext, labels: &[&str]) -> AdmissionContext {
    context
        .nodes
        .insert(labels.concat(), labels.iter().map(|key| (key.to_string(), String::new())).collect());
    context
}

fn refusals(firewall: &Firewall, context: &AdmissionContext) -> Vec<String> {
    review(firewall, context).refusals().map(ToString::to_string).collect()
}

/// The warnings that have `word` in them, about a policy that is admitted.
fn warnings(word: &str, firewall: &Firewall, context: &AdmissionContext) -> Vec<String> {
    let findings = review(firewall, context);
    assert_eq!(findings.refusals().next(), None);
    findings.warnings.iter().map(ToString::to_string).filter(|warning| warning.contains(word)).collect()
}

const NONE: [&str; 0] = [];

#[test]
fn each_error_is_reported_once_with_its_field_and_value() {
    let bad = firewall("bad", &["10.0.0.0/8 10.0.0.1: 1 Deny TCP 0, 2 Deny UDP 68, 2 Allow"]).on(&[
        "",
        &"x".repeat(128),
        &"x".repeat(127),
        "0eth",
        "eth0:1",
        "eth0.100",
    ]);
    assert_eq!(
        refusals(&bad, &among(&[])),
        [
            r#"spec.ingress[0].sourceCIDRs[1]: "10.0.0.1": needs a prefix length; for one host add /32 (IPv4) or /128 (IPv6)"#,
            r#"spec.ingress[0].rules[0].protocolConfig.tcp.ports: "0": must be one port from 1 to 65535, or one range such as "8000-9000""#,
            "spec.ingress[0].rules[2].order: 2: is used twice in this entry",
            r#"spec.interfaces[0]: "": an interface name has 1 to 127 bytes"#,
            &format!(r#"spec.interfaces[1]: "{}...: an interface name has 1 to 127 bytes"#, "x".repeat(79)),
            r#"spec.interfaces[3]: "0eth": an interface name must not start with a digit"#,
            r#"spec.interfaces[4]: "eth0:1": Linux allows no such interface name"#,
            "spec.ingress[0].rules[1]: order 2 (Deny UDP 68) would block failsafe port 68 (DHCP)",
        ]
    );
}

#[test]
fn only_a_deny_that_really_covers_a_failsafe_port_is_refused() {
    let refused =
        |rule: &str| !refusals(&firewall("a", &[&format!("10.0.0.0/8: 1 {rule}")]), &among(&[])).is_empty();
    for port in
        ["TCP 6443", "TCP 6000-6444", "TCP 2379", "TCP 2380", "TCP 10250", "TCP 10257", "TCP 10259", "UDP 68"]
    {
        assert!(refused(&format!("Deny {port}")) && !refused(&format!("Allow {port}")), "{port}");
    }
    for port in ["TCP 6000-6443", "TCP 22", "TCP 68", "UDP 6443", "SCTP 6443"] {
        assert!(!refused(&format!("Deny {port}")), "{port}");
    }
    let mut no_action = firewall("a", &["10.0.0.0/8: 1 Deny TCP 6443"]);
    no_action.spec.ingress[0].rules[0].action = None;
    assert_eq!(refusals(&no_action, &among(&[])), NONE);
}

#[test]
fn a_conflict_needs_the_same_node_interface_network_and_order_and_different_rules() {
    let old = firewall("old", &["10.0.0.1/24: 1 Deny TCP 22"]).selecting("worker", "");
    let new = firewall("new", &["10.0.0.0/24: 1 Allow TCP 22"]);
    assert_eq!(
        refusals(&new, &among(&[&old])),
        ["spec.ingress[0].rules[0]: order 1 (Allow TCP 22) for 10.0.0.0/24 on eth0 conflicts with \
          order 1 (Deny TCP 22) of policy old; give one of them another order"]
    );
    for fine in [
        new.clone().on(&["eth1"]),
        new.clone().selecting("worker", "no"),
        firewall("new", &["10.0.0.0/24: 2 Allow TCP 23"]),
        firewall("renamed", &["10.0.0.0/24: 1 Deny TCP 22"]),
        firewall("old", &["10.0.0.0/24: 1 Allow TCP 22"]),
    ] {
        assert_eq!(warnings("conflicts", &fine, &among(&[&old])), NONE);
    }
    assert_eq!(warnings("gives way", &new, &among(&[&old.clone().in_mode("audit")])).len(), 1);

    let edge = new.selecting("edge", "");
    assert_eq!(warnings("should a node ever", &edge, &with_node(among(&[&old]), &["edge"])).len(), 1);
    assert_eq!(refusals(&edge, &with_node(among(&[&old]), &["edge", "worker"])).len(), 1);
}

#[test]
fn repeats_within_a_policy_collapse_unless_they_differ() {
    let repeated = firewall("a", &["10.0.0.0/8 10.0.0.1/8: 1 Deny TCP 22", "10.0.0.0/8: 1 Deny TCP 22"]);
    assert_eq!(warnings("", &repeated.on(&["eth0", "eth0"]), &among(&[])), NONE);
    assert_eq!(
        refusals(&firewall("a", &["10.0.0.0/8: 1 Deny TCP 22", "10.1.1.1/8: 1 Deny TCP 23"]), &among(&[])),
        [
            "spec.ingress[1].rules[0]: order 1 (Deny TCP 23) for 10.0.0.0/8 conflicts with order 1 (Deny TCP 22) in an earlier entry"
        ]
    );
}

#[test]
fn limits_count_the_policies_that_share_a_node() {
    let large = firewall("large", &[&hosts(25_000)]).on(&["eth0", "eth1"]).selecting("worker", "");
    let small = firewall("small", &["10.0.0.0/8"]).selecting("edge", "");
    assert_eq!(refusals(&small, &with_node(among(&[&large]), &["edge"])), NONE);
    assert_eq!(
        refusals(&small, &with_node(among(&[&large]), &["edge", "worker"])),
        [
            "spec.ingress: together with large, 50001 CIDRs, counted once per interface, exceed the limit of 50000 per node"
        ]
    );
}

#[test]
fn a_catch_all_deny_names_what_it_leaves_blocked() {
    let allowed = "1 Allow TCP 2379-2381, 2 Allow TCP 10250-10260, 3 Allow UDP 68";
    let policy = |cidr: &str, more: &str| firewall("a", &[&format!("{cidr}: {allowed}, {more}9 Deny")]);
    let start =
        "spec.ingress[0].rules[3]: a Deny with no protocol also blocks failsafe traffic from its sources";
    assert_eq!(warnings("failsafe", &policy("10.0.0.0/8", ""), &among(&[])), [format!("{start}: TCP 6443")]);
    assert_eq!(
        warnings("failsafe", &policy("0.0.0.0/0", ""), &among(&[])),
        [format!("{start}: TCP 6443, IPv6 neighbour discovery (ICMPv6 135 and 136)")]
    );
    let rest = "4 Allow TCP 6443, 5 Allow ICMPv6 135, 6 Allow ICMPv6 136, ";
    assert_eq!(warnings("failsafe", &policy("::/0", rest), &among(&[])), NONE);
}

#[test]
fn a_deny_that_lets_replies_pass_cuts_nobody_off_and_shadows_no_plain_deny() {
    let guarded = firewall("guarded", &["0.0.0.0/0 ::/0: 10 Deny"]).allowing_replies();
    assert_eq!(warnings("replies,", &guarded, &among(&[])), NONE);
    assert!(warnings("failsafe", &guarded, &among(&[]))[0].contains("TCP 10250"));
    let with_a_way_in =
        firewall("way-in", &["0.0.0.0/0 ::/0: 10 Deny", "10.0.0.0/8: 1 Allow"]).allowing_replies();
    assert_eq!(warnings("TCP 10250", &with_a_way_in, &among(&[])), NONE);
    let later = firewall("later", &["0.0.0.0/0 ::/0: 20 Deny TCP 40000"]);
    assert_eq!(warnings("replies,", &later, &among(&[&guarded])).len(), 1);
    assert_eq!(warnings("shadowed", &later, &among(&[&guarded])), NONE);
    assert_eq!(warnings("shadowed", &later.allowing_replies(), &among(&[&guarded])).len(), 1);
    let rival = firewall("rival", &["0.0.0.0/0: 10 Deny"]);
    assert!(
        refusals(&rival, &among(&[&guarded]))[0]
            .contains("conflicts with order 10 (Deny all except replies)")
    );
}

#[test]
fn dropping_the_api_servers_replies_is_flagged() {
    let at = |address: &str| AdmissionContext { api_servers: vec![address.parse().unwrap()], ..among(&[]) };
    let flagged = |entries: &[&str], context| warnings("replies", &firewall("a", entries), &context).len();
    assert_eq!(flagged(&["10.0.0.0/8: 1 Deny"], at("10.0.0.1")), 1);
    assert_eq!(flagged(&["10.0.0.0/8: 1 Deny TCP 30000-40000"], at("10.0.0.1")), 1);
    assert_eq!(flagged(&["0.0.0.0/0: 1 Allow TCP 6443, 2 Deny"], at("2001:db8::1")), 1);
    assert_eq!(flagged(&["0.0.0.0/0: 1 Deny"], among(&[])), 1);
    assert_eq!(flagged(&["10.0.0.0/8: 1 Deny"], at("192.0.2.1")), 0);
    assert_eq!(flagged(&["10.0.0.0/8: 1 Deny TCP 30000-32768"], at("10.0.0.1")), 0);
    assert_eq!(flagged(&["10.0.0.0/8: 1 Allow TCP 32768-61000, 2 Deny"], at("10.0.0.1")), 0);
    assert_eq!(flagged(&["10.0.0.0/8: 1 Deny", "10.0.0.1/32: 1 Allow"], at("10.0.0.1")), 0);
}

#[test]
fn a_narrower_cidr_that_escapes_a_deny_is_flagged_whichever_policy_comes_second() {
    let broad = firewall("broad", &["10.0.0.0/8: 1 Deny TCP 20-30"]);
    let narrow = firewall("narrow", &["10.1.0.0/16: 5 Deny TCP 20-29"]);
    let reason = "10.1.0.0/16 escapes order 1 (Deny TCP 20-30) of policy broad for 10.0.0.0/8, as only the longest \
                  matching CIDR applies; repeat the rule for 10.1.0.0/16";
    assert_eq!(warnings("", &narrow, &among(&[&broad])), [format!("spec.ingress[0]: {reason}")]);
    assert_eq!(warnings("", &broad, &among(&[&narrow])), [format!("spec.ingress[0].rules[0]: {reason}")]);
    for deliberate in
        ["10.1.0.0/16: 1 Allow", "10.1.0.0/16: 1 Allow TCP 20-23, 2 Deny TCP 23-30", "11.0.0.0/16"]
    {
        assert_eq!(warnings("", &firewall("narrow", &[deliberate]), &among(&[&broad])), NONE);
    }
    let across_families = firewall("a", &["::/0: 1 Deny TCP 22", "10.0.0.0/8"]);
    assert_eq!(warnings("escapes", &across_families, &among(&[])).len(), 1);
}

#[test]
fn rules_that_never_apply_are_flagged() {
    let policy = firewall(
        "a",
        &["10.0.0.0/8: 9 Deny TCP 85-95, 1 Allow TCP 80-90, 2 Allow TCP 90-99, 3 Deny ICMPv6 128"],
    );
    assert_eq!(
        warnings("", &policy, &among(&[])),
        [
            "spec.ingress[0].rules[0]: order 9 (Deny TCP 85-95) never applies to 10.0.0.0/8: it is shadowed by \
             order 1 (Allow TCP 80-90) of policy a and others",
            "spec.ingress[0].rules[3]: order 3 (Deny ICMPv6 type 128 code 0) never applies: the entry has no CIDR \
             of its address family",
        ]
    );
    let open = firewall("open", &["10.0.0.0/8: 1 Allow"]);
    assert_eq!(
        warnings("of policy open", &firewall("a", &["10.0.0.0/8: 2 Deny UDP 53"]), &among(&[&open])).len(),
        1
    );
}

#[test]
fn surprising_defaults_are_flagged() {
    let alone = |word, entry| warnings(word, &firewall("a", &[entry]), &among(&[]));
    assert_eq!(
        alone("omitted", "10.0.0.0/8: 1 Deny ICMP, 2 Deny ICMP 3, 3 Deny ICMP 8, 4 Deny ICMP 11 0"),
        [
            "spec.ingress[0].rules[0]: an omitted icmpType means 0, not any: this matches only ICMP type 0 code 0",
            "spec.ingress[0].rules[1]: an omitted icmpCode means 0, not any: this matches only ICMP type 3 code 0",
        ]
    );
    assert_eq!(
        alone("", "0.0.0.0/0: 1 Deny TCP 22"),
        [
            "spec.ingress[0].rules[0]: also applies to IPv6: 0.0.0.0/0 covers both families unless ::/0 is listed too"
        ]
    );
    assert_eq!(alone("", "0.0.0.0/0 ::/0: 1 Deny TCP 22"), NONE);
    let typo = firewall("a", &["10.0.0.0/8"]).selecting("wroker", "");
    assert_eq!(
        warnings("", &typo, &with_node(among(&[]), &["worker"])),
        ["spec.nodeSelector: matches no node at present"]
    );
}

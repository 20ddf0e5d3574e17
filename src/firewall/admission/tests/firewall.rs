use super::*;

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
fn policies_that_come_together_are_refused_however_far_they_are_over_a_limit() {
    let refused = |sizes: [_; 3]| {
        let policies =
            [0, 1, 2].map(|i| firewall(&format!("p{i}"), &[&hosts(sizes[i])]).on(&[&format!("eth{i}")]));
        let reviewer = Reviewer::new(among(&policies.each_ref()).fleet, Vec::new());
        policies.each_ref().map(|policy| reviewer.review(&policy.into()).is_refused())
    };
    assert_eq!(refused([30_000; 3]), [true; 3]);
    assert_eq!(refused([1, 50_001, 1]), [false, true, false]);
}

#[test]
fn a_catch_all_deny_names_what_it_leaves_blocked() {
    let allowed = "1 Allow TCP 2379-2381, 2 Allow TCP 10250-10260, 3 Allow UDP 68";
    let policy = |cidr: &str, more: &str| firewall("a", &[&format!("{cidr}: {allowed}, {more}9 Deny")]);
    let start =
        "spec.ingress[0].rules[3]: a Deny with no protocol also blocks failsafe traffic from its sources";
    assert_eq!(
        warnings("failsafe", &policy("10.0.0.0/8", ""), &among(&[])),
        [format!("{start}: TCP 6443 [failsafe]")]
    );
    assert_eq!(
        warnings("failsafe", &policy("0.0.0.0/0", ""), &among(&[])),
        [format!("{start}: TCP 6443, IPv6 neighbour discovery (ICMPv6 135 and 136) [failsafe]")]
    );
    let rest = "4 Allow TCP 6443, 5 Allow ICMPv6 135, 6 Allow ICMPv6 136, ";
    assert_eq!(warnings("failsafe", &policy("::/0", rest), &among(&[])), NONE);
}

#[test]
fn a_deny_that_lets_replies_pass_cuts_nobody_off_and_shadows_no_plain_deny() {
    let guarded = firewall("guarded", &["0.0.0.0/0 ::/0: 10 Deny"]).allowing_replies();
    assert_eq!(warnings("API server's replies", &guarded, &among(&[])), NONE);
    assert!(warnings("failsafe", &guarded, &among(&[]))[0].contains("TCP 10250"));
    let with_a_way_in =
        firewall("way-in", &["0.0.0.0/0 ::/0: 10 Deny", "10.0.0.0/8: 1 Allow"]).allowing_replies();
    assert_eq!(warnings("TCP 10250", &with_a_way_in, &among(&[])), NONE);
    let later = firewall("later", &["0.0.0.0/0 ::/0: 20 Deny TCP 40000"]);
    assert_eq!(warnings("API server's replies", &later, &among(&[&guarded])).len(), 1);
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
    let at = |address: &str| among(&[]).with_api_server(address);
    let flagged =
        |entries: &[&str], context| warnings("API server's replies", &firewall("a", entries), &context).len();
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
    assert_eq!(
        warnings("[escape]", &narrow, &among(&[&broad])),
        [
            "spec.ingress[0]: 10.1.0.0/16 escapes order 1 (Deny TCP 20-30) of policy broad, as only the longest matching \
          CIDR applies. That opens TCP 29; repeat the rule here [escape]"
        ]
    );
    assert_eq!(
        warnings("[escape]", &broad, &among(&[&narrow])),
        [format!("spec.ingress[0].rules[0]: {reason} [escape]")]
    );
    for deliberate in
        ["10.1.0.0/16: 1 Allow", "10.1.0.0/16: 1 Allow TCP 20-23, 2 Deny TCP 23-30", "11.0.0.0/16"]
    {
        assert_eq!(warnings("[escape]", &firewall("narrow", &[deliberate]), &among(&[&broad])), NONE);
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
        warnings("[dead-rule]", &policy, &among(&[])),
        [
            "spec.ingress[0].rules[0]: order 9 (Deny TCP 85-95) never applies to 10.0.0.0/8: it is shadowed by \
             order 1 (Allow TCP 80-90) of policy a and others [dead-rule]",
            "spec.ingress[0].rules[3]: order 3 (Deny ICMPv6 type 128 code 0) never applies: the entry has no CIDR \
             of its address family [dead-rule]",
        ]
    );
    let open = firewall("open", &["10.0.0.0/8: 1 Allow"]);
    assert_eq!(
        warnings(
            "shadowed by order 1 (Allow all) of policy open",
            &firewall("a", &["10.0.0.0/8: 2 Deny UDP 53"]),
            &among(&[&open])
        )
        .len(),
        1
    );
}

#[test]
fn surprising_defaults_are_flagged() {
    let alone = |word, entry| warnings(word, &firewall("a", &[entry]), &among(&[]));
    assert_eq!(
        alone("omitted", "10.0.0.0/8: 1 Deny ICMP, 2 Deny ICMP 3, 3 Deny ICMP 8, 4 Deny ICMP 11 0"),
        [
            "spec.ingress[0].rules[0]: an omitted icmpType means 0, not any: this matches only ICMP type 0 code 0 [icmp-default]",
            "spec.ingress[0].rules[1]: an omitted icmpCode means 0, not any: this matches only ICMP type 3 code 0 [icmp-default]",
        ]
    );
    assert_eq!(
        alone("", "0.0.0.0/0: 1 Deny TCP 22"),
        [
            "spec.ingress[0].rules[0]: also applies to IPv6: 0.0.0.0/0 covers both families unless ::/0 is listed too [both-families]"
        ]
    );
    assert_eq!(alone("", "0.0.0.0/0 ::/0: 1 Deny TCP 22"), NONE);
    let typo = firewall("a", &["10.0.0.0/8"]).selecting("wroker", "");
    assert_eq!(
        warnings("", &typo, &with_node(among(&[]), &["worker"])),
        ["spec.nodeSelector: matches no node at present [no-nodes]"]
    );
}

#[test]
fn a_range_names_the_port_that_it_leaves_out() {
    let of = |rules: &str| {
        warnings("[range-end]", &firewall("a", &[&format!("10.0.0.0/8: {rules}")]), &among(&[]))
    };
    assert_eq!(
        of("1 Deny TCP 22623-22624"),
        [
            "spec.ingress[0].rules[0]: \"22623-22624\" does not deny TCP 22624, as a range excludes its end; to include it, \
          write \"22623-22625\" [range-end]"
        ]
    );
    assert!(of("1 Allow UDP 30000-32767")[0].contains("does not allow UDP 32767"));
    assert!(of("1 Deny SCTP 1-65535")[0].contains("add a rule for it"));
    for deliberate in [
        "1 Allow TCP 30000-32768",
        "1 Deny TCP 8000-9001",
        "1 Deny TCP 80-90, 2 Deny TCP 90",
        "1 Deny TCP 80",
    ] {
        assert_eq!(of(deliberate), NONE, "{deliberate}");
    }
}

#[test]
fn slips_in_prefix_lengths_and_interface_names_are_flagged() {
    let of = |cidr: &str| warnings("", &firewall("a", &[cidr]), &among(&[]));
    assert_eq!(
        of("172.20.0.7/2"),
        [
            "spec.ingress[0].sourceCIDRs[0]: 172.20.0.7/2 is 128.0.0.0/2, which covers 128.0.0.0 to 191.255.255.255; \
          one host is /32 [prefix-length]"
        ]
    );
    for slip in ["192.168.1.5/8", "192.168.0.0/12", "2001:db8::7/32", "2001:db8::7/12", "0.0.0.0/32"] {
        assert_eq!(of(slip).len(), 1, "{slip}");
    }
    for fine in ["10.0.0.1/24", "1.1.1.1/24", "224.0.0.0/4", "2001:db8::1/64", "fc00::/7"] {
        assert_eq!(of(fine), NONE, "{fine}");
    }
    let pattern = firewall("a", &["10.0.0.0/8"]).on(&["eth0.100", "enp*", "eth0,eth1", "lo"]);
    assert_eq!(warnings("matches nothing", &pattern, &among(&[])).len(), 2);
    assert_eq!(warnings("loopback never matches", &pattern, &among(&[])).len(), 1);
}

#[test]
fn a_policy_for_a_pool_with_no_nodes_is_told_what_it_will_open() {
    let platform =
        firewall("platform", &["10.0.0.0/16: 1 Allow", "0.0.0.0/0 ::/0: 9 Deny"]).selecting("worker", "");
    let ssh = firewall("ssh", &["203.0.113.0/24: 1 Deny TCP 22"]).selecting("pool", "gpu");
    for context in [among(&[&platform]), with_node(among(&[&platform]), &["worker"])] {
        let found = warnings("[escape]", &ssh, &context);
        let parts = [
            "203.0.113.0/24 escapes order 9",
            "on a new node with pool=gpu,worker=",
            "TCP but 22",
            "etcd, kubelet",
        ];
        assert!(parts.iter().all(|part| found.concat().contains(part)), "{found:?}");
    }
    assert_eq!(warnings("[escape]", &ssh.selecting("worker", "no"), &among(&[&platform])), NONE);
}

#[test]
fn a_closing_deny_is_told_what_it_takes_from_others_and_a_block_list_is_not() {
    let platform = firewall("platform", &["0.0.0.0/0 ::/0: 1 Allow TCP 443, 9 Deny"]).allowing_replies();
    let of = |entry: &str| {
        warnings("[override]", &firewall("team", &[entry]).allowing_replies(), &among(&[&platform]))
    };
    assert_eq!(
        of("10.5.0.0/24: 1 Allow TCP 5432, 2 Deny"),
        [
            "spec.ingress[0].rules[1]: closes TCP 443 from 10.5.0.0/24, which order 1 (Allow TCP 443) of policy platform \
          allows; narrow this Deny, or allow that first [override]"
        ]
    );
    assert_eq!(of("10.5.0.0/24: 2 Deny"), NONE);
    assert_eq!(of("10.5.0.0/24: 1 Allow TCP 5432, 2 Deny TCP 443, 3 Deny"), NONE);
}

#[test]
fn a_long_list_is_searched_for_what_bears_on_a_small_policy() {
    let list = firewall("list", &[&format!("{} 198.0.0.0/8: 1 Deny", hosts(5000))]);
    let inside = firewall("inside", &["198.200.0.0/24: 1 Deny TCP 22"]);
    assert_eq!(
        warnings("198.200.0.0/24 escapes order 1 (Deny all) of policy list", &inside, &among(&[&list])).len(),
        1
    );

    let allowed = firewall("allowed", &[&format!("{}: 1 Allow", hosts(5000))]);
    let rest = firewall("rest", &["0.0.0.0/0 ::/0: 9 Deny"]).allowing_replies();
    let at = |address| warnings("[kubelet]", &rest, &among(&[&allowed]).with_api_server(address)).len();
    assert_eq!([at("198.18.19.1"), at("198.18.20.1")], [0, 1]);
}

#[test]
fn copies_that_would_crowd_etcd_point_to_convert() {
    let list = firewall("list", &[&hosts(10_000)]);
    let on = |nodes: usize| {
        let mut context = among(&[]);
        context.fleet.nodes = (0..nodes).map(|i| (i.to_string(), Arc::default())).collect();
        warnings("kubecast firewall convert", &list, &context).len()
    };
    assert_eq!([on(300), on(400)], [0, 1]);
}

use super::*;

const FROM_TEAM: &str = "from: [{ networks: [10.5.0.0/24] }]";

fn platform() -> Object {
    ordered(
        "platform",
        &format!(
            "{{ priority: 900, ingress: [{{ name: web, action: Accept, protocols: [{}] }}] }}",
            port("tcp", 443)
        ),
    )
}

#[test]
fn invalid_policies_and_sets_are_refused_by_field() {
    let policy = ordered("a", "ingress: [{ action: Deny, from: [{ networks: [10.0.0.0/33] }] }]");
    assert!(
        refusals(policy, &among(&[]))[0].starts_with("spec.ingress[0].from[0].networks[0]: \"10.0.0.0/33\"")
    );
    let context = among(&[]).replacing(set("a", "10.0.0.1"));
    assert!(refusals(set("a", "10.0.0.1 10.0.0.256"), &context)[0].starts_with("spec.networks[1]"));
}

#[test]
fn what_a_policy_refers_to_must_exist() {
    let policy = ordered(
        "a",
        "{ mode: Audit, replaces: b, ingress: [{ action: Accept, from: [{ addressSet: s }, { nodes: { matchLabels: { x: '' } } }] }] }",
    );
    assert_eq!(with_node(among(&[]), &[]).topics(&policy), ["missing-set", "replaces", "no-nodes"]);
    assert_eq!(
        with_node(among(&[]), &["x"]).with(set("s", "192.0.2.1")).with(ordered("b", "{}")).topics(&policy),
        NONE
    );
}

#[test]
fn a_teams_closing_deny_is_told_what_it_takes_from_the_platform() {
    let accept = format!("{{ action: Accept, {FROM_TEAM}, protocols: [{}] }}", port("tcp", 5432));
    let team = |head: &str, accept: &str| {
        ordered("team", &format!("{{ {head} ingress: [{accept} {{ action: Deny, {FROM_TEAM} }}] }}"))
    };
    let (context, accept) = (among(&[]).with(platform()), format!("{accept},"));
    for head in ["", "mode: Audit,"] {
        let found = warnings("", team(head, &accept), &context);
        assert!(
            matches!(&found[..], [only] if only.starts_with("spec.ingress[1]: closes TCP 443 from 10.5.0.0/24, which rule web")),
            "{found:?}"
        );
    }
    assert_eq!(context.topics(team("priority: 1000,", &accept)), NONE);
    assert_eq!(context.topics(team("mode: Audit, replaces: platform,", &accept)), NONE);
    assert_eq!(context.topics(team("tier: Admin,", "")), NONE, "a block list");
}

#[test]
fn a_policy_that_names_no_interface_meets_those_that_do() {
    let allowed = firewall("allowed", &["10.0.0.0/16: 1 Allow"]);
    let rest = |tier| ordered("rest", &format!("{{ tier: {tier}, ingress: [{{ action: Deny }}] }}"));
    assert_eq!(among(&[&allowed]).topics(rest("Baseline")), NONE);
    assert!(among(&[&allowed]).topics(rest("Admin")).contains(&"override"));
}

#[test]
fn a_rule_behind_one_that_takes_all_its_packets_is_flagged() {
    let late = |rule: &str| ordered("late", &format!("{{ priority: 950, ingress: [{rule}] }}"));
    let context = among(&[]).with(platform());
    let shadowed = format!("{{ action: Deny, {FROM_TEAM}, protocols: [{}] }}", port("tcp", 443));
    assert_eq!(
        warnings("", late(&shadowed), &context),
        [
            "spec.ingress[0]: never applies: it is shadowed by rule web (Accept TCP 443) of policy platform [dead-rule]"
        ]
    );
    assert_eq!(context.topics(late(&format!("{{ action: Deny, {FROM_TEAM} }}"))), NONE);
    let twice =
        |first: &str| late(&format!("{{ action: Accept, {first} }}, {{ action: Accept, {FROM_TEAM} }}"));
    assert_eq!(context.topics(twice("from: [{ networks: [10.0.0.0/8] }]")), ["dead-rule"]);
    assert_eq!(context.topics(twice("from: [{ networks: [10.5.0.0/25] }]")), NONE);
    assert_eq!(context.topics(twice("expiresAt: '2999-01-01T00:00:00Z'")), NONE);
}

/// Hosts that are too far apart to share a range.
fn scattered(name: &str, from: u32, count: u32) -> Object {
    let hosts =
        (from..from + count).map(|i| std::net::Ipv6Addr::from_bits(u128::from(i) << 99 | 1).to_string());
    set(name, &Vec::from_iter(hosts).join(" "))
}

#[test]
fn what_would_overflow_the_table_is_refused_with_the_policys_name() {
    let blocking =
        |name| ordered(name, &format!("ingress: [{{ action: Deny, from: [{{ addressSet: {name} }}] }}]"));
    let context = among(&[]).with(scattered("a", 0, 100_000)).with(blocking("a"));
    let large = scattered("b", 100_000, 100_000);
    let refusal = refusals(blocking("b"), &context.clone().with(&large)).concat();
    assert!(
        refusal.starts_with("spec: policy b does not fit: together with a, the compiled rules exceed"),
        "{refusal}"
    );

    let context = context.with(blocking("b")).replacing(set("b", "192.0.2.1"));
    let refusal = refusals(&large, &context).concat();
    assert!(refusal.starts_with("spec.networks: policy b would no longer fit: together with a"), "{refusal}");
}

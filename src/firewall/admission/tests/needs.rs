use super::*;

const CONTROL_PLANE: &str = "node-role.kubernetes.io/control-plane";

fn cluster() -> Context {
    among(&[])
        .with_node("10.0.0.11", &[CONTROL_PLANE])
        .with_node("10.0.0.21", &["worker"])
        .with_api_server("10.0.0.11")
}

fn from_anywhere(rules: &str) -> Firewall {
    firewall("a", &[&format!("0.0.0.0/0 ::/0: {rules}")])
}

/// These rules, and then a Deny of the rest.
fn closing(direction: &str, rules: &[&str]) -> Object {
    ordered(
        "a",
        &format!(
            "{direction}: [{}{{ action: Deny }}]",
            String::from_iter(rules.iter().map(|it| format!("{it}, ")))
        ),
    )
}

#[test]
fn denying_the_node_ports_hangs_a_share_of_masqueraded_connections() {
    let node_ports = from_anywhere("1 Deny TCP 30000-32768");
    assert_eq!(
        warnings("", &node_ports, &among(&[])),
        [
            "spec.ingress[0].rules[0]: would drop replies to pods' outgoing connections under random masquerading, which then \
          hang: TCP 30000-32767 (4 % of them) from anywhere; set spec.allowReplies, or allow it first [masquerade]"
        ]
    );
    assert_eq!(among(&[]).topics(&node_ports.allowing_replies()), NONE);
    assert_eq!(among(&[]).topics(&from_anywhere("1 Deny TCP 8080")), NONE);
    assert_eq!(among(&[]).topics(&firewall("a", &["192.0.2.0/24: 1 Deny TCP 30000-32768"])), NONE);
}

#[test]
fn each_need_is_found_by_the_rule_that_denies_it() {
    for (rule, topics) in [
        ("UDP 1024-65535", &["pod-network", "dns", "ntp", "masquerade", "range-end"][..]),
        ("UDP 123", &["ntp"]),
        ("UDP 8472", &["pod-network"]),
        ("TCP 179", &["pod-network"]),
        ("UDP 546", &["dhcp"]),
        ("ICMP 3 4", &["path-mtu"]),
        ("ICMPv6 2", &["path-mtu"]),
        ("ICMPv6 135", &["neighbour-discovery"]),
        ("ICMP 8", &[]),
    ] {
        for context in [among(&[]), cluster()] {
            assert_eq!(context.topics(&from_anywhere(&format!("1 Deny {rule}"))), topics, "{rule}");
        }
    }
}

#[test]
fn ordered_policies_are_held_against_the_same_needs() {
    for (direction, protocol, topics) in [
        ("ingress", port("tcp", 10250), &["kubelet"][..]),
        ("ingress", port("tcp", 2380), &["etcd"]),
        ("ingress", port("tcp", 6443), &["api-server", "joining-node"]),
        ("ingress", "{ udp: {} }".to_owned(), &["pod-network", "dhcp"]),
        ("ingress", "{ icmpv6: {} }".to_owned(), &["neighbour-discovery"]),
        ("ingress", "{ icmp: { type: 3 } }".to_owned(), &["path-mtu"]),
        ("ingress", "{ ip: { number: 4 } }".to_owned(), &["pod-network"]),
        ("egress", port("tcp", 6443), &["api-server"]),
        ("egress", port("udp", 53), &["dns"]),
        ("egress", port("udp", 67), &["dhcp"]),
        ("egress", port("tcp", 25), &[]),
    ] {
        let policy = ordered("a", &format!("{direction}: [{{ action: Deny, protocols: [{protocol}] }}]"));
        for context in [among(&[]), cluster()] {
            assert_eq!(context.topics(&policy), topics, "{direction} {protocol}");
        }
    }
    assert_eq!(
        cluster().topics(closing("egress", &[])),
        ["api-server", "kubelet", "etcd", "pod-network", "dns", "ntp", "images"]
    );
}

#[test]
fn a_bastion_is_not_taken_for_the_cluster() {
    for bastion in ["192.0.2.7/32: 1 Allow", "192.0.2.0/28: 1 Allow", "192.0.2.0/24: 1 Allow TCP 22, 2 Deny"]
    {
        let policy = firewall("a", &[bastion, "0.0.0.0/0 ::/0: 9 Deny"]).allowing_replies();
        for context in [among(&[]), cluster()] {
            assert!(warnings("[kubelet]", &policy, &context).concat().contains("TCP 10250"), "{bastion}");
        }
    }
    for way_in in ["10.0.0.0/16: 1 Allow", "10.0.0.0/16", "10.0.0.11/32: 1 Allow TCP 10250, 2 Deny"] {
        let policy = firewall("a", &[way_in, "0.0.0.0/0 ::/0: 9 Deny"]).allowing_replies();
        for context in [among(&[]), cluster()] {
            assert_eq!(warnings("[kubelet]", &policy, &context), NONE, "{way_in}");
        }
    }
}

#[test]
fn the_api_servers_port_must_be_open_to_more_than_the_nodes() {
    let nodes = "{ action: Accept, from: [{ nodes: {} }] }";
    let joining = format!(
        "{{ action: Accept, from: [{{ networks: [10.0.0.0/24] }}], protocols: [{}] }}",
        port("tcp", 6443)
    );
    for context in [among(&[]), cluster()] {
        assert_eq!(context.topics(closing("ingress", &[nodes])), ["joining-node"]);
        assert_eq!(context.topics(closing("ingress", &[nodes, &joining])), NONE);
    }
    let managed = among(&[]).with_node("10.0.0.21", &[]);
    assert_eq!(managed.topics(closing("ingress", &[nodes])), NONE);
}

#[test]
fn accepting_one_overlay_shows_which_the_cluster_uses() {
    let accept =
        |protocol| format!("{{ action: Accept, from: [{{ nodes: {{}} }}], protocols: [{protocol}] }}");
    for context in [among(&[]), cluster()] {
        let of =
            |protocol| warnings("[pod-network]", closing("ingress", &[&accept(protocol)]), &context).len();
        assert_eq!([of(port("udp", 6081)), of(port("tcp", 10250))], [0, 1]);
    }
}

#[test]
fn an_edit_that_leaves_a_need_to_another_policys_deny_is_flagged() {
    let accept = |number| {
        ordered("team", &format!("ingress: [{{ action: Accept, protocols: [{}] }}]", port("tcp", number)))
    };
    let context = cluster().with(ordered("rest", "{ priority: 1000, ingress: [{ action: Deny }] }"));
    assert_eq!(context.topics(accept(443)), NONE);
    let found = warnings("[kubelet]", accept(443), &context.replacing(accept(10250)));
    assert!(found.concat().contains("it would be left to rule ingress[0]"), "{found:?}");
}

#[test]
fn an_accept_that_leaves_nodes_or_interfaces_to_another_policys_deny_is_flagged() {
    let accept = |subject: &str| {
        let rule = format!("{{ action: Accept, protocols: [{}] }}", port("tcp", 10250));
        ordered("team", &format!("{{ subject: {{ {subject} }}, ingress: [{rule}] }}"))
    };
    let rest = |subject: &str| {
        ordered(
            "rest",
            &format!("{{ subject: {{ {subject} }}, priority: 1000, ingress: [{{ action: Deny }}] }}"),
        )
    };
    let pool = |operator| format!("nodes: {{ matchExpressions: [{{ key: worker, operator: {operator} }}] }}");
    let (workers, others) = (&*pool("Exists"), &*pool("DoesNotExist"));
    let spare = "nodes: { matchLabels: { pool: spare } }";
    let [all, eth0, both] =
        ["nodes: {}", "nodes: {}, interfaces: [eth0]", "nodes: {}, interfaces: [eth0, eth1]"];
    for (denied, old, new, count) in [
        (all, all, workers, 1),
        (workers, workers, others, 1),
        (all, workers, spare, 1),
        (both, both, eth0, 1),
        (workers, all, workers, 0),
        (all, workers, all, 0),
        (eth0, both, eth0, 0),
        (all, all, eth0, 0),
        ("nodes: {}, interfaces: [eth1]", all, eth0, 0),
    ] {
        let context = cluster().with(rest(denied)).replacing(accept(old));
        assert_eq!(
            warnings("[kubelet]", accept(new), &context).len(),
            count,
            "{old} to {new}, beside {denied}"
        );
    }
}

#[test]
fn a_block_list_that_gains_the_api_server_is_flagged() {
    let policy = ordered(
        "block",
        "{ allowReplies: false, ingress: [{ action: Deny, from: [{ addressSet: threats }] }] }",
    );
    let context = cluster().with(policy).replacing(set("threats", "192.0.2.0/24"));
    assert_eq!(context.topics(set("threats", "192.0.2.0/24 198.51.100.7")), NONE);
    let found = warnings("[api-server]", set("threats", "192.0.2.0/24 10.0.0.11"), &context);
    assert!(
        found.concat().starts_with("spec.networks: spec.ingress[0] of policy block would drop"),
        "{found:?}"
    );
}

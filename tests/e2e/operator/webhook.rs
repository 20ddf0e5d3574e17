//! The webhook, called by a real API server.

use kubecast::firewall::model::{MAX_CIDRS, MAX_RULES_PER_CIDR};
use kubecast_actors::testing::Fault;
use serde_json::{Value, json};

use super::{
    merge::blocklist,
    world::{World, policy},
};

/// A registered webhook, a node, and an address for the API server.
async fn with_webhook() -> World {
    let mut world = World::for_webhooks().await;
    world.node("a", json!({ "worker": "", "edge": "" }));
    world.apply(&json!({
        "apiVersion": "discovery.k8s.io/v1", "kind": "EndpointSlice", "addressType": "IPv4",
        "metadata": { "name": "kubernetes", "namespace": "default" }, "endpoints": [{ "addresses": ["192.0.2.10"] }],
    }));
    let address = world.start_webhook(&[]).await;
    world.register_webhook(address).await;
    world
}

/// The same, and the policy `old`, which denies SSH on that node.
async fn with_old_policy() -> World {
    let world = with_webhook().await;
    world.apply(&selecting(policy("old", &["10.0.0.1/8: 1 Deny TCP 22"]), "worker"));
    world
}

fn selecting(policy: Value, label: &str) -> Value {
    with(policy, "nodeSelector", json!({ "matchLabels": { label: "" } }))
}

#[tokio::test(flavor = "multi_thread")]
async fn only_labels_can_be_edited_while_the_other_policies_cannot_be_read() {
    let world = with_old_policy().await;
    let outage = world.proxy.inject(Fault::Status(500), |request| {
        request.path.ends_with("/ingressnodefirewalls") && !request.is_watch()
    });
    assert_refused(&world, &policy("fine", &["10.9.0.0/16"]), "listing the other policies");
    world.kubectl("label ingressnodefirewall/old still=editable");
    drop(outage);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_review_asks_the_api_server_only_which_policies_there_are() {
    let world = with_webhook().await;
    world.await_idle().await;
    world.proxy.take_requests();
    assert_eq!(world.probe_webhook().await, Some(422));
    let reads = world.proxy.take_requests().into_iter().filter(|it| !it.is_write() && !it.is_watch());
    assert_eq!(
        Vec::from_iter(reads.map(|it| it.path)),
        ["/apis/ingressnodefirewall.openshift.io/v1alpha1/ingressnodefirewalls"]
    );
}

fn assert_refused(world: &World, policy: &Value, why: &str) {
    let refusal = world.try_apply(policy).unwrap_err();
    assert!(refusal.contains(why), "{refusal}");
}

fn with(mut policy: Value, field: &str, value: Value) -> Value {
    policy["spec"][field] = value;
    policy
}

#[tokio::test(flavor = "multi_thread")]
async fn bad_policies_are_refused() {
    let world = with_webhook().await;
    let entry = |entry| policy("bad", &[entry]);
    let on = |name| with(entry("10.0.0.0/8"), "interfaces", json!([name]));
    let protocol = |config| {
        with(
            entry(""),
            "ingress",
            json!([{ "sourceCIDRs": ["::/0"], "rules": [{ "order": 1, "protocolConfig": config }] }]),
        )
    };
    let mut misspelt = entry("10.0.0.0/8");
    misspelt["metadata"]["annotations"] = json!({ "kubecast.io/mode": "audti" });
    for (policy, why) in [
        (entry("10.0.0.1"), r#"spec.ingress[0].sourceCIDRs[0]: "10.0.0.1": needs a prefix length"#),
        (entry("::ffff:10.0.0.0/104"), "IPv4-mapped"),
        (
            entry("10.0.0.0/8: 1 Deny TCP 90-80"),
            r#"spec.ingress[0].rules[0].protocolConfig.tcp.ports: "90-80""#,
        ),
        (protocol(json!({ "protocol": "UDP", "udp": {} })), "udp.ports: is required"),
        (entry("10.0.0.0/8: 1 Deny TCP 6000-6444"), "failsafe port 6443 (Kubernetes API)"),
        (on(""), r#"spec.interfaces[0]: "": an interface name has 1 to 127 bytes"#),
        (on(&"x".repeat(128)), "1 to 127 bytes"),
        (on("0eth"), "must not start with a digit"),
        (
            with(
                entry("10.0.0.0/8"),
                "nodeSelector",
                json!({ "matchExpressions": [{ "key": "a", "operator": "In" }] }),
            ),
            "at least one value",
        ),
        (misspelt, "must be enforce or audit"),
        // The schema refuses these before the webhook is asked.
        (with(entry(""), "ingress", json!([{ "sourceCIDRs": [] }])), "at least 1 items"),
        (entry("10.0.0.0/8: 1 Deny, 1 Allow"), "duplicate entries"),
        (
            protocol(json!({ "protocol": "ICMP", "icmp": {}, "icmpv6": {} })),
            "set icmpv6 if, and only if, the protocol is ICMPv6",
        ),
        (protocol(json!({ "protocol": "TCP" })), "set tcp if, and only if, the protocol is TCP"),
    ] {
        assert_refused(&world, &policy, why);
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn a_refusal_names_each_field_at_fault() {
    let world = with_webhook().await;
    let refusal =
        world.try_create(&policy("bad", &["10.0.0.0/8 nonsense: 1 Deny UDP 68"])).await.unwrap_err();
    let details = refusal.details.unwrap();
    let causes: Vec<_> =
        details.causes.iter().map(|cause| (cause.reason.as_str(), cause.field.as_str())).collect();
    assert_eq!((refusal.code, details.kind.as_str()), (422, "IngressNodeFirewall"));
    assert_eq!(
        causes,
        [
            ("FieldValueInvalid", "spec.ingress[0].sourceCIDRs[1]"),
            ("FieldValueForbidden", "spec.ingress[0].rules[0]")
        ]
    );
}

#[tokio::test(flavor = "multi_thread")]
async fn a_failsafe_port_may_be_denied_only_after_it_is_allowed() {
    let world = with_webhook().await;
    let mut fine = policy("fine", &["172.16.0.1/12: 1 Deny TCP 6443, 2147483647 Deny TCP 6000-6443"]);
    fine["spec"]["ingress"][0]["rules"][0].as_object_mut().unwrap().remove("action");
    assert_eq!(world.apply(&fine), "");
    world.await_rules("a", &["eth0 172.16.0.0/12: 1 Allow TCP 6443, 2147483647 Deny TCP 6000-6443"]).await;
    assert_refused(&world, &policy("fine", &["172.16.0.0/12: 1 Deny TCP 6443"]), "failsafe");
}

#[tokio::test(flavor = "multi_thread")]
async fn conflicts_are_refused() {
    let world = with_old_policy().await;
    let rival = policy("rival", &["10.0.0.0/8: 1 Allow TCP 22"]);
    assert_refused(
        &world,
        &selecting(rival.clone(), "edge"),
        "conflicts with order 1 (Deny TCP 22) of policy old",
    );
    assert!(world.apply(&selecting(rival.clone(), "elsewhere")).contains("should a node ever match both"));
    assert_eq!(world.apply(&with(rival, "interfaces", json!(["eth1"]))), "");
    assert_eq!(world.apply(&policy("renamed", &["10.0.0.0/8: 1 Deny TCP 22"])), "");
}

#[tokio::test(flavor = "multi_thread")]
async fn doubtful_policies_get_warnings() {
    let world = with_old_policy().await;
    let entry = |entry| policy("doubtful", &[entry]);
    for (policy, warning) in [
        (entry("192.0.2.0/24: 1 Deny TCP 30000-40000"), "would drop the API server's replies"),
        (entry("2001:db8::/32: 1 Deny"), "TCP 10259, UDP 68, IPv6 neighbour discovery"),
        (entry("10.1.0.0/16: 1 Deny UDP 53"), "10.1.0.0/16 escapes order 1 (Deny TCP 22)"),
        (entry("0.0.0.0/0: 1 Deny TCP 22"), "also applies to IPv6"),
        (entry("10.0.0.0/8: 2 Allow TCP 22"), "is shadowed by order 1 (Deny TCP 22)"),
        (entry("198.51.100.0/24: 1 Deny ICMP"), "an omitted icmpType means 0"),
        (
            with(entry("198.51.100.0/24"), "nodeSelector", json!({ "matchLabels": { "wroker": "" } })),
            "matches no node",
        ),
    ] {
        let warnings = world.apply(&policy);
        assert!(warnings.starts_with("Warning: spec.") && warnings.contains(warning), "{warnings}");
    }
}

fn set(name: &str, network: &str) -> Value {
    json!({ "apiVersion": "kubecast.io/v1alpha1", "kind": "AddressSet", "metadata": { "name": name }, "spec": { "networks": [network] } })
}

fn blocking(set: &str) -> Value {
    json!({
        "apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": { "name": "block" },
        "spec": { "subject": { "nodes": {} }, "ingress": [{ "action": "Deny", "from": [{ "addressSet": set }] }] },
    })
}

fn list(items: &[Value]) -> Value {
    json!({ "apiVersion": "v1", "kind": "List", "metadata": {}, "items": items })
}

#[tokio::test(flavor = "multi_thread")]
async fn the_objects_of_one_apply_see_each_other() {
    let world = with_webhook().await;
    assert_eq!(world.apply(&list(&[set("threats", "198.51.100.0/24"), blocking("threats")])), "");
    let rivals =
        [policy("one", &["10.0.0.0/8: 1 Deny TCP 22"]), policy("two", &["10.0.0.0/8: 1 Deny TCP 23"])];
    assert_refused(&world, &list(&rivals), "conflicts with order 1 (Deny TCP 22) of policy one");
}

#[tokio::test(flavor = "multi_thread")]
async fn a_set_cannot_be_deleted_until_no_policy_uses_it() {
    let world = with_webhook().await;
    world.apply(&list(&[
        set("threats", "198.51.100.0/24"),
        set("spare", "203.0.113.7"),
        blocking("threats"),
    ]));
    let refusal = world.kubectl.run(&["delete", "addressset/threats"]).await.err();
    assert!(refusal.contains("NodeFirewallPolicy block uses this set"), "{refusal}");
    world.kubectl("delete addressset/spare");
    world.apply(&list(&[set("others", "203.0.113.8"), blocking("others")]));
    world.kubectl("delete addressset/threats");
    world.kubectl("delete --wait=false nodefirewallpolicy/block addressset/others");
}

#[tokio::test(flavor = "multi_thread")]
async fn ordered_policies_and_sets_are_reviewed() {
    let world = with_webhook().await;
    assert_refused(
        &world,
        &set("threats", "10.0.0.0/33"),
        r#"spec.networks[0]: "10.0.0.0/33": the prefix length"#,
    );
    let subject = json!({ "nodes": {}, "interfaces": ["eth[01]"] });
    assert_refused(&world, &with(blocking("threats"), "subject", subject), "only * is special");
    assert!(world.apply(&blocking("threats")).contains("there is no valid AddressSet threats"));
    assert!(!world.kubectl_succeeds("annotate nodefirewallpolicy/block kubecast.io/mode=audit"));

    let warnings = world.apply(&set("threats", "192.0.2.0/24"));
    assert!(
        warnings.contains("of policy block would drop the API server's connections to the kubelet"),
        "{warnings}"
    );
    let mut audited = with(blocking("threats"), "mode", json!("Audit"));
    audited["metadata"]["annotations"] = json!({ "kubecast.io/acknowledge": "kubelet" });
    let warnings = world.apply(&audited);
    assert!(warnings.ends_with("[turns-off]\n") && warnings.lines().count() == 1, "{warnings}");
}

#[tokio::test(flavor = "multi_thread")]
async fn annotating_a_policy_gets_its_warnings() {
    let world = with_old_policy().await;
    let annotated = |key: &str| {
        let mut old = selecting(policy("old", &["10.0.0.1/8: 1 Deny TCP 22"]), "worker");
        old["metadata"]["annotations"] = json!({ key: "audit" });
        world.apply(&old)
    };
    assert!(annotated("kubecast.io/mdoe").contains("did you mean kubecast.io/mode?"));
    assert!(annotated("kubecast.io/mode").contains("turns off an enforced IngressNodeFirewall"));
}

#[tokio::test(flavor = "multi_thread")]
async fn limits_are_refused() {
    let world = with_webhook().await;
    let rules = |count| {
        let rules: Vec<_> = (1..=count).map(|i| format!("{i} Deny SCTP {i}")).collect();
        policy("long", &[&format!("203.0.113.0/24: {}", rules.join(", "))])
    };
    world.apply(&rules(MAX_RULES_PER_CIDR));
    assert_refused(
        &world,
        &rules(MAX_RULES_PER_CIDR + 1),
        "1001 rules for 203.0.113.0/24 on eth0 exceed the limit of 1000",
    );
    assert_refused(
        &world,
        &blocklist("list", MAX_CIDRS + 1),
        "50001 CIDRs, counted once per interface, exceed the limit of 50000",
    );
}

//! Ordered policies on a real agent, with no operator.

use std::io::{Read, Write};

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Api;
use kubecast::firewall::api::{Report, ReportSpec};
use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use super::{
    cluster,
    interfaces::deny_dns,
    recovery::{has_event, reboot, remote_node, saved},
    traffic::{connect, transfer},
    wire::{
        Probe::{Tcp, Udp},
        Wire,
    },
    world::{NAMESPACE, Node, World, from_anywhere, rule},
};

/// For `eth0` of one node, and named after that node.
fn policy(node: &Node, suffix: &str, ingress: Value) -> Value {
    let nodes = json!({"matchLabels": {"kubernetes.io/hostname": node.name}});
    json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy",
        "metadata": {"name": format!("{}{suffix}", node.name)},
        "spec": {"subject": {"nodes": nodes, "interfaces": ["eth0"]}, "ingress": ingress}})
}

fn with(mut policy: Value, field: &str, value: Value) -> Value {
    policy["spec"][field] = value;
    policy
}

fn set(name: &str, networks: &[&str]) -> Value {
    json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "AddressSet", "metadata": {"name": name}, "spec": {"networks": networks}})
}

fn udp(action: &str, port: u16) -> Value {
    json!({"name": format!("udp-{port}"), "action": action, "protocols": [{"udp": {"destinationPort": {"number": port}}}]})
}

fn deny_from_set(name: &str, port: u16) -> Value {
    let mut rule = udp("Deny", port);
    rule["from"] = json!([{"addressSet": name}]);
    json!([rule])
}

impl World {
    async fn report(&self, node: &Node) -> Option<ReportSpec> {
        let reports = Api::<Report>::namespaced(self.server.client(), NAMESPACE);
        reports.get_opt(&node.name).await.unwrap().map(|report| report.spec)
    }

    /// Waits until the node reports so many policies, and no problem.
    async fn has_installed(&self, node: &Node, count: usize) -> ReportSpec {
        let report = async || {
            self.report(node).await.filter(|it| it.revisions.len() == count && it.problems.is_empty())
        };
        eventually(&format!("{} has {count} policies", node.name), report).await
    }

    /// Waits for a problem, and gives its message.
    async fn has_problem(&self, node: &Node, reason: &str) -> String {
        let problem = async || self.report(node).await?.problems.into_iter().find(|it| it.reason == reason);
        eventually(&format!("{} reports {reason}", node.name), problem).await.message
    }
}

#[tokio::test]
async fn drops_are_counted_and_logged_by_policy_and_rule_name() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("named").await;
    let agent = node.agent(&[]);
    world.apply(&policy(&node, "", json!([udp("Deny", 53)]))).await;
    assert_eq!(world.has_installed(&node, 1).await.summary, "1 policy on 1/1 interfaces");
    assert!(!node.eth0.passes(Udp(53)));
    until("the drop is logged", async || agent.stdout().contains("if eth0 rule named/udp-53\n")).await;

    // A rule keeps its counter when another goes before it.
    world.apply(&policy(&node, "", json!([udp("Deny", 54), udp("Deny", 53)]))).await;
    node.eth0.until(Udp(54), false).await;
    let labels = r#"{policy="named",rule="udp-53",direction="ingress",action="Deny",mode="enforce"}"#;
    assert_eq!(node.metric(&agent, &format!("kubecast_firewall_rule_packets_total{labels}")).await, Some(2));
}

#[tokio::test]
async fn a_drop_over_a_rate_limit_is_logged_with_that_reason() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("limited").await;
    let agent = node.agent(&["--event-format=json"]);
    let ssh = json!({"name": "ssh", "action": "Accept", "protocols": [{"tcp": {"destinationPort": {"number": 22}}}],
        "rateLimit": {"perMinute": 1, "burst": 1}});
    world.apply(&policy(&node, "", json!([ssh]))).await;
    world.has_installed(&node, 1).await;
    node.eth0.until(Tcp(22), false).await;
    let first = async || agent.stdout().lines().next()?.parse::<Value>().ok();
    let event = eventually("the drop is logged", first).await;
    assert_eq!([&event["rule"], &event["reason"]], ["ssh", "rate_limit"]);
}

#[tokio::test]
async fn the_last_policy_takes_the_pins_the_saved_rules_and_the_report_with_it() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("leaving").await;
    let _agent = node.agent(&[]);
    world.apply(&policy(&node, "", json!([udp("Deny", 53)]))).await;
    world.has_installed(&node, 1).await;
    world.kubectl("delete nfp/leaving").await;
    until("the report is gone", async || world.report(&node).await.is_none()).await;
    assert!(node.eth0.passes(Udp(53)));
    assert_eq!((node.pins("links"), node.pins("maps"), saved(&node)), (vec![], vec![], None));
    has_event(&world, "leaving", "RulesRemoved").await;
}

#[tokio::test]
async fn an_agent_watches_its_own_node_and_not_all() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("modest").await;
    let _agent = node.agent(&[]);
    // The server counts a watch under this scope if it selects one name.
    let labels = ["apiserver_longrunning_requests{", r#"resource="nodes",scope="resource""#, "WATCH"];
    until("one Node is watched by name", async || {
        let metrics = world.kubectl("get --raw /metrics").await;
        metrics.lines().any(|line| labels.iter().all(|it| line.contains(it)))
    })
    .await;
}

#[tokio::test]
async fn both_kinds_share_a_node_and_each_leaves_without_the_other() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("both-kinds").await;
    let entries = from_anywhere(&[
        rule(1, "Allow", "UDP", 53),
        rule(2, "Allow", "UDP", 54),
        rule(3, "Deny", "UDP", 55),
    ]);
    node.set_rules(&["eth0"], &entries).await;
    world.apply(&with(policy(&node, "-admin", json!([udp("Deny", 53)])), "tier", "Admin".into())).await;
    world.apply(&policy(&node, "-base", json!([udp("Deny", 54), udp("Accept", 55), udp("Deny", 56)]))).await;
    let _agent = node.agent(&[]);
    world.has_installed(&node, 2).await;
    node.interface("eth0", true).await;
    let passing = || [53, 54, 55, 56].map(|port| node.eth0.passes(Udp(port)));
    assert_eq!(passing(), [false, true, false, false]);

    let stream = node.eth0.stream(56, 57);
    world.kubectl("delete ingressnodefirewallnodestate/both-kinds").await;
    node.eth0.until(Udp(55), true).await;
    node.set_rules(&["eth0"], &from_anywhere(&[rule(1, "Deny", "UDP", 56)])).await;
    node.interface("eth0", true).await;
    world.kubectl("delete nfp/both-kinds-admin nfp/both-kinds-base").await;
    node.eth0.until(Udp(53), true).await;
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn a_pattern_needs_one_match_and_takes_in_a_late_one() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("patterns").await;
    let _agent = node.agent(&[]);
    let mut policy = policy(&node, "", json!([udp("Deny", 53)]));
    policy["spec"]["subject"]["interfaces"] = json!(["ens5", "en*", "l*"]);
    world.apply(&policy).await;
    assert_eq!(world.has_problem(&node, "NodeFailed").await, "no interface matches");

    let enp1 = Wire::new(&node.namespace, "enp1", 2, "");
    assert_eq!(world.has_installed(&node, 1).await.summary, "1 policy on 1/1 interfaces");
    assert_eq!([&enp1, &node.eth0].map(|wire| wire.passes(Udp(53))), [false, true]);
}

#[tokio::test]
async fn with_no_interfaces_named_those_with_the_nodes_address_or_a_default_route_are_filtered() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("main").await;
    let [eth1, eth2] =
        [("eth1", 2), ("eth2", 3)].map(|(name, subnet)| Wire::new(&node.namespace, name, subnet, ""));
    let addresses = json!({"status": {"addresses": [{"type": "InternalIP", "address": "fd00:1::1"}]}});
    world.kubectl(&format!("patch node/main --subresource=status --type=merge -p {addresses}")).await;
    let _agent = node.agent(&[]);
    let mut policy = policy(&node, "", json!([udp("Deny", 53)]));
    policy["spec"]["subject"].as_object_mut().unwrap().remove("interfaces");
    world.apply(&policy).await;
    assert_eq!(world.has_installed(&node, 1).await.main_interfaces, ["eth0"]);

    node.namespace.ip("route add default nexthop via 10.1.0.2 nexthop via 10.2.0.2");
    eth1.until(Udp(53), false).await;
    // The route's going opens nothing, as the edit after it shows.
    node.namespace.ip("route del default");
    world.apply(&with(policy, "ingress", json!([udp("Deny", 53), udp("Deny", 54)]))).await;
    node.eth0.until(Udp(54), false).await;
    assert_eq!([&eth1, &eth2].map(|wire| wire.passes(Udp(53))), [false, true]);
}

#[tokio::test]
async fn no_packet_sees_half_of_an_edit_to_a_set() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("halves").await;
    let _agent = node.agent(&[]);
    // Each version has the peer, in a network that no other version has.
    let version = |length: u8| set("halves", &[&format!("10.1.0.0/{length}"), "fd00:1::/64"]);
    world.apply(&version(24)).await;
    world.apply(&policy(&node, "", deny_from_set("halves", 53))).await;
    let mut report = world.has_installed(&node, 1).await;
    let stream = node.eth0.stream(53, 54);
    for length in 25..=29 {
        world.apply(&version(length)).await;
        let changed = async || world.report(&node).await.filter(|it| it.revisions != report.revisions);
        report = eventually("the edit is in", changed).await;
        stream.flows().await;
    }
    stream.end();
}

#[tokio::test]
async fn a_set_that_goes_missing_changes_no_verdict() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("sets").await;
    let _agent = node.agent(&[]);
    world.apply(&policy(&node, "", deny_from_set("sets", 53))).await;
    assert_eq!(
        world.has_problem(&node, "MissingSet").await,
        "there is no AddressSet sets, so it counts as empty"
    );
    world.apply(&set("sets", &["10.1.0.2", "fd00:1::/64"])).await;
    world.has_installed(&node, 1).await;

    let stream = node.eth0.stream(53, 54);
    world.apply(&set("sets", &["10.1.0.300"])).await;
    assert!(world.has_problem(&node, "MissingSet").await.contains("spec.networks[0]: \"10.1.0.300\""));
    world.kubectl("delete addrset/sets").await;
    world.apply(&policy(&node, "", deny_from_set("sets", 54))).await;
    let is_current = async || world.report(&node).await.unwrap().problems[0].generation == Some(2);
    until("the edit is reported", is_current).await;
    stream.flows().await;
    stream.end();
}

#[tokio::test]
async fn a_field_that_the_agent_does_not_know_holds_up_only_that_policy() {
    let Some(world) = World::start(None).await else { return };
    let field = "/spec/versions/0/schema/openAPIV3Schema/properties/spec/properties/future";
    let patch = json!([{"op": "add", "path": field, "value": {"type": "boolean"}}]);
    world.kubectl(&format!("patch crd/nodefirewallpolicies.kubecast.io --type=json -p {patch}")).await;
    let node = world.node("older").await;
    let _agent = node.agent(&[]);
    world.apply(&policy(&node, "", json!([udp("Deny", 53)]))).await;
    world.has_installed(&node, 1).await;

    let newer = with(policy(&node, "", json!([udp("Deny", 54)])), "future", true.into()).to_string();
    let is_taken =
        async || world.kubectl.feed(&["apply", "--server-side", "-f", "-"], &newer).await.code == Some(0);
    until("the server knows the field", is_taken).await;
    assert!(world.has_problem(&node, "Invalid").await.contains("unknown field `future`"));
    world.apply(&policy(&node, "-other", json!([udp("Deny", 55)]))).await;
    node.eth0.until(Udp(55), false).await;
    assert_eq!([53, 54].map(|port| node.eth0.passes(Udp(port))), [false, true]);
}

#[tokio::test]
async fn a_policy_that_overflows_the_table_is_named_and_holds_up_no_other() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("overflow").await;
    let _agent = node.agent(&[]);
    // Each source and each destination has a rule of its own, so each pair of them needs a rule set.
    let rule = |index: u16| {
        let mut rule = udp("Deny", 1000 + 2 * index);
        rule[["from", "to"][usize::from(index % 2)]] =
            json!([{"networks": [format!("10.9.{}.{}", index / 256, index % 256)]}]);
        rule
    };
    world.apply(&policy(&node, "-product", (0..1000).map(rule).collect())).await;
    world.apply(&policy(&node, "-small", json!([udp("Deny", 53)]))).await;
    let message = world.has_problem(&node, "OverLimit").await;
    assert!(message.starts_with("with policy overflow-product, the "), "{message}");
    node.eth0.until(Udp(53), false).await;
}

#[tokio::test]
async fn a_lock_out_in_either_direction_holds_back_only_its_policy() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = remote_node(&world, "ordered-lock").await;
    let _agent = node.agent(&[]);
    let good = policy(&node, "", json!([udp("Deny", 53)]));
    let deny_tcp = json!([{"name": "rest", "action": "Deny", "protocols": [{"tcp": {}}]}]);
    let no_replies = with(with(good.clone(), "ingress", deny_tcp.clone()), "allowReplies", false.into());
    let cases = [
        (no_replies, "dropped TCP replies from 10.1.0.2:"),
        (with(good.clone(), "egress", deny_tcp), "dropped TCP to 10.1.0.2:"),
    ];
    for ((bad, dropped), port) in cases.into_iter().zip([54, 55]) {
        world.apply(&good).await;
        node.eth0.until(Udp(53), false).await;
        world.has_installed(&node, if port == 54 { 1 } else { 2 }).await;
        world.apply(&bad).await;
        let message = world.has_problem(&node, "RolledBack").await;
        assert!(message.contains("rule rest (Deny TCP") && message.contains(dropped), "{message}");
        world.apply(&policy(&node, "-other", json!([udp("Deny", port)]))).await;
        node.eth0.until(Udp(port), false).await;
        assert!(!node.eth0.passes(Udp(53)));
    }
}

#[tokio::test]
async fn saved_policies_and_their_sets_return_after_a_reboot_with_no_api_server() {
    let Some(world) = cluster::unoperated().await else { return };
    let mut node = world.node("ordered-reboot").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    world.apply(&set("ordered-reboot", &["10.1.0.0/24", "fd00:1::2"])).await;
    world.apply(&policy(&node, "", deny_from_set("ordered-reboot", 54))).await;
    let agent = node.agent(&[]);
    world.has_installed(&node, 1).await;
    drop(agent);
    node.relay = None;
    reboot(&node).await;

    let _agent = node.agent(&[]);
    node.eth0.until(Udp(54), false).await;
    assert_eq!([53, 54, 55].map(|port| node.eth0.passes(Udp(port))), [false, false, true]);
}

#[tokio::test]
async fn a_rule_expires_with_no_api_server_and_ends_the_session_that_it_admitted() {
    let Some(world) = cluster::unoperated().await else { return };
    let mut node = world.node("expiry").await;
    let _agent = node.agent(&[]);
    let access = |until: Timestamp| {
        let rules = json!([{"name": "visit", "action": "Accept", "expiresAt": until.strftime("%FT%TZ").to_string()},
            {"action": "Deny", "protocols": [{"tcp": {}}, {"udp": {}}]}]);
        policy(&node, "", rules)
    };
    world.apply(&access(Timestamp::now() + SignedDuration::from_hours(1))).await;
    let first = world.has_installed(&node, 1).await;
    let [mut client, mut server] = connect(&node.eth0.peer, None, &node.namespace, ([10, 1, 0, 1], 22));
    // Which end opened a connection shows by its listener.
    let _listener = node.namespace.bind(|| std::net::TcpListener::bind("10.1.0.1:22"));
    transfer(&client, &server, 90);
    world.apply(&access(Timestamp::now() + SignedDuration::from_secs(4))).await;
    until("the edit is in", async || world.report(&node).await.unwrap().revisions != first.revisions).await;
    node.relay = None;

    node.eth0.until(Udp(53), false).await;
    server.write_all(b"still there?").unwrap();
    client.write_all(b"yes").unwrap();
    assert!(!node.eth0.passes(Udp(53)));
    server.set_nonblocking(true).unwrap();
    assert!(server.read(&mut [0; 3]).is_err(), "the session went on");
}

#[tokio::test]
async fn an_audit_that_replaces_a_policy_counts_both_ways_and_changes_no_verdict() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = world.node("trial").await;
    let agent = node.agent(&[]);
    world.apply(&policy(&node, "", json!([udp("Deny", 53)]))).await;
    let next = with(policy(&node, "-next", json!([udp("Deny", 54)])), "mode", "Audit".into());
    world.apply(&with(next, "replaces", "trial".into())).await;
    world.has_installed(&node, 2).await;

    assert_eq!([53, 54].map(|port| node.eth0.passes(Udp(port))), [false, true]);
    for (rule, action) in [("(none)", "Accept"), ("udp-54", "Deny")] {
        let labels = format!(
            r#"{{policy="trial-next",rule="{rule}",direction="ingress",action="{action}",mode="audit"}}"#
        );
        assert_eq!(
            node.metric(&agent, &format!("kubecast_firewall_rule_packets_total{labels}")).await,
            Some(2)
        );
    }
}

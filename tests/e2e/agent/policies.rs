//! From `kubectl apply` to packets on the wire, with the real operator and agent.

use std::net::Ipv4Addr;

use kubecast::firewall::model::MAX_CIDRS;
use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use super::{
    cluster,
    wire::{
        Probe::{BigUdp, Ping, Tcp, Udp},
        Wire,
    },
    world::{World, from_anywhere, policy, rule},
};
use crate::support::{self, Daemon, upstream};

#[tokio::test]
async fn a_policy_drops_packets_until_it_is_deleted() {
    let Some(world) = &cluster::operated().await else { return };
    let node = world.node("lifecycle").await;
    let mut capabilities = node.confined("grep");
    capabilities.args(["CapEff", "/proc/self/status"]);
    assert_eq!(support::run(capabilities, "").await.ok(), "CapEff:\t000000c000001000\n");
    let agent = node.agent(&[]);
    assert_eq!([Tcp(80), Udp(53), Ping].map(|probe| node.eth0.passes(probe)), [true; 3]);

    let mut no_action = rule(2, "", "UDP", 5000);
    no_action.as_object_mut().unwrap().remove("action");
    let rules = [rule(1, "Allow", "TCP", "80-90"), no_action, json!({"order": i32::MAX, "action": "Deny"})];
    world.enforce(&policy("zero-trust", &node, from_anywhere(&rules))).await;
    let probes = [Tcp(80), Tcp(89), Udp(5000), BigUdp(5000), Tcp(90), Udp(53), BigUdp(53), Ping];
    let verdicts = [true, true, true, true, false, false, false, false];
    assert_eq!(probes.map(|probe| node.eth0.passes(probe)), verdicts);
    assert!(world.kubectl("get ingressnodefirewall zero-trust").await.contains("enforced on 1/1 nodes"));
    assert_eq!(node.interface("eth0", true).await.attachment.unwrap(), "tcx");

    agent.terminate().await;
    assert_eq!(probes.map(|probe| node.eth0.passes(probe)), verdicts, "with no agent");
    let _agent = node.synced_agent(&[]).await;
    world.kubectl("delete ingressnodefirewall zero-trust").await;
    until("the NodeState is gone", async || node.state().await.is_none()).await;
    assert_eq!(probes.map(|probe| node.eth0.passes(probe)), [true; 8]);
    assert_eq!([node.pins("links"), node.pins("maps")].concat(), [""; 0]);
}

/// Waits until a process has printed this many lines.
async fn lines(process: &Daemon, count: usize) -> Vec<String> {
    let printed = || Some(process.stdout()).filter(|text| text.matches('\n').count() >= count);
    eventually("the events are printed", async || printed()).await.lines().map(String::from).collect()
}

#[tokio::test]
async fn counters_and_events_name_the_policy() {
    let Some(world) = &cluster::operated().await else { return };
    let node = world.node("counted").await;
    let agent = node.agent(&[]);
    let mut rules =
        vec![rule(10, "Deny", "UDP", 53), rule(20, "Allow", "UDP", 123), rule(30, "Deny", "UDP", 161)];
    world.enforce(&policy("dns", &node, from_anywhere(&rules))).await;
    let follower = Daemon::spawn(node.firewall_command("events --src 10.1.0.0/24 --port 53 -o json"));
    until("the follower listens", async || follower.log().contains("Following")).await;

    // Each probe is a frame of 1,042 bytes over IPv4 and one of 1,062 over IPv6.
    assert_eq!([161, 53, 123, 53].map(|port| node.eth0.passes(Udp(port))), [false, false, true, false]);
    let printed = lines(&agent, 18).await;
    let texts: Vec<_> =
        printed.iter().map(|line| line.split_once(" +0000 UTC counted ").unwrap().1).collect();
    assert_eq!(
        texts[6..8],
        ["ruleId 10 action Drop len 1042 if eth0", "\tipv4 src addr 10.1.0.2 dst addr 10.1.0.1"]
    );
    assert!(texts[8].starts_with("\tudp srcPort ") && texts[8].ends_with(" dstPort 53"), "{texts:?}");
    let followed: Vec<Value> = lines(&follower, 2).await.iter().map(|line| line.parse().unwrap()).collect();
    let gist =
        |event: &Value| json!([event["policy"], event["order"], event["source"], event["destinationPort"]]);
    assert_eq!(followed.iter().map(gist).collect::<Vec<_>>(), vec![json!(["dns", 10, "10.1.0.2", 53]); 2]);

    // Neither an edit of other rules nor a restart disturbs a rule's counter, or the node's.
    rules[2] = rule(5, "Deny", "TCP", 23);
    world.enforce(&policy("dns", &node, from_anywhere(&rules))).await;
    drop(agent);
    assert!(!node.eth0.passes(Udp(53)));
    let agent = node.synced_agent(&[]).await;
    assert!(lines(&agent, 6).await[0].contains("ruleId 10"), "drops wait in the ring for the next agent");
    let of_rule = |unit, order, matcher| {
        format!(
            r#"kubecast_firewall_rule_{unit}_total{{policy="dns",order="{order}",match="{matcher}",action="Deny",mode="enforce"}}"#
        )
    };
    for (series, value) in [
        (of_rule("packets", 10, "UDP 53"), Some(6)),
        (of_rule("bytes", 10, "UDP 53"), Some(3 * 2104)),
        (of_rule("packets", 5, "TCP 23"), Some(0)),
        (of_rule("packets", 30, "UDP 161"), None),
        ("ingressnodefirewall_node_packet_deny_total".into(), Some(8)),
        ("ingressnodefirewall_node_packet_deny_bytes".into(), Some(4 * 2104)),
        ("ingressnodefirewall_node_packet_allow_total".into(), Some(2)),
        ("ingressnodefirewall_node_packet_allow_bytes".into(), Some(2104)),
        (r#"kubecast_firewall_interface_enforced{interface="eth0"}"#.into(), Some(1)),
    ] {
        assert_eq!(node.metric(&agent, &series).await, value, "{series}");
    }
    let status = node.firewall("status").await.ok();
    let expected = "\
INTERFACE  ENFORCED  HOOK  CIDRS  NOTE
eth0       yes       tcx   1

POLICY  ORDER  ACTION  MATCH    PACKETS  BYTES
dns     5      Deny    TCP 23   0        0
dns     10     Deny    UDP 53   6        6312
dns     20     Allow   UDP 123  2        2104

Packets:     2 allowed, 8 denied, 0 audited
Events lost: 0
";
    assert!(status.starts_with(expected), "{status}");

    world.kubectl("delete ingressnodefirewall dns").await;
    let denied = async || node.metric(&agent, "ingressnodefirewall_node_packet_deny_total").await;
    until("the metrics go with the rules", async || denied().await == Some(0)).await;
}

#[tokio::test]
async fn an_audited_policy_changes_no_verdict() {
    let Some(world) = &cluster::operated().await else { return };
    let node = world.node("audited").await;
    let agent = node.agent(&["--event-format=json"]);
    world.enforce(&policy("live", &node, from_anywhere(&[rule(1, "Deny", "UDP", 53)]))).await;
    // Enforced, its narrower CIDR would also free port 53 from the broader Deny.
    let mut trial = policy(
        "trial",
        &node,
        json!([{"sourceCIDRs": ["10.1.0.0/24"], "rules": [rule(2, "Deny", "UDP", 69)]}]),
    );
    trial["metadata"]["annotations"] = json!({"kubecast.io/mode": "audit"});
    world.apply(&trial).await;
    until("the audit rule is installed", async || node.snapshot().rules.len() == 2).await;

    assert_eq!([69, 53].map(|port| node.eth0.passes(Udp(port))), [true, false]);
    let events: Vec<Value> = lines(&agent, 3).await.iter().map(|line| line.parse().unwrap()).collect();
    let gists: Vec<_> = events.iter().map(|event| json!([event["policy"], event["action"]])).collect();
    assert_eq!(json!(gists), json!([["trial", "Audit"], ["live", "Drop"], ["live", "Drop"]]));
    let series = r#"kubecast_firewall_rule_packets_total{policy="trial",order="2",match="UDP 69",action="Deny",mode="audit"}"#;
    assert_eq!(node.metric(&agent, series).await, Some(1));
    assert_eq!(node.metric(&agent, "kubecast_firewall_audited_packets_total").await, Some(1));

    world.kubectl("annotate ingressnodefirewall trial kubecast.io/mode-").await;
    node.eth0.until(Udp(69), false).await;
}

#[tokio::test]
async fn the_most_cidrs_are_enforced_and_one_more_is_refused() {
    let Some(world) = &cluster::operated().await else { return };
    let node = world.node("large").await;
    let _agent = node.agent(&[]);
    let host = |index: usize| Ipv4Addr::from_bits(0x0a80_0000 + 2 * index as u32);
    let blocking = |count: usize, port: u16| {
        let cidrs: Vec<_> = (1..=count).map(|index| format!("{}/32", host(index))).collect();
        policy("large", &node, json!([{"sourceCIDRs": cidrs, "rules": [rule(1, "Deny", "UDP", port)]}]))
    };
    let listed = [1, MAX_CIDRS / 2, MAX_CIDRS].map(|index| node.eth0.alias(&host(index).to_string()));
    let unlisted = ["10.128.0.3", &host(MAX_CIDRS + 1).to_string()].map(|address| node.eth0.alias(address));
    let check = || {
        assert_eq!(listed.map(|source| node.eth0.passes_from(source, Udp(53))), [false; 3]);
        assert_eq!(unlisted.map(|source| node.eth0.passes_from(source, Udp(53))), [true; 2]);
    };
    world.enforce(&blocking(MAX_CIDRS, 53)).await;
    assert_eq!(node.interface("eth0", true).await.cidrs, Some(50_000));
    check();

    world.apply(&blocking(MAX_CIDRS + 1, 54)).await;
    let conditions =
        async || world.kubectl("get ingressnodefirewall large -o jsonpath={.status.conditions}").await;
    until("the policy's status names the limit", async || conditions().await.contains("limit of 50000"))
        .await;
    check();
}

#[tokio::test]
async fn upstreams_samples_work_on_upstreams_crds() {
    let Some(folder) = upstream("ingress-node-firewall") else { return };
    let Some(world) = World::start(Some(&folder.join("crd"))).await else { return };
    let _operator = world.operator().await;
    let node = world.node("worker").await;
    world.kubectl("label node worker do-node-ingress-firewall=true node-role.kubernetes.io/worker=").await;
    let agent = node.agent(&[]);
    let sample = async |verb, name: &str| {
        let file = folder.join(format!("samples/ingressnodefirewall-demo-{name}.yaml"));
        world.kubectl.run(&[verb, "-f", file.to_str().unwrap()]).await
    };
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    let [broad, narrow, ipv6] =
        ["172.16.0.5", "172.20.0.5", "fc00:f853:ccd:e793::5"].map(|it| node.eth0.alias(it));
    let narrow_on_eth1 = eth1.alias("172.20.0.6");
    let probes = [Ping, Tcp(8000), Tcp(8999), Tcp(9000), Udp(8000)];

    // This one names TCP without ports, which upstream's own schema refuses.
    assert!(sample("apply", "1").await.err().contains("tcp is required"));

    sample("apply", "2").await.ok();
    until("the sample is in force", async || !node.eth0.passes_from(broad, Ping)).await;
    assert_eq!(probes.map(|probe| node.eth0.passes_from(broad, probe)), [false, false, false, true, true]);
    assert_eq!(probes.map(|probe| node.eth0.passes_from(ipv6, probe)), [false, true, true, true, true]);
    assert_eq!(probes.map(|probe| node.eth0.passes(probe)), [true; 5]);

    sample("apply", "3").await.ok();
    until("both its policies are in force", async || node.snapshot().rules.len() == 6).await;
    assert_eq!(probes.map(|probe| node.eth0.passes_from(narrow, probe)), [false, false, false, true, true]);
    assert_eq!(probes.map(|probe| eth1.passes_from(narrow_on_eth1, probe)), [true, false, false, true, true]);

    sample("apply", "denyall").await.ok();
    node.eth0.until(Udp(8000), false).await;
    assert_eq!(probes.map(|probe| node.eth0.passes(probe)), [false; 5], "a lone /0 covers both families");
    assert!(node.eth0.passes_from(broad, Udp(8000)), "a narrower CIDR escapes it");

    for name in ["2", "3", "denyall"] {
        sample("delete", name).await.ok();
    }
    until("the NodeState is gone", async || node.state().await.is_none()).await;
    assert_eq!(probes.map(|probe| node.eth0.passes_from(narrow, probe)), [true; 5]);
    // The log says what upstream's CRDs have no place for, and nothing else is wrong.
    let lacks = ["not served; install its CRD", r#"unknown field "status.enforcement""#];
    let is_trouble = |line: &&str| line.contains("WARN") || line.contains("ERROR");
    let log = agent.log();
    assert!(log.lines().filter(is_trouble).all(|line| lacks.iter().any(|it| line.contains(it))), "{log}");
}

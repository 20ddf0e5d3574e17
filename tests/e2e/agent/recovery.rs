//! A node that its own rules would cut off, and a node that reboots.

use std::path::Path;

use kubecast_actors::testing::until;
use serde_json::{Value, json};

use super::{
    cluster,
    interfaces::{assert_filtered, deny_dns},
    wire::Probe::Udp,
    world::{Node, PIN_DIR, World, from_anywhere, policy, rule},
};
use crate::support::{self, Daemon, netns::Netns};

/// A node that reaches the API server through `eth0`.
pub async fn remote_node(world: &World, name: &str) -> Node {
    let mut node = world.node(name).await;
    node.relay = Some(node.eth0.peer.relay_at([10, 1, 0, 2].into(), world.server.port()));
    dial(&node, &format!("10.1.0.2:{}", world.server.port()));
    node
}

/// Has the node's next agent look for the API server at this address.
pub fn dial(node: &Node, address: &str) {
    let mut kubeconfig: Value = serde_json::from_slice(&std::fs::read(&node.kubeconfig).unwrap()).unwrap();
    let cluster = &mut kubeconfig["clusters"][0]["cluster"];
    cluster["server"] = format!("https://{address}").into();
    cluster["tls-server-name"] = "127.0.0.1".into();
    std::fs::write(&node.kubeconfig, kubeconfig.to_string()).unwrap();
}

pub fn deny_all(node: &Node) -> Value {
    policy(&format!("{}-all", node.name), node, from_anywhere(&[json!({"order": 100, "action": "Deny"})]))
}

pub async fn has_reason(world: &World, policy: &str, reason: &str) {
    let condition = format!("--for=jsonpath={{.status.conditions[0].reason}}={reason}");
    world.kubectl(&format!("wait {condition} --timeout=90s ingressnodefirewall/{policy}")).await;
}

pub async fn has_event(world: &World, object: &str, reason: &str) {
    let list = format!("get events -o name --field-selector=involvedObject.name={object},reason={reason}");
    until(&format!("{object} has the Event {reason}"), async || !world.kubectl(&list).await.is_empty()).await;
}

/// All that a reboot does to the firewall. The agent must have ended.
pub async fn reboot(node: &Node) {
    node.namespace.run(|| std::fs::remove_dir_all(Path::new(PIN_DIR))).unwrap();
    node.eth0.until(Udp(53), true).await;
}

pub fn saved(node: &Node) -> Option<Value> {
    serde_json::from_slice(&std::fs::read(node.saved_rules()).ok()?).ok()
}

#[tokio::test]
async fn a_lock_out_is_rolled_back_once() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "locked").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("locked-dns", &node, deny_dns())).await;
    let good = node.snapshot().digest;

    world.apply(&deny_all(&node)).await;
    has_reason(world, "locked-all", "RolledBack").await;
    let report = node.reports("the rollback", |report| report.rolled_back.is_some()).await;
    assert_eq!(
        (&report.digest, report.summary.unwrap().as_str()),
        (&good, "RolledBack; enforcing on 1/1 interfaces")
    );
    assert_filtered(&node.eth0);
    assert_eq!(node.metric(&agent, "kubecast_firewall_rolled_back").await, Some(1));
    assert!(node.firewall("status").await.ok().starts_with("Rolled back"));
    for object in ["locked", "locked-all"] {
        has_event(world, object, "RolledBack").await;
    }

    // Neither a new agent nor a new boot tries it again, though each reads the NodeState.
    drop(agent);
    for rebooted in [false, true] {
        if rebooted {
            reboot(&node).await;
        }
        let erase = r#"{"status":{"enforcement":null}}"#;
        world
            .kubectl(&format!(
                "patch ingressnodefirewallnodestate/locked --subresource=status --type=merge -p {erase}"
            ))
            .await;
        let dropped = node.snapshot().totals.denied.packets;
        let _agent = node.agent(&[]);
        assert_eq!(node.reports("the rollback", |report| report.rolled_back.is_some()).await.digest, good);
        assert_eq!(node.snapshot().totals.denied.packets, dropped);
    }

    let _agent = node.agent(&[]);
    let mut fixed = deny_all(&node);
    fixed["spec"]["allowReplies"] = true.into();
    world.enforce(&fixed).await;
    assert!(!node.eth0.passes(Udp(54)) && !node.snapshot().rolled_back);
}

#[tokio::test]
async fn a_trial_outlives_its_agent() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "interrupted").await;
    let agent = node.agent(&["--lockout-guard=true"]);
    world.apply(&deny_all(&node)).await;
    node.eth0.until(Udp(54), false).await;
    drop(agent);
    assert_eq!(saved(&node), None);

    let _agent = node.agent(&[]);
    has_reason(world, "interrupted-all", "RolledBack").await;
    assert_eq!(saved(&node).unwrap()["intent"]["rules"], json!({}));
    assert_eq!(node.pins("links"), [""; 0], "it had no rules before");
}

#[tokio::test]
async fn with_the_guard_off_a_lock_out_stays_but_is_never_saved() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "unguarded").await;
    let agent = node.agent(&["--lockout-guard=false"]);
    world.apply(&deny_all(&node)).await;
    until("the agent is done", async || agent.log().contains("enforcing on 1/1")).await;
    assert!(!node.eth0.passes(Udp(54)));
    assert_eq!(saved(&node), None);
}

/// The watch stays up, so that a change still arrives, but new connections get no answer.
pub const OUTAGE: &str =
    "table ip outage {\n chain in {\n type filter hook input priority 0; tcp flags == syn drop;\n }\n}\n";

pub async fn nft(namespace: &Netns, rules: &str) {
    let mut nft = namespace.command("nft");
    nft.args(["-f", "-"]);
    support::run(nft, rules).await.ok();
}

/// As when the policy selects the control plane too, and that is rescued by hand.
#[tokio::test]
async fn a_lock_out_that_an_outage_hid_is_rolled_back_after_it() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "hidden").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("hidden-dns", &node, deny_dns())).await;
    nft(&node.eth0.peer, OUTAGE).await;
    world.apply(&deny_all(&node)).await;
    node.eth0.until(Udp(54), false).await;
    let has_decided =
        |log: String| ["not because of the new rules", "is held back"].iter().any(|it| log.contains(it));
    until("the first probe is over", async || has_decided(agent.log())).await;
    nft(&node.eth0.peer, "flush ruleset\n").await;
    has_reason(world, "hidden-all", "RolledBack").await;
    assert_filtered(&node.eth0);
}

#[tokio::test]
async fn an_interface_that_comes_late_has_a_trial_of_its_own() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "late").await;
    let _agent = node.agent(&[]);
    let mut deny_all = deny_all(&node);
    deny_all["spec"]["interfaces"] = json!(["uplink"]);
    world.apply(&deny_all).await;
    has_reason(world, "late-all", "NodeFailed").await;
    assert_eq!(saved(&node).unwrap()["intent"]["untried"], json!(["uplink"]));
    node.namespace.ip("link set eth0 name uplink");
    has_reason(world, "late-all", "RolledBack").await;
}

#[tokio::test]
async fn an_outage_leaves_a_change_in_force() {
    let Some(world) = &cluster::operated().await else { return };
    let node = remote_node(world, "outage").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("outage", &node, deny_dns())).await;
    let old = saved(&node).unwrap();
    nft(&node.eth0.peer, OUTAGE).await;

    // These drops are not the probe's, and so prove nothing.
    let stream = node.eth0.stream(53, 54);
    world
        .apply(&policy(
            "outage",
            &node,
            from_anywhere(&[rule(1, "Deny", "UDP", 53), rule(2, "Deny", "UDP", 55)]),
        ))
        .await;
    until("the trial is over", async || agent.log().contains("not because of the new rules")).await;
    stream.end();
    assert!(!node.eth0.passes(Udp(55)));
    assert_eq!(saved(&node).unwrap(), old, "they are not confirmed yet");

    // The saved rules are older than the pinned ones, and must not replace them.
    drop(agent);
    let _agent = node.synced_agent(&[]).await;
    assert!(!node.eth0.passes(Udp(55)));
    nft(&node.eth0.peer, "flush ruleset\n").await;
    until("the new rules are saved", async || {
        saved(&node).unwrap()["digest"] == json!(node.snapshot().digest)
    })
    .await;
}

/// A node that enforces a policy with its own name.
pub async fn protected(world: &World, name: &str) -> (Node, Daemon) {
    let node = world.node(name).await;
    let agent = node.agent(&[]);
    world.enforce(&policy(name, &node, deny_dns())).await;
    (node, agent)
}

#[tokio::test]
async fn a_report_from_an_earlier_boot_does_not_count() {
    let Some(world) = &cluster::operated().await else { return };
    let (node, _agent) = protected(world, "rebooted").await;
    let boot_id = node.reports("its boot", |_| true).await.boot_id.unwrap();
    assert_eq!(boot_id, std::fs::read_to_string("/proc/sys/kernel/random/boot_id").unwrap().trim());
    for (id, reason) in [("another", "Rebooted"), (&boot_id, "Installed")] {
        let status = json!({"status": {"nodeInfo": {"bootID": id}}});
        world.kubectl(&format!("patch node/rebooted --subresource=status --type=merge -p {status}")).await;
        has_reason(world, "rebooted", reason).await;
    }
}

#[tokio::test]
async fn saved_rules_are_enforced_after_a_reboot_with_no_api_server() {
    let Some(world) = &cluster::operated().await else { return };
    let (mut node, agent) = protected(world, "restored").await;
    drop(agent);
    node.relay = None;
    reboot(&node).await;
    let _agent = node.synced_agent(&[]).await;
    assert_filtered(&node.eth0);
}

#[tokio::test]
async fn damaged_saved_rules_are_reported_and_replaced() {
    let Some(world) = &cluster::operated().await else { return };
    let (mut node, agent) = protected(world, "damaged").await;
    drop(agent);
    node.relay = None;
    reboot(&node).await;
    let whole = std::fs::read(node.saved_rules()).unwrap();
    std::fs::write(node.saved_rules(), &whole[..whole.len() / 2]).unwrap();
    let agent = node.agent(&[]);
    until("the agent has said so", async || agent.log().contains("rules.json: it is damaged")).await;
    assert!(node.eth0.passes(Udp(53)));

    node.relay = Some(node.namespace.relay(world.server.port()));
    has_event(world, "damaged", "SavedRules").await;
    assert_filtered(&node.eth0);
    until("the file is whole again", async || std::fs::read(node.saved_rules()).unwrap() == whole).await;
}

#[tokio::test]
async fn detach_removes_the_saved_rules_until_it_is_undone() {
    let Some(world) = &cluster::operated().await else { return };
    let (node, _agent) = protected(world, "escaped").await;
    node.firewall("detach").await.ok();
    assert_eq!(saved(&node), None);
    has_event(world, "escaped", "RulesRemoved").await;
    node.firewall("detach --undo").await.ok();
    until("the rules are saved again", async || saved(&node).is_some()).await;
}

#[tokio::test]
async fn saved_rules_go_with_the_last_policy() {
    let Some(world) = &cluster::operated().await else { return };
    let (node, _agent) = protected(world, "emptied").await;
    assert!(saved(&node).is_some());
    world.kubectl("delete ingressnodefirewall/emptied").await;
    until("they have gone", async || saved(&node).is_none()).await;
}

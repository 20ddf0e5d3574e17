//! The operator with a default network, configured by variables, and with a standby.

use std::path::Path;
use std::process::Command;

use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use super::world::{REPLY, REQUEST, World, asking_for, network, node, pod};
use crate::support::{Daemon, KUBECAST};

const ARGUMENTS: [&str; 3] = ["--controllers=ovn", "--leader-elect", "--namespace=default"];

fn replica(world: &World, account: &Path, subnet: &str) -> Daemon {
    let mut command = Command::new(KUBECAST);
    command.arg("operator").args(Daemon::FREE_PORTS).args(ARGUMENTS).env_clear().env("KUBECONFIG", account);
    command.env("OVN_NB_DB", world.ovn.address()).env("OVN_SUBNET", subnet).envs([Daemon::FREE_AGENT_PORT]);
    command.env("OVN_GATEWAYIP", "10.64.0.1/18").env("OVN_EXCLUDEIPS", "10.64.0.2..10.64.0.9");
    Daemon::spawn(command)
}

#[tokio::test(flavor = "multi_thread")]
async fn every_pod_joins_the_default_network_through_its_node() {
    let Some(world) = World::start("ovn").await else { return };
    let account = world.account(&[&ARGUMENTS[..], &["--ovn-subnet=10.64.0.0/18"]].concat()).await;
    let leader = replica(&world, &account, "10.64.0.0/18");
    let config = || {
        world
            .ovn
            .rows("Logical_Switch")
            .remove("ovn4nfvk8s-default-nw")
            .map(|row| row["other_config"].clone())
    };
    until("the default network exists", async || config().is_some()).await;
    assert_eq!(config().unwrap(), "exclude_ips=10.64.0.2..10.64.0.9 subnet=10.64.0.0/18");
    assert!(world.ovn.rows("Logical_Router_Port").keys().eq(["rtoj-ovn4nfv-master"]));

    // The standby has another idea of the subnet, and sees all that follows.
    let standby = replica(&world, &account, "10.64.0.0/19");
    standby.ready().await;

    let placed = || json!({"nodeName": "node1"});
    world.create(&pod("unplaced", asking_for(&["blue"]), json!({}))).await;
    world.create(&pod("host", json!({}), json!({"nodeName": "node1", "hostNetwork": true}))).await;
    world.create(&pod("astray", json!({}), json!({"nodeName": "unknown"}))).await;
    world.create(&pod("bad", json!({REQUEST: "{"}), placed())).await;
    world.create(&pod("plain", json!({}), placed())).await;
    world.apply(&node("node1")).await;
    let reply = world.reply("plain").await;
    let mac = &reply[0]["mac_address"];
    let expected = json!([{"ip_address": "10.64.0.11/18", "mac_address": mac, "gateway_ip": "10.64.0.10", "interface": "*"}]);
    assert_eq!(json!(reply), expected);
    assert!(world.ovn.ports()["ovn4nfv0-f937c3"]["dynamic_addresses"].ends_with(" 10.64.0.10"));

    world.apply(&network("blue", "10.1.0.0/24")).await;
    world.create(&pod("both", asking_for(&["blue"]), placed())).await;
    let gateways: Vec<_> = world
        .reply("both")
        .await
        .iter()
        .map(|it| format!("{} {}", it["interface"], it["gateway_ip"]))
        .collect();
    assert_eq!(gateways, ["net0 10.1.0.1", "* 10.64.0.10"]);
    world.warning("bad", "InvalidNetworkRequest").await;
    assert!(world.ovn.pod_ports().keys().eq(["default_both", "default_both_net0", "default_plain"]));

    let binding = json!({"apiVersion": "v1", "kind": "Binding", "metadata": {"name": "unplaced"}, "target": {"name": "node1"}});
    world.kubectl.feed(&["create", "-f", "-"], &binding.to_string()).await.ok();
    assert_eq!(world.reply("unplaced").await.len(), 2);

    let note = world.warning("astray", "NetworkPending").await;
    assert_eq!(note, "node unknown has no port on the default network");

    // With both annotations removed, the pod keeps just its default port.
    let default_port = world.ovn.pod_ports()["default_unplaced"].clone();
    world.kubectl(&format!("annotate pod/unplaced {REQUEST}- {REPLY}-")).await;
    assert_eq!(world.reply("unplaced").await.len(), 1);
    world.ports_match_replies().await;
    assert_eq!(world.ovn.pod_ports()["default_unplaced"], default_port);

    let work = async || {
        let runs = async |labels| standby.metric("controller_runtime_reconcile_total", labels).await;
        // Every replica serves agents.
        let runs = runs(&[]).await - runs(&[r#"controller="ovn-agents""#]).await;
        (runs, standby.metric_if_present("kubecast_ovn_transactions_total", &[]).await)
    };
    assert_eq!(work().await, (0.0, None));

    // The leader is stopped before it can see a pod go.
    leader.signal(rustix::process::Signal::STOP);
    world.delete("both").await;
    drop(leader);
    world.kubectl("delete lease/ovn").await;
    world.ports_match_replies().await;
    until("the standby's work is counted", async || matches!(work().await, (1.0.., Some(1.0..)))).await;
    let note = world.warning("kube-system", "NetworkInUse").await;
    assert!(note.starts_with("the subnet cannot change from 10.64.0.0/18 to 10.64.0.0/19"), "{note}");
    assert!(config().unwrap().ends_with("subnet=10.64.0.0/18"));
}

#[tokio::test(flavor = "multi_thread")]
async fn a_flag_has_the_reply_written_as_nodus_reads_it() {
    let Some(world) = World::shared().await else { return };
    let arguments = ["--controllers=ovn", "--ovn-annotation-form=arrays"];
    let _operator = world.operator(&world.account(&arguments).await, &arguments);
    world.apply(&network("blue", "10.1.0.0/24")).await;
    world.create(&pod("listed", asking_for(&["blue"]), json!({}))).await;
    let annotation = async || world.pods.get("listed").await.unwrap().metadata.annotations?.remove(REPLY);
    let reply: Value = eventually("it has a reply", annotation).await.parse().unwrap();
    assert_eq!(
        [&reply[0]["ip_address"], &reply[0]["gateway_ip"]],
        [&json!(["10.1.0.2/24"]), &json!(["10.1.0.1"])]
    );
}

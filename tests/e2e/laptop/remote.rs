//! `status`, `events` and `top` for other nodes.

use kubecast_actors::testing::{eventually, until};
use rustix::process::Signal;
use serde_json::{Value, json};

use super::{
    exec::Pods,
    fleet::{Fleet, create_pod, printed, ready, says, send},
};
use crate::{
    agent::{
        cluster,
        world::{from_anywhere, policy, rule},
    },
    support::Daemon,
};

#[tokio::test]
async fn status_shows_a_nodes_named_rules_and_what_a_range_covers() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "asked", 1).await;
    let node = &fleet.nodes[0];
    world.enforce(&policy("asked-range", node, from_anywhere(&[rule(7, "Deny", "TCP", "80-90")]))).await;
    send(node, 53, 2);

    let text = fleet.firewall("status --node asked-1").await.ok();
    assert_eq!(text, format!("Node asked-1\n\n{}\n", node.firewall("status").await.ok()));
    let rows = Vec::from_iter(text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")));
    for row in [
        "asked ingress dns Deny UDP 53 except replies 2 86",
        "asked-trial ingress ntp Deny (audit) UDP 123 except replies 0 0",
        "asked-range 7 Deny TCP 80-90 (ports 80 to 89) 0 0",
    ] {
        assert!(rows.iter().any(|it| it == row), "{row} in {text}");
    }
    let json = fleet.firewall("status --all-nodes -o json").await.json();
    assert_eq!(json, json!({"nodes": {"asked-1": node.firewall("status -o json").await.json()}}));
}

#[tokio::test]
async fn dead_agents_are_named_and_hold_up_no_other() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "mixed", 1).await;
    let state = json!({"waiting": {"reason": "CrashLoopBackOff"}});
    let container = json!({"name": "agent", "state": state, "image": "", "imageID": "", "ready": false, "restartCount": 3});
    create_pod(world, "mixed", "crashing", json!({"phase": "Running", "containerStatuses": [container]}))
        .await;
    create_pod(world, "mixed", "hanging", ready()).await;

    let patient = Daemon::spawn(fleet.command("status --all-nodes --timeout 3600"));
    until("the live node is shown", async || patient.stdout().contains("Node mixed-1")).await;
    says(&patient, "crashing: its agent is not running: pod crashing is CrashLoopBackOff").await;

    let output = fleet.firewall("status --node hanging,absent --timeout 3 -o json").await;
    let errors = json!({"hanging": {"error": "no answer within 3s"},
        "absent": {"error": "no agent pod is on a node of this name"}});
    assert_eq!(output.stdout.parse::<Value>().unwrap()["nodes"], errors);
    assert!(output.err().ends_with("2 of 2 nodes did not answer\n"));
}

#[tokio::test]
async fn an_answer_past_the_limit_is_refused_and_the_others_are_shown() {
    let Some(world) = &cluster::operated().await else { return };
    let verbose = || {
        let mut command = std::process::Command::new("sh");
        command.args(["-c", "head -c 33M /dev/zero"]);
        command
    };
    let pods = Pods::from([("verbose".to_owned(), Box::new(verbose) as _)]);
    let fleet = Fleet::beside(pods, world, "bounded", 1).await;
    create_pod(world, "bounded", "verbose", ready()).await;
    for (command, other) in [("status", "Node bounded-1"), ("events", "Following drops on 1 of 2 nodes")] {
        let client = Daemon::spawn(fleet.command(&format!("{command} --all-nodes --timeout 3600")));
        client.cap_memory(256);
        says(&client, "verbose: its answer exceeds 32 MiB").await;
        until("the other node is shown", async || (client.stdout() + &client.log()).contains(other)).await;
    }
}

#[tokio::test]
async fn events_come_from_every_node_and_outlast_one_agent() {
    let Some(world) = &cluster::operated().await else { return };
    let mut fleet = Fleet::start(world, "followed", 2).await;
    let follower = Daemon::spawn(fleet.command("events --all-nodes --port 53 -o json"));
    says(&follower, "Following drops on 2 of 2 nodes").await;
    let gist = || Vec::from_iter(printed(&follower).iter().map(|it| json!([it["node"], it["rule"]])));
    for (seen, node) in (1..).zip(&fleet.nodes) {
        send(node, 9, 1);
        send(node, 53, 1);
        until("the drop is shown", async || gist().len() >= seen).await;
    }
    fleet.agents.pop();
    says(&follower, "followed-2: the agent stopped").await;
    send(&fleet.nodes[0], 53, 1);
    until("the last drop is shown", async || gist().len() >= 3).await;
    assert_eq!(gist(), ["followed-1", "followed-2", "followed-1"].map(|node| json!([node, "dns"])));
}

#[tokio::test]
async fn followers_end_when_their_client_is_killed() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "left", 1).await;
    let clients = ["events", "top"].map(|name| Daemon::spawn(fleet.command(&format!("{name} --all-nodes"))));
    says(&clients[0], "Following drops on 1 of 1 nodes").await;
    until("top counts", async || clients[1].stdout().contains("on 1 of 1 nodes")).await;
    assert_eq!(fleet.exec.running(), 2);
    drop(clients);
    until("the followers have ended", async || fleet.exec.running() == 0).await;
}

#[tokio::test]
async fn a_frozen_agent_is_named_and_leaves_no_follower() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "frozen", 1).await;
    fleet.agents[0].signal(Signal::STOP);
    let said = fleet.firewall("events --all-nodes --timeout 3").await.err();
    assert_eq!(said, "frozen-1: no answer within 3s\nkubecast: no agent is left to follow\n");
    until("the follower has ended", async || fleet.exec.running() == 0).await;
}

#[tokio::test]
async fn top_ranks_drops_and_counts_those_over_the_event_rate() {
    let Some(world) = &cluster::operated().await else { return };
    let fleet = Fleet::start(world, "ranked", 2).await;
    send(&fleet.nodes[0], 9, 5);
    let top = Daemon::spawn(fleet.command("top --all-nodes --window 600 -o json"));
    let screen = async |what, holds: fn(&Value) -> bool| {
        eventually(what, async || printed(&top).pop().filter(holds)).await
    };
    screen("both nodes answer", |it| it["answering"] == 2).await;
    send(&fleet.nodes[1], 123, 3);
    send(&fleet.nodes[1], 53, 7);
    send(&fleet.nodes[0], 53, 2_000);

    let last =
        screen("all is counted", |it| it["dropped"].as_u64() >= Some(2_007) && it["audited"] == 3).await;
    let row = |name, dropped, audited| json!({"name": name, "dropped": dropped, "audited": audited});
    assert_eq!(last["rules"], json!([row("ranked/dns", 2_007, 0), row("ranked-trial/ntp", 0, 3)]));
    assert_eq!(last["nodes"], json!([row("ranked-1", 2_000, 0), row("ranked-2", 7, 3)]));
    assert_eq!([&last["sources"][0]["name"], &last["ports"][0]["name"]], ["10.1.0.2", "udp/53"]);
    assert!(last["sampled"].as_u64() < Some(2_000), "{last}");
}

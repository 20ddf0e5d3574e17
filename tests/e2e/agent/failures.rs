//! The node is never open and never stuck, whatever happens to the agent or its NodeState.

use std::{
    os::{fd::AsFd, unix::fs::chown},
    path::Path,
};

use clap::Parser;
use kube::{
    Api, Config,
    api::{Patch, PatchParams},
    config::Kubeconfig,
};
use kubecast::firewall::{
    agent,
    api::{AGENT_FINALIZER, Firewall},
    kernel::sys,
    model::MAX_RULES_PER_CIDR,
};
use kubecast_actors::testing::{Running, until};
use serde_json::json;

use super::{
    cluster,
    interfaces::{assert_filtered, deny_dns},
    wire::{Probe::Udp, Wire},
    with_agent_capabilities,
    world::{NAMESPACE, Node, PIN_DIR, World, from_anywhere, policy, rule},
};

/// The IDs of the programs on the node's links.
fn programs(node: &Node) -> Vec<u32> {
    let open = |pin: &String| sys::open_pin(&Path::new(PIN_DIR).join("links").join(pin)).unwrap();
    let pins = node.pins("links");
    node.namespace.run(|| pins.iter().map(|pin| sys::link_target(open(pin).as_fd()).unwrap().0).collect())
}

#[tokio::test]
async fn a_thousand_swaps_twenty_restarts_and_an_upgrade_leak_and_lose_nothing() {
    let Some(world) = World::start(None).await else { return };
    let _operator = world.operator().await;
    let node = world.node("steady").await;
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    // The generations differ in every table, so that a mix of two would give a wrong verdict.
    let generation = |number: u32| {
        let (cidr, rules) = if number.is_multiple_of(2) {
            ("10.0.0.0/8", [rule(number, "Allow", "UDP", 54), json!({"order": number + 1, "action": "Deny"})])
        } else {
            (
                "10.0.0.0/14",
                [rule(number, "Deny", "UDP", 53), json!({"order": number + 1, "action": "Allow"})],
            )
        };
        let mut policy = policy("steady", &node, json!([{"sourceCIDRs": [cidr], "rules": rules}]));
        policy["spec"]["interfaces"] = json!(["eth0", "eth1"]);
        policy
    };
    let policies = Api::<Firewall>::all(world.server.client());
    // The hook changes at every other restart, so that both go through it all, and so does the move between them.
    let flags = |swap: u32| ["--event-format=off", ["--hook=tcx", "--hook=xdp"][swap as usize / 100 % 2]];
    let mut agent = node.agent(&flags(0));
    world.enforce(&generation(1)).await;
    let streams = [&node.eth0, &eth1].map(|wire| wire.stream(53, 54));

    for swap in 1..=1000 {
        let number = swap + 1;
        policies.patch("steady", &PatchParams::default(), &Patch::Merge(generation(number))).await.unwrap();
        until("the swap is done", async || node.snapshot().rules[0].0.order() == number).await;
        if swap % 50 == 0 {
            let before = programs(&node);
            if swap % 100 == 0 {
                agent.terminate().await
            } else {
                drop(agent)
            }
            if swap == 500 {
                // What an agent with other layouts leaves: links to programs whose maps this one cannot use.
                for pin in node.pins("maps") {
                    let path = |name: &str| Path::new(PIN_DIR).join("maps").join(name);
                    node.namespace.run(|| std::fs::rename(path(&pin), path(&format!("{pin}0")))).unwrap();
                }
            }
            streams[0].flows().await;
            agent = node.synced_agent(&flags(swap)).await;
            assert!(
                programs(&node).iter().all(|program| !before.contains(program)),
                "each link has a new program"
            );
            assert_eq!((node.pins("links").len(), node.pins("maps").len()), (2, 6));
        }
    }
    let datagrams = streams.map(|stream| stream.end());
    assert!(datagrams.iter().all(|count| *count > 1000), "too little traffic to tell: {datagrams:?}");
    eprintln!("datagrams in each flow: {datagrams:?}");
}

#[tokio::test]
async fn a_killed_map_owner_comes_back_and_nothing_leaks() {
    let Some(world) = &cluster::unoperated().await else { return };
    #[derive(Parser)]
    struct Flags {
        #[command(flatten)]
        options: agent::Options,
    }
    let node = world.node("killed-owner").await;
    let disk = node.disk.path().to_str().unwrap();
    let options =
        Flags::parse_from(["agent", "--node-name", &node.name, "--event-format=off", "--state-dir", disk])
            .options;
    let kubeconfig = Kubeconfig::read_from(&node.kubeconfig).unwrap();
    let config = Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.unwrap();
    let (manager, owner) = agent::assemble(&options, NAMESPACE, Some(config));
    // The runtime's threads start inside the node, and stay there.
    let runtime = node.namespace.run(|| with_agent_capabilities(|| tokio::runtime::Runtime::new().unwrap()));
    let running = runtime.spawn(Running::start(manager)).await.unwrap();

    node.set_rules(&["eth0"], &deny_dns()).await;
    node.interface("eth0", true).await;
    let stream = node.eth0.stream(53, 54);
    for order in 2..7 {
        // The kill races with a swap, and in every other round no edit comes to help the recovery along.
        let before = programs(&node);
        if order % 2 == 0 {
            node.set_rules(&["eth0"], &from_anywhere(&[rule(order, "Deny", "UDP", 53)])).await;
        }
        owner.restart();
        stream.flows().await;
        until("a new owner has put its program on the link", async || programs(&node) != before).await;
        until("the edit is in", async || node.snapshot().rules[0].0.order() == order & !1).await;
    }
    stream.flows().await;
    let denied = stream.end();
    assert_eq!(node.snapshot().totals.denied.packets, denied);
    runtime.spawn(running.stop()).await.unwrap();
    runtime.shutdown_background();
}

#[tokio::test]
async fn a_node_state_that_is_forced_away_takes_its_rules_along() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("forced").await;
    let force_away = async || {
        let state = "ingressnodefirewallnodestate/forced";
        assert!(world.kubectl(&format!("get {state} -o yaml")).await.contains(AGENT_FINALIZER));
        world.kubectl(&format!("delete {state} --wait=false")).await;
        world
            .kubectl(&format!(r#"patch {state} --type=merge -p {{"metadata":{{"finalizers":null}}}}"#))
            .await;
    };
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.synced_agent(&[]).await;

    // Replaced while no agent runs: the new rules follow the old with no gap.
    let stream = node.eth0.stream(53, 54);
    drop(agent);
    force_away().await;
    node.set_rules(&["eth0"], &from_anywhere(&[rule(2, "Deny", "UDP", 53)])).await;
    let agent = node.agent(&[]);
    node.interface("eth0", true).await;
    assert_eq!(node.snapshot().rules[0].0.order(), 2);
    stream.flows().await;
    stream.end();

    drop(agent);
    force_away().await;
    assert_filtered(&node.eth0);
    let _agent = node.agent(&[]);
    node.eth0.until(Udp(53), true).await;
    until("nothing is pinned", async || node.pins("maps").is_empty()).await;
}

#[tokio::test]
async fn oversized_rules_leave_the_old_ones_in_force() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("oversized").await;
    let agent = node.agent(&[]);
    node.set_rules(&["eth0", "eth1"], &deny_dns()).await;
    let old = node.reports("anything", |_| true).await.digest;

    let too_many: Vec<_> =
        (0..=MAX_RULES_PER_CIDR as u32).map(|n| rule(n + 1, "Deny", "UDP", 54 + n)).collect();
    node.set_rules(&["eth0"], &from_anywhere(&too_many)).await;
    let refusal = node.reports("a refusal", |report| report.message.is_some()).await;
    assert!(
        refusal
            .message
            .as_ref()
            .unwrap()
            .contains("1001 rules for 0.0.0.0/0 on eth0 exceed the limit of 1000")
    );
    assert_eq!(refusal.digest, old);
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    eth1.until(Udp(53), false).await;

    drop(agent);
    let _agent = node.synced_agent(&[]).await;
    [&node.eth0, &eth1].into_iter().for_each(assert_filtered);
    assert_eq!(node.interface("eth1", true).await.cidrs, Some(1));
    assert_eq!(node.snapshot().digest, old);
}

#[tokio::test]
async fn commands_say_what_is_wrong_on_a_node_with_no_firewall() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("bare").await;
    assert!(node.firewall("status").await.ok().starts_with("No firewall is pinned here."));
    assert!(node.firewall("events").await.err().contains("cannot reach an agent"));
    assert!(node.firewall("detach --pin-dir /tmp").await.err().contains("not on a BPF file system"));
    let squatted = "/sys/fs/bpf/squatted";
    node.namespace
        .run(|| std::fs::create_dir(squatted).and_then(|()| chown(squatted, Some(1000), None)))
        .unwrap();
    let refusal = node.firewall(&format!("detach --pin-dir {squatted}")).await.err();
    assert!(refusal.contains("belongs to another user"), "{refusal}");
}

#[tokio::test]
async fn detach_holds_until_it_is_undone() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("detached").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    let agent = node.synced_agent(&[]).await;

    node.firewall("detach").await.ok();
    assert!(node.eth0.passes(Udp(53)), "it takes effect before the command ends");
    let report = node.reports("the detachment", |report| report.digest.is_none()).await;
    assert_eq!((report.summary.unwrap().as_str(), report.interfaces[0].enforced), ("detached", false));
    assert_eq!(node.metric(&agent, "kubecast_firewall_detached").await, Some(1));

    drop(agent);
    let _agent = node.agent(&[]);
    node.set_rules(&["eth0", "eth1"], &deny_dns()).await;
    node.interface("eth1", false).await;
    assert!(node.eth0.passes(Udp(53)), "neither a restart nor an edit ends it");
    assert_eq!([node.pins("links"), node.pins("maps")].concat(), [""; 0]);
    assert!(node.firewall("status").await.ok().starts_with("Detached"));

    node.firewall("detach --undo").await.ok();
    node.interface("eth0", true).await;
    assert_filtered(&node.eth0);
}

#[tokio::test]
async fn removing_the_pins_by_hand_is_no_way_to_detach() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("unpinned").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    let _agent = node.synced_agent(&[]).await;
    let before = programs(&node);
    node.namespace
        .run(|| {
            std::fs::rename(PIN_DIR, "/sys/fs/bpf/removed")
                .and_then(|()| std::fs::remove_dir_all("/sys/fs/bpf/removed"))
        })
        .unwrap();
    until("the agent has put them back", async || !node.snapshot().interfaces.is_empty()).await;
    assert_ne!(programs(&node), before);
    assert_filtered(&node.eth0);
}

#[tokio::test]
async fn a_stalled_event_reader_holds_up_nothing() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("stalled").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    // The shell leaves the agent a pipe that nobody reads, and becomes the agent.
    let folder = tempfile::tempdir().unwrap();
    let pipe = folder.path().join("pipe");
    rustix::fs::mkfifoat(rustix::fs::CWD, &pipe, rustix::fs::Mode::RWXU).unwrap();
    let direct = node.agent_command(&["--event-rate=1000000"]);
    let mut command = std::process::Command::new("sh");
    command.args(["-c", r#"exec "$@" 1<>"$0""#]).arg(&pipe).arg(direct.get_program()).args(direct.get_args());
    command.env_clear().envs(direct.get_envs().filter_map(|(name, value)| Some((name, value?))));
    let agent = crate::support::Daemon::spawn(command);
    node.interface("eth0", true).await;

    let stream = node.eth0.stream(53, 54);
    let lost = async || node.metric(&agent, r#"kubecast_firewall_events_lost_total{reason="output"}"#).await;
    until("the queue has overflowed", async || lost().await > Some(0)).await;
    stream.end();
    node.set_rules(&["eth0"], &from_anywhere(&[rule(1, "Deny", "UDP", 54)])).await;
    node.eth0.until(Udp(54), false).await;
    agent.terminate().await;
}

#[tokio::test]
async fn a_node_without_bpffs_says_so_and_lets_go() {
    let Some(world) = &cluster::unoperated().await else { return };
    let node = world.node("no-bpffs").await;
    let folder = tempfile::tempdir().unwrap();
    let _agent = node.agent(&["--pin-dir", folder.path().to_str().unwrap()]);
    node.set_rules(&["eth0"], &deny_dns()).await;
    assert!(node.interface("eth0", false).await.message.unwrap().contains("not on a BPF file system"));
    assert_eq!(node.reports("anything", |_| true).await.digest, None);
    world.kubectl("delete ingressnodefirewallnodestate no-bpffs --timeout=90s").await;
}

#[tokio::test]
async fn a_missing_capability_is_named() {
    let Some(world) = &cluster::unoperated().await else { return };
    let mut node = world.node("incapable").await;
    node.set_rules(&["eth0"], &deny_dns()).await;
    for (granted, missing) in [
        ("+net_admin,+perfmon", "lacks CAP_BPF;"),
        ("+bpf,+perfmon", "lacks CAP_NET_ADMIN;"),
        ("+bpf,+net_admin", "lacks CAP_PERFMON;"),
    ] {
        node.capabilities = granted;
        let agent = node.agent(&[]);
        node.reports(missing, |report| report.message.as_ref().is_some_and(|it| it.contains(missing))).await;
        assert_eq!(agent.log().matches(missing).count(), 1, "{}", agent.log());
    }
}

#[tokio::test]
async fn interfaces_are_closed_without_the_api_server() {
    let Some(world) = &cluster::unoperated().await else { return };
    let mut node = world.node("cut-off").await;
    node.set_rules(&["eth0", "eth1"], &deny_dns()).await;
    let agent = node.synced_agent(&[]).await;
    node.relay = None;
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    eth1.until(Udp(53), false).await;

    // An agent that cannot read its NodeState does not take that for an absent one.
    drop(agent);
    let agent = node.agent(&[]);
    until("the agent has failed to list", async || agent.log().contains("WARN")).await;
    [&node.eth0, &eth1].into_iter().for_each(assert_filtered);
    assert_eq!(
        node.metric(&agent, "ingressnodefirewall_node_packet_deny_total").await,
        Some(node.snapshot().totals.denied.packets)
    );
}

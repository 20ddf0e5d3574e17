//! The lock-out guard rolls back what the kernel shows to be at fault, and nothing else.

use std::{
    io::Write,
    net::{Ipv4Addr, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use kubecast_actors::testing::until;
use rustix::thread::{Uid, set_thread_uid};
use serde_json::{Value, json};

use super::{
    cluster,
    interfaces::{assert_filtered, deny_dns},
    recovery::{OUTAGE, deny_all, dial, has_reason, nft, reboot, remote_node, saved},
    wire::{Probe::Udp, Wire},
    world::{Node, World, from_anywhere, policy, rule},
};
use crate::support::{self, Daemon};

fn deny_rest() -> Value {
    json!({"order": 100, "action": "Deny"})
}

async fn until_saved(node: &Node) {
    let is_saved = || saved(node).is_some_and(|saved| saved["digest"] == json!(node.snapshot().digest));
    until("the rules in the kernel are saved", async || is_saved()).await;
}

fn agent_that_logs_probes(node: &Node) -> Daemon {
    let mut command = node.agent_command(&[]);
    command.env("RUST_LOG", "info,kubecast::firewall=debug");
    Daemon::spawn(command)
}

fn failed_probes(agent: &Daemon) -> usize {
    agent.log().matches("a probe reached NoApiServer").count()
}

async fn message_of(world: &World, policy: &str) -> String {
    world
        .kubectl(&format!("get ingressnodefirewall/{policy} -o jsonpath={{.status.conditions[0].message}}"))
        .await
}

#[tokio::test]
async fn a_balancer_that_hangs_every_second_connection_rolls_nothing_back() {
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "flaky").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("flaky", &node, deny_dns())).await;
    let hang = "tcp flags == syn ct mark set numgen inc mod 2; tcp flags != syn ct mark 1 counter drop;";
    let table =
        format!("table ip flaky {{\n chain in {{\n type filter hook input priority 0; {hang}\n }}\n}}\n");
    nft(&node.eth0.peer, &table).await;

    let stream = node.eth0.stream(53, 54);
    // One of two probes in a row starts with a connection that hangs.
    for port in [11211, 11212] {
        let rules = [rule(1, "Deny", "UDP", 53), rule(2, "Deny", "UDP", port)];
        world.apply(&policy("flaky", &node, from_anywhere(&rules))).await;
        node.eth0.until(Udp(port), false).await;
        until_saved(&node).await;
        assert!(!node.eth0.passes(Udp(port)));
    }
    stream.end();
    let mut list = node.eth0.peer.command("nft");
    list.args(["list", "ruleset"]);
    let ruleset = support::run(list, "").await.ok();
    assert!(
        ruleset.contains("counter packets") && !ruleset.contains("counter packets 0 "),
        "none hung: {ruleset}"
    );
    assert!(!agent.log().contains("RolledBack"), "{}", agent.log());
}

#[tokio::test]
async fn no_denied_packet_passes_while_new_api_connections_hang() {
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "hanging").await;
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    let agent = agent_that_logs_probes(&node);
    // This leaves the agent the connection that it adds its finalizer on.
    world.enforce(&policy("hanging", &node, deny_dns())).await;
    world.kubectl("delete ingressnodefirewall/hanging").await;
    until("the node has no rules", async || node.state().await.is_none()).await;
    nft(&node.eth0.peer, OUTAGE).await;

    let mut closed = policy("hanging", &node, from_anywhere(&[rule(1, "Allow", "UDP", 54), deny_rest()]));
    closed["spec"]["interfaces"] = json!(["eth1"]);
    world.apply(&closed).await;
    eth1.until(Udp(53), false).await;
    let stream = eth1.stream(53, 54);
    until("three probes have failed", async || failed_probes(&agent) >= 3).await;
    assert_eq!(saved(&node), None);
    nft(&node.eth0.peer, "flush ruleset\n").await;
    until_saved(&node).await;
    stream.flows().await;
    stream.end();
}

/// A second API server, inside the node, whose way to etcd is through `eth0`.
async fn local_api_server(world: &World, node: &mut Node) -> Daemon {
    let (port, etcd) = (world.server.port(), world.server.etcd_port());
    node.relay = Some(node.eth0.peer.relay_at([10, 1, 0, 2].into(), etcd));
    let kubeconfig = world.server.kubeconfig();
    let files = kubeconfig.parent().unwrap().display();
    let flags = format!(
        "--etcd-servers=http://10.1.0.2:{etcd} --bind-address=127.0.0.1 --secure-port={port} \
         --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
         --tls-cert-file={files}/tls.crt --tls-private-key-file={files}/tls.key --token-auth-file={files}/tokens.csv \
         --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
         --service-account-key-file={files}/account.pub --service-account-signing-key-file={files}/tls.key"
    );
    let mut command = node.namespace.command("kube-apiserver");
    command.args(flags.split_whitespace());
    let server = Daemon::spawn(command);
    let is_ready = async || {
        let mut kubectl = node.namespace.command("kubectl");
        kubectl.env("KUBECONFIG", &kubeconfig).env("NO_PROXY", "*").args(["get", "--raw=/readyz"]);
        support::run(kubectl, "").await.code == Some(0)
    };
    until("the local API server is ready", is_ready).await;
    server
}

#[tokio::test]
async fn rules_that_cut_a_local_api_server_off_from_etcd_are_rolled_back_and_never_saved() {
    let Some(world) = cluster::operated().await else { return };
    let mut node = world.node("control-plane").await;
    let _server = local_api_server(&world, &mut node).await;
    let _agent = node.agent(&[]);
    let only_ssh = from_anywhere(&[rule(1, "Allow", "TCP", 22), deny_rest()]);
    world.apply(&policy("control-plane", &node, only_ssh)).await;
    until("the rollback is saved", async || {
        let saved = saved(&node);
        saved.iter().for_each(|saved| assert_eq!(saved["intent"]["rules"], json!({})));
        saved.is_some()
    })
    .await;
    has_reason(&world, "control-plane", "RolledBack").await;
    let message = message_of(&world, "control-plane").await;
    assert!(message.contains(&format!("from 10.1.0.2:{}", world.server.etcd_port())), "{message}");
    world.kubectl("delete ingressnodefirewall/control-plane").await;
    until("the deletion reaches the node", async || saved(&node).is_none()).await;
}

#[tokio::test]
async fn a_link_that_drops_at_each_xdp_attach_stays_attached_until_the_rollback() {
    const DOWN: &str = "table inet down {\n chain in {\n type filter hook input priority 0; policy drop;\n }\n \
                        chain out {\n type filter hook output priority 0; policy drop;\n }\n}\n";
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "resetting").await;
    let agent = node.agent(&["--hook=xdp"]);
    until("it has read the cluster", async || agent.log().contains("caches are synced")).await;
    let program = || node.namespace.ip("link show eth0").split_once("prog/xdp").map(|(_, id)| id.to_owned());

    // A veth needs no reset, so the peer plays the part of the driver.
    world.apply(&deny_all(&node)).await;
    let mut programs = vec![None];
    while programs.len() == 1 || programs.last() != Some(&None) {
        until("a program is attached or detached", async || programs.last() != Some(&program())).await;
        programs.push(program());
        nft(&node.eth0.peer, DOWN).await;
        tokio::time::sleep(Duration::from_secs(4)).await;
        nft(&node.eth0.peer, "flush ruleset\n").await;
    }
    has_reason(&world, "resetting-all", "RolledBack").await;
    assert_eq!((programs.len(), program()), (3, None), "one attach and one detach");
}

#[tokio::test]
async fn saved_rules_that_allow_only_the_api_servers_old_address_are_on_trial_at_boot() {
    let Some(world) = cluster::operated().await else { return };
    let mut node = remote_node(&world, "moved").await;
    let only_from = |node: &Node, cidr: &str| {
        let allowed = json!({"sourceCIDRs": [cidr], "rules": [{"order": 1, "action": "Allow"}]});
        policy("moved", node, json!([allowed, {"sourceCIDRs": ["0.0.0.0/0"], "rules": [deny_rest()]}]))
    };
    let agent = node.agent(&[]);
    world.enforce(&only_from(&node, "10.1.0.2/32")).await;
    drop(agent);
    node.namespace.run(|| std::fs::remove_dir_all(super::world::PIN_DIR)).unwrap();

    node.eth0.alias("10.9.0.3");
    node.relay = Some(node.eth0.peer.relay_at([10, 9, 0, 3].into(), world.server.port()));
    dial(&node, &format!("10.9.0.3:{}", world.server.port()));
    world.apply(&only_from(&node, "10.9.0.3/32")).await;
    let agent = node.agent(&[]);
    until("the saved rules give way", async || agent.log().contains("policy moved is held back")).await;
    node.eth0.until(Udp(53), false).await;
    has_reason(&world, "moved", "Installed").await;
    until_saved(&node).await;
    assert!(!node.snapshot().rolled_back);
}

#[tokio::test]
async fn one_teams_rollback_names_its_rule_and_holds_back_no_other_teams_block() {
    let Some(world) = cluster::operated().await else { return };
    let mut node = remote_node(&world, "shared").await;
    let agent = node.agent(&[]);
    world.enforce(&policy("shared-a", &node, deny_dns())).await;
    world.apply(&policy("shared-a", &node, from_anywhere(&[deny_rest()]))).await;
    has_reason(&world, "shared-a", "RolledBack").await;

    // A second trial of the first team's change would lose some of this stream.
    let stream = node.eth0.stream(53, 54);
    world.enforce(&policy("shared-b", &node, from_anywhere(&[rule(2, "Deny", "UDP", 11211)]))).await;
    assert!(!node.eth0.passes(Udp(11211)));
    has_reason(&world, "shared-a", "RolledBack").await;
    let expected = format!(
        "the change to policy shared-a is held back: order 100 (Deny all) of policy shared-a dropped TCP replies from \
         10.1.0.2:{} on eth0",
        world.server.port()
    );
    let message = message_of(&world, "shared-a").await;
    assert!(message.contains(&expected) && agent.log().contains(&expected), "{message}");
    stream.flows().await;
    stream.end();

    drop(agent);
    node.relay = None;
    reboot(&node).await;
    let _agent = node.synced_agent(&[]).await;
    assert_filtered(&node.eth0);
    assert!(!node.eth0.passes(Udp(11211)), "both teams' rules are saved");
}

#[tokio::test]
async fn an_api_server_behind_a_services_address_is_guarded() {
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "translated").await;
    let dnat = format!("ip daddr 10.96.0.1 tcp dport 443 dnat to 10.1.0.2:{};", world.server.port());
    let table =
        format!("table ip nat {{\n chain out {{\n type nat hook output priority -100; {dnat}\n }}\n}}\n");
    nft(&node.namespace, &table).await;
    node.namespace.ip("route add default via 10.1.0.2");
    dial(&node, "10.96.0.1:443");
    let _agent = node.agent(&[]);
    world.apply(&deny_all(&node)).await;
    has_reason(&world, "translated-all", "RolledBack").await;
}

#[tokio::test]
async fn a_change_that_cuts_a_local_balancer_off_from_its_upstream_is_rolled_back() {
    let Some(world) = cluster::operated().await else { return };
    let (node, port) = (remote_node(&world, "balanced").await, world.server.port());
    let _balancer = node
        .namespace
        .run(|| node.namespace.relay_to((Ipv4Addr::LOCALHOST, port).into(), ([10, 1, 0, 2], port).into()));
    dial(&node, &format!("127.0.0.1:{port}"));
    let _agent = node.agent(&[]);
    world.apply(&deny_all(&node)).await;
    has_reason(&world, "balanced-all", "RolledBack").await;
    assert!(node.eth0.passes(Udp(54)));
}

/// Behind a local balancer that has stopped answering, denies the replies to a connection that `user` opened for some
/// other purpose. The balancer is root's. Says whether that opened the node, and checks that the change ends up in force.
async fn is_opened_in_an_outage_by_a_connection_of(world: &World, user: u32) -> bool {
    let node = world.node(&format!("user-{user}")).await;
    let agent = agent_that_logs_probes(&node);
    world.enforce(&policy(&node.name, &node, deny_dns())).await;
    let listener = node.eth0.peer.bind(|| TcpListener::bind("10.1.0.2:8080"));
    let _near = node.namespace.run(|| {
        set_thread_uid(Uid::from_raw(user)).unwrap();
        TcpStream::connect("10.1.0.2:8080").unwrap()
    });
    let (mut far, _) = listener.accept().unwrap();

    nft(&node.namespace, OUTAGE).await;
    world.apply(&policy(&node.name, &node, from_anywhere(&[deny_rest()]))).await;
    // An outage that ended with the rollback would look like its cause.
    until("three probes have failed", async || {
        far.write_all(b"for the node to drop").unwrap();
        failed_probes(&agent) >= 3
    })
    .await;
    let is_open = node.eth0.passes(Udp(54));
    nft(&node.namespace, "flush ruleset\n").await;
    node.eth0.until(Udp(54), false).await;
    until_saved(&node).await;
    is_open
}

#[tokio::test]
async fn a_rollback_for_a_connection_that_only_looks_like_the_balancers_ends_with_the_outage() {
    let Some(world) = cluster::operated().await else { return };
    assert!(is_opened_in_an_outage_by_a_connection_of(&world, 0).await);
}

#[tokio::test]
async fn a_change_that_cuts_another_programs_connection_stays_through_an_outage() {
    let Some(world) = cluster::operated().await else { return };
    assert!(!is_opened_in_an_outage_by_a_connection_of(&world, 1000).await);
}

/// Answers each query for an IPv4 address with the peer's, and any other with nothing, until a minute has been quiet.
fn serve_dns(socket: UdpSocket) {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    std::thread::spawn(move || {
        let mut query = [0; 512];
        while let Ok((length, client)) = socket.recv_from(&mut query) {
            let is_ipv4 = query[length - 3] == 1;
            let header = [query[0], query[1], 0x81, 0x80, 0, 1, 0, is_ipv4.into(), 0, 0, 0, 0];
            let record: &[u8] =
                if is_ipv4 { &[0xc0, 12, 0, 1, 0, 1, 0, 0, 0, 0, 0, 4, 10, 1, 0, 2] } else { &[] };
            let _ = socket.send_to(&[&header, &query[12..length], record].concat(), client);
        }
    });
}

#[tokio::test]
async fn rules_that_drop_only_the_resolvers_replies_are_rolled_back() {
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "named").await;
    serve_dns(node.eth0.peer.bind(|| UdpSocket::bind("10.1.0.2:53")));
    let resolver = node.disk.path().join("resolv.conf");
    std::fs::write(&resolver, "nameserver 10.1.0.2\n").unwrap();
    // The node has a mount namespace of its own.
    node.namespace.run(|| rustix::mount::mount_bind(&resolver, "/etc/resolv.conf")).unwrap();
    dial(&node, &format!("api.test:{}", world.server.port()));
    let _agent = node.agent(&[]);
    world.apply(&policy("named", &node, from_anywhere(&[rule(1, "Deny", "UDP", "1024-65535")]))).await;
    has_reason(&world, "named", "RolledBack").await;
    let message = message_of(&world, "named").await;
    assert!(message.contains("dropped UDP replies from 10.1.0.2:53 on eth0"), "{message}");
}

#[tokio::test]
async fn a_policy_whose_rule_a_held_one_also_has_is_not_called_enforced() {
    let Some(world) = cluster::operated().await else { return };
    let node = remote_node(&world, "twice").await;
    let _agent = node.agent(&[]);
    world.apply(&policy("twice-a", &node, from_anywhere(&[rule(1, "Deny", "UDP", 53), deny_rest()]))).await;
    has_reason(&world, "twice-a", "RolledBack").await;
    world.apply(&policy("twice-b", &node, deny_dns())).await;
    has_reason(&world, "twice-b", "RolledBack").await;
}

#[tokio::test]
async fn rules_that_drop_only_neighbor_discovery_are_rolled_back() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("neighborless").await;
    let _bastion = node.eth0.peer.bind(|| TcpListener::bind("[fd00:1::2]:22"));
    node.namespace.ip("neighbour flush dev eth0 nud all");
    let _agent = node.agent(&["--must-reach=[fd00:1::2]:22"]);
    let only_tcp = from_anywhere(&[rule(1, "Allow", "TCP", "1-65535"), deny_rest()]);
    world.apply(&policy("neighborless", &node, only_tcp)).await;
    has_reason(&world, "neighborless", "RolledBack").await;
    let message = message_of(&world, "neighborless").await;
    assert!(message.contains("dropped ICMPv6 type 136 from fd00:1::2 on eth0"), "{message}");
}

#[tokio::test]
async fn a_further_address_must_stay_reachable_and_the_rollback_can_be_retried_with_no_edit() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("bastion").await;
    let _bastion = node.eth0.peer.bind(|| TcpListener::bind("[fd00:1::2]:22"));
    let agent = node.agent(&["--must-reach=[fd00:1::2]:22"]);
    world.apply(&deny_all(&node)).await;
    has_reason(&world, "bastion-all", "RolledBack").await;
    let message = message_of(&world, "bastion-all").await;
    assert!(message.contains("dropped TCP replies from [fd00:1::2]:22 on eth0"), "{message}");

    drop(agent);
    let _agent = node.synced_agent(&[]).await;
    assert!(node.eth0.passes(Udp(54)));
    world.kubectl("annotate ingressnodefirewallnodestate/bastion kubecast.io/retry=1").await;
    has_reason(&world, "bastion-all", "Installed").await;
    assert!(!node.eth0.passes(Udp(54)));
}

#[tokio::test]
async fn a_further_address_that_is_down_holds_nothing_back() {
    let Some(world) = cluster::operated().await else { return };
    let node = world.node("bastion-down").await;
    nft(&node.eth0.peer, OUTAGE).await;
    let _agent = node.agent(&["--must-reach=10.1.0.2:22"]);
    world.enforce(&deny_all(&node)).await;
    until_saved(&node).await;
    assert!(!node.eth0.passes(Udp(54)));
}

#[tokio::test]
async fn during_a_trial_a_new_interface_is_filtered_and_a_teardown_is_answered() {
    let Some(world) = cluster::unoperated().await else { return };
    let node = remote_node(&world, "busy").await;
    let agent = node.agent(&[]);
    node.set_rules(&["eth0"], &deny_dns()).await;
    node.interface("eth0", true).await;
    let confirmed = saved(&node);
    nft(&node.eth0.peer, OUTAGE).await;

    // No probe is ever answered, so the trial lasts.
    node.set_rules(&["eth0", "eth1"], &from_anywhere(&[rule(1, "Deny", "UDP", 55)])).await;
    node.eth0.until(Udp(55), false).await;
    let eth1 = Wire::new(&node.namespace, "eth1", 2, "");
    eth1.until(Udp(55), false).await;
    assert_eq!(saved(&node), confirmed);
    world.kubectl("delete ingressnodefirewallnodestate/busy --timeout=90s").await;
    assert!(node.eth0.passes(Udp(55)) && eth1.passes(Udp(55)));
    assert_eq!((saved(&node), node.pins("links")), (None, Vec::new()), "{}", agent.log());
}

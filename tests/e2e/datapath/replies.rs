//! Replies under deny-all, with real connections.

use std::{
    io::{Read, Write},
    net::{IpAddr, Shutdown, TcpListener, TcpStream, UdpSocket},
    time::Duration,
};

use kubecast::firewall::{
    kernel::{Flows, Pins, sys},
    model::{Action, Match, Rule, Transport},
};
use kubecast_actors::testing::until;
use kubecast_ebpf::flow_table::{ESTABLISHED_TIMEOUT, FlowTable, RESET_TIMEOUT, TIMEOUT};

use super::{
    deny, deny_but_replies,
    edited::{Edited, MAX_FLOWS},
    for_every_source, port, sh,
};
use crate::agent::{
    traffic::{Request, connect, transfer},
    wire::Probe::Udp,
    world::PIN_DIR,
};

const SSH: u16 = 22;

fn deny_all() -> Vec<Rule> {
    vec![deny_but_replies(9, Match::Any)]
}

impl Edited {
    fn enforce(&mut self, interfaces: &[&str], rules: Vec<Rule>) {
        self.want(&for_every_source(interfaces, rules).into());
    }

    /// The node's end comes first.
    fn outbound(&self, ipv6: bool) -> [TcpStream; 2] {
        connect(&self.node.namespace, None, &self.node.eth0.peer, (self.node.eth0.host(2, ipv6), 0))
    }

    /// The peer's end comes first.
    fn inbound(&self, ipv6: bool) -> [TcpStream; 2] {
        connect(&self.node.eth0.peer, None, &self.node.namespace, (self.node.eth0.host(1, ipv6), SSH))
    }

    /// How long the flow that ends last has left.
    fn seconds_left(&self) -> u32 {
        let latest = || {
            let flows = Flows::open(&Pins::new(PIN_DIR), FlowTable::Enforced).unwrap().unwrap();
            flows.entries().map(|(entry, _)| entry.get().until()).max().unwrap()
        };
        self.node.namespace.run(latest).saturating_sub(sys::flow_clock().unwrap())
    }
}

#[tokio::test]
async fn replies_pass_on_either_of_two_equal_cost_uplinks() {
    let Some(mut edited) = Edited::new() else { return };
    let (node, router) = (edited.node.namespace.clone(), edited.node.eth0.peer.clone());
    node.veth("eth1", &router, "peer1");
    for (side, [first, second], own, other) in
        [(&node, ["eth0", "eth1"], 1, 2), (&router, ["peer", "peer1"], 2, 1)]
    {
        side.address(second, &format!("10.2.0.{own}/24"));
        side.address("lo", &format!("10.9.{own}.1/32"));
        let script = format!(
            "echo 1 >/proc/sys/net/ipv4/fib_multipath_hash_policy
            for device in all {first} {second}; do echo 0 >/proc/sys/net/ipv4/conf/$device/rp_filter; done
            ip route add 10.9.{other}.1 nexthop via 10.1.0.{other} nexthop via 10.2.0.{other}"
        );
        sh(side, &script).await;
    }
    // The router's hash could agree with the node's, so it is told to answer by one uplink whatever the request took.
    edited.enforce(&["eth0", "eth1"], deny_all());
    for uplink in [1, 2] {
        router.ip(&format!("route replace 10.9.1.1 via 10.{uplink}.0.1"));
        for _ in 0..32 {
            let client = node.run(|| UdpSocket::bind("10.9.1.1:0")).unwrap();
            Request::send_on(client, &router, IpAddr::from([10, 9, 2, 1])).is_answered();
        }
    }
    assert!(!edited.node.eth0.passes(Udp(40_000)));
}

#[test]
fn a_flood_of_udp_flows_evicts_no_idle_connection() {
    let Some(mut edited) = Edited::new() else { return };
    edited.enforce(&["eth0"], deny_all());
    let idle: Vec<_> = (0..100).map(|number| edited.outbound(number % 2 == 0)).collect();
    edited.node.namespace.ip("route add 10.7.0.0/24 via 10.1.0.2");
    let flooder = edited.node.namespace.run(|| UdpSocket::bind("0.0.0.0:0")).unwrap();
    for (host, port) in (1..=4).flat_map(|host| (1..=50_000).map(move |port| (host, port))) {
        flooder.send_to(b"?", (IpAddr::from([10, 7, 0, host]), port)).unwrap();
    }
    assert!(edited.node.snapshot().flows.unwrap().live > u64::from(MAX_FLOWS) * 9 / 10, "the table is full");
    idle.iter().for_each(|[near, far]| transfer(far, near, 100));
}

#[tokio::test]
async fn a_connection_that_the_peer_closes_is_soon_forgotten() {
    let Some(mut edited) = Edited::new() else { return };
    edited.enforce(&["eth0"], deny_all());
    let [near, far] = edited.outbound(false);
    assert!(edited.seconds_left() > ESTABLISHED_TIMEOUT / 2);
    far.shutdown(Shutdown::Write).unwrap();
    assert_eq!((&near).read(&mut [0]).unwrap(), 0);
    // The node may go on sending, and that must not bring the day back.
    transfer(&near, &far, 100);
    assert!(edited.seconds_left() <= TIMEOUT);
}

#[tokio::test]
async fn a_connection_that_the_peer_resets_is_soon_forgotten() {
    let Some(mut edited) = Edited::new() else { return };
    edited.enforce(&["eth0"], deny_all());
    let [near, far] = edited.outbound(true);
    assert!(edited.seconds_left() > ESTABLISHED_TIMEOUT / 2);
    socket2::SockRef::from(&far).set_linger(Some(Duration::ZERO)).unwrap();
    drop(far);
    assert_eq!((&near).read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::ConnectionReset);
    assert!(edited.seconds_left() <= RESET_TIMEOUT);
}

#[tokio::test]
async fn an_inbound_session_ends_with_the_allow_that_let_it_in() {
    let Some(mut edited) = Edited::new() else { return };
    let allow = Rule { action: Action::Allow, ..deny(1, port(Transport::Tcp, SSH)) };
    edited.enforce(&["eth0"], [vec![allow], deny_all()].concat());
    let (sessions, own) = ([false, true].map(|ipv6| edited.inbound(ipv6)), edited.outbound(false));
    let _sshd = edited.node.namespace.bind(|| TcpListener::bind(("::", SSH)));
    edited.enforce(&["eth0"], deny_all());

    for [client, server] in &sessions {
        let drops = || edited.node.snapshot().totals.denied.packets;
        // What the node says in the session must not pass for a connection of its own.
        transfer(server, client, 100);
        let before = drops();
        (&*client).write_all(b"rm -rf").unwrap();
        until("the command is dropped", async || drops() > before).await;
        server.set_nonblocking(true).unwrap();
        assert_eq!((&*server).read(&mut [0]).unwrap_err().kind(), std::io::ErrorKind::WouldBlock);
    }
    transfer(&own[1], &own[0], 100);
}

#[test]
fn a_session_from_before_the_first_rules_is_spared_by_later_ones_too() {
    let Some(mut edited) = Edited::new() else { return };
    let sessions = [false, true].map(|ipv6| edited.inbound(ipv6));
    for rules in [deny_all(), [vec![deny(1, port(Transport::Udp, 53))], deny_all()].concat()] {
        edited.enforce(&["eth0"], rules);
        sessions.iter().for_each(|[client, server]| transfer(client, server, 100));
    }
}

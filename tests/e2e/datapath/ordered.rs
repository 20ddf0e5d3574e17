//! NodeFirewallPolicies, with real packets.

use std::{
    io::ErrorKind,
    net::{IpAddr, Ipv4Addr, SocketAddr, UdpSocket},
    time::{Duration, Instant},
};

use kubecast_actors::testing::until;
use serde_json::{Value, json};
use socket2::{Domain, Protocol, Socket, Type};

use super::{ALLOWED, DENIED, edited::Edited, objects, sh};
use crate::agent::{
    frames::{Described, SYN, TCP},
    traffic::{Request, connect, transfer},
    wire::Probe::Tcp,
};

const SSH: u16 = 22;
const BURST: u64 = 5;

fn policy(mut spec: Value) -> Value {
    spec["subject"] = json!({"nodes": {}});
    json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "NodeFirewallPolicy", "metadata": {"name": "test"}, "spec": spec})
}

fn ports(port: u16) -> Value {
    json!([{"tcp": {"destinationPort": {"number": port}}}, {"udp": {"destinationPort": {"number": port}}}])
}

/// One port, and nothing else.
fn only(port: u16) -> Value {
    json!([{"name": "open", "action": "Accept", "protocols": ports(port)}, {"name": "rest", "action": "Deny"}])
}

impl Edited {
    fn apply(&mut self, objects: &[Value]) {
        self.want(&objects::tiers(objects, &["eth0"]));
    }

    /// How many packets the rules of this name have passed, and how many they have dropped.
    fn counted(&self, name: &str) -> [u64; 2] {
        let rules = self.node.snapshot().rules;
        let named = || rules.iter().filter(|(rule, _)| rule.named().is_some_and(|it| *it.name == *name));
        [false, true]
            .map(|drops| named().filter(|(rule, _)| rule.denies() == drops).map(|(_, it)| it.packets).sum())
    }

    /// The rule `rest` must drop what is sent. The egress program runs before the sender's call returns.
    #[track_caller]
    fn assert_kept_in(&self, send: impl FnOnce()) {
        let [_, before] = self.counted("rest");
        send();
        assert!(self.counted("rest")[1] > before);
    }
}

#[test]
fn egress_passes_answers_but_not_a_sender_that_picks_their_port() {
    let Some(mut edited) = Edited::new() else { return };
    edited.apply(&[policy(json!({"ingress": only(SSH), "egress": only(ALLOWED)}))]);
    let wire = edited.node.eth0.clone();
    for ipv6 in [false, true] {
        let [own, peer] = [1, 2].map(|host| wire.host(host, ipv6));
        let [near, far] = connect(&wire.node, None, &wire.peer, (peer, ALLOWED));
        transfer(&far, &near, 10_000);
        let [client, server] = connect(&wire.peer, None, &wire.node, (own, SSH));
        transfer(&server, &client, 10_000);

        // The very addresses and ports of that connection, which the flow table still has.
        let address = client.local_addr().unwrap();
        socket2::SockRef::from(&client).set_linger(Some(Duration::ZERO)).unwrap();
        drop(client);
        assert_eq!(server.peek(&mut [0]).unwrap_err().kind(), ErrorKind::ConnectionReset);
        drop(server);
        let caller = wire.node.run(|| Socket::new(Domain::for_address(address), Type::STREAM, None)).unwrap();
        caller.set_reuse_address(true).and_then(|()| caller.bind(&SocketAddr::new(own, SSH).into())).unwrap();
        caller.set_nonblocking(true).unwrap();
        edited.assert_kept_in(|| drop(caller.connect(&address.into())));
        drop(caller);

        let service = wire.node.bind(|| UdpSocket::bind((own, SSH)));
        let remote = wire.peer.bind(|| UdpSocket::bind((peer, DENIED)));
        [&service, &remote].iter().for_each(|it| it.set_read_timeout(Some(Duration::from_secs(60))).unwrap());
        edited.assert_kept_in(|| drop(service.send_to(b"unasked", (peer, DENIED))));
        remote.send_to(b"?", (own, SSH)).and_then(|_| service.recv(&mut [0])).unwrap();
        service.send_to(&[7; 4000], (peer, DENIED)).unwrap();
        assert_eq!(
            remote.recv(&mut [0; 5000]).unwrap(),
            4000,
            "only the answer arrives, in several fragments"
        );
    }
}

#[tokio::test]
async fn neighbours_are_found_under_deny_all_unless_a_rule_names_that() {
    let Some(mut edited) = Edited::new() else { return };
    let wire = edited.node.eth0.clone();
    let forget = || {
        [(&wire.node, "eth0"), (&wire.peer, "peer")]
            .map(|(side, name)| side.ip(&format!("neighbour flush dev {name} nud all")))
    };
    edited.apply(&[policy(json!({"ingress": only(SSH), "egress": only(ALLOWED)}))]);
    forget();
    connect(&wire.peer, None, &wire.node, (wire.host(1, true), SSH));
    forget();
    connect(&wire.node, None, &wire.peer, (wire.host(2, true), ALLOWED));

    edited.apply(&[policy(
        json!({"egress": [{"name": "named", "action": "Deny", "protocols": [{"icmpv6": {"type": 135}}]}]}),
    )]);
    forget();
    wire.node.run(|| UdpSocket::bind("[::]:0")?.send_to(b"?", (wire.host(2, true), ALLOWED))).unwrap();
    until("the solicitation is dropped", async || edited.counted("named")[1] > 0).await;
}

#[tokio::test]
async fn there_is_an_egress_program_only_for_egress_rules_or_replies() {
    let Some(mut edited) = Edited::new() else { return };
    for (spec, has_program) in [
        (json!({"allowReplies": false, "ingress": only(SSH)}), false),
        (json!({"allowReplies": false, "ingress": only(SSH), "egress": only(ALLOWED)}), true),
        (json!({"ingress": [{"action": "Accept"}]}), false),
        (json!({"ingress": only(SSH)}), true),
    ] {
        edited.apply(&[policy(spec.clone())]);
        let filters = sh(&edited.node.namespace, "tc filter show dev eth0 egress").await;
        let has_link = edited.node.pins("links").iter().any(|pin| pin.ends_with("egress"));
        assert_eq!(has_link || filters.contains("kubecast"), has_program, "{spec}");
    }
    Request::send(&edited.node.namespace, &edited.node.eth0.peer, edited.node.eth0.host(2, false))
        .is_answered();
}

#[tokio::test]
async fn no_packet_sees_half_of_an_edit_to_a_set() {
    let Some(mut edited) = Edited::new() else { return };
    let policy = policy(json!({"ingress": [
        {"action": "Accept", "from": [{"addressSet": "without"}]},
        {"action": "Accept", "from": [{"addressSet": "with"}], "protocols": ports(ALLOWED)},
        {"name": "rest", "action": "Deny", "protocols": [{"udp": {}}]},
    ]}));
    // Every version of one set has the sender, 10.1.0.2, and none of the other does. No two do so by the same entries.
    let version = |edit: usize| {
        let others = |first| {
            (0..200 + edit % 2 * 300)
                .map(move |host| format!("{first}.{edit}.{}.{}", host / 100, host % 100 * 2))
        };
        let own = format!("10.1.0.2/{}", 32 - edit);
        let set = |name: &str, spec| json!({"apiVersion": "kubecast.io/v1alpha1", "kind": "AddressSet", "metadata": {"name": name, "generation": edit}, "spec": spec});
        let with = set("with", json!({"networks": Vec::from_iter(others(9).chain([own.clone()]))}));
        let without = set(
            "without",
            json!({"networks": [format!("10.0.0.0/{}", 8 + edit % 2)], "except": Vec::from_iter(others(10).chain([own]))}),
        );
        [with, without, policy.clone()]
    };
    edited.apply(&version(0));
    let stream = edited.node.eth0.stream(DENIED, ALLOWED);
    for edit in 1..=8 {
        stream.flows().await;
        edited.apply(&version(edit));
    }
    stream.flows().await;
    let rounds = stream.end();
    assert_eq!(edited.counted("rest"), [0, rounds], "the rule keeps its counter");
}

/// SSH under a limit, on a node whose peer can send it any SYN.
struct Limited {
    edited: Edited,
    raw: Socket,
}

impl Limited {
    fn new(per_minute: u32, by: &str) -> Option<Self> {
        let mut edited = Edited::new()?;
        let limit = json!({"perMinute": per_minute, "burst": BURST, "by": by});
        edited.apply(&[policy(json!({"ingress": [{"name": "ssh", "action": "Accept", "protocols": ports(SSH), "rateLimit": limit}]}))]);
        let raw = edited
            .node
            .eth0
            .peer
            .run(|| Socket::new(Domain::IPV4, Type::RAW, Some(Protocol::from(libc::IPPROTO_RAW))));
        Some(Self { edited, raw: raw.unwrap() })
    }

    /// They have no checksum, so the node counts them and does not answer.
    fn send_syns(&self, sources: impl IntoIterator<Item = IpAddr>) {
        let node = SocketAddr::from(([10, 1, 0, 1], 0)).into();
        for source in sources {
            let mut frame = Described { tcp_flags: SYN, ..Described::plain(source, TCP, SSH) }.frame();
            frame[30..34].copy_from_slice(&[10, 1, 0, 1]);
            self.raw.send_to(&frame[14..], &node).unwrap();
        }
    }

    fn connects(&self, source: IpAddr) -> bool {
        self.edited.node.eth0.passes_from(source, Tcp(SSH))
    }
}

#[test]
fn a_source_at_its_limit_holds_up_neither_its_session_nor_another_source() {
    let Some(limited) = Limited::new(1, "Source") else { return };
    let wire = &limited.edited.node.eth0;
    for (ipv6, other) in [(false, "10.1.0.3"), (true, "fd00:1:0:1::2")] {
        let [client, server] = connect(&wire.peer, None, &wire.node, (wire.host(1, ipv6), SSH));
        let attempts = [(); 6].map(|()| limited.connects(wire.host(2, ipv6)));
        assert_eq!(
            attempts,
            [true, true, true, true, false, false],
            "the session was the first of the burst"
        );
        transfer(&client, &server, 10_000);
        assert!(limited.connects(wire.alias(other)));
    }
    assert!(!limited.connects(wire.alias("fd00:1::3")), "a /64 is one source");
    assert_eq!(limited.edited.counted("ssh")[1], 5);
}

#[tokio::test]
async fn an_ssh_flood_is_held_to_its_rate_while_another_source_connects() {
    const PER_SECOND: u32 = 50;
    let Some(limited) = Limited::new(60 * PER_SECOND, "Source") else { return };
    let (flooder, other) = (IpAddr::from([10, 1, 0, 66]), limited.edited.node.eth0.host(2, false));
    let (start, mut connections) = (Instant::now(), 0);
    until("the flood gets its steady rate", async || {
        limited.send_syns([flooder; 200]);
        limited.edited.counted("ssh")[0] >= BURST + 10
    })
    .await;
    let [passed, dropped] = limited.edited.counted("ssh");
    let allowance = BURST + (start.elapsed() * PER_SECOND).as_secs();
    assert!(passed <= allowance && dropped > 0, "{passed} passed of {allowance}, and {dropped} were dropped");
    for _ in 0..BURST {
        limited.send_syns([flooder; 200]);
        connections += u64::from(limited.connects(other));
    }
    assert_eq!(connections, BURST);
}

fn forged(count: u32) -> impl Iterator<Item = IpAddr> {
    (0..count).map(|host| (Ipv4Addr::new(198, 18, 0, 0).to_bits() + host).to_be_bytes().into())
}

#[test]
fn a_flood_of_forged_sources_neither_frees_a_limited_one_nor_keeps_out_a_new_one() {
    let Some(limited) = Limited::new(1, "Source") else { return };
    let wire = &limited.edited.node.eth0;
    limited.send_syns([wire.host(2, false); BURST as usize]);
    // Three times what the kernel keeps.
    limited.send_syns(forged(100_000));
    assert!(!limited.connects(wire.host(2, false)));
    assert!(limited.connects(wire.alias("10.1.0.3")));
    assert!(limited.edited.counted("ssh")[0] > 65_536, "the forged ones have arrived");
}

#[test]
fn a_limit_by_rule_holds_all_sources_together() {
    let Some(limited) = Limited::new(1, "Rule") else { return };
    let wire = &limited.edited.node.eth0;
    assert!(limited.connects(wire.host(2, true)));
    limited.send_syns(forged(200));
    assert!(!limited.connects(wire.host(2, false)));
    assert_eq!(limited.edited.counted("ssh")[1], 200 - (BURST - 1) + 1);
}

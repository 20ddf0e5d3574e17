//! What counts as a reply, one frame at a time.

use std::{fs, os::fd::AsFd};

use kubecast::firewall::{
    api::Hook,
    kernel::{Flows, Retain, Snapshot, sys},
    model::{Action, InterfaceRules, Match, NodeRules, PortRange, Rule, Transport},
};
use kubecast_ebpf::flow_table::{Entry, Expiry, FlowTable, Phase};

use super::{
    bpf::{TCX_PASS, TEST_IFINDEX, constant_program},
    frames::{ACK, Described, FIN, Fragment, GRE, ICMP, ICMPV6, RST, SYN, TCP, UDP},
    rig::{MAX_FLOWS, Rig, deny, in_a_namespace},
};

const OPEN_PORT: u16 = 443;

/// Runs a test in each family, under rules that allow one port and deny all else but replies.
fn under_zero_trust(test: impl Fn(&mut Rig, &dyn Fn(u8, u16) -> Described) + Send + Sync) {
    for peer in ["10.0.0.1", "fd00::1"] {
        in_a_namespace(|| {
            let open = Match::Ports(Transport::Tcp, PortRange { first: OPEN_PORT, last: OPEN_PORT });
            let mut sources = deny("0.0.0.0/0", &[open, Match::Any]);
            let [allow, deny]: &mut [Rule; 2] = sources[0].1.enforced.first_chunk_mut().unwrap();
            (allow.action, deny.allow_replies) = (Action::Allow, true);
            let mut rig = Rig::new(true, 0);
            rig.install(&sources);
            test(&mut rig, &|protocol, port| Described::plain(peer.parse().unwrap(), protocol, port));
        });
    }
}

impl Rig {
    /// Whether a frame passes, which must be the same on both hooks.
    #[track_caller]
    fn passes(&mut self, frame: &[u8]) -> bool {
        let [xdp, tcx] = [Hook::Xdp, Hook::Tcx].map(|hook| !self.judge(hook, frame).0);
        assert_eq!(xdp, tcx);
        xdp
    }

    fn flows(&self) -> u64 {
        Snapshot::read(&self.pins).unwrap().flows.unwrap().live
    }

    fn flow_table(&self) -> Flows {
        Flows::open(&self.pins, FlowTable::Enforced).unwrap().unwrap()
    }

    /// The seconds that the only flow has left, rounded up to whole minutes.
    fn remaining(&self) -> u32 {
        (only_entry(&self.flow_table()).get().until() - sys::flow_clock().unwrap()).next_multiple_of(60)
    }
}

fn only_entry(table: &Flows) -> Entry<'_> {
    let used: Vec<_> = table.entries().map(|(entry, _)| entry).filter(|it| it.get().until() != 0).collect();
    assert_eq!(used.len(), 1);
    used[0]
}

fn icmp(packet: &Described, [v4, v6]: [u8; 2]) -> Described {
    let (protocol, kind) = if packet.source.is_ipv4() { (ICMP, v4) } else { (ICMPV6, v6) };
    Described { protocol, port: u16::from_be_bytes([kind, 0]), ..packet.clone() }
}

#[test]
fn only_the_very_flow_is_answered() {
    under_zero_trust(|rig, from_peer| {
        let reply = from_peer(UDP, 50_000);
        assert!(!rig.passes(&reply.frame()));
        rig.send(&reply.reversed());
        assert!(rig.passes(&reply.frame()));
        assert!(rig.passes(
            &Described { vlan_tags: 1, extras: 2, fragment: Fragment::First, ..reply.clone() }.frame()
        ));
        assert!(rig.passes(&Described { fragment: Fragment::Later, ..reply.clone() }.frame()));
        assert_eq!(Snapshot::read(&rig.pins).unwrap().totals.replies.packets, 4);

        let other_peer = if reply.source.is_ipv4() { "10.0.0.2" } else { "fd00::2" }.parse().unwrap();
        let mut to_another_host = reply.frame();
        let last_address_byte = to_another_host.len() - 9;
        to_another_host[last_address_byte] += 1;
        assert!(!rig.passes(&to_another_host));
        for near_miss in [
            Described { port: 50_001, ..reply.clone() },
            Described { source_port: 1, ..reply.clone() },
            Described { protocol: TCP, ..reply.clone() },
            Described { source: other_peer, ..reply.clone() },
            Described { cut_short: true, ..reply.clone() },
        ] {
            assert!(!rig.passes(&near_miss.frame()), "{near_miss:?}");
        }

        let tunnel = from_peer(GRE, 0);
        assert!(!rig.passes(&tunnel.frame()));
        rig.send(&tunnel.reversed());
        assert!(rig.passes(&tunnel.frame()));

        let (request, echo) = (icmp(&reply, [8, 128]), icmp(&reply, [0, 129]));
        assert!(!rig.passes(&echo.frame()));
        rig.send(&request.reversed());
        assert!(rig.passes(&echo.frame()) && !rig.passes(&request.frame()));
        assert!(!rig.passes(&Described { source_port: 1, ..echo }.frame()), "another ping's identifier");
    });
}

#[test]
fn an_icmp_error_passes_when_a_reply_to_what_it_quotes_would() {
    under_zero_trust(|rig, from_peer| {
        let router = if from_peer(0, 0).source.is_ipv4() { "10.9.9.9" } else { "fd09::9" }.parse().unwrap();
        let from_router = |kinds| icmp(&Described { source: router, ..from_peer(0, 0) }, kinds);
        let (too_big, redirect) = (from_router([3, 2]), from_router([5, 137]));
        let sent = from_peer(TCP, 50_000).reversed();
        assert!(!rig.passes(&too_big.quoting(&sent)));
        rig.send(&sent);
        assert!(rig.passes(&too_big.quoting(&sent)));
        assert!(!rig.passes(&redirect.quoting(&sent)));
        assert!(!rig.passes(&too_big.frame()), "it quotes nothing");

        let served = from_peer(TCP, OPEN_PORT).reversed();
        assert!(rig.passes(&too_big.quoting(&served)), "an allowed port needs path MTU discovery too");
        let mut misdirected = too_big.quoting(&served);
        misdirected[if router.is_ipv4() { 33 } else { 53 }] += 1;
        assert!(!rig.passes(&misdirected));
    });
}

#[test]
fn a_connection_is_remembered_for_as_long_as_its_state_calls_for() {
    under_zero_trust(|rig, from_peer| {
        let segment = |tcp_flags| Described { tcp_flags, ..from_peer(TCP, 50_000) };
        for (flags, seconds) in
            [(SYN, 120), (ACK, 86_400), (FIN | ACK, 120), (ACK, 120), (SYN, 120), (ACK, 86_400)]
        {
            rig.send(&segment(flags).reversed());
            assert_eq!(rig.remaining(), seconds, "after flags {flags:#x}");
            assert!(rig.passes(&segment(SYN | ACK).frame()) && !rig.passes(&segment(SYN).frame()));
        }
        rig.send(&segment(RST).reversed());
        assert!(!rig.passes(&segment(ACK).frame()));

        rig.send(&segment(SYN).reversed());
        let (table, now) = (rig.flow_table(), sys::flow_clock().unwrap());
        let (entry, soon) = (only_entry(&table), Expiry::new(now + 60, Phase::Open));
        entry.set(soon);
        assert!(rig.passes(&segment(ACK).frame()));
        assert_eq!(entry.get(), soon, "a reply prolongs nothing");
        entry.set(Expiry::new(now, Phase::Open));
        assert!(!rig.passes(&segment(ACK).frame()));
        assert_eq!(rig.flows(), 0);
    });
}

#[test]
fn nothing_that_inbound_traffic_draws_from_the_node_makes_a_flow() {
    under_zero_trust(|rig, from_peer| {
        let closed = from_peer(TCP, 50_000);
        for answer in [
            Described { tcp_flags: SYN | ACK, ..from_peer(TCP, OPEN_PORT) },
            Described { tcp_flags: ACK, ..from_peer(TCP, OPEN_PORT) },
            Described { tcp_flags: SYN | ACK, ..closed.clone() },
            Described { tcp_flags: RST, ..closed.clone() },
            icmp(&closed, [0, 129]),
            icmp(&closed, [3, 1]),
        ] {
            rig.send(&answer.reversed());
            assert_eq!(rig.flows(), 0, "{answer:?}");
        }
        rig.forward(&closed.reversed(), TEST_IFINDEX);
        assert_eq!(rig.flows(), 0, "forwarded back to where it came from");
        rig.forward(&closed.reversed(), TEST_IFINDEX + 1);
        assert_eq!(rig.flows(), 1);
    });
}

#[test]
fn what_an_audit_lets_in_is_no_reply_once_it_is_enforced() {
    in_a_namespace(|| {
        let mut enforced = deny("0.0.0.0/0", &[Match::Any]);
        enforced[0].1.enforced[0].allow_replies = true;
        let mut audited = enforced.clone();
        let rule = audited[0].1.enforced.remove(0);
        audited[0].1.audit.push(Rule { audit: true, ..rule });
        // Another source's rule keeps the enforced flows in being throughout.
        audited.push(("192.0.2.0/24".parse().unwrap(), enforced[0].1.clone()));

        let mut rig = Rig::new(true, u32::MAX);
        rig.install(&audited);
        let stranger = Described::plain("10.0.0.1".parse().unwrap(), UDP, 53);
        assert!(matches!(rig.judge(Hook::Xdp, &stranger.frame()), (false, Some(_))));
        rig.send(&stranger.reversed());
        assert!(matches!(rig.judge(Hook::Xdp, &stranger.frame()), (false, None)));
        assert_eq!(rig.flows(), 0);
        rig.install(&enforced);
        assert!(!rig.passes(&stranger.frame()));
    });
}

#[test]
fn flows_outlast_the_trial_of_rules_that_have_no_use_for_them() {
    under_zero_trust(|rig, from_peer| {
        rig.send(&from_peer(UDP, 50_000).reversed());
        let (earlier, none) = (rig.rules.clone(), InterfaceRules::default());
        rig.sync(NodeRules { interfaces: [("eth0".into(), none)].into() }.into(), Retain::All);
        rig.sync(earlier, Retain::Needed);
        assert!(rig.passes(&from_peer(UDP, 50_000).frame()));
    });
}

#[test]
fn a_full_table_makes_room_for_the_newest_flows_and_goes_with_the_last_rule_that_needs_it() {
    under_zero_trust(|rig, from_peer| {
        let last = 3 * MAX_FLOWS as u16;
        (1..=last).for_each(|port| rig.send(&from_peer(UDP, port).reversed()));
        assert!((u64::from(MAX_FLOWS) / 2..=MAX_FLOWS.into()).contains(&rig.flows()), "{}", rig.flows());
        assert!(rig.passes(&from_peer(UDP, last).frame()) && !rig.passes(&from_peer(UDP, 1).frame()));

        rig.install(&deny("0.0.0.0/0", &[Match::Any]));
        assert!(!rig.passes(&from_peer(UDP, last).frame()));
        assert_eq!(Snapshot::read(&rig.pins).unwrap().flows, None);
        assert_eq!(fs::read_dir("/sys/fs/bpf/rig-true/links").unwrap().count(), 1);
    });
}

#[test]
fn an_edit_puts_the_egress_program_back_in_front_and_leaves_it_in_the_chain_once() {
    in_a_namespace(|| {
        let sparing_replies = |cidr| {
            let mut sources = deny(cidr, &[Match::Any]);
            sources[0].1.enforced[0].allow_replies = true;
            sources
        };
        let mut rig = Rig::new(true, 0);
        rig.install(&sparing_replies("10.0.0.0/8"));
        // The kernel takes a moment to release a link that has lost its pin. Holding them makes that moment last.
        let pins = fs::read_dir("/sys/fs/bpf/rig-true/links").unwrap();
        let _held: Vec<_> = pins.map(|pin| sys::open_pin(&pin.unwrap().path()).unwrap()).collect();
        let theirs = constant_program(Hook::Tcx, TCX_PASS);
        let _pushy =
            sys::create_link(theirs.as_fd(), TEST_IFINDEX, sys::BPF_TCX_EGRESS, sys::BPF_F_BEFORE).unwrap();

        rig.install(&sparing_replies("10.0.0.0/9"));
        let ours = sys::open_pin("/sys/fs/bpf/rig-true/links/1-egress".as_ref()).unwrap();
        assert_eq!(
            sys::tcx_chain(TEST_IFINDEX, sys::BPF_TCX_EGRESS).unwrap(),
            [sys::link_target(ours.as_fd()).unwrap().0, sys::program_id(theirs.as_fd()).unwrap()]
        );
    });
}

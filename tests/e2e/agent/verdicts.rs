//! The loaded XDP and TCX programs, one frame at a time.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeSet,
    net::IpAddr,
    time::Instant,
};

use ipnet::IpNet;
use kubecast::firewall::{
    api::Hook,
    compile::Compiled,
    kernel::{DropEvent, Fate, Snapshot, TransportHeader},
    model::{Action, AnyRule, Match, Packet, PortRange, Rule, RuleSet, Traffic, Transport},
};
use kubecast_ebpf::report::Counter;
use proptest::{
    prelude::*,
    sample::{Index, select},
    test_runner::{Config, RngSeed, TestRunner},
};

use super::{
    bpf,
    frames::{AH, Described, Fragment, GRE, ICMP, ICMPV6, SCTP, SOURCE_PORT, TCP, UDP},
    reference::{self, Decider},
    rig::{Rig, Sources, deny, in_a_namespace},
};
use crate::support::netns::skip;

/// Few enough values that rules and packets often meet, on and beside their edges.
fn port() -> impl Strategy<Value = u16> {
    select(&[0, 1, 79, 80, 81, 255, 256, 0x0800, 0x0801, 65_534, 65_535][..])
}

fn rule_set() -> impl Strategy<Value = RuleSet> {
    let transport = select(&[Transport::Tcp, Transport::Udp, Transport::Sctp][..]);
    let matcher = prop_oneof![
        1 => Just(Match::Any),
        5 => (transport, port(), port()).prop_map(|(transport, a, b)| {
            Match::Ports(transport, PortRange { first: a.min(b).max(1), last: a.max(b).max(1) })
        }),
        1 => port().prop_map(u16::to_be_bytes).prop_map(|[kind, code]| Match::Icmp { kind, code }),
        1 => port().prop_map(u16::to_be_bytes).prop_map(|[kind, code]| Match::Icmpv6 { kind, code }),
    ];
    let order = prop_oneof![1..200u32, Just(i32::MAX as u32)];
    let rule = (
        matcher,
        select(&[Action::Allow, Action::Deny][..]),
        prop::bool::weighted(0.25),
        prop::bool::weighted(0.3),
    );
    (prop::collection::btree_map(order, rule, 0..10), prop::bool::weighted(0.1)).prop_map(
        |(rules, inherited)| {
            let rule = |(order, (matcher, action, audit, allow_replies))| {
                let policy = Some(if audit { "trial" } else { "live" }.into());
                Rule {
                    order,
                    matcher,
                    action,
                    policy,
                    audit,
                    allow_replies: allow_replies && action == Action::Deny,
                }
            };
            let (audit, enforced) = rules.into_iter().map(rule).partition(|rule| rule.audit);
            RuleSet { enforced, audit, inherited }
        },
    )
}

/// Both families draw on the same bits, so that mixing them up shows.
fn sources() -> impl Strategy<Value = Sources> {
    let bits = (select(&[0, 0x0a << 120, u128::MAX][..]), 0..128u32).prop_map(|(base, bit)| base ^ 1 << bit);
    let v4 = (bits.clone(), prop_oneof![0..=32u8, Just(32)])
        .prop_map(|(bits, length)| IpNet::new(IpAddr::from(((bits >> 96) as u32).to_be_bytes()), length));
    let v6 = (bits, prop_oneof![0..=128u8, select(&[8, 63, 64, 65, 128][..])])
        .prop_map(|(bits, length)| IpNet::new(IpAddr::from(bits.to_be_bytes()), length));
    let everywhere = select(&["0.0.0.0/0", "::/0"][..]).prop_map(|cidr| Ok(cidr.parse().unwrap()));
    let cidr = prop_oneof![8 => v4, 8 => v6, 1 => everywhere].prop_map(|cidr| cidr.unwrap().trunc());
    prop::collection::btree_map(cidr, rule_set(), 1..24).prop_map(Vec::from_iter)
}

/// A packet, and how to choose its source: by a CIDR, and a place on or beside an end of it. And whether the node
/// has asked for it.
fn packet() -> impl Strategy<Value = (Described, Index, u8, bool)> {
    let vlan_tags = prop_oneof![8 => Just(0), 2 => 1..4usize];
    let extras = prop_oneof![2 => Just(0), 1 => 1..=10usize];
    let fragment =
        prop_oneof![4 => Just(Fragment::Whole), 1 => Just(Fragment::First), 1 => Just(Fragment::Later)];
    let protocol = select(&[TCP, TCP, UDP, SCTP, ICMP, ICMPV6, GRE, AH][..]);
    let described = (vlan_tags, extras, fragment, protocol, port(), prop::bool::weighted(0.08)).prop_map(
        |(vlan_tags, extras, fragment, protocol, port, cut_short)| {
            let plain = Described::plain([0; 4].into(), protocol, port);
            Described { vlan_tags, extras, fragment, cut_short, ..plain }
        },
    );
    (described, any::<Index>(), 0..5u8, any::<bool>())
}

fn near(cidr: IpNet, place: u8) -> IpAddr {
    let step = [0, -1, 0, 1, 0][usize::from(place)];
    match (if place < 2 { cidr.network() } else { cidr.broadcast() }, place == 4) {
        (IpAddr::V4(end), false) => end.to_bits().wrapping_add_signed(step).to_be_bytes().into(),
        (IpAddr::V6(end), false) => end.to_bits().wrapping_add_signed(step.into()).to_be_bytes().into(),
        (IpAddr::V4(end), true) => (u128::from(end.to_bits()) << 96).to_be_bytes().into(),
        (IpAddr::V6(end), true) => ((end.to_bits() >> 96) as u32).to_be_bytes().into(),
    }
}

/// What `explain` would be told about a packet, if it can be.
fn traffic(packet: &Described) -> Option<Traffic> {
    let [kind, code] = packet.port.to_be_bytes();
    Some(match (packet.protocol, packet.source) {
        (TCP, _) => Traffic::Port(Transport::Tcp, packet.port),
        (UDP, _) => Traffic::Port(Transport::Udp, packet.port),
        (SCTP, _) => Traffic::Port(Transport::Sctp, packet.port),
        (ICMP, IpAddr::V4(_)) | (ICMPV6, IpAddr::V6(_)) => Traffic::Icmp { kind, code },
        (ICMP | ICMPV6, _) => return None,
        _ => Traffic::Other(packet.protocol),
    })
}

/// Set `PROPTEST_RNG_SEED` and `PROPTEST_CASES` to search further.
#[test]
fn both_programs_agree_with_a_naive_reference_on_verdicts_counters_and_events() {
    in_a_namespace(|| {
        let rigs = RefCell::new([false, true].map(|filter_other| Rig::new(filter_other, u32::MAX)));
        let seen = RefCell::new(BTreeSet::new());
        let (source_port, spared) = (Cell::new(0u16), Cell::new(0));
        let mut config = Config { failure_persistence: None, ..Config::default() };
        if config.rng_seed == RngSeed::Random {
            config.rng_seed = RngSeed::Fixed(2);
        }
        let cases = (sources(), prop::collection::vec(packet(), 1..150), any::<bool>());
        let checked = TestRunner::new(config).run(&cases, |(sources, packets, filter_other)| {
            let rig = &mut rigs.borrow_mut()[usize::from(filter_other)];
            let compiled = Compiled::new(&rig.install(&sources).into(), filter_other).unwrap();
            let mut counters = rig.counters();
            for (packet, cidr, place, asked_for) in packets {
                // A port of its own keeps each packet apart from the flows of earlier ones.
                source_port.update(|port| port.wrapping_add(1));
                let packet = Described {
                    source: near(cidr.get(&sources).0, place),
                    source_port: source_port.get(),
                    ..packet
                };
                let is_reply = asked_for && [TCP, UDP, SCTP].contains(&packet.protocol);
                if is_reply {
                    rig.send(&packet.reversed());
                }
                let (frame, (enforced, audited)) =
                    (packet.frame(), reference::judge(&sources, &packet, is_reply, filter_other));
                spared.update(|count| {
                    count
                        + usize::from(
                            reference::judge(&sources, &packet, false, filter_other) != (enforced, audited),
                        )
                });
                let drops = enforced.is_some_and(Decider::drops);
                let logged = audited.or(enforced.filter(|_| drops)).map(|by| match by {
                    Decider::Rule(rule) => (rule.policy.clone(), Some(rule.order), None),
                    Decider::Defect(defect) => (None, None, Some(defect.to_owned())),
                });
                seen.borrow_mut().insert((
                    drops,
                    audited.is_some(),
                    enforced.is_some(),
                    logged.clone().and_then(|by| by.2),
                ));

                for hook in [Hook::Xdp, Hook::Tcx] {
                    let (dropped, event) = rig.judge(hook, &frame);
                    prop_assert_eq!(dropped, drops, "{:?} on {:?}", hook, packet);
                    prop_assert_eq!(
                        event.as_ref().is_some_and(|event| event.action == Fate::Audit),
                        audited.is_some()
                    );
                    prop_assert_eq!(
                        &event.map(|event| (event.policy, event.order, event.reason)),
                        &logged,
                        "{:?}",
                        packet
                    );
                    for decider in [enforced, audited] {
                        if let Some(Decider::Rule(rule)) = decider {
                            let counter = counters.get_mut(rule).unwrap();
                            *counter = Counter {
                                packets: counter.packets + 1,
                                bytes: counter.bytes + frame.len() as u64,
                            };
                        }
                    }
                }
                let ordinary = packet.fragment != Fragment::Later
                    && !packet.cut_short
                    && packet.vlan_tags + packet.extras < 3;
                if let Some(traffic) = traffic(&packet).filter(|_| ordinary) {
                    let explained = compiled
                        .explain("eth0", Packet { is_reply, ..Packet::arriving(packet.source, traffic) });
                    prop_assert_eq!(
                        [explained.rule, explained.audited]
                            .map(|rule| rule.and_then(AnyRule::merged).map(Decider::Rule)),
                        [enforced, audited]
                    );
                }
            }
            prop_assert_eq!(rig.counters(), counters);
            Ok(())
        });
        checked.unwrap();
        assert!(spared.get() > 50, "only {} packets were spared as replies", spared.get());
        // Passed, allowed and denied; audited over the first two; three defects, both dropped and audited.
        assert_eq!(seen.borrow().len(), 11, "the cases missed a kind of outcome: {:?}", seen.borrow());
    });
}

const WEB: Match = Match::Ports(Transport::Tcp, PortRange { first: 80, last: 80 });

fn tcp(source: &str, port: u16) -> Described {
    Described::plain(source.parse().unwrap(), TCP, port)
}

#[test]
fn malformed_frames_are_dropped_and_counted_by_reason_only_where_a_rule_denies() {
    let changed = |source, at: usize, bytes: &[u8]| {
        let mut frame = tcp(source, 81).frame();
        frame[at..at + bytes.len()].copy_from_slice(bytes);
        frame
    };
    let tagged = Described { vlan_tags: 1, ..tcp("10.0.0.1", 81) }.frame();
    let cases = [
        ("ARP", changed("10.0.0.1", 12, &[0x08, 0x06]), None),
        ("merged segments, with no length", changed("10.0.0.1", 16, &[0, 0]), None),
        ("a jumbogram", changed("fd00::1", 18, &[0, 0]), None),
        ("cut inside a tag", tagged[..17].to_vec(), Some("short_frame")),
        ("cut inside the IP header", tagged[..37].to_vec(), Some("short_frame")),
        ("a header length of 16", changed("10.0.0.1", 14, &[0x44]), Some("bad_ip_header")),
        ("IPv4 of version 6", changed("10.0.0.1", 14, &[0x65]), Some("bad_ip_header")),
        ("IPv6 of version 4", changed("fd00::1", 14, &[0x40]), Some("bad_ip_header")),
        ("a cut extension header", changed("fd00::1", 18, &[0, 7, 60]), Some("extension_headers")),
        ("cut inside the TCP header", tagged[..tagged.len() - 1].to_vec(), Some("short_transport_header")),
    ];
    in_a_namespace(|| {
        let mut rig = Rig::new(false, u32::MAX);
        for (rules, denies) in [(&[WEB][..], true), (&[], false)] {
            rig.install(&deny("0.0.0.0/0", rules));
            for ((what, frame, reason), hook) in
                cases.iter().flat_map(|case| [(case, Hook::Xdp), (case, Hook::Tcx)])
            {
                let (dropped, event) = rig.judge(hook, frame);
                let reason = reason.filter(|_| denies).map(String::from);
                assert_eq!(
                    (dropped, event.and_then(|event| event.reason)),
                    (reason.is_some(), reason),
                    "{what} in {hook:?}"
                );
            }
        }
        let totals = Snapshot::read(&rig.pins).unwrap().totals;
        assert_eq!(
            (totals.defective.map(|counter| counter.packets), totals.denied.packets),
            ([4, 0, 6, 2, 2], 0)
        );
    });
}

#[test]
fn a_later_fragment_of_unknown_protocol_is_dropped_only_if_nothing_is_allowed_first() {
    let hidden =
        Described { fragment: Fragment::Later, ..Described::plain("fd00::1".parse().unwrap(), 60, 0) };
    in_a_namespace(|| {
        let mut rig = Rig::new(false, 0);
        let mut sources = deny("::/0", &[WEB, Match::Any]);
        rig.install(&sources);
        assert_eq!(rig.judge(Hook::Xdp, &hidden.frame()), (true, None), "and a rate of zero sends no event");
        sources[0].1.enforced[0].action = Action::Allow;
        rig.install(&sources);
        assert_eq!(rig.judge(Hook::Xdp, &hidden.frame()), (false, None));
    });
}

#[test]
fn headers_are_found_wherever_the_first_buffer_ends() {
    in_a_namespace(|| {
        let mut rig = Rig::new(false, 0);
        rig.install(&deny("::/0", &[WEB]));
        for (source, port) in [("10.0.0.1", 80), ("10.0.0.1", 81), ("fd00::1", 80), ("fd00::1", 81)] {
            let frame = Described { vlan_tags: 1, extras: 3, ..tcp(source, port) }.frame();
            // The place of `data_end` in each hook's context.
            for (hook, data_end) in [(Hook::Xdp, 1), (Hook::Tcx, 20)] {
                for end in 14..frame.len() as u32 {
                    let context = [vec![0; data_end], vec![end]].concat();
                    match rig.try_drops(hook, &frame, &context) {
                        Ok(dropped) => assert_eq!(dropped, port == 80, "{hook:?}, {source}, split at {end}"),
                        Err(error) => {
                            return skip(&format!("this kernel cannot split a test frame: {error}"));
                        }
                    }
                }
            }
        }
    });
}

#[test]
fn every_drop_is_an_event_or_a_counted_loss() {
    const DROPS: u64 = 10_000;
    let mut frame = Described { extras: 2, ..tcp("fd00::1", 80) }.frame();
    frame.resize(1500, 0);
    for (rate, limited) in [(10, true), (u32::MAX, false)] {
        in_a_namespace(|| {
            let mut rig = Rig::new(false, rate);
            rig.install(&deny("fd00::/8", &[WEB]));
            let (program, began) = (rig.filter(Hook::Xdp), Instant::now());
            bpf::test_run(program, &frame, &[], DROPS as u32).unwrap();
            let most = f64::from(rate) * (1.2 + began.elapsed().as_secs_f64());

            let events: Vec<_> = std::iter::from_fn(|| rig.datapath.next_event()).collect();
            let totals = Snapshot::read(&rig.pins).unwrap().totals;
            assert_eq!(totals.denied, Counter { packets: DROPS, bytes: DROPS * 1500 });
            assert_eq!(events.len() as u64 + totals.events_limited + totals.events_overflowed, DROPS);
            assert_eq!((totals.events_limited > 0, totals.events_overflowed > 0), (limited, !limited));
            assert!((10..=most as usize).contains(&events.len()), "{} events", events.len());
            while rig.judge(Hook::Xdp, &frame).1.is_none() {
                assert!(began.elapsed().as_secs() < 60, "events never resumed");
                std::thread::yield_now();
            }
            let DropEvent { length, source, destination, header, .. } = events[0];
            assert_eq!(
                (length, source, destination),
                (1500, "fd00::1".parse().ok(), "2001:db8::1".parse().ok())
            );
            assert_eq!(
                header,
                Some(TransportHeader::Ports { source_port: SOURCE_PORT, destination_port: 80 })
            );
        });
    }
}

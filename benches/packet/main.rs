//! The firewall's cost per packet, beside an empty XDP program, through `BPF_PROG_TEST_RUN`, and the cost of
//! [large policies](ordered).
//!
//! It prints a table on stderr, and on stdout the JSON `{"<id>": {"ratio": ...}}` with the raw figures.
//! Name ids to run only those. It needs root. Without `--bench`, as under `cargo test`, it only checks
//! that each case gets the verdict it is meant to.
#![allow(clippy::unwrap_used, reason = "a failed step should end the benchmark")]

#[path = "../../tests/e2e/agent/bpf.rs"]
mod bpf;
#[path = "../../tests/e2e/agent/frames.rs"]
mod frames;
#[path = "../../tests/e2e/support/netns.rs"]
mod netns;
mod ordered;

use std::{
    hash::{DefaultHasher, Hash, Hasher},
    net::IpAddr,
    os::fd::{AsFd, BorrowedFd},
};

use ipnet::IpNet;
use kubecast::firewall::{
    api::Hook,
    compile::{Bound, Compiled},
    kernel::{Flows, Pins, Program, Programs, sys},
    model::{Action, InterfaceRules, Match, NodeRules, PortRange, Rule, RuleSet, SourceGroup, Transport},
};
use kubecast_ebpf::{flow_table::FlowTable, table::Tracking};
use serde_json::{Value, json};

use crate::frames::{Described, TCP};

const RULES: u16 = 99;
const ROUNDS: usize = 15;
/// The agent's default.
const EVENT_RATE: u32 = 100;
/// The agent's default.
const FLOWS: u32 = 1 << 17;
const PINS: &str = "/sys/fs/bpf";
const XDP: Program = Program::Xdp { ifindex: bpf::TEST_IFINDEX };

/// The sources of a table, as a function from an index to a CIDR.
type Layout = (&'static str, fn(u32) -> IpNet);

const IPV4_NETWORKS: Layout = ("IPv4 /24s", |index| cidr(noise(index, 0).to_be_bytes(), 24));
const IPV4_HOSTS: Layout = ("IPv4 /32s", |index| cidr(noise(index, 0).to_be_bytes(), 32));
const IPV6_NETWORKS: Layout =
    ("IPv6 /64s", |index| cidr(ipv6(0x2000_0000 | noise(index, 0) >> 3, noise(index, 1), 0), 64));
/// Two dense clusters far apart, which leave the directory useless and the search at its longest.
const IPV6_CLUSTERS: Layout =
    ("IPv6 /128s in two /64s", |index| cidr(ipv6(0x2001_0db8 << (index % 2), 0, index), 128));

/// A hook's program for incoming packets, and its verdicts.
#[derive(Clone, Copy)]
struct Way {
    program: Program,
    pass: i32,
    drop: i32,
}

const ON_XDP: Way = Way { program: XDP, pass: bpf::XDP_PASS, drop: bpf::XDP_DROP };
const ON_TC: Way = Way { program: Program::Ingress, pass: bpf::TCX_NEXT, drop: bpf::TCX_DROP };
const OUTGOING: Way = Way { program: Program::Egress, ..ON_TC };

type Cases = fn(&mut Programs, Way, u32, Layout, u32) -> [Value; 3];

/// Each row's id, hook, number of CIDRs, layouts and cases. Its ratio is that of its slowest case.
const ROWS: [(&str, Way, u32, &[Layout], Cases); 6] = [
    ("packet", ON_XDP, 1_000, &[IPV4_NETWORKS], stateless),
    ("packet-large", ON_XDP, 50_000, &[IPV4_HOSTS, IPV6_NETWORKS], stateless),
    ("packet-clustered", ON_XDP, 50_000, &[IPV6_CLUSTERS], stateless),
    ("packet-replies", ON_XDP, 1_000, &[IPV4_NETWORKS, IPV6_NETWORKS], with_replies),
    ("packet-tc", ON_TC, 1_000, &[IPV4_NETWORKS], stateless),
    ("packet-tc-replies", ON_TC, 1_000, &[IPV4_NETWORKS, IPV6_NETWORKS], with_replies),
];

fn noise(index: u32, stream: u8) -> u32 {
    let mut hasher = DefaultHasher::new();
    (index, stream).hash(&mut hasher);
    hasher.finish() as u32
}

fn ipv6(first: u32, second: u32, last: u32) -> [u8; 16] {
    (u128::from(first) << 96 | u128::from(second) << 64 | u128::from(last)).to_be_bytes()
}

fn cidr(address: impl Into<IpAddr>, length: u8) -> IpNet {
    IpNet::new(address.into(), length).unwrap().trunc()
}

fn port(order: u16) -> u16 {
    1000 + 10 * order
}

/// Every rule denies, since a drop costs more than a pass: it is counted and offered as an event.
fn rules(cidrs: Vec<IpNet>, allow_replies: bool) -> NodeRules {
    let rule = |order: u16| Rule {
        order: order.into(),
        matcher: Match::Ports(Transport::Tcp, PortRange { first: port(order), last: port(order) + 4 }),
        action: Action::Deny,
        policy: Some("bench".into()),
        audit: false,
        allow_replies,
    };
    let rules = RuleSet { enforced: (1..=RULES).map(rule).collect(), ..RuleSet::default() };
    NodeRules { interfaces: [("eth0".into(), InterfaceRules::new([SourceGroup { cidrs, rules }]))].into() }
}

/// Nanoseconds per packet, by the kernel's clock.
fn time(program: BorrowedFd<'_>, frame: &[u8], verdict: i32, repeat: u32) -> f64 {
    let (result, nanoseconds) = bpf::test_run(program, frame, &[], repeat).unwrap();
    assert_eq!(result, verdict);
    nanoseconds.into()
}

fn median(mut values: Vec<f64>) -> (f64, [f64; 2]) {
    values.sort_by(f64::total_cmp);
    (values[values.len() / 2], [values[0], values[values.len() - 1]])
}

fn install(programs: &mut Programs, count: u32, (_, nth): Layout, allow_replies: bool) {
    let bound = Bound {
        ifindex: bpf::TEST_IFINDEX,
        interface: "eth0".into(),
        tracking: Tracking::Flows,
        ..Bound::default()
    };
    let compiled = Compiled::new(&rules((0..count).map(nth).collect(), allow_replies).into(), false).unwrap();
    programs.swap_table(&compiled.bind(&[bound], EVENT_RATE, sys::jiffy(), 0).unwrap()).unwrap();
}

/// The sources of each round, spread over the table.
fn sources(count: u32, (_, nth): Layout) -> impl Iterator<Item = IpAddr> {
    (0..ROUNDS as u32).map(move |round| nth(count / ROUNDS as u32 * round).addr())
}

/// Times one frame a round, each just after the empty program.
fn case(
    name: &str,
    programs: &mut Programs,
    way: Way,
    frames: impl Iterator<Item = Vec<u8>>,
    verdict: i32,
    repeat: u32,
) -> Value {
    let (ours, nothing) = (programs.get(way.program).unwrap(), way.pass);
    let empty = bpf::constant_program(if way.program == XDP { Hook::Xdp } else { Hook::Tcx }, nothing);
    let round =
        |frame: Vec<u8>| (time(empty.as_fd(), &frame, nothing, repeat), time(ours, &frame, verdict, repeat));
    let (empty, ours): (Vec<_>, Vec<_>) = frames.map(round).unzip();
    let (ratio, _) = median(ours.iter().zip(&empty).map(|(ours, empty)| ours / empty).collect());
    let ((empty, empty_range), (ours, range)) = (median(empty), median(ours));
    eprintln!("{name:<44} {ours:>4} ns {range:>5?}  empty {empty:>3} ns  {ratio:.2} x");
    json!({"case": name, "ratio": ratio, "ns": ours, "nsRange": range, "emptyNs": empty, "emptyNsRange": empty_range})
}

fn slowest(cases: &[Value]) -> Value {
    json!({"ratio": cases.iter().filter_map(|case| case["ratio"].as_f64()).fold(0.0, f64::max), "cases": cases})
}

fn stateless(programs: &mut Programs, way: Way, count: u32, layout: Layout, repeat: u32) -> [Value; 3] {
    install(programs, count, layout, false);
    let cases = [
        ("first rule", port(1), way.drop),
        ("last rule", port(RULES), way.drop),
        ("miss", port(50) + 7, way.pass),
    ];
    cases.map(|(name, port, verdict)| {
        let frames = sources(count, layout).map(|source| Described::plain(source, TCP, port).frame());
        case(&format!("{count} {}, {name}", layout.0), programs, way, frames, verdict, repeat)
    })
}

/// The same rules with `allowReplies`, and a flow table of the default size that is three quarters full.
fn with_replies(programs: &mut Programs, way: Way, count: u32, layout: Layout, repeat: u32) -> [Value; 3] {
    install(programs, count, layout, true);
    let flows = Flows::provide(&Pins::new(PINS), programs, FlowTable::Enforced).unwrap();
    flows.entries().for_each(|(entry, _)| entry.set(Default::default()));
    let packet =
        |source, source_port| Described { source_port, ..Described::plain(source, TCP, port(RULES)) };
    for source in sources(count, layout) {
        for source_port in 2..=(FLOWS as usize * 3 / 4 / ROUNDS) as u16 {
            time(
                programs.get(Program::Egress).unwrap(),
                &packet(source, source_port).reversed(),
                bpf::TCX_NEXT,
                1,
            );
        }
    }
    // The flows that are timed come last, so that no full bucket evicts them.
    for source in sources(count, layout) {
        time(programs.get(Program::Egress).unwrap(), &packet(source, 1).reversed(), bpf::TCX_NEXT, 1);
    }
    let cases: [(_, _, &dyn Fn(IpAddr) -> Vec<u8>, _); 3] = [
        ("a reply", way, &|source| packet(source, 1).frame(), way.pass),
        ("no reply", way, &|source| packet(source, 0).frame(), way.drop),
        ("outgoing", OUTGOING, &|source| packet(source, 1).reversed(), bpf::TCX_NEXT),
    ];
    cases.map(|(name, way, frame, verdict)| {
        let frames = sources(count, layout).map(frame);
        case(&format!("{count} {}, {name}", layout.0), programs, way, frames, verdict, repeat)
    })
}

fn main() {
    let (flags, ids): (Vec<_>, Vec<_>) =
        std::env::args().skip(1).partition(|argument| argument.starts_with('-'));
    if flags == [ordered::CHILD] {
        return ordered::compile_input();
    }
    let is_wanted = |id: &str| ids.is_empty() || ids.iter().any(|wanted| wanted == id);
    let repeat = if flags.iter().any(|flag| flag == "--bench") { 1_000_000 } else { 1 };
    let Some(namespace) = netns::Netns::new() else { return };
    let results = namespace.run(|| {
        std::fs::create_dir("/sys/fs/bpf/maps").unwrap();
        let mut programs = Programs::new(Some(&Pins::new(PINS)), FLOWS).unwrap();
        let mut results = serde_json::Map::new();
        for (id, way, count, layouts, measure) in ROWS.into_iter().filter(|row| is_wanted(row.0)) {
            let cases: Vec<_> = layouts
                .iter()
                .flat_map(|layout| measure(&mut programs, way, count, *layout, repeat))
                .collect();
            results.insert(id.into(), slowest(&cases));
        }
        for (id, measure) in ordered::ROWS.into_iter().filter(|row| is_wanted(row.0)) {
            results.insert(id.into(), measure(&mut programs, repeat));
        }
        results
    });
    println!("{}", Value::Object(results));
}

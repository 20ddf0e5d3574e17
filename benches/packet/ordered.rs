//! NodeFirewallPolicies at a large cluster's size: what they take to compile, and what they cost a packet.

#[path = "../../src/firewall/fixtures/large.rs"]
mod large;
#[path = "../../tests/e2e/datapath/objects.rs"]
mod objects;

use std::{
    io::Write,
    net::IpAddr,
    process::{Command, Stdio},
    time::Instant,
};

use kubecast::firewall::{
    compile::{Bound, Compiled},
    kernel::{Flows, Pins, Programs, sys},
    model::parse_network,
};
use kubecast_ebpf::{flow_table::FlowTable, table::Tracking};
use serde_json::{Value, json};

use self::large::INTERFACES;
use crate::{
    EVENT_RATE, ON_TC, OUTGOING, PINS, ROUNDS, Way, XDP, bpf, case,
    frames::{Described, TCP},
    median, slowest, time,
};

/// The argument that makes this program [`compile_input`].
pub const CHILD: &str = "--compile-input";

type Row = fn(&mut Programs, u32) -> Value;

pub const ROWS: [(&str, Row); 6] = [
    ("ordered-compile", |_, repeat| compiling(&large_case(), "seconds", 1.0, repeat)),
    ("ordered-memory", |_, repeat| compiling(&large_case(), "peakMiB", 100.0, repeat)),
    ("ordered-refusal", refusing),
    ("ordered-packet", packets),
    ("packet-destination", |programs, repeat| by_destination(programs, "ingress", ON_TC, repeat)),
    ("packet-egress", |programs, repeat| by_destination(programs, "egress", OUTGOING, repeat)),
];

fn large_case() -> Vec<Value> {
    large::sets().chain(large::policies()).collect()
}

/// The same with two teams, and 300 entries in each block list: about 1,000 CIDRs and 40 rules.
fn small_case() -> Vec<Value> {
    let shorten = |mut set: Value| {
        set["spec"]["networks"].as_array_mut().unwrap().truncate(300);
        set
    };
    large::sets().take(5).map(shorten).chain(large::policies().take(4)).collect()
}

/// Reads one object from each line, and compiles them.
pub fn compile_input() {
    let start = Instant::now();
    let tiers = objects::tiers(std::io::stdin().lines().map(Result::unwrap), &INTERFACES);
    let read = start.elapsed();
    let table = Compiled::new(&tiers, false).map(|compiled| compiled.size());
    let seconds = start.elapsed().as_secs_f64();
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let peak: f64 =
        status.split_once("VmHWM:").unwrap().1.split_whitespace().next().unwrap().parse().unwrap();
    println!(
        "{}",
        json!({"seconds": seconds, "readSeconds": read.as_secs_f64(), "peakMiB": peak / 1024.0, "tableBytes": table.ok()})
    );
}

/// Each round is a process of its own, so that its peak memory is that of reading and compiling.
fn rounds(objects: &[Value], repeat: u32) -> Vec<Value> {
    let input: String = objects.iter().map(|object| format!("{object}\n")).collect();
    let round = |_| {
        let mut command = Command::new(std::env::current_exe().unwrap());
        let mut child = command.arg(CHILD).stdin(Stdio::piped()).stdout(Stdio::piped()).spawn().unwrap();
        child.stdin.take().unwrap().write_all(input.as_bytes()).unwrap();
        serde_json::from_slice(&child.wait_with_output().unwrap().stdout).unwrap()
    };
    (0..repeat.min(5)).map(round).collect()
}

fn summary(name: &str, rounds: &[Value], figure: &str, unit: f64) -> Value {
    let (middle, range) = median(rounds.iter().map(|round| round[figure].as_f64().unwrap()).collect());
    eprintln!("{name:<44} {middle:.2} {figure} {range:.2?}");
    json!({"ratio": middle / unit, "rounds": rounds})
}

fn compiling(objects: &[Value], figure: &str, unit: f64, repeat: u32) -> Value {
    let rounds = rounds(objects, repeat);
    assert!(rounds.iter().all(|round| round["tableBytes"].is_u64()), "it does not fit");
    summary("the large case, read and compiled", &rounds, figure, unit)
}

/// The large case, and a policy whose 1,000 destinations multiply with all its sources.
fn refusing(_: &mut Programs, repeat: u32) -> Value {
    let rule = |i: u32| {
        let to = [json!({"networks": [format!("198.18.{}.{}", i / 250, i % 250)]})];
        json!({"action": "Accept", "to": to, "protocols": [{"tcp": {"destinationPort": {"number": 40_000 + 2 * i}}}]})
    };
    let mut policy = large::policies().next().unwrap();
    policy["metadata"]["name"] = "destinations".into();
    policy["spec"] = json!({"subject": {"nodes": {}}, "ingress": Vec::from_iter((0..1000).map(rule))});
    let rounds = rounds(&[large_case(), vec![policy]].concat(), repeat);
    assert!(rounds.iter().all(|round| round["tableBytes"].is_null()), "it fits");
    summary("an overflow, read and refused", &rounds, "seconds", 1.0)
}

/// The same packets under both cases' tables in turn.
fn packets(programs: &mut Programs, repeat: u32) -> Value {
    Flows::provide(&Pins::new(PINS), programs, FlowTable::Enforced).unwrap();
    let small = small_case();
    let tables = [&small, &large_case()].map(|objects| table(objects));
    let member = |set: usize, round: usize| {
        parse_network(small[set]["spec"]["networks"][round].as_str().unwrap()).unwrap().addr()
    };
    let (stranger, web) = (|round| IpAddr::from([9, 0, 0, round as u8]), large::first_port(0));
    let cases: [(_, &dyn Fn(usize) -> IpAddr, _, _); 6] = [
        ("a blocked IPv4 host", &|round| member(0, round), web, bpf::XDP_DROP),
        ("a blocked IPv6 network", &|round| member(2, round), web, bpf::XDP_DROP),
        ("a client, to its own port", &|round| member(3, round), web + 2, bpf::XDP_PASS),
        ("a client, to an open port", &|round| member(3, round), web, bpf::XDP_PASS),
        ("a stranger, to an open port", &stranger, web, bpf::XDP_PASS),
        ("a stranger, to a closed port", &stranger, web + 2, bpf::XDP_DROP),
    ];
    let cases = cases.map(|(name, source, port, verdict)| {
        let round = |round| {
            let frame = Described::plain(source(round), TCP, port).frame();
            <(f64, f64)>::from(tables.each_ref().map(|table| {
                programs.swap_table(table).unwrap();
                time(programs.get(XDP).unwrap(), &frame, verdict, repeat)
            }))
        };
        let (small, large): (Vec<_>, Vec<_>) = (0..ROUNDS.min(repeat as usize)).map(round).unzip();
        let (ratio, _) = median(large.iter().zip(&small).map(|(large, small)| large / small).collect());
        let ((small, small_range), (large, range)) = (median(small), median(large));
        eprintln!("{name:<44} {large:>4} ns {range:>5?}  small {small:>3} ns  {ratio:.2} x");
        json!({"case": name, "ratio": ratio, "ns": large, "nsRange": range, "smallNs": small, "smallNsRange": small_range})
    });
    slowest(&cases)
}

/// One policy of 99 rules, each for 1,000 other networks, a destination and a port, with replies on.
fn by_destination(programs: &mut Programs, direction: &str, way: Way, repeat: u32) -> Value {
    let (remote, local) = (IpAddr::from([11, 0, 2, 1]), IpAddr::from([192, 0, 2, 1]));
    let networks = Vec::from_iter((0..1000).map(|i| format!("11.{}.{}.0/24", i / 100, i % 100 * 2)));
    let rule = |order: u16| {
        let mut rule = json!({"action": "Deny", "protocols": [{"tcp": {"destinationPort": {"number": 1000 + 10 * order}}}]});
        let others = json!([{"addressSet": "others"}]);
        if direction == "egress" {
            rule["to"] = others;
        } else {
            (rule["from"], rule["to"]) =
                (others, json!([{"networks": [local, format!("198.18.0.{order}")]}]));
        }
        rule
    };
    let objects = [
        large::object("AddressSet", "others", json!({"networks": networks})),
        large::object(
            "NodeFirewallPolicy",
            "bench",
            json!({"subject": {"nodes": {}}, direction: Vec::from_iter((1..100).map(rule))}),
        ),
    ];
    for table in [FlowTable::Enforced, FlowTable::Inbound] {
        Flows::provide(&Pins::new(PINS), programs, table).unwrap();
    }
    programs.swap_table(&table(&objects)).unwrap();
    let cases = [("last rule", 1990, way.drop), ("miss", 1507, way.pass)].map(|(name, port, verdict)| {
        let frame = if direction == "egress" {
            Described { source_port: port, ..Described::plain(remote, TCP, 40_000) }.reversed()
        } else {
            Described::plain(remote, TCP, port).frame()
        };
        case(
            &format!("{direction}, {name}"),
            programs,
            way,
            std::iter::repeat_n(frame, ROUNDS),
            verdict,
            repeat,
        )
    });
    slowest(&cases)
}

fn table(objects: &[Value]) -> Vec<u8> {
    let eth0 = Bound {
        ifindex: bpf::TEST_IFINDEX,
        interface: "eth0".into(),
        tracking: Tracking::Flows,
        ..Bound::default()
    };
    let compiled = Compiled::new(&objects::tiers(objects, &INTERFACES), false).unwrap();
    compiled.bind(&[eth0], EVENT_RATE, sys::jiffy(), 0).unwrap()
}

//! The programs, and the path of a frame through them.
//!
//! Each program is one function. In a program with calls, older verifiers take every value for significant, and
//! Linux 5.10 cannot pass the table to a function that is verified by itself.
#![allow(unsafe_code, reason = "this module is the kernel boundary")]

mod flows;
mod frames;
mod headers;
mod hooks;
mod limits;
mod reports;

use aya_ebpf::bindings::xdp_action;
use aya_ebpf::btf_maps::{Array, ArrayOfMaps};
use aya_ebpf::macros::{btf_map, classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};

use self::frames::{AllBuffers, FirstBuffer};
use self::headers::Headers;
use self::hooks::{Hook, Tc, Xdp};
use crate::flow::Flow;
use crate::flow_table::FlowTable;
use crate::packet::Service;
use crate::table::{Binding, Direction, Entry, Judgement, Role, Rules, SIZE, Table};
use crate::verifier::opaque;
use crate::{fast_path, upkeep};

/// TCX and clsact agree on both values.
const TC_NEXT: i32 = -1;
const TC_DROP: i32 = 2;

#[repr(C)]
struct Bytes([u8; SIZE]);

/// One slot, which a packet reads once, so that it never sees a mix of two generations.
#[btf_map(name = "table")]
static TABLE: ArrayOfMaps<Array<Bytes, 1>, 1> = ArrayOfMaps::new();

#[classifier]
#[inline(always)]
fn kubecast_tc(context: TcContext) -> i32 {
    if drops(Tc(context.skb.skb)).unwrap_or(false) { TC_DROP } else { TC_NEXT }
}

#[classifier]
#[inline(always)]
fn kubecast_egress(context: TcContext) -> i32 {
    if drops_outgoing(Tc(context.skb.skb)).unwrap_or(false) { TC_DROP } else { TC_NEXT }
}

#[xdp(frags)]
#[inline(always)]
fn kubecast_xdp(context: XdpContext) -> u32 {
    if drops(Xdp::<true>(context.ctx)).unwrap_or(false) { xdp_action::XDP_DROP } else { xdp_action::XDP_PASS }
}

#[xdp]
#[inline(always)]
fn kubecast_xdp_sb(context: XdpContext) -> u32 {
    if drops(Xdp::<false>(context.ctx)).unwrap_or(false) {
        xdp_action::XDP_DROP
    } else {
        xdp_action::XDP_PASS
    }
}

#[inline(always)]
fn table() -> Option<Table<'static>> {
    Some(Table(&TABLE.get(0)?.get(0)?.0))
}

/// `None` is an incoming frame on a device with no rules.
#[inline(always)]
fn drops<H: Hook>(hook: H) -> Option<bool> {
    let table = table()?;
    let binding = table.binding(hook.interface()).filter(|binding| hook.claim(binding))?;
    if opaque(filter(hook, table, binding, Direction::Ingress)?) {
        return Some(true);
    }
    flows::record(hook, table, binding, Direction::Ingress);
    Some(false)
}

#[inline(always)]
fn drops_outgoing(hook: Tc) -> Option<bool> {
    let table = table()?;
    let binding = table.binding(hook.ifindex())?;
    let is_judged = opaque(binding.role) != Role::StandIn as u8;
    if opaque(is_judged && filter(hook, table, binding, Direction::Egress) == Some(true)) {
        return Some(true);
    }
    // What is forwarded back to where it came from is still inbound traffic.
    if !opaque(hook.is_hairpin(binding)) {
        flows::record(hook, table, binding, Direction::Egress);
    }
    Some(false)
}

/// Judges, counts and reports a frame, and says whether it is dropped. `None` if the rules say nothing about it.
#[inline(always)]
fn filter<H: Hook>(hook: H, table: Table<'_>, binding: &Binding, direction: Direction) -> Option<bool> {
    let way = (table.entry(binding, direction)?, direction);
    let (judgement, headers, length) = match judge_on_fast_path(hook, table, binding, way) {
        Some(judged) => judged,
        None => judge_on_slow_path(hook, table, binding, way)?,
    };
    let judgement = limits::apply(hook, table, binding, judgement.opaque(), headers).opaque();
    reports::report(hook, table, binding, direction, judgement, headers, length);
    Some(judgement.opaque().drops())
}

/// Makes no call. `None` if the frame needs the slow path.
#[inline(always)]
fn judge_on_fast_path<H: Hook>(
    hook: H,
    table: Table<'_>,
    binding: &Binding,
    (entry, direction): (&Entry, Direction),
) -> Option<(Judgement, Headers, u32)> {
    let frame = FirstBuffer(hook);
    let packet = fast_path::parse(&frame, binding.framing())?.opaque();
    if upkeep::may_be_dhcp(opaque(packet.service), direction) {
        return None;
    }
    let is_reply = |home| {
        let (flow, signal) = Flow::of_segment(&frame, &packet)?;
        Some(flows::admits(table, binding, home, &flow.reversed(), signal))
    };
    let length = || hook.cheap_length();
    let rules = table.rules(entry, direction, packet.source, || packet.destination(&frame));
    Some((judge(rules, direction, packet.service, length, is_reply)?, Headers::of(&packet), length()))
}

/// `None` for a frame that is not IP.
#[inline(always)]
fn judge_on_slow_path<H: Hook>(
    hook: H,
    table: Table<'_>,
    binding: &Binding,
    (entry, direction): (&Entry, Direction),
) -> Option<(Judgement, Headers, u32)> {
    let frame = AllBuffers::new(hook, binding);
    let packet = frame.parse()?;
    // Only ordered policies tell upkeep from other traffic.
    let upkeep =
        (opaque(entry.column) != 0).then(|| upkeep::classify(&frame, &packet.opaque(), direction)).flatten();
    // A pod must not get out by picking the ports of DHCP.
    let upkeep = upkeep.filter(|_| {
        direction == Direction::Ingress
            || !(upkeep::may_be_dhcp(packet.service, direction) && hook.is_forwarded())
    });
    let service = opaque(upkeep.unwrap_or(packet.service));
    let is_reply = |home| Some(flows::is_reply(&frame, table, binding, (entry, direction), &packet, home));
    let length = || hook.length();
    let rules = table.rules(entry, direction, packet.source, || packet.destination(&frame));
    Some((judge(rules, direction, service, length, is_reply)?, Headers::of(&packet), length()))
}

/// `None` if `is_reply` cannot tell.
#[inline(always)]
fn judge(
    rules: Rules<'_>,
    direction: Direction,
    service: Service,
    length: impl FnOnce() -> u32,
    is_reply: impl FnOnce(FlowTable) -> Option<bool>,
) -> Option<Judgement> {
    let first = rules.judge(service).opaque();
    let Some(home) = first.flow_table(direction) else { return Some(first) };
    if !is_reply(home)? {
        return Some(first);
    }
    let second = rules.judge_reply(service);
    if opaque(home) != FlowTable::Audited && !second.drops() {
        reports::count_reply(length());
    }
    Some(second)
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier refuses a program that can reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}

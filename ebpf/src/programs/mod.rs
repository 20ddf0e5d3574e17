//! The programs and their maps.
#![allow(unsafe_code, reason = "this module is the kernel boundary")]

mod flows;
mod hooks;

use aya_ebpf::bindings::{BPF_F_MMAPABLE, xdp_action};
use aya_ebpf::btf_maps::{Array, ArrayOfMaps, PerCpuArray, RingBuf};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_boot_ns};
use aya_ebpf::macros::{btf_map, classifier, xdp};
use aya_ebpf::programs::{TcContext, XdpContext};

use self::hooks::{AllBuffers, FirstBuffer, Hook};
use crate::packet::{Family, Frame, Framing, Packet, parse};
use crate::plain::parse_plain;
use crate::report::{Counter, EVENT_RING, Event, RULE_COUNTERS, Totals};
use crate::table::{Binding, Cause, Judgement, Outcome, SIZE, Table};

const TCX_NEXT: i32 = -1;
const TCX_DROP: i32 = 2;

/// How far ahead of the steady rate events may run, in nanoseconds.
const EVENT_BURST: u64 = 1_000_000_000;

#[repr(C)]
struct Bytes([u8; SIZE]);

/// One slot, which a packet reads once, so that it never sees a mix of two generations.
#[btf_map(name = "table")]
static TABLE: ArrayOfMaps<Array<Bytes, 1, { BPF_F_MMAPABLE as usize }>, 1> = ArrayOfMaps::new();

#[btf_map(name = "rule_counters")]
static RULES: PerCpuArray<Counter, RULE_COUNTERS> = PerCpuArray::new();

#[btf_map(name = "totals")]
static TOTALS: PerCpuArray<Totals, 1> = PerCpuArray::new();

#[btf_map(name = "events")]
static EVENTS: RingBuf<Event, EVENT_RING> = RingBuf::new();

/// The time until which the events sent so far have used up the allowed rate.
#[btf_map(name = "event_clock")]
static EVENT_CLOCK: Array<u64, 1> = Array::new();

#[xdp(frags)]
#[inline(always)]
fn kubecast_xdp(context: XdpContext) -> u32 {
    if drops(&context).unwrap_or(false) { xdp_action::XDP_DROP } else { xdp_action::XDP_PASS }
}

#[classifier]
#[inline(always)]
fn kubecast_tcx(context: TcContext) -> i32 {
    if drops(&context).unwrap_or(false) { TCX_DROP } else { TCX_NEXT }
}

#[classifier]
#[inline(always)]
fn kubecast_egress(context: TcContext) -> i32 {
    flows::record(&context);
    TCX_NEXT
}

#[inline(always)]
fn table() -> Option<Table<'static>> {
    Some(Table(&TABLE.get(0)?.get(0)?.0))
}

#[inline(always)]
fn read_packet<H: Hook>(hook: &H, binding: &Binding) -> Option<Packet> {
    let packet = parse(&FirstBuffer(hook), binding.framing())?;
    if !packet.service.is_defective() {
        return Some(packet);
    }
    // Its headers may only seem cut off because they go on in the next buffer.
    parse(&AllBuffers(hook), binding.framing())
}

/// Judges, counts and reports a frame. `None` is a frame about which the rules say nothing.
///
/// What is rare is in functions that parse the frame again, so that the common path has its few registers to itself.
#[inline(always)]
fn drops<H: Hook>(hook: &H) -> Option<bool> {
    let table = table()?;
    let binding = table.binding(hook.ifindex())?;
    let first = FirstBuffer(hook);
    let plain = if binding.framing() == Framing::Ethernet { parse_plain(&first) } else { None };
    let (judgement, length) = match plain.map(|(source, service)| table.judge(binding, source, service)) {
        // In XDP, asking for the length is a call, which costs as much as a search.
        Some(judgement) if judgement.flow_table().is_none() => (judgement, first.size() as u32),
        _ => {
            let mut judgement = Judgement::default();
            judge_closely(hook, table.0.first_chunk()?, binding, &mut judgement);
            (judgement, hook.length())
        }
    };
    let last_word = judgement.last_word()?;
    if let Some(totals) = totals() {
        if let Some(outcome) = judgement.enforced {
            count(totals, outcome, length);
        }
        if let Some(outcome) = judgement.audited {
            totals.audited.add(length);
            count_rule(outcome, length);
        }
        if last_word.drops() && event_is_due(table, totals) {
            totals.events_overflowed +=
                u64::from(!report(hook, binding, last_word, judgement.audited.is_some()));
        }
    }
    judgement.enforced.map(Outcome::drops)
}

/// For a frame that is not plain, or may be a reply.
#[inline(never)]
fn judge_closely<H: Hook>(hook: &H, table: &[u8; SIZE], binding: &Binding, judgement: &mut Judgement) {
    let (table, Some(packet)) = (Table(table), read_packet(hook, binding)) else { return };
    *judgement = table.judge(binding, packet.source, packet.service);
    if let Some(home) = judgement.flow_table()
        && flows::is_reply(hook, table, binding, &packet, home)
    {
        let was_dropped = judgement.enforced.is_some_and(Outcome::drops);
        *judgement = table.judge_reply(binding, packet.source, packet.service);
        if was_dropped
            && !judgement.enforced.is_some_and(Outcome::drops)
            && let Some(totals) = totals()
        {
            totals.replies.add(hook.length());
        }
    }
}

/// Sends an event, and says whether the ring had room.
#[inline(never)]
fn report<H: Hook>(hook: &H, binding: &Binding, outcome: Outcome, audited: bool) -> bool {
    parse(&AllBuffers(hook), binding.framing())
        .is_none_or(|packet| EVENTS.output(event(hook, &packet, outcome, audited), 0).is_ok())
}

#[inline(always)]
fn totals() -> Option<&'static mut Totals> {
    // SAFETY: the value is this CPU's own, the hooks run with bottom halves disabled, and no caller keeps it.
    unsafe { TOTALS.get_ptr_mut(0).map(|totals| &mut *totals) }
}

impl Counter {
    #[inline(always)]
    fn add(&mut self, length: u32) {
        self.packets += 1;
        self.bytes += u64::from(length);
    }
}

#[inline(always)]
fn count(totals: &mut Totals, outcome: Outcome, length: u32) {
    let total = match outcome.cause() {
        Cause::Rule(_) if outcome.drops() => Some(&mut totals.denied),
        Cause::Rule(_) => Some(&mut totals.allowed),
        Cause::Defect(index) => totals.defective.get_mut(index as usize),
    };
    if let Some(total) = total {
        total.add(length);
    }
    count_rule(outcome, length);
}

#[inline(always)]
fn count_rule(outcome: Outcome, length: u32) {
    if let Cause::Rule(slot) = outcome.cause()
        && let Some(counter) = RULES.get_ptr_mut(slot)
    {
        // SAFETY: the value is this CPU's own, and the hooks run with bottom halves disabled.
        unsafe { (*counter).add(length) };
    }
}

/// The rate limit, shared by all CPUs. Under a flood it is only read, so its cache line stays put. Two
/// CPUs that race may both send an event for the price of one, which is cheaper than an atomic.
#[inline(always)]
fn event_is_due(table: Table<'_>, totals: &mut Totals) -> bool {
    let (interval, jiffy) = table.header().map_or((0, 0), |header| (header.event_interval, header.jiffy));
    let Some(clock) = EVENT_CLOCK.get_ptr_mut(0).filter(|_| interval != 0) else {
        return false;
    };
    // SAFETY: the helper takes no arguments, and the pointer is to an aligned word in a map.
    let (now, used_until) = unsafe { (bpf_jiffies64() * u64::from(jiffy), clock.read_volatile()) };
    if used_until >= now + EVENT_BURST {
        totals.events_limited += 1;
        return false;
    }
    // SAFETY: as above.
    unsafe { clock.write_volatile(used_until.max(now) + u64::from(interval)) };
    true
}

#[inline(always)]
fn event<H: Hook>(hook: &H, packet: &Packet, outcome: Outcome, audited: bool) -> Event {
    let mut event = Event {
        // SAFETY: the helper takes no arguments.
        time: unsafe { bpf_ktime_get_boot_ns() },
        ifindex: hook.ifindex(),
        length: hook.length(),
        outcome: outcome.0.get(),
        transport: [0; 4],
        source: [0; 16],
        destination: [0; 16],
        ip_version: packet.source.family as u8,
        protocol: packet.protocol,
        has_transport: 0,
        audited: audited.into(),
        reserved: [0; 4],
    };
    let network = usize::from(packet.network);
    match packet.source.family {
        Family::V4 => {
            hook.copy(network + 12, &mut event.source[..4]);
            hook.copy(network + 16, &mut event.destination[..4]);
        }
        Family::V6 => {
            hook.copy(network + 8, &mut event.source);
            hook.copy(network + 24, &mut event.destination);
        }
        Family::Unknown => {}
    }
    if packet.service.has_transport_header() {
        event.has_transport = hook.copy(packet.transport.into(), &mut event.transport).into();
    }
    event
}

#[unsafe(link_section = "license")]
#[unsafe(no_mangle)]
static LICENSE: [u8; 13] = *b"Dual MIT/GPL\0";

/// Never linked in: the verifier refuses a program that can reach it.
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    loop {}
}

//! Counts verdicts, and sends drop events.

use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_boot_ns};
use aya_ebpf::macros::btf_map;

use super::frames::AllBuffers;
use super::headers::Headers;
use super::hooks::Hook;
use crate::packet::Frame;
use crate::report::{
    Attention, Counter, EVENT_RING, Event, Follower, MAX_FOLLOWERS, MAX_WATCHED, RULE_COUNTERS, Totals,
    WatchKey, WatchedDrops,
};
use crate::table::{Binding, Cause, Direction, Judgement, Outcome, Table};
use crate::verifier::opaque;

/// How far ahead of the steady rate events may run, in nanoseconds.
const EVENT_BURST: u64 = 1_000_000_000;

#[btf_map(name = "rule_counters")]
static RULES: PerCpuArray<Counter, RULE_COUNTERS> = PerCpuArray::new();

#[btf_map(name = "totals")]
static TOTALS: PerCpuArray<Totals, 1> = PerCpuArray::new();

#[btf_map(name = "events")]
static EVENTS: RingBuf<Event, EVENT_RING> = RingBuf::new();

/// The time until which the events sent so far have used up the allowed rate.
#[btf_map(name = "event_clock")]
static EVENT_CLOCK: Array<u64, 1> = Array::new();

#[btf_map(name = "watched")]
static WATCHED: HashMap<WatchKey, WatchedDrops, MAX_WATCHED> = HashMap::new();

#[btf_map(name = "followers")]
static FOLLOWERS: Array<Follower, MAX_FOLLOWERS> = Array::new();

#[btf_map(name = "attention")]
static ATTENTION: Array<Attention, 1> = Array::new();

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

/// Counts a packet that passed a Deny rule as a reply.
#[inline(always)]
pub fn count_reply(length: u32) {
    if let Some(totals) = totals() {
        totals.replies.add(length);
    }
}

/// Counts a frame, and sends an event if it was dropped or would have been.
#[inline(always)]
pub fn report<H: Hook>(
    hook: H,
    table: Table<'_>,
    binding: &Binding,
    direction: Direction,
    judgement: Judgement,
    headers: Headers,
    length: u32,
) {
    let Some(totals) = judgement.enforced.or(judgement.audited).and_then(|_| totals()) else { return };
    if let Some(outcome) = judgement.enforced {
        count(totals, outcome, length);
    }
    if let Some(outcome) = judgement.audited {
        if outcome.drops() {
            totals.audited.add(length);
        }
        count_rule(outcome, length);
    }
    if judgement.opaque().denial().is_none() {
        return;
    }
    let is_due = opaque(EVENT_CLOCK.get_ptr_mut(0).is_some_and(|clock| event_is_due(table, clock)));
    if !is_due && table.header().is_some_and(|header| header.event_interval != 0) {
        totals.events_limited += 1;
    }
    let attention = ATTENTION.get(0).copied().unwrap_or_default();
    if !opaque(is_due) && opaque(attention.watched | attention.followers) == 0 {
        return;
    }
    let event = Event {
        is_extra: (!opaque(is_due)).into(),
        ..event(hook, binding, direction, judgement.opaque(), headers)
    };
    if opaque(is_due) || is_due_for_a_follower(table, &event, attention.followers) {
        totals.events_overflowed += u64::from(EVENTS.output(event, 0).is_err());
    }
    if opaque(event.has_transport) != 0 && opaque(event.audited) == 0 {
        note_if_watched(&event, binding, direction);
    }
}

#[inline(always)]
fn count(totals: &mut Totals, outcome: Outcome, length: u32) {
    match outcome.cause() {
        Cause::Rule(_) if outcome.drops() => totals.denied.add(length),
        Cause::Rule(_) => totals.allowed.add(length),
        Cause::Defect(index) => count_defect(totals, index as usize, length),
        Cause::Limit(_) => {}
    }
    count_rule(outcome, length);
}

#[inline(always)]
fn count_defect(totals: &mut Totals, index: usize, length: u32) {
    if let Some(total) = totals.defective.get_mut(opaque(index)) {
        total.add(length);
    }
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

/// A rate limit, shared by all CPUs. Under a flood it is only read, so its cache line stays put. Two
/// CPUs that race may both send an event for the price of one, which is cheaper than an atomic.
#[inline(always)]
fn event_is_due(table: Table<'_>, clock: *mut u64) -> bool {
    let (interval, jiffy) = table.header().map_or((0, 0), |header| (header.event_interval, header.jiffy));
    // SAFETY: the helper takes no arguments, and the pointer is to an aligned word in a map.
    let (now, used_until) = unsafe { (bpf_jiffies64() * u64::from(jiffy), clock.read_volatile()) };
    if interval == 0 || used_until >= now + EVENT_BURST {
        return false;
    }
    // SAFETY: as above.
    unsafe { clock.write_volatile(used_until.max(now) + u64::from(interval)) };
    true
}

#[inline(always)]
fn is_due_for_a_follower(table: Table<'_>, event: &Event, followers: u32) -> bool {
    (0..MAX_FOLLOWERS as u32).take_while(|index| *index < opaque(followers)).any(|index| {
        // SAFETY: the pointer is to a map's value, which is never freed, and only its clock is ever written here.
        FOLLOWERS.get_ptr_mut(index).is_some_and(|follower| unsafe {
            opaque((*follower).wants(event)) && event_is_due(table, &raw mut (*follower).used_until)
        })
    })
}

#[inline(always)]
fn event<H: Hook>(
    hook: H,
    binding: &Binding,
    direction: Direction,
    judgement: Judgement,
    headers: Headers,
) -> Event {
    let frame = AllBuffers::new(hook, binding);
    let [source, destination]: [[u8; 16]; 2] = zerocopy::transmute!(headers.addresses(&frame));
    let transport = headers.transport().and_then(|at| frame.read(at));
    Event {
        // SAFETY: the helper takes no arguments.
        time: unsafe { bpf_ktime_get_boot_ns() },
        ifindex: hook.ifindex(),
        length: hook.length(),
        outcome: opaque(judgement.denial().map_or(0, |outcome| outcome.0.get())),
        transport: opaque(transport.unwrap_or_default()),
        source,
        destination,
        ip_version: opaque(headers.ip_version()),
        protocol: headers.protocol(),
        has_transport: opaque(transport.is_some().into()),
        audited: opaque((!judgement.drops()).into()),
        egress: (direction == Direction::Egress).into(),
        would_pass: opaque((judgement.drops() && judgement.audited.is_some()).into()),
        is_extra: 0,
        reserved: 0,
    }
}

#[inline(always)]
fn note_if_watched(event: &Event, binding: &Binding, direction: Direction) -> Option<()> {
    const ICMPV6: u8 = 58;
    let &Event { transport: [a, b, c, d], ip_version, protocol, outcome, .. } = event;
    let (source, ports) = match direction {
        Direction::Ingress => (event.source, [a, b, c, d]),
        Direction::Egress => (event.destination, [c, d, a, b]),
    };
    let mut key = WatchKey { source, ports, ip_version, protocol, reserved: [0; 2] };
    let drops = WATCHED.get_ptr_mut(key).or_else(|| {
        key.ports = if protocol == ICMPV6 { [0, 0, 0, a] } else { [0, 0, ports[2], ports[3]] };
        WATCHED.get_ptr_mut(key)
    })?;
    // SAFETY: the pointer is to a map's value, which is never freed. A race may lose a count.
    unsafe { *drops = WatchedDrops { packets: (*drops).packets + 1, ifindex: binding.ifindex, outcome } };
    Some(())
}

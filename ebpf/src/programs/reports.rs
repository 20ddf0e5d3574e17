//! Counts verdicts, and sends drop events.

use aya_ebpf::btf_maps::{Array, HashMap, PerCpuArray, RingBuf};
use aya_ebpf::helpers::{bpf_jiffies64, bpf_ktime_get_boot_ns};
use aya_ebpf::macros::btf_map;

use super::frames::AllBuffers;
use super::hooks::Hook;
use crate::packet::{Family, Frame, Packet};
use crate::report::{Counter, EVENT_RING, Event, MAX_WATCHED, RULE_COUNTERS, Totals, WatchKey, WatchedDrops};
use crate::table::{Binding, Cause, Judgement, Outcome, Table};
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

/// Not zero while [`WATCHED`] has entries.
#[btf_map(name = "is_watching")]
static IS_WATCHING: Array<u32, 1> = Array::new();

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

/// Where an event's addresses and ports are, in one register: the IP version, the protocol, and the offsets of the IP
/// header and of the transport header, which is zero if there is none.
#[derive(Clone, Copy)]
pub struct Headers(usize);

impl Headers {
    #[inline(always)]
    pub fn of(packet: &Packet) -> Self {
        let transport = if packet.service.has_transport_header() { packet.transport } else { 0 };
        let offsets = usize::from(transport) << 16 | usize::from(packet.network);
        Self(opaque(offsets << 16 | usize::from(packet.protocol) << 8 | packet.source.family as usize))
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
    judgement: Judgement,
    headers: Headers,
    length: u32,
) {
    let Some(reported) = judgement.reported() else { return };
    let Some(totals) = totals() else { return };
    if let Some(outcome) = judgement.enforced {
        count(totals, outcome, length);
    }
    if let Some(outcome) = judgement.audited {
        totals.audited.add(length);
        count_rule(outcome, length);
    }
    if !reported.drops() {
        return;
    }
    let event_is_due = event_is_due(table, totals);
    if event_is_due || IS_WATCHING.get(0).is_some_and(|flag| *flag != 0) {
        let event = event(hook, binding, judgement.opaque(), headers);
        if opaque(event_is_due) {
            totals.events_overflowed += u64::from(EVENTS.output(event, 0).is_err());
        }
        if event.has_transport != 0 && event.audited == 0 {
            note_if_watched(&event, binding);
        }
    }
}

#[inline(always)]
fn count(totals: &mut Totals, outcome: Outcome, length: u32) {
    match outcome.cause() {
        Cause::Rule(_) if outcome.drops() => totals.denied.add(length),
        Cause::Rule(_) => totals.allowed.add(length),
        Cause::Defect(index) => count_defect(totals, index as usize, length),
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
fn event<H: Hook>(hook: H, binding: &Binding, judgement: Judgement, Headers(headers): Headers) -> Event {
    let frame = AllBuffers::new(hook, binding);
    let (ip_version, protocol) = (headers as u8, (headers >> 8) as u8);
    let (network, transport) = ((headers >> 16) & 0xffff, headers >> 32);
    let addresses = if ip_version == Family::V6 as u8 {
        frame.read::<32>(network + 8).map(|bytes| -> [u64; 4] { zerocopy::transmute!(bytes) })
    } else {
        let both =
            frame.read::<8>(network + 12).filter(|_| ip_version == Family::V4 as u8).map(u64::from_le_bytes);
        both.map(|both| [both & 0xffff_ffff, 0, both >> 32, 0])
    };
    let [source, destination]: [[u8; 16]; 2] =
        zerocopy::transmute!(addresses.unwrap_or_default().map(opaque));
    let transport = frame.read(transport).filter(|_| transport != 0);
    Event {
        // SAFETY: the helper takes no arguments.
        time: unsafe { bpf_ktime_get_boot_ns() },
        ifindex: hook.ifindex(),
        length: hook.length(),
        outcome: judgement.reported().map_or(0, |outcome| outcome.0.get()),
        transport: transport.unwrap_or_default(),
        source,
        destination,
        ip_version,
        protocol,
        has_transport: transport.is_some().into(),
        audited: judgement.audited.is_some().into(),
        reserved: [0; 4],
    }
}

#[inline(always)]
fn note_if_watched(event: &Event, binding: &Binding) -> Option<()> {
    const ICMPV6: u8 = 58;
    let &Event { source, transport, ip_version, protocol, outcome, .. } = event;
    let mut key = WatchKey { source, ports: transport, ip_version, protocol, reserved: [0; 2] };
    let drops = WATCHED.get_ptr_mut(key).or_else(|| {
        let [kind, _, high, low] = transport;
        key.ports = if protocol == ICMPV6 { [0, 0, 0, kind] } else { [0, 0, high, low] };
        WATCHED.get_ptr_mut(key)
    })?;
    // SAFETY: the pointer is to a map's value, which is never freed. A race may lose a count.
    unsafe { *drops = WatchedDrops { packets: (*drops).packets + 1, ifindex: binding.ifindex, outcome } };
    Some(())
}

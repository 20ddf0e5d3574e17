//! Records flows, and recognises their replies.

use aya_ebpf::btf_maps::{Array, ArrayOfMaps};
use aya_ebpf::helpers::bpf_jiffies64;
use aya_ebpf::macros::btf_map;

use super::frames::{AllBuffers, FirstBuffer};
use super::hooks::Hook;
use crate::fast_path;
use crate::flow::{Answer, Flow, Signal};
use crate::flow_table::{Bucket, Expiry, FlowTable, Key, Layout};
use crate::packet::Packet;
use crate::table::{Binding, Direction, Entry, Table, Tracking};
use crate::verifier::opaque;

/// A slot for each [`FlowTable`], empty until a rule needs it. The agent chooses the size of what goes in.
#[btf_map(name = "flow_slot")]
static FLOWS: ArrayOfMaps<Array<Bucket, 1>, { FlowTable::ALL.len() }> = ArrayOfMaps::new();

/// Seconds by the tick count, the only clock that takes no call.
#[inline(always)]
fn now(table: Table<'_>) -> u32 {
    let fraction = table.header().map_or(0, |header| header.jiffy_fraction);
    // SAFETY: the helper takes no arguments.
    ((unsafe { bpf_jiffies64() } * u64::from(fraction)) >> 32) as u32
}

/// A flow's bucket and tag.
#[inline(always)]
fn bucket(home: FlowTable, key: &Key) -> Option<(&'static Bucket, u16)> {
    let flows = FLOWS.get(opaque(home) as u32)?;
    // SAFETY: the first element holds the layout, which is smaller than a bucket and never changes.
    let place = unsafe { &*flows.get_ptr(0)?.cast::<Layout>() }.place(key);
    Some((flows.get(place.index)?, place.tag))
}

/// Notes a packet that has passed in this direction. Only this makes or prolongs a flow.
#[inline(always)]
pub fn record<H: Hook>(hook: H, table: Table<'_>, binding: &Binding, direction: Direction) -> Option<()> {
    let back = direction.opposite();
    let entry = table.entry(binding, back).filter(|_| opaque(binding.tracking) == Tracking::Flows as u8)?;
    let frame = FirstBuffer(hook);
    let packet = fast_path::parse(&frame, binding.framing());
    let (flow, signal) = packet.and_then(|packet| Flow::of_segment(&frame, &packet)).or_else(|| {
        let frame = AllBuffers::new(hook, binding);
        Flow::of_sent(&frame, &frame.parse()?)
    })?;
    let (flow, signal) = (&flow.opaque(), opaque(signal));
    let key = flow.key();
    // A flow whose replies pass anyway needs no entry. That covers the answers to what rules let through the other
    // way, which therefore cannot fill the table.
    let (bucket, tag) = bucket(table.judge_replies_to(entry, back, flow).opaque().flow_table(back)?, &key)?;
    let now = now(table);
    if let Some(entry) = bucket.find(tag, &key) {
        entry.set(entry.get().after_sending(signal, now));
        return Some(());
    }
    let expiry = Expiry::default().after_sending(signal, now);
    expiry.admits(now).then(|| bucket.insert(tag, &key, expiry))
}

/// Whether a packet is a reply in this flow.
#[inline(always)]
pub fn admits(table: Table<'_>, binding: &Binding, home: FlowTable, flow: &Flow, signal: Signal) -> bool {
    // A flow lingers after its end, and must not admit a new connection.
    if opaque(signal) == Signal::Syn {
        return false;
    }
    if opaque(binding.tracking) == Tracking::Stateless as u8 {
        return true;
    }
    let (key, signal) = (flow.key().map(opaque), opaque(signal));
    let Some(entry) = bucket(home, &key).and_then(|(bucket, tag)| bucket.find(tag, &key)) else {
        return false;
    };
    let (expiry, now) = (entry.get(), now(table));
    let admits = expiry.admits(now);
    if admits && matches!(signal, Signal::Fin | Signal::Reset) {
        entry.set(expiry.after_receiving(signal, now));
    }
    admits
}

/// Whether a packet of any kind answers a flow.
#[inline(always)]
pub fn is_reply<H: Hook>(
    frame: &AllBuffers<H>,
    table: Table<'_>,
    binding: &Binding,
    (entry, direction): (&Entry, Direction),
    packet: &Packet,
    home: FlowTable,
) -> bool {
    let (home, flow, signal) = match Flow::answered_by(frame, packet) {
        None => return false,
        Some(Answer::Reply(flow, signal)) => (home, flow, signal),
        Some(Answer::Error(flow)) => {
            let flow = flow.opaque();
            // A flow that needed no entry has errors too, and path MTU discovery depends on them.
            if !table.judge_replies_to(entry, direction, &flow).drops() {
                return true;
            }
            (direction.flow_table(), flow, Signal::Datagram)
        }
    };
    admits(table, binding, home, &flow, signal)
}

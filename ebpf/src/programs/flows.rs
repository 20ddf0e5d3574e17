//! Records the flows that leave, and recognises their replies.

use aya_ebpf::btf_maps::{ArrayOfMaps, LruHashMap};
use aya_ebpf::helpers::bpf_ktime_get_coarse_ns;
use aya_ebpf::macros::btf_map;
use aya_ebpf::programs::TcContext;

use super::hooks::{AllBuffers, Hook};
use super::{read_packet, table};
use crate::flow::{Answer, Flow, FlowTable, Life, Step};
use crate::packet::Packet;
use crate::table::{Binding, Outcome, Table};

/// A slot for each [`FlowTable`], empty until a rule needs it. The agent chooses the size of what goes in.
#[btf_map(name = "flow_slot")]
static FLOWS: ArrayOfMaps<LruHashMap<Flow, Life, 1>, 2> = ArrayOfMaps::new();

#[inline(always)]
fn now() -> u64 {
    // SAFETY: the helper takes no arguments.
    unsafe { bpf_ktime_get_coarse_ns() }
}

/// Notes an outgoing packet. Only this makes or prolongs a flow.
#[inline(always)]
pub fn record(hook: &TcContext) -> Option<()> {
    let table = table()?;
    let binding = table.binding(hook.ifindex()).filter(|binding| binding.flows != 0)?;
    // SAFETY: the context is the one the kernel passed in.
    if unsafe { (*hook.skb.skb).ingress_ifindex } == hook.ifindex() {
        // What is forwarded back to where it came from is still inbound traffic.
        return None;
    }
    let packet = read_packet(hook, binding)?;
    let (flow, step) = Flow::of_sent(&AllBuffers(hook), &packet, binding.flows)?;
    // A flow whose replies pass anyway needs no entry. That covers whatever the node says in answer to
    // inbound traffic, which therefore cannot fill the table.
    let (flows, now) = (FLOWS.get(table.home_of(binding, &flow)? as u32)?, now());
    // SAFETY: the pointer is to a map's value, which is never freed. A race leaves either CPU's timeout.
    if let Some(life) = flows.get_ptr_mut(flow).map(|life| unsafe { &mut *life })
        && life.until > now
    {
        let next = life.after(step, now);
        // The clock moves once a tick, so a busy flow's cache line is seldom written.
        if next != *life {
            *life = next;
        }
        return Some(());
    }
    if step == Step::Resets {
        return None;
    }
    flows.insert(flow, Life::default().after(step, now), 0).ok()
}

#[inline(always)]
fn is_live(table: FlowTable, flow: &Flow) -> bool {
    // SAFETY: the pointer is to a map's value, which is never freed.
    let until =
        FLOWS.get(table as u32).and_then(|flows| flows.get_ptr(flow)).map(|life| unsafe { (*life).until });
    until.is_some_and(|until| until > now())
}

/// Whether an incoming packet answers a flow.
#[inline(always)]
pub fn is_reply<H: Hook>(
    hook: &H,
    table: Table<'_>,
    binding: &Binding,
    packet: &Packet,
    home: FlowTable,
) -> bool {
    let Some(Answer { flow, is_error }) = Flow::answered_by(&AllBuffers(hook), packet, binding.flows) else {
        return false;
    };
    if !is_error {
        return is_live(home, &flow);
    }
    // A flow that needed no entry has errors too, and path MTU discovery depends on them.
    let (source, service) = flow.reply();
    !table.judge(binding, source, service).enforced.is_some_and(Outcome::drops)
        || is_live(FlowTable::Enforced, &flow)
}

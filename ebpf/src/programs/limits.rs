//! Applies rules' rate limits.

use core::num::NonZeroU32;

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::btf_map;

use super::frames::AllBuffers;
use super::headers::Headers;
use super::hooks::Hook;
use crate::flow::Signal;
use crate::limit::{BUCKETS, Clocks, Limit};
use crate::table::{Binding, Judgement, Outcome, Table};
use crate::verifier::opaque;

#[btf_map(name = "limit_clocks")]
static CLOCKS: Array<Clocks, BUCKETS> = Array::new();

/// Replaces an outcome that has a limit with the one within it or the one over it.
#[inline(always)]
pub fn apply<H: Hook>(
    hook: H,
    table: Table<'_>,
    binding: &Binding,
    judgement: Judgement,
    headers: Headers,
) -> Judgement {
    let Some(limit) = judgement.enforced.and_then(|outcome| table.limit(outcome)) else { return judgement };
    let outcome = |bits| NonZeroU32::new(bits).map(Outcome);
    if is_over(&AllBuffers::new(hook, binding), table, binding, limit, headers) == Some(true) {
        Judgement { enforced: outcome(limit.over), audited: None }
    } else {
        Judgement { enforced: outcome(limit.within), ..judgement }
    }
}

#[inline(always)]
fn is_over<H: Hook>(
    frame: &AllBuffers<H>,
    table: Table<'_>,
    binding: &Binding,
    limit: &Limit,
    headers: Headers,
) -> Option<bool> {
    if !matches!(
        opaque(Signal::read(frame, headers.protocol(), headers.transport()?)?),
        Signal::Syn | Signal::Datagram
    ) {
        return None;
    }
    // SAFETY: the helper takes no arguments.
    let now = unsafe { bpf_ktime_get_ns() };
    // The first word is all of an IPv4 address, and the /64 of an IPv6 one.
    let source = || (headers.ip_version(), headers.addresses(frame)[0]);
    let (bucket, tag) =
        limit.place(table.header()?.seed, binding.ifindex, (limit.by_source != 0).then(source));
    // SAFETY: the pointer is to a map's value, which is never freed. CPUs that race may both pass for the price of one.
    let clock = unsafe { (*CLOCKS.get_ptr_mut(bucket)?).clock(tag) };
    Some(!limit.take(clock, now))
}

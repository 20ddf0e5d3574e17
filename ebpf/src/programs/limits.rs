//! Applies rules' rate limits.

use core::num::NonZeroU32;

use aya_ebpf::btf_maps::Array;
use aya_ebpf::helpers::bpf_ktime_get_ns;
use aya_ebpf::macros::btf_map;

use super::frames::AllBuffers;
use super::headers::Headers;
use super::hooks::Hook;
use crate::flow::Signal;
use crate::limit::{Limit, SOURCE_BUCKETS, SourceClocks};
use crate::report::RULE_COUNTERS;
use crate::table::{Binding, Judgement, Outcome, Table};
use crate::verifier::opaque;

#[btf_map(name = "rule_clocks")]
static RULE_CLOCKS: Array<u64, RULE_COUNTERS> = Array::new();

#[btf_map(name = "source_clocks")]
static SOURCE_CLOCKS: Array<SourceClocks, SOURCE_BUCKETS> = Array::new();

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
    if is_over(&AllBuffers::new(hook, binding), table, limit, headers) == Some(true) {
        Judgement { enforced: outcome(limit.over), audited: None }
    } else {
        Judgement { enforced: outcome(limit.within), ..judgement }
    }
}

#[inline(always)]
fn is_over<H: Hook>(
    frame: &AllBuffers<H>,
    table: Table<'_>,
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
    // SAFETY: the pointers are to maps' values, which are never freed. CPUs that race may both pass for the price of one.
    let clock = unsafe {
        if limit.by_source == 0 {
            &mut *RULE_CLOCKS.get_ptr_mut(limit.within % RULE_COUNTERS as u32)?
        } else {
            // The first word is all of an IPv4 address, and the /64 of an IPv6 one.
            let [source, ..] = headers.addresses(frame);
            let (bucket, tag) = limit.place(table.header()?.seed, headers.ip_version(), source);
            (*SOURCE_CLOCKS.get_ptr_mut(bucket)?).clock(tag)
        }
    };
    Some(!limit.take(clock, now))
}

//! Rate limits, by the generic cell rate algorithm: one clock says until when the allowance has been used up.

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::verifier::opaque;

/// With four sources in each, this is all the memory that any number of sources can take.
const SOURCE_BUCKETS: u32 = 8192;
/// Limits for whole rules have buckets of their own, where no flood of sources can push them out.
const RULE_BUCKETS: u32 = 2048;
pub const BUCKETS: usize = (SOURCE_BUCKETS + RULE_BUCKETS) as usize;
const WAYS: usize = 4;

/// One rule's limit, as the table has it.
#[derive(Clone, Copy, Debug, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Limit {
    /// Nanoseconds between packets at the steady rate.
    pub interval: u64,
    /// How far the clock may run ahead of the present: the burst, times the interval.
    pub window: u64,
    /// The [`Outcome`](crate::table::Outcome) within the limit.
    pub within: u32,
    /// The one over it.
    pub over: u32,
    /// 1 if each source has a clock of its own.
    pub by_source: u32,
}

impl Limit {
    /// Uses up one packet's allowance, if there is any left.
    #[inline(always)]
    pub fn take(&self, clock: &mut u64, now: u64) -> bool {
        // An earlier, slower limit may have left the clock further ahead than this one can.
        let used_until = (*clock).max(now).min(now + self.window);
        let is_within = used_until + self.interval <= now + self.window;
        *clock = used_until + if is_within { self.interval } else { 0 };
        is_within
    }

    /// The bucket of a clock, and its tag there. A source is an IP version and a word of its address.
    ///
    /// Each device has its own clocks, or a packet would pay twice on its way through a bond and its member.
    #[inline(always)]
    pub fn place(&self, seed: u64, ifindex: u32, source: Option<(u8, u64)>) -> (u32, u64) {
        let mix = |word: u64| (word ^ word >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let (ip_version, address) = source.unwrap_or_default();
        let owner = u64::from(self.within) << 32 | u64::from(ifindex);
        let tag = mix(mix(mix(address ^ seed) ^ owner) ^ seed ^ u64::from(ip_version));
        let hash = (tag >> 40) as u32;
        (if source.is_some() { hash % SOURCE_BUCKETS } else { SOURCE_BUCKETS + hash % RULE_BUCKETS }, tag)
    }
}

/// The clocks of a few sources or rules, in one cache line.
#[derive(Default)]
#[repr(C)]
pub struct Clocks {
    pub tags: [u64; WAYS],
    pub clocks: [u64; WAYS],
}

impl Clocks {
    /// A new source takes the place of the one that has used least. So forged sources, with a packet each, push out each
    /// other and not one that is at its limit.
    #[inline(always)]
    pub fn clock(&mut self, tag: u64) -> &mut u64 {
        // The way rides in the low bits, which leaves the verifier one value to follow.
        let mut first = u64::MAX;
        for way in 0..WAYS {
            let rank = if self.tags[way] == opaque(tag) { 0 } else { (self.clocks[way] + 1) * WAYS as u64 };
            first = opaque(first.min(rank + way as u64));
        }
        let way = first as usize % WAYS;
        if self.tags[way] != tag {
            self.tags[way] = tag;
            self.clocks[way] = 0;
        }
        &mut self.clocks[opaque(way) % WAYS]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const LIMIT: Limit = Limit { interval: 10, window: 30, within: 0, over: 0, by_source: 1 };

    #[test]
    fn a_burst_passes_and_then_the_steady_rate() {
        let mut clock = 0;
        let passed = [100, 100, 100, 100, 109, 110, 110, 200].map(|now| LIMIT.take(&mut clock, now));
        assert_eq!(passed, [true, true, true, false, false, true, false, true]);
    }

    #[test]
    fn a_faster_limit_does_not_wait_for_a_slower_ones_clock() {
        let mut clock = 1_000_000;
        assert_eq!([100, 110].map(|now| LIMIT.take(&mut clock, now)), [false, true]);
    }

    #[test]
    fn forged_sources_do_not_free_one_that_is_at_its_limit() {
        let mut bucket = Clocks::default();
        assert_eq!([1; 4].map(|tag| LIMIT.take(bucket.clock(tag), 100)), [true, true, true, false]);
        assert!((2..100).all(|tag| LIMIT.take(bucket.clock(tag), 100)));
        assert!(!LIMIT.take(bucket.clock(1), 100));
    }
}

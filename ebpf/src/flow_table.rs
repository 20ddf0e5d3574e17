//! The table of flows: an array whose first element is its [`Layout`], and whose others are [`Bucket`]s.
//!
//! A flow's keyed hash picks one bucket. A new flow takes the place of the one there that expires first, so expired
//! flows need no sweep, and established TCP connections, which are kept for a day, go last.
//!
//! The programs and the agent share it with no lock. An entry holds its whole flow, so no match can be forged. Two
//! writers that meet in one entry can lose a flow, which the node's next packet brings back.

use core::cell::Cell;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::{flow::Signal, verifier::opaque};

/// Changes whenever this table's bytes mean something new. It is apart from the other layouts, so that flows survive
/// an upgrade that changes only those.
pub const LAYOUT: u32 = 2;

/// Flows in a bucket. With fewer, established connections would fill some bucket long before the table is full.
pub const WAYS: usize = 16;

/// How many seconds an established TCP connection is remembered after the node last sent on it.
pub const ESTABLISHED_TIMEOUT: u32 = 24 * 3600;
/// The same for one that is opening or closing, and for every other protocol.
pub const TIMEOUT: u32 = 120;
/// The same after the peer's reset. The reset may be forged, so the node's next packet undoes this.
pub const RESET_TIMEOUT: u32 = 10;

/// A [`Flow`](crate::flow::Flow), as a table keeps it.
pub type Key = [u64; 5];

/// Audit rules let strangers in, and the node's answers to those look like flows. So what only such rules need is
/// kept apart, where it can neither pass a packet nor evict a flow that does. Flows that peers open are apart too, so
/// that a flood of them evicts none of the node's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, IntoBytes)]
#[repr(u8)]
pub enum FlowTable {
    /// Flows that the node opened.
    Enforced,
    Audited,
    /// Flows that peers opened, whose answers an egress rule would deny.
    Inbound,
}

impl FlowTable {
    pub const ALL: [Self; 3] = [Self::Enforced, Self::Audited, Self::Inbound];
}

/// When a flow ends, in seconds by the kernel's tick count, and its [`Phase`]. An earlier end is a smaller number.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Expiry(u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Open,
    /// Either end has sent its FIN.
    Closing,
    /// A peer opened it under a rule that has gone. The entry keeps the node's answers from passing for a new flow.
    Revoked,
}

impl Expiry {
    #[inline(always)]
    pub const fn new(until: u32, phase: Phase) -> Self {
        Self(until << 2 | phase as u32)
    }

    #[inline(always)]
    pub const fn until(self) -> u32 {
        self.0 >> 2
    }

    #[inline(always)]
    pub const fn phase(self) -> Phase {
        match self.0 & 3 {
            0 => Phase::Open,
            1 => Phase::Closing,
            _ => Phase::Revoked,
        }
    }

    /// Whether the flow's replies pass.
    #[inline(always)]
    pub fn admits(self, now: u32) -> bool {
        self.until() > now && self.phase() != Phase::Revoked
    }

    /// What follows when the node sends a packet. A flow that is not known has the default.
    #[inline(always)]
    #[must_use]
    pub fn after_sending(self, signal: Signal, now: u32) -> Self {
        let phase = if self.until() > now { self.phase() } else { Phase::Open };
        match (signal, phase) {
            (Signal::Ack, Phase::Open) => Self::new(now + ESTABLISHED_TIMEOUT, Phase::Open),
            (Signal::Reset, _) => Self::default(),
            (Signal::Syn, _) => Self::new(now + TIMEOUT, Phase::Open),
            // A SYN-ACK answers a connection that a peer is opening.
            (Signal::SynAck, _) | (_, Phase::Revoked) => self,
            (Signal::Datagram, _) => Self::new(now + TIMEOUT, Phase::Open),
            (Signal::Ack | Signal::Fin, _) => Self::new(now + TIMEOUT, Phase::Closing),
        }
    }

    /// What follows when a reply arrives. It can bring the end nearer, and never put it off.
    #[inline(always)]
    #[must_use]
    pub fn after_receiving(self, signal: Signal, now: u32) -> Self {
        match signal {
            Signal::Fin => Self::new(self.until().min(now + TIMEOUT), Phase::Closing),
            Signal::Reset => Self::new(self.until().min(now + RESET_TIMEOUT), self.phase()),
            _ => self,
        }
    }
}

/// How a table spreads its flows. It never changes.
#[derive(FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct Layout {
    /// Secret, so that nobody can aim at one bucket.
    pub seed: Key,
    pub buckets: u64,
}

/// Where a flow belongs.
#[derive(Clone, Copy)]
pub struct Place {
    /// The bucket's index in the array.
    pub index: u32,
    /// More of the hash, which spares most comparisons of keys.
    pub tag: u16,
}

impl Layout {
    /// The hash is NH, as in UMAC: its products do not wait for one another.
    #[inline(always)]
    pub fn place(&self, key: &Key) -> Place {
        let product = |word: usize| {
            let keyed = key[word] ^ self.seed[word];
            (keyed >> 32) * (keyed & 0xffff_ffff)
        };
        let sum = (0..key.len()).map(product).fold(0, u64::wrapping_add);
        let hash = (sum ^ sum >> 32).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        Place { index: 1 + (((hash >> 32) * self.buckets) >> 32) as u32, tag: (hash >> 16) as u16 }
    }
}

#[derive(Default)]
#[repr(C)]
pub struct Bucket {
    pub tags: Cell<[u16; WAYS]>,
    pub expiries: [Cell<u32>; WAYS],
    pub keys: [[Cell<u64>; 5]; WAYS],
}

/// The expiry of a flow in its bucket.
#[derive(Clone, Copy)]
pub struct Entry<'a>(&'a Cell<u32>);

impl Entry<'_> {
    #[inline(always)]
    pub fn get(self) -> Expiry {
        Expiry(self.0.get())
    }

    /// The clock moves once a second, so a busy flow's cache line is seldom written.
    #[inline(always)]
    pub fn set(self, expiry: Expiry) {
        if expiry != self.get() {
            self.0.set(expiry.0);
        }
    }
}

impl Bucket {
    /// A flow's entry, expired or not.
    #[inline(always)]
    pub fn find(&self, tag: u16, key: &Key) -> Option<Entry<'_>> {
        const LANES: usize = 4;
        const ONES: u64 = 0x0001_0001_0001_0001;
        let (tags, sought) = (self.tags.as_array_of_cells(), u64::from(tag) * ONES);
        let words: [u64; WAYS / LANES] = zerocopy::transmute!(self.tags.get());
        // Four tags are compared at once. Most lookups end here, or learn which way to start at.
        let has_tag = |word: &u64| (word ^ sought).wrapping_sub(ONES) & !(word ^ sought) & ONES << 15 != 0;
        let first = opaque(words.iter().position(has_tag)? * LANES);
        for step in 0..WAYS {
            let way = opaque(first + step) % WAYS;
            let difference = |word: usize| self.keys[way][word].get() ^ key[word];
            let is_equal = || opaque((0..key.len()).map(difference).fold(0, |a, b| a | b)) == 0;
            if tags[way].get() == opaque(tag) && is_equal() {
                return Some(Entry(&self.expiries[way]));
            }
        }
        None
    }

    /// Adds a flow that has no entry, in place of the one that expires first.
    #[inline(always)]
    pub fn insert(&self, tag: u16, key: &Key, expiry: Expiry) {
        // The way rides in the low bits, which leaves the verifier one value to follow.
        let mut first = usize::MAX;
        for way in 0..WAYS {
            let candidate = self.expiries[way].get() as usize * WAYS + way;
            first = opaque(first.min(candidate));
        }
        let way = first % WAYS;
        (0..key.len()).for_each(|word| self.keys[way][word].set(key[word]));
        self.tags.as_array_of_cells()[way].set(tag);
        self.expiries[way].set(expiry.0);
    }

    /// The expiry of each way, and a way to read its key.
    pub fn entries(&self) -> impl Iterator<Item = (Entry<'_>, impl Fn() -> Key)> {
        let ways = self.expiries.iter().zip(&self.keys);
        ways.map(|(expiry, key)| (Entry(expiry), move || key.each_ref().map(Cell::get)))
    }
}

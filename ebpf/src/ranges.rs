//! A map from ranges of keys to 32-bit values, stored in a table's bytes.
//!
//! A map is a sorted list of [`Step`]s, each holding from its start until the next one's, and the first
//! starting at zero. A directory cuts the keys in use into equal [`Bucket`]s, about one for every step or
//! two. Evenly spread keys thus need a comparison or two, and the worst case is a plain binary search.
//!
//! A lookup's time is that of its chain of dependent loads. So offsets count bytes, which spares a shift,
//! and a map is referred to by its whole header, which spares a load.

use core::num::NonZeroU32;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::verifier::{opaque, record};

/// The most halvings a search makes, which the verifier needs as a constant.
const DEPTH: u32 = 18;

/// The most steps that may reach into one bucket.
pub const MAX_STEPS: usize = 1 << DEPTH;

/// What a map can be keyed by.
pub trait Key: Copy + Default + FromBytes + IntoBytes + KnownLayout + Immutable {
    /// See `opaque`.
    #[inline(always)]
    #[must_use]
    fn opaque(self) -> Self {
        opaque(self)
    }

    /// `self < other`, spelled so that it compiles to few BPF instructions.
    fn precedes(self, other: Self) -> bool;

    /// `(self - origin) >> shift`, saturating, for a key that does not precede the origin.
    fn distance(self, origin: Self, shift: u32) -> u64;
}

impl Key for u32 {
    #[inline(always)]
    fn precedes(self, other: Self) -> bool {
        self < other
    }

    #[inline(always)]
    fn distance(self, origin: Self, shift: u32) -> u64 {
        u64::from(self).wrapping_sub(origin.into()).wrapping_shr(shift)
    }
}

/// An IPv6 address as a key. BPF has no 128-bit arithmetic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, FromBytes, IntoBytes, KnownLayout, Immutable)]
#[repr(C)]
pub struct U128 {
    pub high: u64,
    pub low: u64,
}

impl From<u128> for U128 {
    fn from(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }
}

impl Key for U128 {
    #[inline(always)]
    fn opaque(self) -> Self {
        Self { high: opaque(self.high), low: opaque(self.low) }
    }

    #[inline(always)]
    fn precedes(self, other: Self) -> bool {
        if self.high == other.high { self.low < other.low } else { self.high < other.high }
    }

    /// Buckets are cut from one half alone: the high one if the shift reaches it.
    #[inline(always)]
    fn distance(self, origin: Self, shift: u32) -> u64 {
        if shift >= 64 {
            self.high.wrapping_sub(origin.high).wrapping_shr(shift)
        } else if self.high == origin.high {
            self.low.wrapping_sub(origin.low) >> shift
        } else {
            u64::MAX
        }
    }
}

#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Step<K: Copy> {
    pub start: K,
    /// Zero is no value.
    pub value: u32,
}

/// In a map of addresses, a value's bits from this one on are its width. A step of width `w` holds for 2^(w-1) keys, and
/// no value follows until the next. So a lone CIDR takes one step, not two. A width of zero means no such end.
pub const WIDTH_SHIFT: u32 = 24;

/// The steps that reach into one bucket.
#[derive(Clone, Copy, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Bucket {
    /// The offset of the first.
    pub first: u32,
    pub count: u32,
}

/// A map's header. The default is an empty map.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Ranges<K: Copy> {
    /// Where the first bucket starts.
    pub origin: K,
    /// The logarithm of a bucket's width.
    pub shift: u16,
    pub last_bucket: u16,
    /// The offset of the buckets.
    pub directory: u32,
}

impl<K: Key> Ranges<K> {
    /// The bucket of a key; those outside the directory belong to its first or last. It never decreases
    /// as the key grows, and the search needs no more than that.
    #[inline(always)]
    pub fn bucket(&self, key: K) -> usize {
        if key.precedes(self.origin) {
            return 0;
        }
        key.distance(self.origin, self.shift.into()).min(self.last_bucket.into()) as usize
    }

    #[inline(always)]
    pub fn find(&self, bytes: &[u8], key: K) -> Option<NonZeroU32> {
        NonZeroU32::new(self.step(bytes, key)?.value)
    }

    /// The same in a map whose values have a [width](WIDTH_SHIFT), with zero for no value.
    #[inline(always)]
    pub fn find_address(&self, bytes: &[u8], key: K) -> u32 {
        let Some(&Step { start, value }) = self.step(bytes, key) else { return 0 };
        let width = opaque(value) >> WIDTH_SHIFT;
        let is_inside = width == 0 || key.opaque().distance(start, width - 1) == 0;
        if is_inside { value & ((1 << WIDTH_SHIFT) - 1) } else { 0 }
    }

    #[inline(always)]
    fn step<'a>(&self, bytes: &'a [u8], key: K) -> Option<&'a Step<K>> {
        if self.directory == 0 {
            return None;
        }
        let bucket: &Bucket =
            record(bytes, self.directory as usize + self.bucket(key.opaque()) * size_of::<Bucket>())?;
        let (mut first, mut count) = (bucket.first as usize, bucket.count as usize);
        for _ in 0..DEPTH {
            if count < 2 {
                break;
            }
            let half = count / 2;
            let middle = first + half * size_of::<Step<K>>();
            if !key.opaque().precedes(record::<Step<K>>(bytes, middle)?.start) {
                first = middle;
            }
            first = opaque(first);
            count = opaque(count - half);
        }
        record(bytes, first)
    }
}

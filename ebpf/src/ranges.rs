//! The table's one data structure: a map from ranges of keys to 32-bit values.
//!
//! A map is a sorted list of *steps*, each holding from its start until the next one's, and the first
//! starting at zero. A directory cuts the keys in use into equal buckets, about one for every step or
//! two, and says which steps reach into each. Evenly spread keys thus need a comparison or two, and the
//! worst case is a plain binary search.
//!
//! | Part      | Words           | Holds                                                   |
//! |-----------|-----------------|---------------------------------------------------------|
//! | header    | one step        | the [`Grid`]                                            |
//! | directory | one per bucket  | the offset of the bucket's first step, and their number |
//! | steps     | [`Key::WORDS`] each | start and value                                     |

/// The most halvings a search makes, which the verifier needs as a constant.
const DEPTH: u32 = 17;

/// The most steps one map may have.
pub const MAX_STEPS: usize = 1 << DEPTH;

/// Packs two halves into a word.
#[inline(always)]
pub const fn join(high: u32, low: u32) -> u64 {
    (high as u64) << 32 | low as u64
}

/// Undoes [`join`].
#[inline(always)]
pub const fn split(word: u64) -> (u32, u32) {
    ((word >> 32) as u32, word as u32)
}

/// What a map can be keyed by.
pub trait Key: Copy + Ord {
    /// The size of a step.
    const WORDS: usize;

    /// Reads the start and value of the step at an offset.
    fn load(words: &[u64], at: usize) -> Option<(Self, u32)>;

    /// Encodes a step that starts at this key.
    fn store(self, value: u32) -> impl IntoIterator<Item = u64>;

    /// `self < other`, spelled so that it compiles to few BPF instructions.
    fn precedes(self, other: Self) -> bool;

    /// `(self - origin) >> shift`, saturating, for a key that does not precede the origin.
    fn distance(self, origin: Self, shift: u32) -> u64;
}

impl Key for u32 {
    const WORDS: usize = 1;

    #[inline(always)]
    fn load(words: &[u64], at: usize) -> Option<(Self, u32)> {
        words.get(at).map(|&word| split(word))
    }

    fn store(self, value: u32) -> impl IntoIterator<Item = u64> {
        [join(self, value)]
    }

    #[inline(always)]
    fn precedes(self, other: Self) -> bool {
        self < other
    }

    #[inline(always)]
    fn distance(self, origin: Self, shift: u32) -> u64 {
        u64::from(self.wrapping_sub(origin)).wrapping_shr(shift)
    }
}

/// An IPv6 address as a key. BPF has no 128-bit arithmetic.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Wide {
    pub high: u64,
    pub low: u64,
}

impl From<u128> for Wide {
    fn from(bits: u128) -> Self {
        Self { high: (bits >> 64) as u64, low: bits as u64 }
    }
}

impl Key for Wide {
    const WORDS: usize = 3;

    #[inline(always)]
    fn load(words: &[u64], at: usize) -> Option<(Self, u32)> {
        if at > words.len().checked_sub(Self::WORDS)? {
            return None;
        }
        let &[high, low, value] = words.get(at..)?.first_chunk()?;
        Some((Self { high, low }, value as u32))
    }

    fn store(self, value: u32) -> impl IntoIterator<Item = u64> {
        [self.high, self.low, value.into()]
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

/// How a map's keys are cut into buckets. Keys outside the grid belong to its first or last bucket.
#[derive(Clone, Copy, Debug)]
pub struct Grid<K> {
    pub origin: K,
    pub shift: u8,
    pub last_bucket: u16,
}

impl<K: Key> Grid<K> {
    /// The bucket of a key. It never decreases as the key grows, and the search needs no more than that.
    #[inline(always)]
    pub fn bucket(self, key: K) -> usize {
        if key.precedes(self.origin) {
            return 0;
        }
        key.distance(self.origin, self.shift.into()).min(self.last_bucket.into()) as usize
    }

    /// Encodes the grid as a map's header.
    pub fn store(self) -> impl IntoIterator<Item = u64> {
        self.origin.store(u32::from(self.last_bucket) << 16 | u32::from(self.shift))
    }

    #[inline(always)]
    fn load(words: &[u64], at: usize) -> Option<Self> {
        let (origin, shape) = K::load(words, at)?;
        Some(Self { origin, shift: shape as u8, last_bucket: (shape >> 16) as u16 })
    }
}

/// Looks a key up in the map at an offset. Offset zero is no map, and value zero is no value.
#[inline(always)]
pub fn find<K: Key>(words: &[u64], map: u32, key: K) -> Option<u32> {
    if map == 0 {
        return None;
    }
    let map = map as usize;
    let bucket = Grid::load(words, map)?.bucket(key);
    let (first, mut candidates) = split(*words.get(map + K::WORDS + bucket)?);
    let mut first = first as usize;
    for _ in 0..DEPTH {
        let half = candidates / 2;
        if half == 0 {
            break;
        }
        let middle = first + half as usize * K::WORDS;
        if !key.precedes(K::load(words, middle)?.0) {
            first = middle;
        }
        candidates -= half;
    }
    let (_, value) = K::load(words, first)?;
    (value != 0).then_some(value)
}

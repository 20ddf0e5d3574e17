//! Writes the maps that [`kubecast_ebpf::ranges`] searches, within the limits of the kernel's table.

use std::{collections::HashMap, ops::Range};

use kubecast_ebpf::{
    IntoBytes,
    ranges::{Bucket, Key, MAX_STEPS, Ranges, Step, U128, WIDTH_SHIFT},
    table::{self, AddressMap, BINDINGS},
};

use crate::firewall::model::Family;

/// More than the kernel's table holds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableFull {
    #[error("the compiled rules exceed the limit of the kernel's table, {} MiB", table::SIZE >> 20)]
    Rules,
    #[error("the rules' interfaces and their bridge ports exceed the limit of {BINDINGS} per node")]
    Devices,
    #[error("the interfaces have more than the limit of 255 different lists of egress rules")]
    EgressLists,
    #[error("the rules' sources, destinations and ports make too many combinations for the kernel's table")]
    Combinations,
}

/// Counts the elementary steps of one compilation. Rules multiply, so a few could take minutes to fill the table.
#[derive(Default)]
pub struct Work(usize);

impl Work {
    /// About half a second.
    const LIMIT: usize = 400_000_000;

    pub fn spend(&mut self, steps: usize) -> Result<(), TableFull> {
        self.0 += steps;
        if self.0 > Self::LIMIT { Err(TableFull::Combinations) } else { Ok(()) }
    }
}

/// A table in the making.
pub struct Writer {
    pub bytes: Vec<u8>,
    interned: HashMap<Box<[u8]>, u32>,
}

impl Writer {
    pub fn new(bytes: Vec<u8>) -> Self {
        Self { bytes, interned: HashMap::new() }
    }

    /// Returns their offset.
    pub fn append(&mut self, bytes: &[u8]) -> Result<u32, TableFull> {
        let offset = self.bytes.len();
        if offset + bytes.len() > table::SIZE {
            return Err(TableFull::Rules);
        }
        self.bytes.extend(bytes);
        Ok(offset as u32)
    }

    /// The same, unless equal bytes have been interned before.
    pub fn intern(&mut self, bytes: &[u8]) -> Result<u32, TableFull> {
        if let Some(offset) = self.interned.get(bytes) {
            return Ok(*offset);
        }
        let offset = self.append(bytes)?;
        self.interned.insert(bytes.into(), offset);
        Ok(offset)
    }

    /// Writes a map with the buckets that suit its own steps. A blank one takes no room.
    pub fn map<K: Key>(&mut self, steps: &[Step<K>]) -> Result<Ranges<K>, TableFull> {
        if steps.iter().all(|step| step.value == 0) {
            return Ok(Ranges::default());
        }
        let grid = match steps {
            // The outermost steps often mark the ends of all keys, however far away the others are.
            [_, _, first, .., last, _] => grid(first.start, last.start, steps.len()),
            _ => Ranges::default(),
        };
        let start = self.intern(steps.as_bytes())?;
        self.directory(grid, steps, |_, run| Ok(start + (run.start * size_of::<Step<K>>()) as u32))
    }

    /// Writes a map with the buckets of others like it. It shares each bucket in which it does not differ from them.
    pub fn map_on(&mut self, grid: Ranges<u32>, steps: &[Step<u32>]) -> Result<Ranges<u32>, TableFull> {
        let mut own = Vec::new();
        self.directory(grid, steps, |writer, run| {
            steps[run].clone_into(&mut own);
            // A search never looks at where a bucket's first step starts.
            own[0].start = 0;
            writer.intern(own.as_bytes())
        })
    }

    /// `place` gives the offset of one bucket's steps.
    fn directory<K: Key>(
        &mut self,
        grid: Ranges<K>,
        steps: &[Step<K>],
        mut place: impl FnMut(&mut Self, Range<usize>) -> Result<u32, TableFull>,
    ) -> Result<Ranges<K>, TableFull> {
        let (mut buckets, mut started) = (Vec::new(), 1);
        for bucket in 0..=usize::from(grid.last_bucket) {
            // A bucket's keys may fall in the last step that starts before it, or in any that starts inside.
            let first = started - 1;
            started += steps[started..].iter().take_while(|step| grid.bucket(step.start) == bucket).count();
            if started - first > MAX_STEPS {
                return Err(TableFull::Rules);
            }
            buckets.push(Bucket { first: place(self, first..started)?, count: (started - first) as u32 });
        }
        Ok(Ranges { directory: self.intern(buckets.as_bytes())?, ..grid })
    }

    /// Each family's steps are a start and a value, from zero on, and no two in a row have the same value.
    pub fn addresses(&mut self, [ipv4, ipv6]: [&[(u128, u32)]; 2]) -> Result<AddressMap, TableFull> {
        Ok(AddressMap {
            ipv4: self.map(&with_widths(ipv4, Family::V4, |start| start as u32))?,
            ipv6: self.map(&with_widths(ipv6, Family::V6, U128::from))?,
        })
    }
}

/// The narrowest buckets that span these keys, if there may be so many.
pub fn grid<K: Key>(origin: K, end: K, most: usize) -> Ranges<K> {
    let fit = |shift: u16| {
        let last_bucket = u16::try_from(end.distance(origin, shift.into())).ok()?;
        (usize::from(last_bucket) < most).then_some(Ranges { origin, shift, last_bucket, directory: 0 })
    };
    (0..128).find_map(fit).unwrap_or_default()
}

/// Whether the addresses from `start` up to `end` are one CIDR.
pub fn is_cidr(start: u128, end: u128) -> bool {
    (end - start).is_power_of_two() && start.is_multiple_of(end - start)
}

fn with_widths<K: Key>(steps: &[(u128, u32)], family: Family, key: fn(u128) -> K) -> Vec<Step<K>> {
    let mut rest = steps.iter().take_while(|(start, _)| *start <= family.last()).peekable();
    let next = || {
        let &(start, value) = rest.next()?;
        let end = rest.next_if(|(end, then)| *then == 0 && is_cidr(start, *end));
        let width = end.map_or(0, |(end, _)| (end - start).ilog2() + 1);
        Some(Step { start: key(start), value: width << WIDTH_SHIFT | value })
    };
    std::iter::from_fn(next).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::{super::intervals::IntervalMap, *};

    /// Keys in a few tight clusters, at the ends and across the middle of both key widths.
    fn key() -> impl Strategy<Value = u128> {
        let clusters = [0, 1 << 31, 1 << 32, 1 << 64, 1 << 100, u128::MAX - 3];
        (prop::sample::select(clusters.to_vec()), 0..12u128, 0..4u32)
            .prop_map(|(cluster, step, scale)| cluster.wrapping_sub(6).wrapping_add(step << (scale * 9)))
    }

    fn interval() -> impl Strategy<Value = (u128, u128)> {
        let cidr = |(key, bits): (u128, u32)| (key >> bits << bits, key | ((1 << bits) - 1));
        prop_oneof![(key(), key()).prop_map(|(a, b)| (a.min(b), a.max(b))), (key(), 0..128u32).prop_map(cidr)]
    }

    proptest! {
        #[test]
        fn a_search_finds_the_last_value_set(intervals in prop::collection::vec((interval(), 0..4u32), 0..30)) {
            let intervals: Vec<_> = intervals.into_iter().map(|((first, last), value)| (first..=last, value)).collect();
            let mut map = IntervalMap::new();
            for (range, value) in &intervals {
                map.set(range.clone(), *value);
            }
            let mut writer = Writer::new(vec![0]);
            let AddressMap { ipv4, ipv6 } = writer.addresses([&map.steps(); 2]).unwrap();
            let plain = writer.map(&map.narrow_steps()).unwrap();
            let shared = writer.map_on(grid(0, 1 << 20, 16), &map.narrow_steps()).unwrap();

            let edges = intervals.iter().flat_map(|(range, _)| [*range.start(), *range.end()]).chain([0]);
            for key in edges.flat_map(|edge| [edge.wrapping_sub(1), edge, edge.wrapping_add(1)]) {
                let expected = intervals.iter().rfind(|(range, _)| range.contains(&key)).map_or(0, |interval| interval.1);
                prop_assert_eq!(ipv6.find_address(&writer.bytes, U128::from(key)), expected);
                if let Ok(key) = u32::try_from(key) {
                    prop_assert_eq!(ipv4.find_address(&writer.bytes, key), expected);
                    prop_assert_eq!([plain, shared].map(|map| map.find(&writer.bytes, key).map_or(0, u32::from)), [expected; 2]);
                }
            }
        }
    }

    #[test]
    fn the_fullest_bucket_can_be_searched() {
        let steps = Vec::from_iter((0..=MAX_STEPS as u32).map(|start| Step { start, value: start }));
        let mut writer = Writer::new(vec![0]);
        let ranges = writer.map_on(Ranges::default(), &steps[..MAX_STEPS]).unwrap();
        assert!(
            (0..MAX_STEPS as u32)
                .step_by(7)
                .all(|key| ranges.find(&writer.bytes, key) == key.try_into().ok())
        );
        assert!(Writer::new(vec![0]).map_on(Ranges::default(), &steps).is_err());
    }
}

//! Builds the maps that [`kubecast_ebpf::ranges`] searches.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kubecast_ebpf::{
    IntoBytes,
    ranges::{Bucket, Key, MAX_STEPS, Ranges, Step, U128},
};

/// Values over ranges of keys, where a later range overwrites an earlier one. Zero is the blank value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct IntervalMap {
    steps: BTreeMap<u128, u32>,
}

impl IntervalMap {
    pub fn new() -> Self {
        Self { steps: BTreeMap::from([(0, 0)]) }
    }

    /// Sets a range, whatever it held before.
    pub fn set(&mut self, range: RangeInclusive<impl Into<u128>>, value: u32) {
        let (first, last) = range.into_inner();
        let (first, last) = (first.into(), last.into());
        if let Some(after) = last.checked_add(1) {
            self.steps.insert(after, self.at(after));
        }
        self.steps.extract_if(first..=last, |_, _| true).for_each(drop);
        self.steps.insert(first, value);
    }

    /// Changes every value.
    pub fn map(mut self, change: impl Fn(u32) -> u32) -> Self {
        self.steps.values_mut().for_each(|value| *value = change(*value));
        self
    }

    /// A copy that is blank outside a range.
    pub fn crop(&self, range: RangeInclusive<u32>) -> Self {
        let (first, last) = (u128::from(*range.start()), u128::from(*range.end()));
        let inside = self.steps.range(first..=last).map(|(start, value)| (*start, *value));
        let edges = [(first, self.at(first)), (last + 1, 0)];
        let mut cropped = Self::new();
        cropped.steps.extend(edges.into_iter().chain(inside));
        cropped
    }

    fn at(&self, key: u128) -> u32 {
        self.steps.range(..=key).next_back().map_or(0, |(_, value)| *value)
    }

    /// Appends this to a table as a map with 32-bit keys. A blank one takes no room.
    pub fn append_u32(&self, table: &mut Vec<u8>) -> Result<Ranges<u32>, TooManySteps> {
        self.append(table, |start| u32::try_from(start).ok())
    }

    /// The same with 128-bit keys.
    pub fn append_u128(&self, table: &mut Vec<u8>) -> Result<Ranges<U128>, TooManySteps> {
        self.append(table, |start| Some(U128::from(start)))
    }

    fn append<K: Key>(
        &self,
        table: &mut Vec<u8>,
        key: fn(u128) -> Option<K>,
    ) -> Result<Ranges<K>, TooManySteps> {
        let step = |(start, value): (&u128, &u32)| Some(Step { start: key(*start)?, value: *value });
        let mut steps: Vec<_> = self.steps.iter().map_while(step).collect();
        steps.dedup_by_key(|step| step.value);
        if steps.iter().all(|step| step.value == 0) {
            return Ok(Ranges::default());
        }
        if steps.len() > MAX_STEPS {
            return Err(TooManySteps);
        }

        let ranges = Ranges { directory: table.len() as u32, ..grid(&steps) };
        let buckets = usize::from(ranges.last_bucket) + 1;
        let first_step = table.len() + buckets * size_of::<Bucket>();
        // A bucket's keys may fall in the last step that starts before it, or in any that starts inside.
        let mut started = 1;
        for bucket in 0..buckets {
            let first = started - 1;
            started += steps[started..].iter().take_while(|step| ranges.bucket(step.start) == bucket).count();
            let offset = first_step + first * size_of::<Step<K>>();
            table.extend(Bucket { first: offset as u32, count: (started - first) as u32 }.as_bytes());
        }
        table.extend(steps.as_bytes());
        Ok(ranges)
    }
}

/// A map has more steps than a search can halve.
#[derive(Debug)]
pub struct TooManySteps;

/// The narrowest buckets that span the steps without outnumbering them. The outermost steps are left
/// out, since they often mark the ends of all keys, however far away the others are.
fn grid<K: Key>(steps: &[Step<K>]) -> Ranges<K> {
    let [_, _, first, .., last, _] = steps else { return Ranges::default() };
    let (origin, end) = (first.start, last.start);
    let fit = |shift: u16| {
        let last_bucket = u16::try_from(end.distance(origin, shift.into())).ok()?;
        (usize::from(last_bucket) < steps.len()).then_some(Ranges {
            origin,
            shift,
            last_bucket,
            directory: 0,
        })
    };
    (0..128).find_map(fit).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    /// Keys in a few tight clusters, at the ends and across the middle of both key widths.
    fn key() -> impl Strategy<Value = u128> {
        let clusters = [0, 1 << 31, 1 << 32, 1 << 64, 1 << 100, u128::MAX - 3];
        (prop::sample::select(clusters.to_vec()), 0..12u128, 0..4u32)
            .prop_map(|(cluster, step, scale)| cluster.wrapping_sub(6).wrapping_add(step << (scale * 9)))
    }

    proptest! {
        #[test]
        fn a_search_finds_the_last_value_set(intervals in prop::collection::vec((key(), key(), 0..4u32), 0..30)) {
            let intervals: Vec<_> = intervals.into_iter().map(|(a, b, value)| (a.min(b)..=a.max(b), value)).collect();
            let mut map = IntervalMap::new();
            for (range, value) in &intervals {
                map.set(range.clone(), *value);
            }
            let mut table = vec![0];
            let (narrow, wide) = (map.append_u32(&mut table).unwrap(), map.append_u128(&mut table).unwrap());

            let edges = intervals.iter().flat_map(|(range, _)| [*range.start(), *range.end()]).chain([0]);
            for key in edges.flat_map(|edge| [edge.wrapping_sub(1), edge, edge.wrapping_add(1)]) {
                let expected = intervals.iter().rfind(|(range, _)| range.contains(&key)).map_or(0, |interval| interval.1);
                prop_assert_eq!(wide.find(&table, U128::from(key)).map_or(0, u32::from), expected);
                if let Ok(key) = u32::try_from(key) {
                    prop_assert_eq!(narrow.find(&table, key).map_or(0, u32::from), expected);
                }
            }
        }
    }

    #[test]
    fn the_largest_map_can_be_searched_even_in_one_bucket() {
        let mut map = IntervalMap::new();
        let last = MAX_STEPS as u32 - 2;
        (1..=last).for_each(|key| map.set(key..=u32::MAX, key));
        map.set(u32::MAX..=u32::MAX, 0);
        let mut table = vec![0];
        let ranges = map.append_u128(&mut table).unwrap();
        assert!(
            (1..=last).all(|key| ranges.find(&table, U128::from(u128::from(key))) == key.try_into().ok())
        );

        map.set(last + 1..=last + 1, 1);
        assert!(map.append_u32(&mut table).is_err());
    }
}

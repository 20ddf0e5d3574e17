//! Builds the maps that [`kubecast_ebpf::ranges`] searches.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kubecast_ebpf::ranges::{Grid, Key, MAX_STEPS, Wide, join};

/// Values over ranges of keys, painted one on top of another. Zero is the blank value.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Canvas {
    steps: BTreeMap<u128, u32>,
}

impl Canvas {
    pub fn new() -> Self {
        Self { steps: BTreeMap::from([(0, 0)]) }
    }

    /// Sets a range, whatever it held before.
    pub fn paint(&mut self, range: RangeInclusive<impl Into<u128>>, value: u32) {
        let (first, last) = range.into_inner();
        let (first, last) = (first.into(), last.into());
        if let Some(after) = last.checked_add(1) {
            let resumed = self.steps.range(..=after).next_back().map_or(0, |(_, value)| *value);
            self.steps.insert(after, resumed);
        }
        self.steps.extract_if(first..=last, |_, _| true).for_each(drop);
        self.steps.insert(first, value);
    }

    /// Changes every value.
    pub fn map(mut self, change: impl Fn(u32) -> u32) -> Self {
        self.steps.values_mut().for_each(|value| *value = change(*value));
        self
    }

    /// Appends this as a map with 32-bit keys, and returns its offset: zero if it is all blank.
    pub fn append_narrow(&self, words: &mut Vec<u64>) -> Result<u32, TooManySteps> {
        self.append(words, |start| u32::try_from(start).ok())
    }

    /// The same with 128-bit keys.
    pub fn append_wide(&self, words: &mut Vec<u64>) -> Result<u32, TooManySteps> {
        self.append(words, |start| Some(Wide::from(start)))
    }

    fn append<K: Key>(&self, words: &mut Vec<u64>, key: fn(u128) -> Option<K>) -> Result<u32, TooManySteps> {
        let mut steps: Vec<_> =
            self.steps.iter().map_while(|(start, value)| Some((key(*start)?, *value))).collect();
        steps.dedup_by_key(|(_, value)| *value);
        if matches!(steps[..], [(_, 0)]) {
            return Ok(0);
        }
        if steps.len() > MAX_STEPS {
            return Err(TooManySteps);
        }

        let map = words.len();
        let grid = grid(&steps);
        let buckets = usize::from(grid.last_bucket) + 1;
        let first_step = map + K::WORDS + buckets;
        words.extend(grid.store());
        // A bucket's keys may fall in the last step that starts before it, or in any that starts inside.
        let mut started = 1;
        for bucket in 0..buckets {
            let first = started - 1;
            started += steps[started..].iter().take_while(|(start, _)| grid.bucket(*start) == bucket).count();
            words.push(join((first_step + first * K::WORDS) as u32, (started - first) as u32));
        }
        words.extend(steps.iter().flat_map(|(start, value)| start.store(*value)));
        Ok(map as u32)
    }
}

/// A map has more steps than a search can halve.
#[derive(Debug)]
pub struct TooManySteps;

/// The finest grid that spans the steps in no more buckets than there are steps. The first step is left
/// out, since it always starts at zero, however far away the others are.
fn grid<K: Key>(steps: &[(K, u32)]) -> Grid<K> {
    let (origin, end) = (steps[1.min(steps.len() - 1)].0, steps[steps.len() - 1].0);
    let fit = |shift: u8| {
        let last_bucket = u16::try_from(end.distance(origin, shift.into())).ok()?;
        (usize::from(last_bucket) < steps.len()).then_some(Grid { origin, shift, last_bucket })
    };
    (0..128).find_map(fit).unwrap_or(Grid { origin, shift: 0, last_bucket: 0 })
}

#[cfg(test)]
mod tests {
    use kubecast_ebpf::ranges::find;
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
        fn a_search_finds_the_last_value_painted(strokes in prop::collection::vec((key(), key(), 0..4u32), 0..30)) {
            let strokes: Vec<_> = strokes.into_iter().map(|(a, b, value)| (a.min(b)..=a.max(b), value)).collect();
            let mut canvas = Canvas::new();
            for (range, value) in &strokes {
                canvas.paint(range.clone(), *value);
            }
            let mut words = vec![0];
            let (narrow, wide) = (canvas.append_narrow(&mut words).unwrap(), canvas.append_wide(&mut words).unwrap());

            let edges = strokes.iter().flat_map(|(range, _)| [*range.start(), *range.end()]).chain([0]);
            for key in edges.flat_map(|edge| [edge.wrapping_sub(1), edge, edge.wrapping_add(1)]) {
                let painted = strokes.iter().rfind(|(range, _)| range.contains(&key)).map_or(0, |stroke| stroke.1);
                prop_assert_eq!(find(&words, wide, Wide::from(key)).unwrap_or(0), painted);
                if let Ok(key) = u32::try_from(key) {
                    prop_assert_eq!(find(&words, narrow, key).unwrap_or(0), painted);
                }
            }
        }
    }

    #[test]
    fn the_largest_map_can_be_searched_even_in_one_bucket() {
        let mut canvas = Canvas::new();
        let last = MAX_STEPS as u32 - 2;
        (1..=last).for_each(|key| canvas.paint(key..=u32::MAX, key));
        canvas.paint(u32::MAX..=u32::MAX, 0);
        let mut words = vec![0];
        let map = canvas.append_wide(&mut words).unwrap();
        assert!((1..=last).all(|key| find(&words, map, Wide::from(u128::from(key))) == Some(key)));

        canvas.paint(last + 1..=last + 1, 1);
        assert!(canvas.append_narrow(&mut words).is_err());
    }
}

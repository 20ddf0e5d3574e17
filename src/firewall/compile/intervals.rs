//! Values over ranges of keys.

use std::{collections::BTreeMap, ops::RangeInclusive};

use kubecast_ebpf::ranges::Step;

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

    /// Where the value changes, and to what.
    pub fn steps(&self) -> Vec<(u128, u32)> {
        let mut steps: Vec<_> = self.steps.iter().map(|(start, value)| (*start, *value)).collect();
        steps.dedup_by_key(|(_, value)| *value);
        steps
    }

    /// Those that have a 32-bit key.
    pub fn narrow_steps(&self) -> Vec<Step<u32>> {
        self.steps()
            .into_iter()
            .map_while(|(start, value)| Some(Step { start: start.try_into().ok()?, value }))
            .collect()
    }
}

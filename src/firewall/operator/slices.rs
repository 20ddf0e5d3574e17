//! Spreads one selector's addresses over slices.
//!
//! Agents see each write by itself. So an address never moves between slices, which would hide it for a moment, and
//! slice 0 never counts a slice that does not exist.

use std::{
    collections::{BTreeMap, BTreeSet},
    net::IpAddr,
};

use crate::firewall::{api::AddressSliceSpec, model::short_hash};

/// A node that joins or leaves sends one slice to every agent.
const MAX_ADDRESSES: usize = 256;

#[derive(Debug, PartialEq)]
pub enum Write {
    Put(AddressSliceSpec),
    /// With the index.
    Delete(u32),
}

pub fn name(selector: &str, index: u32) -> String {
    format!("nodes-{}-{index}", short_hash(selector.as_bytes(), 8))
}

/// The writes that make `existing`, by index, hold exactly `wanted`. They must be made in order.
pub fn plan(
    selector: &str,
    mut wanted: BTreeSet<IpAddr>,
    existing: &BTreeMap<u32, &AddressSliceSpec>,
) -> Vec<Write> {
    let counted = existing.get(&0).and_then(|first| first.count).unwrap_or(1);
    let claimed = existing.keys().last().map_or(1, |last| last.saturating_add(1)).max(counted);
    // An edit by hand can claim any number.
    let plausible = existing.len() + wanted.len() / MAX_ADDRESSES + 1;

    let mut keep = |slice: &&AddressSliceSpec| {
        let listed = slice.addresses.iter().filter_map(|address| address.parse().ok());
        listed.filter(|address| wanted.remove(address)).take(MAX_ADDRESSES).collect::<Vec<IpAddr>>()
    };
    let kept: Vec<_> =
        (0..claimed).take(plausible).map(|index| existing.get(&index).map(&mut keep)).collect();

    // A lost slice is filled first, so that agents have its addresses as soon as it is back.
    let mut new = wanted.into_iter();
    let refill = |slice: Option<_>| slice.unwrap_or_else(|| new.by_ref().take(MAX_ADDRESSES).collect());
    let mut slices: Vec<Vec<_>> = kept.into_iter().map(refill).collect();
    for slice in &mut slices {
        slice.extend(new.by_ref().take(MAX_ADDRESSES - slice.len()));
    }
    slices.extend(Vec::from_iter(new).chunks(MAX_ADDRESSES).map(<[_]>::to_vec));
    slices.truncate(slices.iter().rposition(|slice| !slice.is_empty()).unwrap_or(0) + 1);

    let count = u32::try_from(slices.len()).unwrap_or(u32::MAX);
    let spec = |(index, addresses): (u32, Vec<IpAddr>)| AddressSliceSpec {
        selector: selector.to_owned(),
        index,
        count: (index == 0).then_some(count),
        addresses: addresses.iter().map(IpAddr::to_string).collect(),
    };
    let changed = (0..count).zip(slices).map(spec).filter(|spec| existing.get(&spec.index) != Some(&spec));
    let mut writes: Vec<_> = changed.map(Write::Put).collect();
    // Slice 0 comes after those that it counts, and before the deletion of those that it no longer does.
    writes.reverse();
    writes.extend(existing.range(count..).map(|(index, _)| Write::Delete(*index)));
    writes
}

#[cfg(test)]
mod tests {
    use std::net::Ipv4Addr;

    use proptest::prelude::*;

    use super::*;

    type Stored = BTreeMap<u32, AddressSliceSpec>;

    fn addresses(numbers: impl IntoIterator<Item = u32>) -> BTreeSet<IpAddr> {
        numbers.into_iter().map(|number| Ipv4Addr::from_bits(number).into()).collect()
    }

    fn writes(stored: &Stored, wanted: &BTreeSet<IpAddr>) -> Vec<Write> {
        plan("a=b", wanted.clone(), &stored.iter().map(|(index, slice)| (*index, slice)).collect())
    }

    fn apply(stored: &mut Stored, write: Write) {
        match write {
            Write::Put(slice) => stored.insert(slice.index, slice),
            Write::Delete(index) => stored.remove(&index),
        };
    }

    fn published(wanted: &BTreeSet<IpAddr>) -> Stored {
        let mut stored = Stored::new();
        writes(&stored, wanted).into_iter().for_each(|write| apply(&mut stored, write));
        stored
    }

    /// What an agent makes of the slices, if it can use them.
    fn seen(stored: &Stored) -> Option<BTreeSet<IpAddr>> {
        let slices: Option<Vec<_>> = (0..stored.get(&0)?.count?).map(|index| stored.get(&index)).collect();
        Some(slices?.iter().flat_map(|slice| &slice.addresses).map(|it| it.parse().unwrap()).collect())
    }

    proptest! {
        #![proptest_config(ProptestConfig::with_cases(32))]

        #[test]
        fn no_write_hides_a_node_that_stays(fleets in prop::collection::vec((0..600_u32, 0..900_u32), 1..6)) {
            let (mut before, mut stored) = (BTreeSet::new(), published(&BTreeSet::new()));
            for (first, size) in fleets {
                let after = addresses(first..first + size);
                for write in writes(&stored, &after) {
                    apply(&mut stored, write);
                    prop_assert!(seen(&stored).is_some_and(|seen| seen.is_superset(&(&before & &after))));
                }
                prop_assert_eq!(seen(&stored), Some(after.clone()));
                prop_assert!(stored.values().all(|slice| slice.addresses.len() <= MAX_ADDRESSES));
                prop_assert_eq!(writes(&stored, &after), []);
                before = after;
            }
        }
    }

    #[test]
    fn a_node_that_joins_or_leaves_costs_one_write() {
        let stored = published(&addresses(1..1000));
        assert_eq!(writes(&stored, &addresses(0..1000)).len(), 1);
        assert_eq!(writes(&stored, &addresses(2..1000)).len(), 1);
    }

    #[test]
    fn a_lost_slice_returns_whole() {
        let wanted = addresses(100..700);
        for lost in 0..3 {
            let mut stored = published(&addresses(0..700));
            writes(&stored, &wanted).into_iter().for_each(|write| apply(&mut stored, write));
            stored.remove(&lost);
            for write in writes(&stored, &wanted) {
                apply(&mut stored, write);
                assert!(seen(&stored).is_none_or(|seen| seen == wanted));
            }
            assert_eq!(seen(&stored).as_ref(), Some(&wanted));
        }
    }

    #[test]
    fn edits_by_hand_are_undone() {
        let wanted = addresses(0..3);
        let mut stored = published(&wanted);
        let first = stored.get_mut(&0).unwrap();
        first.count = Some(u32::MAX);
        first.addresses.extend(["nonsense", "0.0.0.1", "192.0.2.1"].map(String::from));
        stored.insert(u32::MAX, stored[&0].clone());
        writes(&stored, &wanted).into_iter().for_each(|write| apply(&mut stored, write));
        assert_eq!(stored, published(&wanted));
    }
}

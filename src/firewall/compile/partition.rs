//! Cuts all addresses into classes. Two addresses of one family are in the same class if the same lists have them.

use std::{
    collections::{BTreeMap, BTreeSet, HashMap},
    hash::{BuildHasher, RandomState},
    sync::Arc,
};

use super::encode::{TableFull, Work, is_cidr};
use crate::firewall::model::{Addresses, Family};

/// Distinct lists, by their digests. A list's place here is its number.
pub type Distinct<'a> = BTreeMap<&'a str, &'a Addresses>;

pub fn distinct<'a>(lists: impl IntoIterator<Item = &'a Arc<Addresses>>) -> Distinct<'a> {
    lists.into_iter().map(|list| (list.digest(), &**list)).collect()
}

#[derive(Clone, Debug)]
pub struct Class {
    pub family: Family,
    /// The numbers of the lists that have its addresses, in ascending order.
    pub lists: Vec<u32>,
}

#[derive(Debug)]
pub struct Partition {
    digests: Vec<String>,
    /// The first two are each family's background: the class that a map of addresses saves most by leaving out.
    pub classes: Vec<Class>,
}

/// For each family, where the class changes and to which. Zero stands for the family's background.
pub type Boundaries = [Vec<(u128, u32)>; 2];

impl Partition {
    pub fn new(lists: &Distinct<'_>, work: &mut Work) -> Result<(Self, Boundaries), TableFull> {
        let mut classes = Vec::from(Family::BOTH.map(|family| Class { family, lists: Vec::new() }));
        let mut boundaries = Boundaries::default();
        for family in Family::BOTH {
            let (memberships, mut steps) = sweep(lists, family, work)?;
            let mut gaps = vec![0; memberships.len()];
            steps.array_windows().for_each(|[(start, class), (end, _)]| {
                gaps[*class as usize] += usize::from(!is_cidr(*start, *end))
            });
            let background = (0..gaps.len()).rev().max_by_key(|class| gaps[*class]).unwrap_or_default();

            let number = |(class, lists)| {
                if class == background {
                    classes[family as usize].lists = lists;
                    return 0;
                }
                classes.push(Class { family, lists });
                classes.len() as u32 - 1
            };
            let numbers: Vec<_> = memberships.into_iter().enumerate().map(number).collect();
            steps.iter_mut().for_each(|(_, class)| *class = numbers[*class as usize]);
            boundaries[family as usize] = steps;
        }
        Ok((Self { digests: lists.keys().map(ToString::to_string).collect(), classes }, boundaries))
    }

    pub fn is_of(&self, lists: &Distinct<'_>) -> bool {
        self.digests.iter().eq(lists.keys())
    }

    /// The number of one of the lists that it was made of.
    pub fn number(&self, list: &Addresses) -> u32 {
        self.digests.partition_point(|digest| digest.as_str() < list.digest()) as u32
    }

    /// For each list, how many classes it has.
    pub fn spreads(&self) -> Vec<usize> {
        let mut spreads = vec![0; self.digests.len()];
        self.classes.iter().flat_map(|class| &class.lists).for_each(|list| spreads[*list as usize] += 1);
        spreads
    }

    /// The ranges of addresses in each class.
    pub fn ranges(&self, boundaries: &Boundaries) -> Vec<Vec<(Family, u128, u128)>> {
        let mut ranges = vec![Vec::new(); self.classes.len()];
        for (family, steps) in Family::BOTH.into_iter().zip(boundaries) {
            let ends = steps.iter().skip(1).map(|(start, _)| start - 1).chain([family.last()]);
            for (&(start, class), end) in steps.iter().zip(ends) {
                ranges[if class == 0 { family as usize } else { class as usize }].push((family, start, end));
            }
        }
        ranges
    }
}

/// The combinations of lists that occur, and where which one starts.
type Swept = (Vec<Vec<u32>>, Vec<(u128, u32)>);

fn sweep(lists: &Distinct<'_>, family: Family, work: &mut Work) -> Result<Swept, TableFull> {
    // A list's ranges do not touch, so each edge takes the list in or out.
    let mut edges = Vec::new();
    for (number, list) in (0u32..).zip(lists.values()) {
        work.spend(100 * list.ranges(family).len())?;
        for (first, last) in list.ranges(family) {
            edges.push((*first, number));
            edges.extend((*last < family.last()).then(|| (last + 1, number)));
        }
    }
    edges.sort();

    // A combination is known by the XOR of its lists' random tags, so that a step costs the same however many are open.
    let random = RandomState::new();
    let tag =
        |list: usize| u128::from(random.hash_one((list, 0))) << 64 | u128::from(random.hash_one((list, 1)));
    let tags = Vec::from_iter((0..lists.len()).map(tag));
    let (mut open, mut sum, mut known) = (BTreeSet::new(), 0, HashMap::new());
    let (mut memberships, mut steps) = (Vec::new(), Vec::new());
    let before_any = edges.first().is_none_or(|(start, _)| *start > 0).then_some(&[][..]);
    for edges in before_any.into_iter().chain(edges.chunk_by(|a, b| a.0 == b.0)) {
        for (_, list) in edges {
            sum ^= tags[*list as usize];
            if !open.remove(list) {
                open.insert(*list);
            }
        }
        let class = *known.entry(sum).or_insert(memberships.len());
        if class == memberships.len() {
            // At this price, the memberships cannot take more than 40 MB.
            work.spend(40 * open.len())?;
            memberships.push(open.iter().copied().collect());
        }
        steps.push((edges.first().map_or(0, |(start, _)| *start), class as u32));
    }
    Ok((memberships, steps))
}

//! Sets of IP addresses.

use std::{
    fmt,
    net::{IpAddr, Ipv4Addr, Ipv6Addr},
    sync::OnceLock,
};

use ipnet::IpNet;

use super::{FieldError, MAX_ERRORS, parse_cidr, short_hash};
use crate::firewall::api::{AddressSetSpec, MAX_NETWORKS};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Family {
    V4,
    V6,
}

impl Family {
    pub const BOTH: [Self; 2] = [Self::V4, Self::V6];

    /// An address's family, and its bits.
    pub fn split(address: IpAddr) -> (Self, u128) {
        match address {
            IpAddr::V4(address) => (Self::V4, address.to_bits().into()),
            IpAddr::V6(address) => (Self::V6, address.to_bits()),
        }
    }

    pub fn address(self, bits: u128) -> IpAddr {
        match self {
            Self::V4 => Ipv4Addr::from_bits(bits as u32).into(),
            Self::V6 => Ipv6Addr::from_bits(bits).into(),
        }
    }

    pub fn last(self) -> u128 {
        u128::MAX >> (128 - self.bits())
    }

    fn bits(self) -> u32 {
        if self == Self::V4 { 32 } else { 128 }
    }
}

/// Reads a CIDR, or a bare address as one host.
pub fn parse_network(text: &str) -> Result<IpNet, &'static str> {
    match text.parse::<IpAddr>() {
        Ok(address) if address == address.to_canonical() => Ok(address.into()),
        Ok(_) => parse_cidr(&format!("{text}/128")),
        Err(_) => parse_cidr(text),
    }
}

/// For each family, ranges with both ends included: sorted, and neither overlapping nor touching.
#[derive(Clone, Default)]
pub struct Addresses {
    ranges: [Vec<(u128, u128)>; 2],
    /// A large set is compared and stored at each edit of any rule, so these are worked out once.
    digest: OnceLock<String>,
    text: OnceLock<String>,
}

impl Addresses {
    pub fn from_ranges(ranges: impl IntoIterator<Item = (Family, u128, u128)>) -> Self {
        let mut set = Self::default();
        ranges.into_iter().for_each(|(family, first, last)| set.ranges[family as usize].push((first, last)));
        for ranges in &mut set.ranges {
            ranges.sort();
            ranges.dedup_by(|(first, last), (_, end)| {
                let touches = *first <= end.saturating_add(1);
                *end = if touches { (*end).max(*last) } else { *end };
                touches
            });
            ranges.shrink_to_fit();
        }
        set
    }

    pub fn everything() -> Self {
        Self::from_ranges(Family::BOTH.map(|family| (family, 0, family.last())))
    }

    /// Reads a list of networks. An error's field is an index, such as `[3]`.
    pub fn parse(texts: &[String]) -> Result<Self, Vec<FieldError>> {
        let mut errors = Vec::new();
        let networks = texts.iter().enumerate().filter_map(|(i, text)| {
            let refuse = |reason| {
                errors.extend(
                    (errors.len() < MAX_ERRORS).then(|| FieldError::new(format!("[{i}]"), text, reason)),
                )
            };
            parse_network(text).map_err(refuse).ok()
        });
        let set = networks.collect();
        if errors.is_empty() { Ok(set) } else { Err(errors) }
    }

    pub fn of_set(spec: &AddressSetSpec) -> Result<Self, Vec<FieldError>> {
        let read = |name: &str, texts: &[String]| {
            if texts.len() > MAX_NETWORKS {
                let reason =
                    format!("{} entries exceed the limit of {MAX_NETWORKS}; use several sets", texts.len());
                return Err(vec![FieldError::new(format!("spec.{name}"), (), reason)]);
            }
            let place =
                |error: FieldError| FieldError { field: format!("spec.{name}{}", error.field), ..error };
            Self::parse(texts).map_err(|errors| errors.into_iter().map(place).collect())
        };
        match (read("networks", &spec.networks), read("except", &spec.except)) {
            (Ok(networks), Ok(except)) => Ok(networks.without(&except)),
            (networks, except) => Err(networks.err().into_iter().chain(except.err()).flatten().collect()),
        }
    }

    pub fn ranges(&self, family: Family) -> &[(u128, u128)] {
        &self.ranges[family as usize]
    }

    pub fn all_ranges(&self) -> impl Iterator<Item = (Family, u128, u128)> {
        let of = |family| self.ranges(family).iter().map(move |(first, last)| (family, *first, *last));
        Family::BOTH.into_iter().flat_map(of)
    }

    /// The number of ranges.
    pub fn len(&self) -> usize {
        self.ranges.iter().map(Vec::len).sum()
    }

    pub fn is_empty(&self) -> bool {
        self.len() == 0
    }

    /// How many addresses it has of one family, or nearly if that is all of IPv6.
    pub fn count(&self, family: Family) -> u128 {
        self.ranges(family)
            .iter()
            .fold(0, |sum, (first, last)| (last - first).saturating_add(1).saturating_add(sum))
    }

    pub fn contains(&self, address: IpAddr) -> bool {
        self.meets(address.into())
    }

    /// Whether it has any address of a network.
    pub fn meets(&self, network: IpNet) -> bool {
        let (family, first, last) = range_of(network);
        self.meets_range(family, first, last)
    }

    pub fn overlaps(&self, other: &Self) -> bool {
        let (small, large) = if self.len() < other.len() { (self, other) } else { (other, self) };
        small.all_ranges().any(|(family, first, last)| large.meets_range(family, first, last))
    }

    fn meets_range(&self, family: Family, first: u128, last: u128) -> bool {
        let ranges = self.ranges(family);
        ranges.get(ranges.partition_point(|(_, end)| *end < first)).is_some_and(|(start, _)| *start <= last)
    }

    #[must_use]
    pub fn complement(&self) -> Self {
        let gaps = |family: Family| {
            let starts =
                [Some(0)].into_iter().chain(self.ranges(family).iter().map(|(_, last)| last.checked_add(1)));
            let ends = self
                .ranges(family)
                .iter()
                .map(|(first, _)| first.checked_sub(1))
                .chain([Some(family.last())]);
            starts
                .zip(ends)
                .filter_map(move |(first, last)| Some((family, first?, last?)))
                .filter(|gap| gap.1 <= gap.2)
        };
        Self::from_ranges(Family::BOTH.into_iter().flat_map(gaps))
    }

    #[must_use]
    pub fn without(self, other: &Self) -> Self {
        if other.is_empty() { self } else { Self::union([&self.complement(), other]).complement() }
    }

    pub fn union<'a>(sets: impl IntoIterator<Item = &'a Self>) -> Self {
        Self::from_ranges(sets.into_iter().flat_map(Self::all_ranges))
    }

    /// The fewest CIDRs that make it up.
    pub fn networks(&self) -> impl Iterator<Item = IpNet> {
        self.all_ranges().flat_map(|(family, first, last)| {
            let mut next = Some(first);
            std::iter::from_fn(move || {
                let start = next.filter(|start| *start <= last)?;
                let fits = (last - start).checked_add(1).map_or(128, u128::ilog2);
                let host_bits = start.trailing_zeros().min(fits);
                next = 1u128.checked_shl(host_bits).and_then(|size| start.checked_add(size));
                IpNet::new(family.address(start), (family.bits() - host_bits) as u8).ok()
            })
        })
    }

    /// Those CIDRs, with spaces between.
    pub fn text(&self) -> &str {
        self.text.get_or_init(|| Vec::from_iter(self.networks().map(|it| it.to_string())).join(" "))
    }

    pub fn digest(&self) -> &str {
        self.digest.get_or_init(|| {
            let mut bytes = Vec::from(self.ranges[0].len().to_le_bytes());
            for (family, first, last) in self.all_ranges() {
                let width = family.bits() as usize / 8;
                [first, last].iter().for_each(|end| bytes.extend(&end.to_le_bytes()[..width]));
            }
            short_hash(&bytes, 16)
        })
    }
}

fn range_of(network: IpNet) -> (Family, u128, u128) {
    let (family, first) = Family::split(network.network());
    (family, first, Family::split(network.broadcast()).1)
}

impl FromIterator<IpNet> for Addresses {
    fn from_iter<I: IntoIterator<Item = IpNet>>(networks: I) -> Self {
        Self::from_ranges(networks.into_iter().map(range_of))
    }
}

impl PartialEq for Addresses {
    fn eq(&self, other: &Self) -> bool {
        self.digest() == other.digest()
    }
}

impl Eq for Addresses {}

impl fmt::Debug for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

/// In a few words: by what it has or by what it lacks, whichever is shorter.
impl fmt::Display for Addresses {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const NAMED: usize = 4;
        let some = |set: &Self| {
            let host = |it: IpNet| {
                if it.prefix_len() == it.max_prefix_len() { it.addr().to_string() } else { it.to_string() }
            };
            let named = Vec::from_iter(set.networks().take(NAMED).map(host)).join(", ");
            match set.networks().count().saturating_sub(NAMED) {
                0 => named,
                more => format!("{named} and {more} more"),
            }
        };
        let rest = self.complement();
        let has = |family| !self.ranges(family).is_empty();
        let (whole, rest) = match Family::BOTH.map(has) {
            [false, false] => return f.write_str("no address"),
            [true, true] => ("anywhere", rest),
            [true, false] => {
                ("any IPv4 address", Self::from_ranges(rest.all_ranges().filter(|it| it.0 == Family::V4)))
            }
            [false, true] => {
                ("any IPv6 address", Self::from_ranges(rest.all_ranges().filter(|it| it.0 == Family::V6)))
            }
        };
        if rest.is_empty() {
            f.write_str(whole)
        } else if rest.networks().count() < self.networks().count() {
            write!(f, "{whole} but {}", some(&rest))
        } else {
            f.write_str(&some(self))
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn set(networks: &str) -> Addresses {
        networks.split_whitespace().map(|text| parse_network(text).unwrap()).collect()
    }

    /// Near both ends of both families.
    fn address() -> impl Strategy<Value = IpAddr> {
        (prop::sample::select(&Family::BOTH[..]), -20..20i128)
            .prop_map(|(family, bits)| family.address(bits as u128 & family.last()))
    }

    fn networks() -> impl Strategy<Value = Vec<IpNet>> {
        let network =
            (address(), prop_oneof![9 => 0..5u8, 1 => Just(128)]).prop_map(|(address, host_bits)| {
                IpNet::new(address, IpNet::from(address).prefix_len().saturating_sub(host_bits))
                    .unwrap()
                    .trunc()
            });
        prop::collection::vec(network, 0..8)
    }

    proptest! {
        #[test]
        fn a_set_has_its_networks_less_its_exceptions(some in networks(), except in networks(), probe in address()) {
            let has = |networks: &[IpNet]| networks.iter().any(|it| it.contains(&probe));
            let set = Addresses::from_iter(some.clone()).without(&except.iter().copied().collect());
            prop_assert_eq!(set.contains(probe), has(&some) && !has(&except));
            prop_assert_eq!(&set.networks().collect::<Addresses>(), &set);
            prop_assert!(!set.overlaps(&set.complement()));
        }
    }

    #[test]
    fn a_set_is_described_by_what_it_has_or_lacks() {
        assert_eq!(set("10.0.0.0/25 10.0.0.128/25 fd00::1").to_string(), "10.0.0.0/24, fd00::1");
        assert_eq!(set("10.0.0.0/8").complement().to_string(), "anywhere but 10.0.0.0/8");
        assert_eq!(set("0.0.0.0/0").to_string(), "any IPv4 address");
    }

    #[test]
    fn a_mapped_address_is_refused_with_or_without_its_length() {
        assert!(["::ffff:10.0.0.1", "::ffff:10.0.0.1/128"].iter().all(|text| parse_network(text).is_err()));
    }
}

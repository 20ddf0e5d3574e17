//! One generation of rules, interface bindings included, as one immutable array of bytes.
//!
//! ```text
//! ifindex -> Binding -> Entry -> ranges of remote addresses -> RuleSet -> ranges of services -> Outcome
//! ```
//!
//! Devices with ordered policies share one map of remote addresses, which gives a class. Each has a *column*: an array
//! with the rule set for each class. Where rules also look at the local address, an element leads to a second column.
//!
//! The table starts with its [`Header`]. Everything else is reached by offsets, and zero leads nowhere.

use core::{num::NonZeroU32, time::Duration};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::flow::Flow;
use crate::flow_table::FlowTable;
use crate::limit::Limit;
use crate::packet::{Defect, Family, Framing, Service, Source};
use crate::ranges::{Key as _, Ranges, U128};
use crate::verifier::{opaque, record};

/// Changes whenever the bytes mean something new. It is part of the pin's name, so that no program
/// reads another layout's table.
pub const LAYOUT: u32 = 2;

/// 4 MiB, the largest array value that kernels before 6.0 accept.
pub const SIZE: usize = 4 << 20;

/// The most devices that can be bound at once.
pub const BINDINGS: usize = 1024;

#[derive(FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Header {
    /// A hash table: a device is in the first of its [`slots`] that was free.
    pub bindings: [Binding; BINDINGS],
    /// From the node's own address to a class.
    pub local: AddressMap,
    /// The offset of an array of [`Entry`], for the rules on what leaves.
    pub egress: u32,
    /// Secret, so that nobody can aim at another source's rate limit.
    pub seed: u64,
    /// Nanoseconds between drop events at the highest rate. Zero turns events off.
    pub event_interval: u32,
    /// Nanoseconds in a jiffy, the only clock that a program can read without a call.
    pub jiffy: u32,
    /// The same in units of 2^-32 seconds, which spares the clock of flows a division.
    pub jiffy_fraction: u32,
}

impl Header {
    pub const fn jiffy_fraction(jiffy: Duration) -> u32 {
        (((jiffy.subsec_nanos() as u64) << 32) / 1_000_000_000) as u32
    }
}

/// The places where a device's binding may be, in the order in which they are tried.
#[inline(always)]
pub fn slots(ifindex: u32) -> impl Iterator<Item = usize> {
    (0..BINDINGS).map(move |probe| (ifindex as usize + probe) % BINDINGS)
}

/// The rules of one device. It fills one cache line.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Binding {
    /// Zero in a free slot.
    pub ifindex: u32,
    /// A [`Framing`].
    pub framing: u8,
    /// A [`Tracking`].
    pub tracking: u8,
    /// A [`Role`].
    pub role: u8,
    /// One more than its place among the header's egress entries. Zero if it has none.
    pub egress: u8,
    pub ingress: Entry,
    /// For a port of a bridge.
    pub port: Port,
}

/// Where the lookup for one direction of one device starts.
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct Entry {
    /// From the remote address to a class, or, with no column, straight to a [`RuleSet`].
    pub remote: AddressMap,
    pub column: u32,
    /// The [`RuleSet`] for frames whose addresses cannot be read.
    pub unknown: u32,
}

/// Marks an element of a column as the offset of another column, which the local address indexes.
pub const BY_LOCAL: u32 = 1 << 31;

#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct AddressMap {
    pub ipv4: Ranges<u32>,
    pub ipv6: Ranges<U128>,
}

impl AddressMap {
    #[inline(always)]
    fn find(&self, table: &[u8], address: Source) -> u32 {
        opaque(if opaque(address.family) == Family::V4 {
            self.ipv4.find_address(table, address.bits.low as u32)
        } else {
            self.ipv6.find_address(table, address.bits)
        })
    }
}

/// Which way a packet goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    Ingress,
    Egress,
}

impl Direction {
    #[inline(always)]
    #[must_use]
    pub const fn opposite(self) -> Self {
        match self {
            Self::Ingress => Self::Egress,
            Self::Egress => Self::Ingress,
        }
    }

    /// The table of the flows whose replies go this way.
    #[inline(always)]
    pub const fn flow_table(self) -> FlowTable {
        match self {
            Self::Ingress => FlowTable::Enforced,
            Self::Egress => FlowTable::Inbound,
        }
    }
}

const _: () = assert!(size_of::<Binding>() == 64);

impl Binding {
    #[inline(always)]
    pub fn framing(&self) -> Framing {
        let framing = opaque(self.framing);
        if framing == Framing::Ethernet as u8 {
            Framing::Ethernet
        } else if framing == Framing::Ip as u8 {
            Framing::Ip
        } else {
            Framing::Tunnel
        }
    }
}

/// How a device tells replies from other packets.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Tracking {
    /// No rule lets replies pass.
    #[default]
    Off,
    /// By the flows that it records.
    Flows,
    /// It cannot record flows, so whatever could be a reply counts as one. Dropping all replies would cut the node off.
    Stateless,
}

/// A device's part in a bridge that translates addresses before its own hook runs. Such a bridge has its packets
/// judged on its ports, which mark them, and judges only those that come with no mark.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Role {
    Alone,
    Bridge,
    /// A port that has rules of its own.
    Port,
    /// A port that only judges for its bridge. What leaves is judged on the bridge.
    StandIn,
}

#[derive(
    Clone, Copy, Debug, Default, PartialEq, Eq, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned,
)]
#[repr(C, packed)]
pub struct Port {
    /// The index of the bridge.
    pub bridge: u32,
    /// Only frames to this address are judged here. All zeros stands for every frame.
    pub destination: [u8; 6],
    /// What the frames judged here carry in `tc_index`. Zero if the bridge must judge them too.
    pub mark: u16,
}

impl Port {
    /// The bits of `tc_index` that a mark takes. Cilium keeps flags in the others.
    pub const MARK_BITS: u16 = 0xffe0;
    /// The bit that every mark has.
    pub const JUDGED: u16 = 0x8000;

    /// The mark of the port that is bound in this slot.
    pub const fn mark_of(slot: usize) -> u16 {
        Self::JUDGED | (slot as u16) << Self::MARK_BITS.trailing_zeros()
    }
}

const _: () = assert!(Port::mark_of(BINDINGS - 1) == Port::MARK_BITS);

/// The rules for one source.
#[derive(Clone, Copy, Default, FromBytes, IntoBytes, KnownLayout, Immutable, Unaligned)]
#[repr(C, packed)]
pub struct RuleSet {
    /// From [`Service`] to [`Outcome`]. Each class has its own map, so that its ports get their own buckets.
    pub services: [Ranges<u32>; Service::CLASSES],
    /// The rule set that holds the verdicts which would differ if audited policies were enforced too.
    pub audited: u32,
    /// The rule set for replies, which lacks the Deny rules that let them pass.
    pub replies: u32,
    /// The rule set that answers for the services that this one leaves blank. It has no base of its own.
    pub base: u32,
}

impl RuleSet {
    /// In place of an outcome: there is none, whatever the base says.
    pub const NO_OUTCOME: u32 = 1;
}

/// What a rule set says about a packet: a verdict, and the rule or defect behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Outcome(pub NonZeroU32);

/// The reason for an [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The rule with this number, which is also its counter's slot.
    Rule(u32),
    /// The [`Defect`] with this index.
    Defect(u32),
    /// The [`Limit`] at this offset, which has the outcomes within and over it.
    Limit(u32),
}

impl Outcome {
    const PRESENT: NonZeroU32 = NonZeroU32::new(1 << 31).unwrap();
    const DENY: u32 = 1 << 30;
    const DEFECT: u32 = 1 << 29;
    const SPARES_REPLIES: u32 = 1 << 28;
    const LIMITED: u32 = 1 << 27;

    pub fn allow(rule: u32) -> Self {
        Self(Self::PRESENT | rule)
    }

    pub fn deny(rule: u32) -> Self {
        Self(Self::PRESENT | Self::DENY | rule)
    }

    pub fn deny_all_but_replies(rule: u32) -> Self {
        Self(Self::deny(rule).0 | Self::SPARES_REPLIES)
    }

    pub fn allow_within(limit: u32) -> Self {
        Self(Self::PRESENT | Self::LIMITED | limit)
    }

    pub fn refuse(defect: Defect) -> Self {
        Self(Self::PRESENT | Self::DENY | Self::DEFECT | defect as u32)
    }

    #[inline(always)]
    pub const fn drops(self) -> bool {
        self.0.get() & Self::DENY != 0
    }

    #[inline(always)]
    pub const fn spares_replies(self) -> bool {
        self.0.get() & Self::SPARES_REPLIES != 0
    }

    #[inline(always)]
    pub const fn cause(self) -> Cause {
        let index = self.0.get() & (Self::LIMITED - 1);
        if self.0.get() & (Self::DEFECT | Self::LIMITED) == 0 {
            Cause::Rule(index)
        } else if self.0.get() & Self::DEFECT == 0 {
            Cause::Limit(index)
        } else {
            Cause::Defect(index)
        }
    }
}

/// A table's answer for one packet. With no enforced outcome, the packet passes uncounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub enforced: Option<Outcome>,
    /// The opposite verdict, if audited policies would give that.
    pub audited: Option<Outcome>,
}

impl Judgement {
    /// The same judgement, with no trace for the verifier of the path by which it was found.
    #[inline(always)]
    #[must_use]
    pub fn opaque(self) -> Self {
        let hide = |outcome: Option<Outcome>| opaque(outcome.map(|outcome| outcome.0)).map(Outcome);
        Self { enforced: hide(self.enforced), audited: hide(self.audited) }
    }

    /// The drop that is made, or else the one that audited policies would make.
    #[inline(always)]
    pub fn denial(self) -> Option<Outcome> {
        self.enforced.filter(|outcome| outcome.drops()).or(self.audited)
    }

    #[inline(always)]
    pub fn drops(self) -> bool {
        self.enforced.is_some_and(Outcome::drops)
    }

    /// Where to find out whether the packet is a reply, if a reply would be judged differently.
    #[inline(always)]
    pub fn flow_table(self, direction: Direction) -> Option<FlowTable> {
        let table = if self.drops() { direction.flow_table() } else { FlowTable::Audited };
        self.denial()?.spares_replies().then_some(table)
    }
}

/// Read access to a table. Every offset is checked, so any bytes at all are safe to search.
#[derive(Clone, Copy)]
pub struct Table<'a>(pub &'a [u8]);

impl<'a> Table<'a> {
    #[inline(always)]
    pub fn header(self) -> Option<&'a Header> {
        record(self.0, 0)
    }

    /// The rules of the device with this index, if it has any.
    #[inline(always)]
    pub fn binding(self, ifindex: u32) -> Option<&'a Binding> {
        for slot in slots(ifindex) {
            let binding: &Binding = record(self.0, slot * size_of::<Binding>())?;
            if binding.ifindex == ifindex {
                return Some(binding);
            }
            if binding.ifindex == 0 {
                break;
            }
        }
        None
    }

    /// Where a bound device's rules for one direction start, if it has any.
    #[inline(always)]
    pub fn entry(self, binding: &'a Binding, direction: Direction) -> Option<&'a Entry> {
        if direction == Direction::Ingress {
            return Some(&binding.ingress);
        }
        let place = usize::from(opaque(binding.egress)).checked_sub(1)?;
        record(self.0, self.header()?.egress as usize + place * size_of::<Entry>())
    }

    /// The rules for a packet that goes this way between these addresses.
    #[inline(always)]
    pub fn rules(
        self,
        entry: &Entry,
        direction: Direction,
        source: Source,
        destination: impl FnOnce() -> U128,
    ) -> Rules<'a> {
        let at = match direction {
            _ if opaque(source.family) == Family::Unknown => entry.unknown,
            Direction::Ingress => self.rule_set(entry, source, destination),
            Direction::Egress => {
                self.rule_set(entry, Source { bits: destination().opaque(), ..source }, || source.bits)
            }
        };
        Rules { table: self.0, at: opaque(at) }
    }

    #[inline(always)]
    fn rule_set(self, entry: &Entry, remote: Source, local: impl FnOnce() -> U128) -> u32 {
        let found = entry.remote.find(self.0, remote);
        if opaque(entry.column) == 0 {
            return found;
        }
        let at = self.element(entry.column, found, remote.family);
        match self.header() {
            Some(header) if at & BY_LOCAL != 0 => {
                let class = header.local.find(self.0, Source { bits: local().opaque(), ..remote });
                self.element(at & !BY_LOCAL, class, remote.family)
            }
            _ => at,
        }
    }

    /// The addresses that a map leaves out are class 0 in IPv4, and class 1 in IPv6.
    #[inline(always)]
    fn element(self, column: u32, class: u32, family: Family) -> u32 {
        let class = opaque(if class == 0 { (opaque(family) == Family::V6).into() } else { class });
        let element = record(self.0, opaque(column) as usize + class as usize * size_of::<u32>());
        opaque(element.copied().map_or(0, u32::from_ne_bytes))
    }

    /// How a flow's replies, which go this way, would be judged if the flow were not known.
    #[inline(always)]
    pub fn judge_replies_to(self, entry: &Entry, direction: Direction, flow: &Flow) -> Judgement {
        let (source, destination, service) = flow.reply();
        self.rules(entry, direction, source, || destination).judge(service)
    }

    /// The rate limit that an outcome stands for, if it stands for one.
    #[inline(always)]
    pub fn limit(self, outcome: Outcome) -> Option<&'a Limit> {
        let Cause::Limit(at) = outcome.cause() else { return None };
        record(self.0, opaque(at) as usize)
    }
}

/// A [`RuleSet`] in its table, or none.
#[derive(Clone, Copy)]
pub struct Rules<'a> {
    table: &'a [u8],
    at: u32,
}

impl<'a> Rules<'a> {
    /// Judges a packet as one that answers nothing.
    #[inline(always)]
    pub fn judge(self, service: Service) -> Judgement {
        let enforced = opaque(self.outcome(service).map(|outcome| outcome.0)).map(Outcome);
        let audited = self.follow(|set| set.audited).outcome(service);
        let drops = opaque(enforced.is_some_and(Outcome::drops));
        Judgement { enforced, audited: audited.filter(|outcome| outcome.drops() != drops) }
    }

    /// Judges a reply whose first judgement named a [flow table](Judgement::flow_table).
    #[inline(always)]
    pub fn judge_reply(self, service: Service) -> Judgement {
        self.follow(|set| set.replies).judge(service)
    }

    #[inline(always)]
    fn follow(self, link: impl FnOnce(&RuleSet) -> u32) -> Self {
        Self { at: self.field(0).map_or(0, link), ..self }
    }

    #[inline(always)]
    fn outcome(self, service: Service) -> Option<Outcome> {
        let found = self.find(service).or_else(|| self.follow(|set| set.base).find(service));
        opaque(found).filter(|bits| bits.get() != RuleSet::NO_OUTCOME).map(Outcome)
    }

    #[inline(always)]
    fn find(self, service: Service) -> Option<NonZeroU32> {
        let services: &Ranges<u32> =
            self.field(opaque(opaque(service).class()) * size_of::<Ranges<u32>>())?;
        services.find(self.table, service.key())
    }

    #[inline(always)]
    fn field<T: FromBytes + KnownLayout + Immutable + Unaligned>(self, offset: usize) -> Option<&'a T> {
        record(self.table, NonZeroU32::new(opaque(self.at))?.get() as usize + offset)
    }
}

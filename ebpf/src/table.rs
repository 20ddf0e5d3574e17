//! One generation of rules, interface bindings included, as one immutable array of bytes.
//!
//! ```text
//! ifindex -> Binding -> ranges of sources -> RuleSet -> ranges of services -> Outcome
//! ```
//!
//! The table starts with its [`Header`]. Everything else is reached by offsets, and zero leads nowhere.

use core::{num::NonZeroU32, time::Duration};

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::flow::Flow;
use crate::flow_table::FlowTable;
use crate::packet::{Defect, Family, Framing, Service, Source};
use crate::ranges::{Ranges, U128};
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
    pub padding: u8,
    /// From source to [`RuleSet`].
    pub ipv4: Ranges<u32>,
    pub ipv6: Ranges<U128>,
    /// The [`RuleSet`] for frames whose source cannot be read.
    pub unknown: u32,
    /// For a [`Role::Port`].
    pub port: Port,
    pub reserved: u32,
}

const _: () = assert!(size_of::<Binding>() == 64);

impl Binding {
    #[inline(always)]
    pub fn framing(&self) -> Framing {
        if self.framing == Framing::Ethernet as u8 {
            Framing::Ethernet
        } else if self.framing == Framing::Ip as u8 {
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
    Port,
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
    /// The rule set that holds the drops there would be if audited policies were enforced too.
    pub audited: u32,
    /// The rule set for replies, which lacks the Deny rules that let them pass.
    pub replies: u32,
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
}

impl Outcome {
    const PRESENT: NonZeroU32 = NonZeroU32::new(1 << 31).unwrap();
    const DENY: u32 = 1 << 30;
    const DEFECT: u32 = 1 << 29;
    const SPARES_REPLIES: u32 = 1 << 28;

    pub fn allow(rule: u32) -> Self {
        Self(Self::PRESENT | rule)
    }

    pub fn deny(rule: u32) -> Self {
        Self(Self::PRESENT | Self::DENY | rule)
    }

    pub fn deny_all_but_replies(rule: u32) -> Self {
        Self(Self::deny(rule).0 | Self::SPARES_REPLIES)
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
        let index = self.0.get() & (Self::SPARES_REPLIES - 1);
        if self.0.get() & Self::DEFECT == 0 { Cause::Rule(index) } else { Cause::Defect(index) }
    }
}

/// A table's answer for one packet. With no enforced outcome, the packet passes uncounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub enforced: Option<Outcome>,
    /// The drop that an audited policy would add. Absent if the packet is dropped anyway.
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

    /// The outcome that is reported.
    #[inline(always)]
    pub fn reported(self) -> Option<Outcome> {
        self.audited.or(self.enforced)
    }

    /// Where to find out whether the packet is a reply, if a reply would be judged differently.
    #[inline(always)]
    pub fn flow_table(self) -> Option<FlowTable> {
        let table = if self.audited.is_some() { FlowTable::Audited } else { FlowTable::Enforced };
        self.reported()?.spares_replies().then_some(table)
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

    /// The rules that a bound device has for a source.
    #[inline(always)]
    pub fn rules(self, binding: &Binding, source: Source) -> Rules<'a> {
        let at = match opaque(source.family) {
            Family::V4 => binding.ipv4.find(self.0, source.bits.low as u32).map_or(0, NonZeroU32::get),
            Family::V6 => binding.ipv6.find(self.0, source.bits).map_or(0, NonZeroU32::get),
            Family::Unknown => binding.unknown,
        };
        Rules { table: self.0, at: opaque(at) }
    }

    /// How a flow's replies would be judged if the flow were not known.
    #[inline(always)]
    pub fn judge_replies_to(self, binding: &Binding, flow: &Flow) -> Judgement {
        let (source, service) = flow.reply();
        self.rules(binding, source).judge(service)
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
        let enforced = self.outcome(service);
        if enforced.is_some_and(Outcome::drops) {
            return Judgement { enforced, audited: None };
        }
        Judgement { enforced, audited: self.follow(|set| set.audited).outcome(service) }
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
        let services: &Ranges<u32> =
            self.field(opaque(opaque(service).class()) * size_of::<Ranges<u32>>())?;
        services.find(self.table, service.key()).map(Outcome)
    }

    #[inline(always)]
    fn field<T: FromBytes + KnownLayout + Immutable + Unaligned>(self, offset: usize) -> Option<&'a T> {
        record(self.table, NonZeroU32::new(opaque(self.at))?.get() as usize + offset)
    }
}

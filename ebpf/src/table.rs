//! One generation of rules, interface bindings included, as one immutable array of bytes.
//!
//! ```text
//! ifindex -> Binding -> ranges of sources -> RuleSet -> ranges of services -> Outcome
//! ```
//!
//! The table starts with its [`Header`]. Everything else is reached by offsets, and zero leads nowhere.

use core::num::NonZeroU32;

use zerocopy::{FromBytes, Immutable, IntoBytes, KnownLayout, Unaligned};

use crate::flow::{Flow, FlowTable};
use crate::packet::{Defect, Family, Framing, Service, Source};
use crate::ranges::{Ranges, Wide, record};

/// Changes whenever the bytes mean something new. It is part of the pin's name, so that no program
/// reads another layout's table.
pub const LAYOUT: u32 = 1;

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
    pub framing: u32,
    /// From source to [`RuleSet`].
    pub ipv4: Ranges<u32>,
    pub ipv6: Ranges<Wide>,
    /// The [`RuleSet`] for frames whose source cannot be read.
    pub unknown: u32,
    /// The index under which flows are kept: the device's own, or its bond's. Zero if no rule lets replies pass.
    pub flows: u32,
    pub reserved: [u32; 3],
}

const _: () = assert!(size_of::<Binding>() == 64);

impl Binding {
    #[inline(always)]
    pub fn framing(&self) -> Framing {
        if self.framing == Framing::Ip as u32 { Framing::Ip } else { Framing::Ethernet }
    }
}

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
    /// The outcome that is reported.
    #[inline(always)]
    pub fn last_word(self) -> Option<Outcome> {
        self.audited.or(self.enforced)
    }

    /// Where to find out whether the packet is a reply, if a reply would be judged differently.
    #[inline(always)]
    pub fn flow_table(self) -> Option<FlowTable> {
        let table = if self.audited.is_some() { FlowTable::Audited } else { FlowTable::Enforced };
        self.last_word()?.spares_replies().then_some(table)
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
        let bindings = &self.header()?.bindings;
        for slot in slots(ifindex) {
            let binding = bindings.get(slot)?;
            if binding.ifindex == ifindex {
                return Some(binding);
            }
            if binding.ifindex == 0 {
                break;
            }
        }
        None
    }

    /// Judges a packet that arrived on a bound device, as one that answers nothing.
    #[inline(always)]
    pub fn judge(self, binding: &Binding, source: Source, service: Service) -> Judgement {
        self.judge_by(self.rules(binding, source), service)
    }

    /// Judges a reply whose first judgement named a [flow table](Judgement::flow_table).
    #[inline(always)]
    pub fn judge_reply(self, binding: &Binding, source: Source, service: Service) -> Judgement {
        let rules =
            self.rules(binding, source).and_then(|rules| self.rule_set(NonZeroU32::new(rules.replies)));
        self.judge_by(rules, service)
    }

    /// Where a flow belongs, if it makes a difference to its replies that it is known.
    #[inline(always)]
    pub fn home_of(self, binding: &Binding, flow: &Flow) -> Option<FlowTable> {
        let (source, service) = flow.reply();
        self.judge(binding, source, service).flow_table()
    }

    #[inline(always)]
    fn rules(self, binding: &Binding, source: Source) -> Option<&'a RuleSet> {
        self.rule_set(match source.family {
            Family::V4 => binding.ipv4.find(self.0, source.bits.low as u32),
            Family::V6 => binding.ipv6.find(self.0, source.bits),
            Family::Unknown => NonZeroU32::new(binding.unknown),
        })
    }

    #[inline(always)]
    fn judge_by(self, rules: Option<&RuleSet>, service: Service) -> Judgement {
        let Some(rules) = rules else {
            return Judgement::default();
        };
        let enforced = self.outcome(rules, service);
        if enforced.is_some_and(Outcome::drops) {
            return Judgement { enforced, audited: None };
        }
        let Some(audited) = self.rule_set(NonZeroU32::new(rules.audited)) else {
            return Judgement { enforced, audited: None };
        };
        Judgement { enforced, audited: self.outcome(audited, service) }
    }

    #[inline(always)]
    fn rule_set(self, at: Option<NonZeroU32>) -> Option<&'a RuleSet> {
        record(self.0, at?.get() as usize)
    }

    #[inline(always)]
    fn outcome(self, rules: &RuleSet, service: Service) -> Option<Outcome> {
        rules.services.get(service.class())?.find(self.0, service.key()).map(Outcome)
    }
}

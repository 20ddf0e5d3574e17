//! One generation of rules, interface bindings included, as one immutable array of words.
//!
//! ```text
//! Header -> ranges of ifindexes -> Binding -> ranges of sources -> RuleSets -> ranges of services -> Outcome
//! ```
//!
//! Each arrow out of a record or a map is an offset into the array, and zero leads nowhere.

use crate::packet::{Defect, Framing, Service, Source};
use crate::ranges::{find, join, split};

/// Changes whenever the words mean something new. It is part of the pin's name, so that no program
/// reads another layout's table.
pub const LAYOUT: u32 = 1;

/// 4 MiB, the largest array value that kernels before 6.0 accept.
pub const WORDS: usize = 1 << 19;

/// The first word of a table.
#[derive(Clone, Copy, Debug)]
pub struct Header {
    /// The map from ifindex to [`Binding`].
    pub bindings: u32,
    /// Nanoseconds between drop events at the highest rate. Zero turns events off.
    pub event_interval: u32,
}

impl Header {
    pub fn store(self) -> u64 {
        join(self.event_interval, self.bindings)
    }
}

/// The rules of one interface.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Binding {
    /// The map from IPv4 source to [`RuleSets`].
    pub ipv4: u32,
    /// The map from IPv6 source to [`RuleSets`].
    pub ipv6: u32,
    /// The [`RuleSets`] for frames whose source cannot be read.
    pub unknown: u32,
    pub framing: Framing,
}

impl Binding {
    pub fn store(self) -> [u64; 2] {
        [join(self.ipv6, self.ipv4), join(self.framing as u32, self.unknown)]
    }
}

/// The rules for one source, as two maps from [`Service`] to [`Outcome`].
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct RuleSets {
    pub enforced: u32,
    /// The drops there would be if audited policies were enforced too.
    pub audited: u32,
}

impl RuleSets {
    pub fn store(self) -> u64 {
        join(self.audited, self.enforced)
    }
}

/// What a rule set says about a packet: a verdict, and the rule or defect behind it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Outcome(pub u32);

/// The reason for an [`Outcome`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The rule with this number, which is also its counter's slot.
    Rule(u32),
    /// The [`Defect`] with this index.
    Defect(u32),
}

impl Outcome {
    const ALLOW: u32 = 1 << 31;
    const DENY: u32 = 1 << 30;
    const DEFECT: u32 = 1 << 29;

    pub const fn allow(rule: u32) -> Self {
        Self(Self::ALLOW | rule)
    }

    pub const fn deny(rule: u32) -> Self {
        Self(Self::DENY | rule)
    }

    pub const fn refuse(defect: Defect) -> Self {
        Self(Self::DENY | Self::DEFECT | defect as u32)
    }

    #[inline(always)]
    pub const fn drops(self) -> bool {
        self.0 & Self::DENY != 0
    }

    #[inline(always)]
    pub const fn cause(self) -> Cause {
        let index = self.0 & (Self::DEFECT - 1);
        if self.0 & Self::DEFECT == 0 { Cause::Rule(index) } else { Cause::Defect(index) }
    }
}

/// A table's answer for one packet. With no enforced outcome, the packet passes uncounted.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Judgement {
    pub enforced: Option<Outcome>,
    /// The drop that an audited policy would add. Absent if the packet is dropped anyway.
    pub audited: Option<Outcome>,
}

/// Read access to a table. Every offset is checked, so any words at all are safe to search.
#[derive(Clone, Copy)]
pub struct Table<'a>(pub &'a [u64]);

impl Table<'_> {
    #[inline(always)]
    pub fn header(self) -> Option<Header> {
        let (event_interval, bindings) = split(*self.0.first()?);
        Some(Header { bindings, event_interval })
    }

    /// The rules of the interface with this index, if it has any.
    #[inline(always)]
    pub fn binding(self, ifindex: u32) -> Option<Binding> {
        let at = find(self.0, self.header()?.bindings, ifindex)? as usize;
        let (ipv6, ipv4) = split(*self.0.get(at)?);
        let (framing, unknown) = split(*self.0.get(at + 1)?);
        let framing = if framing == Framing::Ip as u32 { Framing::Ip } else { Framing::Ethernet };
        Some(Binding { ipv4, ipv6, unknown, framing })
    }

    /// Judges a packet that arrived on a bound interface.
    #[inline(always)]
    pub fn judge(self, binding: Binding, source: Source, service: Service) -> Judgement {
        let Some(sets) = self.rule_sets(binding, source) else {
            return Judgement::default();
        };
        let enforced = find(self.0, sets.enforced, service.key()).map(Outcome);
        if enforced.is_some_and(Outcome::drops) {
            return Judgement { enforced, audited: None };
        }
        Judgement { enforced, audited: find(self.0, sets.audited, service.key()).map(Outcome) }
    }

    #[inline(always)]
    fn rule_sets(self, binding: Binding, source: Source) -> Option<RuleSets> {
        let at = match source {
            Source::V4(address) => find(self.0, binding.ipv4, address)?,
            Source::V6(address) => find(self.0, binding.ipv6, address)?,
            Source::Unknown if binding.unknown == 0 => return None,
            Source::Unknown => binding.unknown,
        };
        let (audited, enforced) = split(*self.0.get(at as usize)?);
        Some(RuleSets { enforced, audited })
    }
}

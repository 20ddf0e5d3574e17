//! What the programs tell the agent: counters, drop events, and drops that it watches for.
//!
//! These types are plain integers without padding, so that any bytes are a valid value.

use core::num::NonZeroU32;

use zerocopy::{FromBytes, Immutable, IntoBytes};

use crate::packet::Defect;
use crate::table::{Cause, Outcome};
use crate::verifier::opaque;

/// Changes whenever these types or sizes do. It is apart from the table's layout, so that counters
/// survive an upgrade that changes only the table.
pub const LAYOUT: u32 = 1;

/// Rules numbered below this have a counter of their own. The rest count in the [`Totals`] only.
pub const RULE_COUNTERS: usize = 8192;

/// The size of the event ring in bytes: room for about 3,600 events.
pub const EVENT_RING: usize = 256 << 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Counter {
    pub packets: u64,
    /// Whole frames, as the hook sees them.
    pub bytes: u64,
}

/// The counters of the whole node, which outlive any rule.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Totals {
    /// Passed by an Allow rule.
    pub allowed: Counter,
    /// Dropped by a Deny rule.
    pub denied: Counter,
    /// Passed, though an audited policy would have dropped it.
    pub audited: Counter,
    /// Passed as a reply, though a Deny rule matched.
    pub replies: Counter,
    /// Dropped with no rule deciding, by [`Defect`].
    pub defective: [Counter; Defect::ALL.len()],
    /// Events withheld by the rate limit.
    pub events_limited: u64,
    /// Events for which the ring had no room.
    pub events_overflowed: u64,
}

/// A packet that was dropped, or that an audited policy would have dropped.
#[derive(Clone, Copy, Debug, FromBytes)]
#[repr(C)]
pub struct Event {
    /// Nanoseconds on `CLOCK_BOOTTIME`.
    pub time: u64,
    pub ifindex: u32,
    /// The length of the frame.
    pub length: u32,
    /// An [`Outcome`].
    pub outcome: u32,
    /// The first bytes of the transport header: ports, or ICMP type and code.
    pub transport: [u8; 4],
    /// IPv4 fills the first four bytes.
    pub source: [u8; 16],
    pub destination: [u8; 16],
    /// 4 or 6, or 0 when the addresses are unknown.
    pub ip_version: u8,
    pub protocol: u8,
    /// 1 if `transport` is filled in.
    pub has_transport: u8,
    /// 1 if the packet passed because its policy is only audited.
    pub audited: u8,
    /// 1 if the packet was leaving.
    pub egress: u8,
    /// 1 if the packet was dropped, and audited policies would have passed it.
    pub would_pass: u8,
    /// 1 if it is over the rate limit, and was sent for a [`Follower`] alone.
    pub is_extra: u8,
    pub reserved: u8,
}

/// The most followers whose filters the programs apply.
pub const MAX_FOLLOWERS: usize = 16;

/// Events that have a rate limit of their own, so that other drops cannot crowd them out.
#[derive(Clone, Copy, IntoBytes, Immutable)]
#[repr(C)]
pub struct Follower {
    /// The time until which its events so far have used up the allowed rate.
    pub used_until: u64,
    /// The source's network and mask, laid out like an event's source.
    pub network: [u64; 2],
    pub mask: [u64; 2],
    /// The destination port, or more than any port for all.
    pub port: u32,
    /// Zero for both.
    pub ip_version: u16,
    /// 1 if `rules` is not to be consulted.
    pub any_rule: u16,
    /// A bit for each rule's number.
    pub rules: [u8; RULE_COUNTERS / 8],
}

impl Follower {
    #[inline(always)]
    pub fn wants(&self, event: &Event) -> bool {
        let source: [u64; 2] = zerocopy::transmute!(event.source);
        let [_, _, high, low] = event.transport;
        let has_rule = || match NonZeroU32::new(opaque(event.outcome)).map(|bits| Outcome(bits).cause()) {
            Some(Cause::Rule(number)) if (number as usize) < RULE_COUNTERS => {
                self.rules[opaque(number as usize / 8) % self.rules.len()] >> (number % 8) & 1 != 0
            }
            _ => false,
        };
        (source[0] & self.mask[0] ^ self.network[0]) | (source[1] & self.mask[1] ^ self.network[1]) == 0
            && (self.ip_version == 0 || self.ip_version == opaque(event.ip_version).into())
            && (self.port > u16::MAX.into() || self.port == opaque(u16::from_be_bytes([high, low])).into())
            && (self.any_rule != 0 || has_rule())
    }
}

/// How much the agent wants beyond the usual events.
#[derive(Clone, Copy, Default, IntoBytes, Immutable)]
#[repr(C)]
pub struct Attention {
    /// How many [`WatchKey`]s there are.
    pub watched: u32,
    /// How many of the [`Follower`]s are in use.
    pub followers: u32,
}

/// The most kinds of packet that can be watched for at once.
pub const MAX_WATCHED: usize = 256;

/// Packets whose drops the agent wants to know of, whatever the rate limit on events. An outgoing packet is
/// known by the key of the packet that would answer it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes, Immutable)]
#[repr(C)]
pub struct WatchKey {
    /// IPv4 fills the first four bytes.
    pub source: [u8; 16],
    /// As on the wire. A source port of zero stands for any. ICMPv6 has three zeros and its type.
    pub ports: [u8; 4],
    pub ip_version: u8,
    pub protocol: u8,
    pub reserved: [u8; 2],
}

/// The drops under one [`WatchKey`].
#[derive(Clone, Copy, Debug, Default, FromBytes, IntoBytes, Immutable)]
#[repr(C)]
pub struct WatchedDrops {
    pub packets: u64,
    /// The bound device of the last one.
    pub ifindex: u32,
    /// Its [`Outcome`].
    pub outcome: u32,
}

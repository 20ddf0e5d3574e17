//! A short cut past [`parse`](crate::packet::parse) for what nearly all traffic is: whole, untagged TCP or UDP with no
//! IP options or extension headers.

use crate::packet::{ETHERTYPE_IPV4, ETHERTYPE_IPV6, Family, Frame, Service, Source, Transport};
use crate::ranges::Wide;

const NETWORK: usize = 14;

/// What the full parser would find in an Ethernet frame, or `None` if it takes the full parser to tell. The packet
/// then ends within the frame's readable bytes.
#[inline(always)]
pub fn parse_plain<F: Frame + ?Sized>(frame: &F) -> Option<(Source, Service)> {
    let word = |at| frame.read(at).map(u16::from_be_bytes);
    // From the EtherType to the destination port of an IPv4 packet, for one bounds check.
    let head: [u8; 26] = frame.read(NETWORK - 2)?;
    let field = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);
    let (source, protocol, port, header, length) = if field(0) == ETHERTYPE_IPV4 {
        if head[2] != 0x45 || field(8) & 0x1fff != 0 {
            return None;
        }
        let source = Source::v4(u32::from_be_bytes(frame.read(NETWORK + 12)?));
        (source, head[11], field(24), 20, usize::from(field(4)))
    } else if field(0) == ETHERTYPE_IPV6 && head[2] >> 4 == 6 {
        let half = |at| frame.read(at).map(u64::from_be_bytes);
        let bits = Wide { high: half(NETWORK + 8)?, low: half(NETWORK + 16)? };
        (Source { family: Family::V6, bits }, head[8], word(NETWORK + 42)?, 40, 40 + usize::from(field(6)))
    } else {
        return None;
    };
    let (transport, shortest) = if protocol == 6 {
        (Transport::Tcp, 20)
    } else if protocol == 17 {
        (Transport::Udp, 8)
    } else {
        return None;
    };
    (header + shortest <= length && NETWORK + length <= frame.size())
        .then_some((source, Service::new(transport, port)))
}

//! A short cut past [`parse`](crate::packet::parse) for what nearly all traffic is: whole, untagged TCP or UDP with no
//! IP options or extension headers.

use crate::packet::{
    ETHERTYPE_IPV4, ETHERTYPE_IPV6, Family, Frame, Framing, Packet, Service, Source, Transport,
};
use crate::ranges::U128;

/// What the full parser would find in a frame, or `None` if it takes the full parser to tell. The packet then ends
/// within the frame's size.
#[inline(always)]
pub fn parse<F: Frame + ?Sized>(frame: &F, framing: Framing) -> Option<Packet> {
    match framing {
        Framing::Ethernet => match u16::from_be_bytes(frame.read(12)?) {
            ETHERTYPE_IPV4 => ipv4(frame, 14),
            ETHERTYPE_IPV6 => ipv6(frame, 14),
            _ => None,
        },
        Framing::Ip => ipv4(frame, 0).or_else(|| ipv6(frame, 0)),
        Framing::Tunnel => None,
    }
}

#[inline(always)]
fn ipv4<F: Frame + ?Sized>(frame: &F, at: usize) -> Option<Packet> {
    // Up to the destination port, for one bounds check.
    let head: [u8; 24] = frame.read(at)?;
    let field = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);
    if head[0] != 0x45 || field(6) & 0x1fff != 0 {
        return None;
    }
    let source = Source::v4(u32::from_be_bytes([head[12], head[13], head[14], head[15]]));
    let service = service(head[9], field(22), at + 20, at + usize::from(field(2)), frame.size())?;
    Some(Packet { source, service, protocol: head[9], network: at as u16, transport: at as u16 + 20 })
}

#[inline(always)]
fn ipv6<F: Frame + ?Sized>(frame: &F, at: usize) -> Option<Packet> {
    let head: [u8; 44] = frame.read(at)?;
    let field = |at: usize| u16::from_be_bytes([head[at], head[at + 1]]);
    let half = |at: usize| head[at..].first_chunk().copied().map(u64::from_be_bytes);
    if head[0] >> 4 != 6 {
        return None;
    }
    let source = Source { family: Family::V6, bits: U128 { high: half(8)?, low: half(16)? } };
    let service = service(head[6], field(42), at + 40, at + 40 + usize::from(field(4)), frame.size())?;
    Some(Packet { source, service, protocol: head[6], network: at as u16, transport: at as u16 + 40 })
}

/// For a transport header at `start` in a packet that claims to reach to `end`.
#[inline(always)]
fn service(protocol: u8, port: u16, start: usize, end: usize, frame_size: usize) -> Option<Service> {
    let (transport, shortest) = if protocol == 6 {
        (Transport::Tcp, 20)
    } else if protocol == 17 {
        (Transport::Udp, 8)
    } else {
        return None;
    };
    (start + shortest <= end && end <= frame_size).then_some(Service::new(transport, port))
}

//! Flows: what has passed one way, kept so that the replies can be told from other packets.

use core::net::SocketAddr;

use zerocopy::IntoBytes;

use crate::packet::{FRAGMENT, Family, Frame, Packet, Service, Source, Transport};
use crate::ranges::{Key as _, U128};
use crate::verifier::opaque;

const TCP: u8 = 6;

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// A conversation as it appears on the wire, after any address translation. As in conntrack, it belongs to no
/// interface, so a reply may come back by another than the request took. The local end is the one that opened it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Flow {
    local: U128,
    remote: U128,
    /// For a ping, its identifier. Both ports are zero in a protocol that has none.
    local_port: u16,
    remote_port: u16,
    family: Family,
    protocol: u8,
}

/// What a packet says about the state of its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes)]
#[repr(u8)]
pub enum Signal {
    /// Any packet of another protocol than TCP.
    Datagram,
    Syn,
    SynAck,
    Ack,
    Fin,
    Reset,
}

impl Signal {
    /// For a packet with its transport header at this offset.
    #[inline(always)]
    pub fn read<F: Frame + ?Sized>(frame: &F, protocol: u8, transport: usize) -> Option<Self> {
        if protocol != TCP {
            return Some(Self::Datagram);
        }
        let [flags] = frame.read(transport + 13)?;
        Some(if flags & (RST | SYN | FIN) == 0 {
            Self::Ack
        } else if flags & (SYN | ACK) == SYN {
            Self::Syn
        } else if flags & RST != 0 {
            Self::Reset
        } else if flags & SYN != 0 {
            Self::SynAck
        } else {
            Self::Fin
        })
    }
}

/// The flow that a packet claims to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Answer {
    Reply(Flow, Signal),
    /// An ICMP error about the flow, which anyone on the path may send.
    Error(Flow),
}

/// Where the headers of one IP packet are.
#[derive(Clone, Copy)]
struct Headers {
    family: Family,
    protocol: u8,
    network: usize,
    transport: usize,
}

impl Flow {
    /// A flow between two addresses of one family.
    pub fn new(protocol: u8, local: SocketAddr, remote: SocketAddr) -> Self {
        let Source { family, bits } = remote.ip().into();
        Self {
            local: Source::from(local.ip()).bits,
            remote: bits,
            local_port: local.port(),
            remote_port: remote.port(),
            family,
            protocol,
        }
    }

    /// The flow of a packet as its sender sees it, unless nothing answers such a packet.
    #[inline(always)]
    pub fn of_sent<F: Frame + ?Sized>(frame: &F, packet: &Packet) -> Option<(Self, Signal)> {
        let headers = Headers::of(packet)?;
        Some((headers.leaving(frame)?, headers.signal(frame)?))
    }

    /// The flow of a TCP, UDP or SCTP packet, as its sender sees it.
    #[inline(always)]
    pub fn of_segment<F: Frame + ?Sized>(frame: &F, packet: &Packet) -> Option<(Self, Signal)> {
        let headers = Headers::at(packet);
        Some((headers.flow(frame, headers.read_ports(frame)?)?, headers.signal(frame)?))
    }

    /// What a packet answers, if it is a kind of packet that can answer.
    #[inline(always)]
    pub fn answered_by<F: Frame + ?Sized>(frame: &F, packet: &Packet) -> Option<Answer> {
        let headers = Headers::of(packet)?;
        let ports = match headers.kind() {
            Transport::Icmp | Transport::Icmp6 => {
                let [kind, _, _, _, id @ ..] = frame.read::<6>(headers.transport)?;
                if is_icmp_error(headers.family, kind) {
                    let flow = headers.quoted(frame)?.leaving(frame)?;
                    // An error goes to the sender of what it quotes, and to nobody else behind the node.
                    return (flow.local == headers.addresses(frame)?.1).then_some(Answer::Error(flow));
                }
                (kind == echo_reply(headers.family)).then_some((0, u16::from_be_bytes(id)))?
            }
            _ => headers.ports(frame)?,
        };
        Some(Answer::Reply(headers.flow(frame, ports)?.reversed(), headers.signal(frame)?))
    }

    /// The same flow, with no trace for the verifier of the path by which it was read.
    #[inline(always)]
    #[must_use]
    pub fn opaque(self) -> Self {
        Self {
            local: self.local.opaque(),
            remote: self.remote.opaque(),
            local_port: opaque(self.local_port),
            remote_port: opaque(self.remote_port),
            family: opaque(self.family),
            protocol: opaque(self.protocol),
        }
    }

    /// The same conversation as the other end sees it.
    #[inline(always)]
    #[must_use]
    pub fn reversed(self) -> Self {
        let Self { local, remote, local_port, remote_port, .. } = self;
        Self { local: remote, remote: local, local_port: remote_port, remote_port: local_port, ..self }
    }

    /// The flow as a table keeps it.
    #[inline(always)]
    pub fn key(&self) -> [u64; 5] {
        let ports = u64::from(self.local_port) << 16 | u64::from(self.remote_port);
        let kind = (self.family as u64) << 8 | u64::from(self.protocol);
        [self.local.high, self.local.low, self.remote.high, self.remote.low, kind << 32 | ports]
    }

    /// The source, destination and service by which rules judge this flow's replies.
    #[inline(always)]
    pub fn reply(&self) -> (Source, U128, Service) {
        let family = opaque(self.family);
        let transport = Transport::new(self.protocol, family == Family::V6);
        let port = match transport {
            Transport::Icmp | Transport::Icmp6 => u16::from_be_bytes([echo_reply(family), 0]),
            Transport::Other => self.protocol.into(),
            _ => self.local_port,
        };
        (Source { family, bits: self.remote }, self.local, opaque(Service::new(transport, port)))
    }
}

#[inline(always)]
fn echo_request(family: Family) -> u8 {
    if family == Family::V6 { 128 } else { 8 }
}

#[inline(always)]
fn echo_reply(family: Family) -> u8 {
    if family == Family::V6 { 129 } else { 0 }
}

/// Unreachable, too big, time exceeded or parameter problem. A redirect is no answer.
#[inline(always)]
pub fn is_icmp_error(family: Family, kind: u8) -> bool {
    if family == Family::V6 { matches!(kind, 1..=4) } else { matches!(kind, 3 | 11 | 12) }
}

impl Headers {
    #[inline(always)]
    fn of(packet: &Packet) -> Option<Self> {
        packet.service.has_transport_header().then(|| Self::at(packet))
    }

    #[inline(always)]
    fn at(packet: &Packet) -> Self {
        Self {
            family: packet.source.family,
            protocol: packet.protocol,
            network: packet.network.into(),
            transport: packet.transport.into(),
        }
    }

    #[inline(always)]
    fn kind(self) -> Transport {
        Transport::new(self.protocol, self.family == Family::V6)
    }

    #[inline(always)]
    fn flow<F: Frame + ?Sized>(self, frame: &F, (local_port, remote_port): (u16, u16)) -> Option<Flow> {
        let (local, remote) = self.addresses(frame)?;
        Some(Flow { local, remote, local_port, remote_port, family: self.family, protocol: self.protocol })
    }

    /// The flow of a packet that the node sends, or once sent.
    #[inline(always)]
    fn leaving<F: Frame + ?Sized>(self, frame: &F) -> Option<Flow> {
        let ports = match self.kind() {
            Transport::Icmp | Transport::Icmp6 => {
                let [kind, _, _, _, id @ ..] = frame.read::<6>(self.transport)?;
                (kind == echo_request(self.family)).then_some((u16::from_be_bytes(id), 0))?
            }
            _ => self.ports(frame)?,
        };
        self.flow(frame, ports)
    }

    /// The source and the destination.
    #[inline(always)]
    fn addresses<F: Frame + ?Sized>(self, frame: &F) -> Option<(U128, U128)> {
        if self.family == Family::V6 {
            let bytes: [u8; 32] = frame.read(self.network + 8)?;
            let half = |at: usize| bytes[at..].first_chunk().copied().map(u64::from_be_bytes);
            return Some((U128 { high: half(0)?, low: half(8)? }, U128 { high: half(16)?, low: half(24)? }));
        }
        let both = u64::from_be_bytes(frame.read(self.network + 12)?);
        Some((U128 { high: 0, low: both >> 32 }, U128 { high: 0, low: both & 0xffff_ffff }))
    }

    /// The source's and the destination's.
    #[inline(always)]
    fn ports<F: Frame + ?Sized>(self, frame: &F) -> Option<(u16, u16)> {
        match self.kind() {
            Transport::Tcp | Transport::Udp | Transport::Sctp => self.read_ports(frame),
            Transport::Other => Some((0, 0)),
            _ => None,
        }
    }

    #[inline(always)]
    fn read_ports<F: Frame + ?Sized>(self, frame: &F) -> Option<(u16, u16)> {
        let both = u32::from_be_bytes(frame.read(self.transport)?);
        Some(((both >> 16) as u16, both as u16))
    }

    #[inline(always)]
    fn signal<F: Frame + ?Sized>(self, frame: &F) -> Option<Signal> {
        Signal::read(frame, self.protocol, self.transport)
    }

    /// The packet inside an ICMP error. It may end eight bytes into its transport header.
    #[inline(always)]
    fn quoted<F: Frame + ?Sized>(self, frame: &F) -> Option<Self> {
        let network = self.transport + 8;
        let header: [u8; 10] = frame.read(network)?;
        let (protocol, length, fragment_offset) = if self.family == Family::V4 {
            let offset = u16::from_be_bytes([header[6], header[7]]) & 0x1fff;
            (header[9], usize::from(header[0] & 0x0f) * 4, offset)
        } else if header[6] == FRAGMENT {
            let [next, _, offset @ ..] = frame.read::<4>(network + 40)?;
            (next, 48, u16::from_be_bytes(offset) >> 3)
        } else {
            (header[6], 40, 0)
        };
        let (protocol, transport) = (opaque(protocol), opaque(network + length));
        (fragment_offset == 0).then_some(Self { protocol, network, transport, ..self })
    }
}

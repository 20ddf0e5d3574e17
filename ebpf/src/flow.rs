//! Flows: what the node has sent, kept so that the replies can be told from other packets.

use core::net::SocketAddr;

use crate::packet::{FRAGMENT, Family, Frame, Packet, Service, Source, Transport};
use crate::ranges::Wide;

/// Changes whenever [`Flow`] or [`Life`] does. It is apart from the other layouts, so that flows survive
/// an upgrade that changes only those.
pub const LAYOUT: u32 = 1;

const SECOND: u64 = 1_000_000_000;
/// How long an open TCP connection is remembered after the node last sent on it, in nanoseconds.
pub const OPEN_TCP_TIMEOUT: u64 = 24 * 3600 * SECOND;
/// The same for one that is opening or closing, and for every other protocol.
pub const TIMEOUT: u64 = 120 * SECOND;

const FIN: u8 = 0x01;
const SYN: u8 = 0x02;
const RST: u8 = 0x04;
const ACK: u8 = 0x10;

/// Audit rules let strangers in, and the node's answers to those look like flows. So what only such rules need is
/// kept apart, where it can neither pass a packet nor evict a flow that does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FlowTable {
    Enforced,
    Audited,
}

/// A conversation as it appears on the wire, after any address translation. It has no padding.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[repr(C)]
pub struct Flow {
    local: Wide,
    remote: Wide,
    /// For a ping, its identifier. Both ports are zero in a protocol that has none.
    local_port: u16,
    remote_port: u16,
    /// [`Binding::flows`](crate::table::Binding::flows) of the interface that it left through.
    interface: u32,
    family: u32,
    protocol: u32,
}

/// How long a [`Flow`] counts.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[repr(C)]
pub struct Life {
    /// Nanoseconds on `CLOCK_MONOTONIC_COARSE`.
    pub until: u64,
    /// 1 once the node has sent its FIN.
    pub closing: u64,
}

/// What an outgoing packet does to its flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Step {
    /// A SYN, or any packet of another protocol than TCP.
    Opens,
    Continues,
    Closes,
    Resets,
}

impl Life {
    /// What follows this life, or the default one for a new flow, when a packet leaves at `now`.
    #[inline(always)]
    pub fn after(self, step: Step, now: u64) -> Self {
        let closing = step == Step::Closes || (step == Step::Continues && self.closing != 0);
        let timeout = if step == Step::Continues && !closing { OPEN_TCP_TIMEOUT } else { TIMEOUT };
        Self { until: if step == Step::Resets { 0 } else { now + timeout }, closing: closing.into() }
    }
}

/// The flow that an incoming packet claims to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Answer {
    pub flow: Flow,
    /// Whether the packet is an ICMP error about the flow, which anyone on the path may send.
    pub is_error: bool,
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
    pub fn new(interface: u32, protocol: u8, local: SocketAddr, remote: SocketAddr) -> Self {
        let Source { family, bits } = remote.ip().into();
        Self {
            local: Source::from(local.ip()).bits,
            remote: bits,
            local_port: local.port(),
            remote_port: remote.port(),
            interface,
            family: family as u32,
            protocol: protocol.into(),
        }
    }

    /// The flow of an outgoing packet, unless nothing answers such a packet.
    #[inline(always)]
    pub fn of_sent<F: Frame + ?Sized>(frame: &F, packet: &Packet, interface: u32) -> Option<(Self, Step)> {
        let headers = Headers::of(packet)?;
        let step = match headers.tcp_flags(frame) {
            None => Step::Opens,
            Some(flags) if flags & RST != 0 => Step::Resets,
            // This answers a connection that a peer is opening.
            Some(flags) if flags & (SYN | ACK) == SYN | ACK => return None,
            Some(flags) if flags & SYN != 0 => Step::Opens,
            Some(flags) if flags & FIN != 0 => Step::Closes,
            Some(_) => Step::Continues,
        };
        Some((headers.leaving(frame, interface)?, step))
    }

    /// What an incoming packet answers, if it is a kind of packet that can answer.
    #[inline(always)]
    pub fn answered_by<F: Frame + ?Sized>(frame: &F, packet: &Packet, interface: u32) -> Option<Answer> {
        let headers = Headers::of(packet)?;
        let (remote, local) = headers.addresses(frame)?;
        let (remote_port, local_port) = match headers.kind() {
            Transport::Icmp | Transport::Icmp6 => {
                let [kind, _, _, _, id @ ..] = frame.read::<6>(headers.transport)?;
                if is_icmp_error(headers.family, kind) {
                    let flow = headers.quoted(frame)?.leaving(frame, interface)?;
                    // An error goes to the sender of what it quotes, and to nobody else behind the node.
                    return (flow.local == local).then_some(Answer { flow, is_error: true });
                }
                (kind == echo_reply(headers.family)).then_some((0, u16::from_be_bytes(id)))?
            }
            // A flow that was reset from outside lingers, and must not admit a new connection.
            _ if headers.tcp_flags(frame).is_some_and(|flags| flags & (SYN | ACK) == SYN) => return None,
            _ => headers.ports(frame)?,
        };
        let flow = Self { local, remote, local_port, remote_port, ..headers.blank_flow(interface) };
        Some(Answer { flow, is_error: false })
    }

    /// The source and service by which rules judge this flow's replies.
    #[inline(always)]
    pub fn reply(&self) -> (Source, Service) {
        let family = if self.family == Family::V6 as u32 { Family::V6 } else { Family::V4 };
        let transport = Transport::new(self.protocol as u8, family == Family::V6);
        let is_ping = matches!(transport, Transport::Icmp | Transport::Icmp6);
        let port = if is_ping { u16::from_be_bytes([echo_reply(family), 0]) } else { self.local_port };
        (Source { family, bits: self.remote }, Service::new(transport, port))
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
fn is_icmp_error(family: Family, kind: u8) -> bool {
    if family == Family::V6 { matches!(kind, 1..=4) } else { matches!(kind, 3 | 11 | 12) }
}

/// Whether ICMP of this type can ever be a reply.
pub fn icmp_can_answer(family: Family, kind: u8) -> bool {
    kind == echo_reply(family) || is_icmp_error(family, kind)
}

impl Headers {
    #[inline(always)]
    fn of(packet: &Packet) -> Option<Self> {
        packet.service.has_transport_header().then_some(Self {
            family: packet.source.family,
            protocol: packet.protocol,
            network: packet.network.into(),
            transport: packet.transport.into(),
        })
    }

    #[inline(always)]
    fn kind(self) -> Transport {
        Transport::new(self.protocol, self.family == Family::V6)
    }

    #[inline(always)]
    fn blank_flow(self, interface: u32) -> Flow {
        let (local, remote) = (Wide::default(), Wide::default());
        let (family, protocol) = (self.family as u32, self.protocol.into());
        Flow { local, remote, local_port: 0, remote_port: 0, interface, family, protocol }
    }

    /// The flow of a packet that the node sends, or once sent.
    #[inline(always)]
    fn leaving<F: Frame + ?Sized>(self, frame: &F, interface: u32) -> Option<Flow> {
        let (local_port, remote_port) = match self.kind() {
            Transport::Icmp | Transport::Icmp6 => {
                let [kind, _, _, _, id @ ..] = frame.read::<6>(self.transport)?;
                (kind == echo_request(self.family)).then_some((u16::from_be_bytes(id), 0))?
            }
            _ => self.ports(frame)?,
        };
        let (local, remote) = self.addresses(frame)?;
        Some(Flow { local, remote, local_port, remote_port, ..self.blank_flow(interface) })
    }

    /// The source and the destination.
    #[inline(always)]
    fn addresses<F: Frame + ?Sized>(self, frame: &F) -> Option<(Wide, Wide)> {
        if self.family == Family::V6 {
            let bytes: [u8; 32] = frame.read(self.network + 8)?;
            let half = |at: usize| bytes[at..].first_chunk().copied().map(u64::from_be_bytes);
            return Some((Wide { high: half(0)?, low: half(8)? }, Wide { high: half(16)?, low: half(24)? }));
        }
        let both = u64::from_be_bytes(frame.read(self.network + 12)?);
        Some((Wide { high: 0, low: both >> 32 }, Wide { high: 0, low: both & 0xffff_ffff }))
    }

    /// The source's and the destination's.
    #[inline(always)]
    fn ports<F: Frame + ?Sized>(self, frame: &F) -> Option<(u16, u16)> {
        match self.kind() {
            Transport::Tcp | Transport::Udp | Transport::Sctp => {
                let both = u32::from_be_bytes(frame.read(self.transport)?);
                Some(((both >> 16) as u16, both as u16))
            }
            Transport::Other => Some((0, 0)),
            _ => None,
        }
    }

    #[inline(always)]
    fn tcp_flags<F: Frame + ?Sized>(self, frame: &F) -> Option<u8> {
        if self.kind() != Transport::Tcp {
            return None;
        }
        frame.read(self.transport + 13).map(|[flags]| flags)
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
        (fragment_offset == 0).then_some(Self { protocol, network, transport: network + length, ..self })
    }
}

//! Reduces a frame to the two things that rules look at: its source and its service.

use core::{net::IpAddr, ops::RangeInclusive};

use zerocopy::IntoBytes;

use crate::ranges::{Key as _, U128};
use crate::verifier::opaque;

/// The most VLAN tags that are skipped.
pub const MAX_VLAN_TAGS: usize = 2;

/// The most IPv6 extension headers that are skipped.
pub const MAX_EXTENSION_HEADERS: usize = 8;

pub(crate) const ETHERTYPE_IPV4: u16 = 0x0800;
pub(crate) const ETHERTYPE_IPV6: u16 = 0x86dd;
const ETHERTYPE_VLAN: u16 = 0x8100;
const ETHERTYPE_QINQ: u16 = 0x88a8;

const HOP_BY_HOP: u8 = 0;
const ROUTING: u8 = 43;
pub(crate) const FRAGMENT: u8 = 44;
const DESTINATION_OPTIONS: u8 = 60;

/// The bytes of a frame, wherever they are kept.
pub trait Frame {
    /// How many bytes can be read.
    fn size(&self) -> usize;

    /// The bytes at an offset, if they are all there.
    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]>;

    /// Whether the kernel has already taken a VLAN tag out of the bytes.
    fn lost_a_tag(&self) -> bool {
        false
    }
}

impl Frame for [u8] {
    fn size(&self) -> usize {
        self.len()
    }

    fn read<const N: usize>(&self, offset: usize) -> Option<[u8; N]> {
        self.get(offset..)?.first_chunk().copied()
    }
}

/// What an interface's frames start with.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, IntoBytes)]
#[repr(u8)]
pub enum Framing {
    #[default]
    Ethernet,
    /// The IP header, as on TUN and WireGuard devices.
    Ip,
    /// What an IPIP or GRE device has left of the outer headers, which differs between kernels. A [`Frame`] of this
    /// kind counts its offsets from the inner IP header.
    Tunnel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, IntoBytes)]
#[repr(u8)]
pub enum Family {
    /// The frame is defective before its source.
    Unknown = 0,
    V4 = 4,
    V6 = 6,
}

/// A source address, as a key. This is no enum because the compiler may copy a variant's unused bytes,
/// and the verifier refuses to read what was never written.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Source {
    pub family: Family,
    pub bits: U128,
}

impl Source {
    const UNKNOWN: Self = Self { family: Family::Unknown, bits: U128 { high: 0, low: 0 } };

    #[inline(always)]
    pub(crate) const fn v4(bits: u32) -> Self {
        Self { family: Family::V4, bits: U128 { high: 0, low: bits as u64 } }
    }
}

impl From<IpAddr> for Source {
    fn from(address: IpAddr) -> Self {
        match address {
            IpAddr::V4(address) => Self::v4(address.to_bits()),
            IpAddr::V6(address) => Self { family: Family::V6, bits: address.to_bits().into() },
        }
    }
}

/// Transport protocols, as far as rules tell them apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
    /// ICMP over IPv4.
    Icmp,
    /// ICMPv6 over IPv6.
    Icmp6,
    /// Either ICMP over the other family, which no ICMP rule matches.
    MisplacedIcmp,
    /// GRE, ESP, VRRP and all the rest, which only their number tells apart.
    Other,
    /// Behind an extension header that travels in an earlier fragment.
    Hidden,
}

impl Transport {
    pub const ALL: [Self; 8] = [
        Self::Tcp,
        Self::Udp,
        Self::Sctp,
        Self::Icmp,
        Self::Icmp6,
        Self::MisplacedIcmp,
        Self::Other,
        Self::Hidden,
    ];

    /// Classifies an IP protocol number.
    #[inline(always)]
    pub fn new(protocol: u8, ipv6: bool) -> Self {
        // Not a `match`, which may become a table in a data section and cost a load.
        if protocol == 6 {
            Self::Tcp
        } else if protocol == 17 {
            Self::Udp
        } else if protocol == 132 {
            Self::Sctp
        } else if protocol == 1 {
            if ipv6 { Self::MisplacedIcmp } else { Self::Icmp }
        } else if protocol == 58 {
            if ipv6 { Self::Icmp6 } else { Self::MisplacedIcmp }
        } else {
            Self::Other
        }
    }
}

/// Why a packet cannot be matched against rules.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Defect {
    /// The frame ends inside its Ethernet, VLAN or IP header.
    ShortFrame,
    /// There are more than [`MAX_VLAN_TAGS`].
    VlanDepth,
    /// The IP version is wrong, or an IPv4 header claims fewer than 20 bytes.
    BadIpHeader,
    /// IPv6 extension headers are cut off, or more than [`MAX_EXTENSION_HEADERS`].
    ExtensionHeaders,
    /// The packet, or its first fragment, ends inside the transport header.
    ShortTransportHeader,
}

impl Defect {
    pub const ALL: [Self; 5] = [
        Self::ShortFrame,
        Self::VlanDepth,
        Self::BadIpHeader,
        Self::ExtensionHeaders,
        Self::ShortTransportHeader,
    ];

    /// The name used in metrics and events.
    pub const fn name(self) -> &'static str {
        match self {
            Self::ShortFrame => "short_frame",
            Self::VlanDepth => "vlan_depth",
            Self::BadIpHeader => "bad_ip_header",
            Self::ExtensionHeaders => "extension_headers",
            Self::ShortTransportHeader => "short_transport_header",
        }
    }
}

/// All that rules can know about a packet besides its source, as one key.
#[derive(Clone, Copy, Debug, PartialEq, Eq, IntoBytes)]
#[repr(transparent)]
pub struct Service(u32);

impl Service {
    /// One class for each transport that rules can name, and one for everything else.
    pub const CLASSES: usize = Transport::MisplacedIcmp as usize + 1;

    const LATER_FRAGMENTS: u32 = (Transport::ALL.len() as u32) << 16;
    const DEFECTS: u32 = Self::LATER_FRAGMENTS + Transport::ALL.len() as u32;
    const UPKEEP: u32 = Self::DEFECTS + Defect::ALL.len() as u32;

    /// A packet with its transport header. The port is the destination's. ICMP has its type and code there, and any
    /// other protocol its number.
    #[inline(always)]
    pub const fn new(transport: Transport, port: u16) -> Self {
        Self((transport as u32) << 16 | port as u32)
    }

    /// A fragment other than the first, which has no ports.
    #[inline(always)]
    pub const fn later_fragment(transport: Transport) -> Self {
        Self(Self::LATER_FRAGMENTS + transport as u32)
    }

    #[inline(always)]
    pub const fn defective(defect: Defect) -> Self {
        Self(Self::DEFECTS + defect as u32)
    }

    /// One kind of [upkeep](crate::upkeep). No parser gives this.
    #[inline(always)]
    pub(crate) const fn upkeep(kind: u8) -> Self {
        Self(Self::UPKEEP + kind as u32)
    }

    #[inline(always)]
    pub const fn key(self) -> u32 {
        self.0
    }

    #[inline(always)]
    pub fn class(self) -> usize {
        (self.0 as usize >> 16).min(Self::CLASSES - 1)
    }

    /// The keys of a class.
    pub fn keys_of(class: usize) -> RangeInclusive<u32> {
        let first = (class as u32) << 16;
        first..=if class + 1 == Self::CLASSES { u32::MAX } else { first | 0xffff }
    }

    #[inline(always)]
    pub const fn has_transport_header(self) -> bool {
        self.0 < Self::LATER_FRAGMENTS
    }

    #[inline(always)]
    pub const fn is_defective(self) -> bool {
        self.0 >= Self::DEFECTS
    }
}

/// An IP packet, or a frame that may hold one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub source: Source,
    pub service: Service,
    /// The last protocol number read.
    pub protocol: u8,
    /// The offset of the IP header, if the source is known.
    pub network: u16,
    /// The offset of the transport header, if the service has one.
    pub transport: u16,
}

impl Packet {
    /// The same packet, with no trace for the verifier of the path by which it was parsed.
    #[inline(always)]
    #[must_use]
    pub fn opaque(self) -> Self {
        Self {
            source: Source { family: opaque(self.source.family), bits: self.source.bits.opaque() },
            service: opaque(self.service),
            protocol: opaque(self.protocol),
            network: opaque(self.network),
            transport: opaque(self.transport),
        }
    }

    /// The destination address, which only some rules need. All zeros if the source is unknown too.
    #[inline(always)]
    pub fn destination<F: Frame + ?Sized>(&self, frame: &F) -> U128 {
        let at = usize::from(self.network);
        let half = |at| opaque(frame.read(at).map_or(0, u64::from_be_bytes));
        match opaque(self.source.family) {
            Family::V4 => U128 { high: 0, low: half(at + 12) & 0xffff_ffff },
            Family::V6 => U128 { high: half(at + 24), low: half(at + 32) },
            Family::Unknown => U128::default(),
        }
    }

    #[inline(always)]
    pub(crate) const fn unreadable(defect: Defect) -> Self {
        Self {
            source: Source::UNKNOWN,
            service: Service::defective(defect),
            protocol: 0,
            network: 0,
            transport: 0,
        }
    }
}

/// Parses a frame. `None` is a frame that is not IP, such as ARP or LLDP.
#[inline(always)]
pub fn parse<F: Frame + ?Sized>(frame: &F, framing: Framing) -> Option<Packet> {
    let packet = match network_header(frame, framing) {
        Ok((ETHERTYPE_IPV4, at)) => ipv4(frame, opaque(at)),
        Ok((ETHERTYPE_IPV6, at)) => ipv6(frame, opaque(at)),
        Ok(_) => return None,
        Err(defect) => return Some(Packet::unreadable(defect)),
    };
    Some(packet.unwrap_or(Packet::unreadable(Defect::ShortFrame)))
}

/// The EtherType and offset of what follows the link layer.
#[inline(always)]
fn network_header<F: Frame + ?Sized>(frame: &F, framing: Framing) -> Result<(u16, usize), Defect> {
    if framing != Framing::Ethernet {
        let [first] = frame.read(0).ok_or(Defect::ShortFrame)?;
        return Ok((if first >> 4 == 6 { ETHERTYPE_IPV6 } else { ETHERTYPE_IPV4 }, 0));
    }
    for tags in 0..MAX_VLAN_TAGS + 1 {
        let at = 12 + 4 * tags;
        let ethertype = u16::from_be_bytes(frame.read(at).ok_or(Defect::ShortFrame)?);
        if tags == MAX_VLAN_TAGS && frame.lost_a_tag() {
            break;
        }
        if ethertype != ETHERTYPE_VLAN && ethertype != ETHERTYPE_QINQ {
            return Ok((ethertype, at + 2));
        }
    }
    // The kernel strips any number of priority tags, so passing this frame would bypass the rules.
    Err(Defect::VlanDepth)
}

#[inline(always)]
fn ipv4<F: Frame + ?Sized>(frame: &F, at: usize) -> Option<Packet> {
    let header: [u8; 20] = frame.read(at)?;
    let field = |at: usize| u16::from_be_bytes([header[at], header[at + 1]]);
    let protocol = header[9];
    let payload = opaque(at + usize::from(header[0] & 0x0f) * 4);
    let transport = Transport::new(protocol, false);
    let end = packet_end(frame, at, field(2));
    let service = if !(0x45..=0x4f).contains(&header[0]) {
        Service::defective(Defect::BadIpHeader)
    } else if field(6) & 0x1fff != 0 {
        Service::later_fragment(transport)
    } else {
        service(frame, transport, protocol, payload, end)
    };
    let source = Source::v4(u32::from_be_bytes([header[12], header[13], header[14], header[15]]));
    Some(Packet { source, service, protocol, network: at as u16, transport: payload as u16 })
}

#[inline(always)]
fn ipv6<F: Frame + ?Sized>(frame: &F, at: usize) -> Option<Packet> {
    let header: [u8; 40] = frame.read(at)?;
    let half = |at: usize| header[at..].first_chunk().copied().map(u64::from_be_bytes);
    let source = Source { family: Family::V6, bits: U128 { high: half(8)?, low: half(16)? } };
    let (mut protocol, mut payload) = (header[6], at + 40);
    let end = packet_end(frame, payload, u16::from_be_bytes([header[4], header[5]]));
    let service = if header[0] >> 4 == 6 {
        past_extensions(frame, &mut protocol, &mut payload, end)
    } else {
        Service::defective(Defect::BadIpHeader)
    };
    Some(Packet { source, service, protocol, network: at as u16, transport: payload as u16 })
}

/// Where reading must stop, so that Ethernet padding is not taken for a header.
/// Merged segments and jumbograms over 64 KiB state a length of zero.
#[inline(always)]
fn packet_end<F: Frame + ?Sized>(frame: &F, from: usize, length: u16) -> usize {
    let end = from + usize::from(length);
    opaque(if length != 0 && end <= frame.size() { end } else { frame.size() })
}

/// AH is not skipped: like ESP it counts as a protocol of its own, in both families.
#[inline(always)]
fn is_extension(protocol: u8) -> bool {
    matches!(protocol, HOP_BY_HOP | ROUTING | FRAGMENT | DESTINATION_OPTIONS)
}

/// Moves `protocol` and `at` past IPv6 extension headers, and reads the service there.
#[inline(always)]
fn past_extensions<F: Frame + ?Sized>(frame: &F, protocol: &mut u8, at: &mut usize, end: usize) -> Service {
    for skipped in 0..MAX_EXTENSION_HEADERS + 1 {
        if !is_extension(*protocol) {
            return service(frame, Transport::new(*protocol, true), *protocol, *at, end);
        }
        if skipped == MAX_EXTENSION_HEADERS || *at + 8 > end {
            break;
        }
        let Some([next, length, offset @ ..]) = frame.read::<4>(*at) else { break };
        let fragment = *protocol == FRAGMENT;
        *protocol = next;
        *at = opaque(*at + if fragment { 8 } else { usize::from(length) * 8 + 8 });
        if fragment && u16::from_be_bytes(offset) >> 3 != 0 {
            let transport = if is_extension(next) { Transport::Hidden } else { Transport::new(next, true) };
            return Service::later_fragment(transport);
        }
    }
    Service::defective(Defect::ExtensionHeaders)
}

#[inline(always)]
fn service<F: Frame + ?Sized>(
    frame: &F,
    transport: Transport,
    protocol: u8,
    at: usize,
    end: usize,
) -> Service {
    let (size, field) = if transport == Transport::Tcp {
        (20, 2)
    } else if transport == Transport::Udp {
        (8, 2)
    } else if transport == Transport::Sctp {
        (12, 2)
    } else if transport == Transport::Other {
        return Service::new(transport, protocol.into());
    } else {
        (8, 0)
    };
    match frame.read(at + field) {
        Some(_) if at + size <= end && transport == Transport::MisplacedIcmp => {
            Service::new(transport, protocol.into())
        }
        Some(port) if at + size <= end => Service::new(transport, u16::from_be_bytes(port)),
        _ => Service::defective(Defect::ShortTransportHeader),
    }
}

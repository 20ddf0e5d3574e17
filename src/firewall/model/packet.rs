//! A packet, as far as rules can tell it from another.

use std::{fmt, net::IpAddr};

use super::{Direction, Family, Match, Transport};

/// What a packet carries.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Traffic {
    /// A protocol with ports, and the destination port.
    Port(Transport, u16),
    /// ICMP in IPv4, and ICMPv6 in IPv6.
    Icmp { kind: u8, code: u8 },
    /// Any other IP protocol, such as GRE or ESP, by its number.
    Other(u8),
}

impl Traffic {
    pub fn number(self, family: Family) -> u8 {
        match self {
            Self::Port(transport, _) => transport.number(),
            Self::Icmp { .. } => family.icmp(),
            Self::Other(number) => number,
        }
    }
}

impl Family {
    /// The types of its ICMP that report an error about a packet.
    pub fn icmp_errors(self) -> &'static [u8] {
        if self == Self::V4 { &[3, 11, 12] } else { &[1, 2, 3, 4] }
    }

    pub fn echo_reply(self) -> u8 {
        if self == Self::V4 { 0 } else { 129 }
    }
}

/// A whole, well-formed packet. If it looks like DHCP or neighbour discovery, it is taken to be that.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Packet {
    pub direction: Direction,
    /// The source of a packet that arrives, and the destination of one that leaves.
    pub remote: IpAddr,
    /// The other address, of the same family.
    pub local: IpAddr,
    pub traffic: Traffic,
    /// Whether it answers a flow that went the other way, or reports an error in one.
    pub is_reply: bool,
}

impl Packet {
    /// One that arrives, answers nothing, and is for no address in particular.
    pub fn arriving(source: IpAddr, traffic: Traffic) -> Self {
        let local = Family::split(source).0.address(0);
        Self { direction: Direction::Ingress, remote: source, local, traffic, is_reply: false }
    }

    pub fn family(self) -> Family {
        Family::split(self.remote).0
    }

    /// Whether it is a reply, and of a kind that can be one.
    pub fn answers(self) -> bool {
        self.is_reply
            && !matches!(self.traffic, Traffic::Icmp { kind, .. } if kind != self.family().echo_reply() && self.error_type().is_none())
    }

    pub(super) fn error_type(self) -> Option<u8> {
        let Traffic::Icmp { kind, .. } = self.traffic else { return None };
        self.family().icmp_errors().contains(&kind).then_some(kind)
    }

    /// Whether a host needs it to stay on its link.
    pub fn is_upkeep(self) -> bool {
        match (self.family(), self.traffic, self.direction) {
            (Family::V4, Traffic::Port(Transport::Udp, 68), Direction::Ingress)
            | (Family::V4, Traffic::Port(Transport::Udp, 67), Direction::Egress)
            | (Family::V6, Traffic::Port(Transport::Udp, 546), Direction::Ingress)
            | (Family::V6, Traffic::Port(Transport::Udp, 547), Direction::Egress)
            | (Family::V6, Traffic::Icmp { kind: 133..=136, code: 0 }, _) => true,
            (Family::V6, Traffic::Icmp { kind: 130..=132 | 143, code: 0 }, direction) => {
                let source = if direction == Direction::Ingress { self.remote } else { self.local };
                matches!(source, IpAddr::V6(source) if source.is_unicast_link_local() || source.is_unspecified())
            }
            _ => false,
        }
    }

    /// The narrowest match of an IngressNodeFirewall that covers it.
    pub fn narrowest_match(self) -> Match {
        match self.traffic {
            Traffic::Port(transport, port) => Match::port(transport, port),
            Traffic::Icmp { kind, code } if self.remote.is_ipv4() => Match::Icmp { kind, code },
            Traffic::Icmp { kind, code } => Match::Icmpv6 { kind, code },
            Traffic::Other(_) => Match::Any,
        }
    }
}

impl fmt::Display for Packet {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.traffic {
            Traffic::Port(transport, port) => write!(f, "{transport} to port {port}")?,
            Traffic::Icmp { .. } => write!(f, "{}", self.narrowest_match())?,
            Traffic::Other(number) => write!(f, "IP protocol {number}")?,
        }
        let local = Some(self.local).filter(|address| !address.is_unspecified());
        let ends = match self.direction {
            Direction::Ingress => [Some(self.remote), local],
            Direction::Egress => [local, Some(self.remote)],
        };
        ["from", "to"]
            .iter()
            .zip(ends)
            .try_for_each(|(word, end)| end.iter().try_for_each(|end| write!(f, " {word} {end}")))?;
        f.write_str(if self.is_reply { " as a reply" } else { "" })
    }
}

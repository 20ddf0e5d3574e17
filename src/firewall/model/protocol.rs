//! One item of an ordered rule's `protocols`.

use std::fmt;

use super::{Family, FieldError, PortRange, Traffic, Transport};
use crate::firewall::api::ordered::{IcmpSpec, PortSpec, ProtocolSpec, RangeSpec, TransportSpec};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Protocol {
    Ports(Transport, PortRange),
    /// An absent type or code is any.
    Icmp {
        family: Family,
        kind: Option<u8>,
        code: Option<u8>,
    },
    Ip(u8),
}

impl Transport {
    pub const ALL: [Self; 3] = [Self::Tcp, Self::Udp, Self::Sctp];

    /// Its number in the IP header.
    pub fn number(self) -> u8 {
        match self {
            Self::Tcp => 6,
            Self::Udp => 17,
            Self::Sctp => 132,
        }
    }
}

impl Family {
    /// The number of its ICMP in the IP header.
    pub fn icmp(self) -> u8 {
        if self == Self::V4 { 1 } else { 58 }
    }
}

impl Protocol {
    pub fn matches(self, family: Family, traffic: Traffic) -> bool {
        match (self, traffic) {
            (Self::Ports(ours, ports), Traffic::Port(transport, port)) => {
                ours == transport && ports.contains(port)
            }
            (Self::Icmp { family: ours, kind: our_kind, code: our_code }, Traffic::Icmp { kind, code }) => {
                ours == family && our_kind.is_none_or(|it| it == kind) && our_code.is_none_or(|it| it == code)
            }
            (Self::Ip(number), _) => number == traffic.number(family),
            _ => false,
        }
    }

    /// Whether some packet could match both. It may err towards yes.
    pub fn may_overlap(self, other: Self) -> bool {
        match (self, other) {
            (Self::Ports(ours, a), Self::Ports(theirs, b)) => {
                ours == theirs && a.first <= b.last && b.first <= a.last
            }
            _ => self.number() == other.number(),
        }
    }

    fn number(self) -> u8 {
        match self {
            Self::Ports(transport, _) => transport.number(),
            Self::Icmp { family, .. } => family.icmp(),
            Self::Ip(number) => number,
        }
    }

    /// The error's path starts inside the item, and is empty for the item itself.
    pub(super) fn parse(spec: &ProtocolSpec) -> Result<Self, FieldError> {
        let ProtocolSpec { tcp, udp, sctp, icmp, icmpv6, ip } = spec;
        let ports = Transport::ALL.into_iter().zip([tcp, udp, sctp]).filter_map(|(transport, spec)| {
            let field = format!(".{}.destinationPort", transport.to_string().to_lowercase());
            let ports = ports(spec.as_ref()?).map_err(|reason| {
                FieldError::new(field, spec.as_ref().map(|it| &it.destination_port), reason)
            });
            Some(ports.map(|ports| Self::Ports(transport, ports)))
        });
        let messages = Family::BOTH.into_iter().zip([icmp, icmpv6]).filter_map(|(family, spec)| {
            spec.map(|IcmpSpec { kind, code }| Ok(Self::Icmp { family, kind, code }))
        });
        let given: Vec<_> = ports.chain(messages).chain(ip.map(|ip| Ok(Self::Ip(ip.number)))).collect();
        match <[_; 1]>::try_from(given) {
            Ok([only]) => only,
            Err(_) => Err(FieldError::new(
                "",
                (),
                "needs exactly one of tcp, udp, sctp, icmp, icmpv6 and ip; for every port, write tcp: {}",
            )),
        }
    }
}

fn ports(spec: &TransportSpec) -> Result<PortRange, &'static str> {
    match spec.destination_port {
        None => Ok(PortRange::ALL),
        Some(PortSpec { number: Some(port @ 1..), range: None }) => Ok(PortRange { first: port, last: port }),
        Some(PortSpec { number: None, range: Some(RangeSpec { start: first @ 1.., end: last }) })
            if first <= last =>
        {
            Ok(PortRange { first, last })
        }
        Some(_) => Err("needs a number from 1 to 65535, or else a range with 1 <= start <= end <= 65535"),
    }
}

impl fmt::Display for Protocol {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ports(transport, PortRange::ALL) => write!(f, "{transport}"),
            Self::Ports(transport, ports) => write!(f, "{transport} {}", ports.covered()),
            Self::Icmp { family, kind, code } => {
                f.write_str(if family == Family::V4 { "ICMP" } else { "ICMPv6" })?;
                kind.iter().try_for_each(|kind| write!(f, " type {kind}"))?;
                code.iter().try_for_each(|code| write!(f, " code {code}"))
            }
            Self::Ip(number) => write!(f, "IP protocol {number}"),
        }
    }
}

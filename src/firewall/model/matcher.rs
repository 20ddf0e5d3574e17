//! Reads the CIDRs and matches of the API. Admission, the merge and the agent all use this one definition.

use std::{fmt, net::IpAddr};

use ipnet::IpNet;
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use crate::firewall::api::{IcmpConfig, Ports, PortsConfig, Protocol, ProtocolConfig};

/// The packets that a rule matches.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Match {
    /// TCP, UDP, SCTP, ICMP and ICMPv6; other IP protocols only where the agent is told to filter them.
    Any,
    /// Destination ports.
    Ports(Transport, PortRange),
    /// IPv4 only.
    Icmp { kind: u8, code: u8 },
    /// IPv6 only.
    Icmpv6 { kind: u8, code: u8 },
}

/// A protocol with ports.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Transport {
    Tcp,
    Udp,
    Sctp,
}

/// Ports from `first` to `last`, both included. The API's `"80-90"` excludes its end, so it is 80 to 89.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PortRange {
    pub first: u16,
    pub last: u16,
}

impl PortRange {
    pub const ALL: Self = Self { first: 0, last: u16::MAX };

    /// With both ends included, as in `80-89`.
    pub fn covered(self) -> String {
        if self.first == self.last { self.first.to_string() } else { format!("{}-{}", self.first, self.last) }
    }

    pub fn contains(self, port: u16) -> bool {
        (self.first..=self.last).contains(&port)
    }

    fn parse(ports: &Ports) -> Result<Self, &'static str> {
        let single = |port: Option<u16>| {
            let port = port.filter(|port| *port != 0);
            port.map(|port| Self { first: port, last: port })
                .ok_or("must be one port from 1 to 65535, or one range such as \"8000-9000\"")
        };
        let text = match ports {
            Ports::Number(number) => return single(u16::try_from(*number).ok()),
            Ports::Text(text) => text,
        };
        let Some((start, end)) = text.split_once('-') else { return single(decimal(text)) };
        match (decimal::<u16>(start), decimal::<u16>(end)) {
            (Some(first @ 1..), Some(end)) if first < end => Ok(Self { first, last: end - 1 }),
            _ => Err("a range must be \"start-end\" with 1 <= start < end <= 65535; the end is excluded"),
        }
    }

    fn to_api(self) -> Ports {
        if self.first == self.last { Ports::Number(self.first.into()) } else { Ports::Text(self.to_string()) }
    }
}

/// As the API spells it, with the end excluded.
impl fmt::Display for PortRange {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.first == self.last {
            write!(f, "{}", self.first)
        } else {
            write!(f, "{}-{}", self.first, u32::from(self.last) + 1)
        }
    }
}

impl fmt::Display for Transport {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Tcp => "TCP",
            Self::Udp => "UDP",
            Self::Sctp => "SCTP",
        })
    }
}

impl fmt::Display for Match {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Any => f.write_str("all"),
            Self::Ports(transport, ports) => write!(f, "{transport} {ports}"),
            Self::Icmp { kind, code } => write!(f, "ICMP type {kind} code {code}"),
            Self::Icmpv6 { kind, code } => write!(f, "ICMPv6 type {kind} code {code}"),
        }
    }
}

/// A field with a value that cannot be used.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub struct FieldError {
    /// The path, such as `spec.ingress[0].rules[1].order`.
    pub field: String,
    /// What the field holds. Null when it is absent or too large to quote.
    pub value: Value,
    pub reason: String,
}

impl FieldError {
    pub fn new(field: impl Into<String>, value: impl Serialize, reason: impl Into<String>) -> Self {
        Self { field: field.into(), value: json!(value), reason: reason.into() }
    }

    /// Decodes the value of the field at `path`, and names the part of it that does not fit.
    pub fn decode<T: DeserializeOwned>(value: &Value, path: &str) -> Result<T, Self> {
        serde_path_to_error::deserialize(value).map_err(|error| {
            let field = format!("{path}.{}", error.path());
            Self::new(field.trim_matches('.'), (), error.inner().to_string())
        })
    }

    /// The first of some errors, and how many follow it.
    pub fn summarize(errors: &[Self]) -> Option<String> {
        let (first, rest) = errors.split_first()?;
        Some(if rest.is_empty() { first.to_string() } else { format!("{first} (and {} more)", rest.len()) })
    }

    /// The same error, seen from the object that has the field's parent at `parent`.
    #[must_use]
    pub fn under(self, parent: &str) -> Self {
        Self { field: format!("{parent}.{}", self.field), ..self }
    }

    /// The value and the reason, without the path.
    pub fn detail(&self) -> String {
        const LONGEST_QUOTE: usize = 80;
        if self.value.is_null() {
            return self.reason.clone();
        }
        let value = self.value.to_string();
        let cut = value.floor_char_boundary(LONGEST_QUOTE);
        format!("{}{}: {}", &value[..cut], if cut < value.len() { "..." } else { "" }, self.reason)
    }
}

impl fmt::Display for FieldError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.field, self.detail())
    }
}

/// Reads a CIDR and clears its host bits. The error is the reason for refusing it.
pub fn parse_cidr(text: &str) -> Result<IpNet, &'static str> {
    let (address, length) = text.split_once('/').unzip();
    let address: IpAddr = address
        .unwrap_or(text)
        .parse()
        .map_err(|_| "must be a CIDR such as 192.0.2.0/24 or 2001:db8::/32")?;
    let length = length.ok_or("needs a prefix length; for one host add /32 (IPv4) or /128 (IPv6)")?;
    let cidr = decimal(length)
        .and_then(|length| IpNet::new(address, length).ok())
        .ok_or("the prefix length must be from 0 to 32 (IPv4) or 128 (IPv6)")?
        .trunc();
    match cidr.addr() {
        // Not converted: bogon lists have ::ffff:0:0/96, which would become all of IPv4.
        IpAddr::V6(address) if address.to_ipv4_mapped().is_some() => {
            Err("an IPv4-mapped CIDR matches no IPv4 packet; write it as IPv4, or leave it out")
        }
        _ => Ok(cidr),
    }
}

/// Digits only: `str::parse` would also take a sign.
pub(super) fn decimal<T: std::str::FromStr>(text: &str) -> Option<T> {
    text.parse().ok().filter(|_| text.bytes().all(|byte| byte.is_ascii_digit()))
}

impl Match {
    /// The packets to one port.
    pub fn port(transport: Transport, port: u16) -> Self {
        Self::Ports(transport, PortRange { first: port, last: port })
    }

    /// The packets that match both.
    pub fn intersection(self, other: Self) -> Option<Self> {
        match (self, other) {
            (Self::Any, other) | (other, Self::Any) => Some(other),
            (Self::Ports(transport, a), Self::Ports(other, b)) if transport == other => {
                let (first, last) = (a.first.max(b.first), a.last.min(b.last));
                (first <= last).then_some(Self::Ports(transport, PortRange { first, last }))
            }
            _ => (self == other).then_some(self),
        }
    }

    /// Whether it matches all that `other` does.
    pub fn contains(self, other: Self) -> bool {
        self.intersection(other) == Some(other)
    }

    pub(super) fn parse(config: &ProtocolConfig) -> Result<Self, FieldError> {
        for (protocol, name, present) in config.members() {
            let reason = match (config.protocol == protocol, present) {
                (true, false) => format!("is required when the protocol is {name}"),
                (false, true) => format!("is allowed only when the protocol is {name}"),
                _ => continue,
            };
            return Err(FieldError::new(name.to_lowercase(), (), reason));
        }
        let ports = |transport: Transport, member: &Option<PortsConfig>| {
            let ports = member.as_ref().and_then(|member| member.ports.as_ref());
            let range = ports.ok_or("is required: one port, or one range such as \"8000-9000\"");
            range
                .and_then(PortRange::parse)
                .map(|range| Self::Ports(transport, range))
                .map_err(|reason| FieldError::new(format!("{transport}.ports").to_lowercase(), ports, reason))
        };
        let icmp = config.icmp.or(config.icmpv6).unwrap_or_default();
        let (kind, code) = (icmp.icmp_type.unwrap_or(0), icmp.icmp_code.unwrap_or(0));
        match config.protocol {
            Protocol::Any => Ok(Self::Any),
            Protocol::Tcp => ports(Transport::Tcp, &config.tcp),
            Protocol::Udp => ports(Transport::Udp, &config.udp),
            Protocol::Sctp => ports(Transport::Sctp, &config.sctp),
            Protocol::Icmp => Ok(Self::Icmp { kind, code }),
            Protocol::Icmpv6 => Ok(Self::Icmpv6 { kind, code }),
        }
    }

    pub(super) fn to_api(self) -> ProtocolConfig {
        let ports = |range: PortRange| Some(PortsConfig { ports: Some(range.to_api()) });
        let icmp = |kind, code| Some(IcmpConfig { icmp_type: Some(kind), icmp_code: Some(code) });
        let any = ProtocolConfig::default();
        match self {
            Self::Any => any,
            Self::Ports(Transport::Tcp, range) => {
                ProtocolConfig { protocol: Protocol::Tcp, tcp: ports(range), ..any }
            }
            Self::Ports(Transport::Udp, range) => {
                ProtocolConfig { protocol: Protocol::Udp, udp: ports(range), ..any }
            }
            Self::Ports(Transport::Sctp, range) => {
                ProtocolConfig { protocol: Protocol::Sctp, sctp: ports(range), ..any }
            }
            Self::Icmp { kind, code } => {
                ProtocolConfig { protocol: Protocol::Icmp, icmp: icmp(kind, code), ..any }
            }
            Self::Icmpv6 { kind, code } => {
                ProtocolConfig { protocol: Protocol::Icmpv6, icmpv6: icmp(kind, code), ..any }
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn cidrs_have_one_spelling() {
        assert_eq!(parse_cidr("10.0.0.1/24").unwrap().to_string(), "10.0.0.0/24");
        assert_eq!(parse_cidr("2001:DB8:0:0::1/64").unwrap().to_string(), "2001:db8::/64");
        for text in ["10.0.0.1", "10.0.0.0/33", "010.0.0.0/8", "10.0.0.0/+8", "", "::ffff:10.0.0.0/104"] {
            assert!(parse_cidr(text).is_err(), "{text}");
        }
    }
}

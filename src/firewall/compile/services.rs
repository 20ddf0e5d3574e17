//! Protocols and ports as the kernel's keys, and those keys in words.

use std::{fmt, ops::RangeInclusive};

use kubecast_ebpf::{
    packet::{self, Service, Transport},
    table, upkeep,
};

use crate::firewall::model::{self, Direction, Family, Match, Packet, PortRange, Protocol, Traffic};

pub type Keys = RangeInclusive<u32>;

pub fn keys(transport: Transport, ports: RangeInclusive<u16>) -> Keys {
    Service::new(transport, *ports.start()).key()..=Service::new(transport, *ports.end()).key()
}

pub fn one(service: Service) -> Keys {
    service.key()..=service.key()
}

/// The keys that packets of one transport can have.
pub fn all_of(transport: Transport) -> Keys {
    keys(transport, 0..=if transport == Transport::Other { u8::MAX.into() } else { u16::MAX })
}

/// Those of the transports from TCP up to this one.
pub fn up_to(last: Transport) -> Keys {
    0..=*all_of(last).end()
}

pub fn kernel_transport(transport: model::Transport) -> Transport {
    match transport {
        model::Transport::Tcp => Transport::Tcp,
        model::Transport::Udp => Transport::Udp,
        model::Transport::Sctp => Transport::Sctp,
    }
}

pub fn kernel_direction(direction: Direction) -> table::Direction {
    if direction.is_ingress() { table::Direction::Ingress } else { table::Direction::Egress }
}

fn icmp(family: Family) -> Transport {
    if family == Family::V4 { Transport::Icmp } else { Transport::Icmp6 }
}

/// All codes of one type.
pub fn icmp_type(family: Family, kind: u8) -> Keys {
    keys(icmp(family), u16::from_be_bytes([kind, 0])..=u16::from_be_bytes([kind, u8::MAX]))
}

/// Each type of ICMP error.
pub fn errors() -> impl Iterator<Item = (Family, u8)> {
    Family::BOTH.into_iter().flat_map(|family| family.icmp_errors().iter().map(move |kind| (family, *kind)))
}

/// The protocol and ports that an IngressNodeFirewall's rule names. ICMP's type and code take the place of a port.
pub fn named(matcher: Match) -> Option<(Transport, RangeInclusive<u16>)> {
    let icmp = |kind, code| u16::from_be_bytes([kind, code])..=u16::from_be_bytes([kind, code]);
    Some(match matcher {
        Match::Any => return None,
        Match::Ports(transport, ports) => (kernel_transport(transport), ports.first..=ports.last),
        Match::Icmp { kind, code } => (Transport::Icmp, icmp(kind, code)),
        Match::Icmpv6 { kind, code } => (Transport::Icmp6, icmp(kind, code)),
    })
}

pub fn of_protocol(protocol: Protocol) -> Vec<Keys> {
    match protocol {
        Protocol::Ports(transport, ports) => {
            vec![keys(kernel_transport(transport), ports.first..=ports.last)]
        }
        Protocol::Icmp { family, kind: None, code: None } => vec![all_of(icmp(family))],
        Protocol::Icmp { family, kind: Some(kind), code: None } => vec![icmp_type(family, kind)],
        Protocol::Icmp { family, kind, code: Some(code) } => {
            let kinds = kind.map_or(0..=u8::MAX, |kind| kind..=kind);
            kinds.map(|kind| one(Service::new(icmp(family), u16::from_be_bytes([kind, code])))).collect()
        }
        Protocol::Ip(number) => Vec::from([false, true].map(|ipv6| match Transport::new(number, ipv6) {
            by_number @ (Transport::Other | Transport::MisplacedIcmp) => {
                one(Service::new(by_number, number.into()))
            }
            transport => all_of(transport),
        })),
    }
}

/// The keys of the upkeep that the parser would put among these.
pub fn upkeep_among(parsed: &[Keys], direction: Direction) -> Vec<Keys> {
    let kinds = upkeep::all(kernel_direction(direction));
    kinds
        .filter(|it| parsed.iter().any(|keys| keys.contains(&it.parsed.key())))
        .map(|it| one(it.service))
        .collect()
}

/// Whether a key is that of upkeep in ICMPv6.
pub fn is_discovery(key: u32) -> bool {
    upkeep::all(table::Direction::Ingress)
        .any(|it| it.service.key() == key && it.parsed.class() == Transport::Icmp6 as usize)
}

/// What the parser makes of a packet.
pub fn parsed(packet: Packet) -> Service {
    match packet.traffic {
        Traffic::Port(transport, port) => Service::new(kernel_transport(transport), port),
        Traffic::Icmp { kind, code } => Service::new(icmp(packet.family()), u16::from_be_bytes([kind, code])),
        // The other family's ICMP.
        Traffic::Other(number @ (1 | 58)) => Service::new(Transport::MisplacedIcmp, number.into()),
        Traffic::Other(number) => Service::new(Transport::Other, number.into()),
    }
}

/// What ordered policies look a packet up as, if it is upkeep.
pub fn upkeep(packet: Packet) -> Option<Service> {
    let mut kinds = upkeep::all(kernel_direction(packet.direction)).filter(|_| packet.is_upkeep());
    kinds.find(|it| it.parsed == parsed(packet)).map(|it| it.service)
}

/// Some protocols and ports, as sorted ranges of keys.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct Services(Vec<Keys>);

impl Services {
    /// Adds keys above all that it has.
    pub(super) fn push(&mut self, keys: Keys) {
        match self.0.last_mut() {
            Some(last) if last.end() + 1 == *keys.start() => *last = *last.start()..=*keys.end(),
            _ => self.0.push(keys),
        }
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn has(&self, packet: Packet) -> bool {
        self.within(one(upkeep(packet).unwrap_or(parsed(packet)))).next().is_some()
    }

    /// Its part of some ports.
    pub fn ports(&self, transport: model::Transport, among: PortRange) -> Vec<PortRange> {
        self.within(keys(kernel_transport(transport), among.first..=among.last)).collect()
    }

    /// The low halves of the keys that it has among those of one transport.
    fn within(&self, bounds: Keys) -> impl Iterator<Item = PortRange> {
        self.0.iter().filter_map(move |keys| {
            let (first, last) = (*keys.start().max(bounds.start()), *keys.end().min(bounds.end()));
            (first <= last).then_some(PortRange { first: first as u16, last: last as u16 })
        })
    }

    /// What of it packets of these families can carry.
    pub(super) fn for_families(&self, has: impl Fn(Family) -> bool) -> Self {
        let transports = model::Transport::ALL.map(kernel_transport).into_iter();
        let transports = transports
            .chain(Family::BOTH.into_iter().filter(|it| has(*it)).map(icmp))
            .chain([Transport::Other]);
        let upkeep = upkeep::all(table::Direction::Ingress)
            .filter(|it| has(if it.family == packet::Family::V4 { Family::V4 } else { Family::V6 }));
        let mut kept = Self::default();
        for bounds in transports.map(all_of).chain(upkeep.map(|it| one(it.service))) {
            let high = bounds.start() & !0xffff;
            self.within(bounds)
                .for_each(|part| kept.push(high | u32::from(part.first)..=high | u32::from(part.last)));
        }
        kept
    }

    /// One phrase for each protocol.
    pub fn phrases(&self) -> Vec<String> {
        let mut phrases = Vec::new();
        let mut add = |name: &str, transport: Transport, item: fn(PortRange) -> String| {
            let (all, has) = (all_of(transport), Vec::from_iter(self.within(all_of(transport))));
            let starts = [0].into_iter().chain(has.iter().map(|part| u32::from(part.last) + 1));
            let ends = has.iter().map(|part| u32::from(part.first)).chain([all.end() - all.start() + 1]);
            let gap = |(start, end): (u32, u32)| {
                (start < end).then(|| PortRange { first: start as u16, last: (end - 1) as u16 })
            };
            let lacks: Vec<_> = starts.zip(ends).filter_map(gap).collect();
            let list = |parts: &[PortRange]| Vec::from_iter(parts.iter().copied().map(item)).join(", ");
            phrases.extend(match lacks.len() {
                _ if has.is_empty() => None,
                0 => Some(name.to_owned()),
                gaps if gaps < has.len() => Some(format!("{name} but {}", list(&lacks))),
                _ => Some(format!("{name} {}", list(&has))),
            });
        };
        model::Transport::ALL
            .iter()
            .for_each(|it| add(&it.to_string(), kernel_transport(*it), PortRange::covered));
        add("ICMP", Transport::Icmp, icmp_types);
        add("ICMPv6", Transport::Icmp6, icmp_types);
        add("other IP protocols", Transport::Other, PortRange::covered);

        let kinds =
            upkeep::all(table::Direction::Ingress).filter(|it| self.within(one(it.service)).next().is_some());
        let (dhcp, messages): (Vec<_>, Vec<_>) =
            kinds.partition(|it| it.parsed.class() == Transport::Udp as usize);
        phrases.extend(
            dhcp.iter().map(|it| if it.family == packet::Family::V4 { "DHCP" } else { "DHCPv6" }.to_owned()),
        );
        let types =
            Vec::from_iter(messages.iter().map(|it| (it.parsed.key() as u16 >> 8).to_string())).join(", ");
        phrases.extend((!types.is_empty()).then(|| format!("the link's own ICMPv6 {types}")));
        phrases
    }
}

/// As `type 3`, `type 3-5` or, with codes, `type 3/4`.
fn icmp_types(range: PortRange) -> String {
    let (first, last) = match [range.first, range.last].map(u16::to_be_bytes) {
        [[first, 0], [last, u8::MAX]] => (first.to_string(), last.to_string()),
        [[first, from], [last, to]] => (format!("{first}/{from}"), format!("{last}/{to}")),
    };
    if first == last { format!("type {first}") } else { format!("type {first}-{last}") }
}

impl fmt::Display for Services {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.phrases().join("; "))
    }
}

//! The connections that the kernel knows of: the node's own sockets, and what conntrack has seen it forward.

use std::{
    collections::HashSet,
    io,
    net::{IpAddr, SocketAddr},
};

use anyhow::{Context, Result};
use kubecast_ebpf::flow::Signal;
use netlink_packet_netfilter::{
    NetfilterHeader, NetfilterMessage, NetfilterMessageInner, NetfilterProtoFamily,
    conntrack::{ConntrackAttribute, ConntrackMessage, IPTuple, ProtoInfo, ProtoInfoTCP, ProtoTuple, Tuple},
};
use rtnetlink::{
    packet_core::NLM_F_DUMP,
    sys::{Socket, protocols::NETLINK_NETFILTER},
};

use super::netlink::ask;

const TCP: u8 = 6;
const UDP: u8 = 17;

/// One connection, with the addresses that it has on the wire.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Connection {
    pub protocol: u8,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    pub direction: Direction,
    /// Who opened an outbound one, before any translation. Unknown for a socket.
    pub origin: Option<IpAddr>,
    /// Whom that one asked for, such as a Service's address. Unknown for a socket.
    pub dialed: Option<SocketAddr>,
    /// Identifies a socket. Absent for what conntrack has.
    pub inode: Option<u64>,
    /// What its next packet would say, which sets its timeout.
    pub signal: Signal,
}

/// Which end opened a connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// The local one.
    Outbound,
    /// The remote one.
    Inbound,
}

/// Conntrack's come first, since it knows their direction for sure. It does not know which end is on the wire, so each
/// is there twice: as outbound to its server, and as inbound from its client.
pub fn all() -> Result<Vec<Connection>> {
    let mut connections = Vec::new();
    let header = NetfilterHeader::new(NetfilterProtoFamily::Unspec, 0, 0);
    let request = NetfilterMessage::new(header, ConntrackMessage::Get(Vec::new()));
    let dump = Socket::new(NETLINK_NETFILTER).and_then(|netlink| {
        ask(&netlink, request, NLM_F_DUMP, |answer: NetfilterMessage| {
            if let NetfilterMessageInner::Conntrack(ConntrackMessage::New(attributes)) = answer.inner {
                connections.extend(tracked(&attributes).into_iter().flatten());
            }
        })
    });
    if let Err(error) = dump {
        // A node can do without conntrack.
        tracing::info!(
            "older forwarded connections resume with their next packet out; conntrack says: {error}"
        );
    }
    for (name, protocol) in [("tcp", TCP), ("udp", UDP)] {
        let read = |suffix| match std::fs::read_to_string(format!("/proc/thread-self/net/{name}{suffix}")) {
            // IPv6 is turned off.
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(String::new()),
            read => read.with_context(|| format!("cannot list {name} sockets")),
        };
        connections.extend(sockets(&(read("")? + &read("6")?), protocol));
    }
    Ok(connections)
}

/// The connected sockets in a table. One that shares its port with a listener was accepted by it.
fn sockets(table: &str, protocol: u8) -> impl Iterator<Item = Connection> {
    const LISTEN: &str = "0A";
    let rows = || table.lines().filter_map(row);
    let listeners: HashSet<_> =
        rows().filter(|row| row.2 == LISTEN).map(|(local, ..)| local.port()).collect();
    rows().filter_map(move |(local, remote, state, inode)| {
        let signal = match (protocol, state) {
            (UDP, "01") => Signal::Datagram,
            (TCP, "01") => Signal::Ack,
            (TCP, "02") => Signal::Syn,
            // FIN_WAIT1, FIN_WAIT2 or CLOSE_WAIT.
            (TCP, "04" | "05" | "08") => Signal::Fin,
            _ => return None,
        };
        let direction =
            if listeners.contains(&local.port()) { Direction::Inbound } else { Direction::Outbound };
        Some(Connection { protocol, local, remote, direction, origin: None, dialed: None, inode, signal })
    })
}

/// Reads the two ends, the state and the inode from a line such as `0: 0100007F:9C40 0100007F:0050 01 ...`.
fn row(line: &str) -> Option<(SocketAddr, SocketAddr, &str, Option<u64>)> {
    let address = |text: &str| {
        let (address, port) = text.split_once(':')?;
        let word = |digits| u32::from_str_radix(str::from_utf8(digits).ok()?, 16).ok().map(u32::to_ne_bytes);
        let bytes = address.as_bytes().chunks(8).map(word).collect::<Option<Vec<_>>>()?.concat();
        let narrow = <[u8; 4]>::try_from(&bytes[..]).map(IpAddr::from);
        let address = narrow.or_else(|_| <[u8; 16]>::try_from(&bytes[..]).map(IpAddr::from)).ok()?;
        Some(SocketAddr::new(address.to_canonical(), u16::from_str_radix(port, 16).ok()?))
    };
    let mut fields = line.split_whitespace().skip(1);
    Some((
        address(fields.next()?)?,
        address(fields.next()?)?,
        fields.next()?,
        fields.nth(5).and_then(|it| it.parse().ok()),
    ))
}

/// Reads a conntrack entry. Its original tuple is what the client sends, before any translation, and its reply tuple is
/// what the server sends.
fn tracked(attributes: &[ConntrackAttribute]) -> Option<[Connection; 2]> {
    let (mut original, mut reply, mut signal) = (None, None, Signal::Datagram);
    for attribute in attributes {
        match attribute {
            ConntrackAttribute::CtaTupleOrig(parts) => original = tuple(parts),
            ConntrackAttribute::CtaTupleReply(parts) => reply = tuple(parts),
            ConntrackAttribute::CtaProtoInfo(protocols) => match tcp_state(protocols) {
                // ESTABLISHED
                Some(3) => signal = Signal::Ack,
                // TIME_WAIT and CLOSE
                Some(7 | 8) => return None,
                _ => {}
            },
            _ => {}
        }
    }
    let ((_, client, dialed), (protocol, remote, local)) = (original?, reply?);
    let (direction, origin) = (Direction::Outbound, Some(client.ip()));
    let outbound =
        Connection { protocol, local, remote, direction, origin, dialed: Some(dialed), inode: None, signal };
    let inbound =
        Connection { local: dialed, remote: client, direction: Direction::Inbound, origin: None, ..outbound };
    Some([outbound, inbound])
}

fn tcp_state(protocols: &[ProtoInfo]) -> Option<u8> {
    let [ProtoInfo::TCP(details)] = protocols else { return None };
    details
        .iter()
        .find_map(|detail| if let ProtoInfoTCP::State(state) = detail { Some(*state) } else { None })
}

/// The protocol, source and destination, for a protocol with ports.
fn tuple(parts: &[Tuple]) -> Option<(u8, SocketAddr, SocketAddr)> {
    let (mut protocol, mut from, mut to) = (None, (None, None), (None, None));
    for part in parts {
        match part {
            Tuple::Ip(addresses) => addresses.iter().for_each(|address| match address {
                IPTuple::SourceAddress(address) => from.0 = Some(*address),
                IPTuple::DestinationAddress(address) => to.0 = Some(*address),
                _ => {}
            }),
            Tuple::Proto(fields) => fields.iter().for_each(|field| match field {
                ProtoTuple::Protocol(number) => protocol = Some(u8::from(*number)),
                ProtoTuple::SourcePort(port) => from.1 = Some(*port),
                ProtoTuple::DestinationPort(port) => to.1 = Some(*port),
                _ => {}
            }),
            _ => {}
        }
    }
    Some((protocol?, SocketAddr::new(from.0?, from.1?), SocketAddr::new(to.0?, to.1?)))
}

#[cfg(all(test, target_endian = "little"))]
mod tests {
    use super::*;

    #[test]
    fn connected_sockets_are_read_and_a_mapped_address_counts_as_ipv4() {
        let ends =
            |line| sockets(line, TCP).next().map(|it| format!("{} {} {:?}", it.local, it.remote, it.signal));
        let mapped = "0: 0000000000000000FFFF00000100000A:9C40 0000000000000000FFFF00000200000A:01BB 01 0";
        assert_eq!(ends(mapped).unwrap(), "10.0.0.1:40000 10.0.0.2:443 Ack");
        let ipv6 = "1: 000000FD000000000000000001000000:9C40 000000FD000000000000000002000000:0050 02 0";
        assert_eq!(ends(ipv6).unwrap(), "[fd00::1]:40000 [fd00::2]:80 Syn");
        assert_eq!(ends("2: 00000000:0050 00000000:0000 0A 0"), None);
        assert_eq!(ends("sl local_address rem_address st"), None);
    }

    #[test]
    fn a_socket_on_a_listeners_port_is_inbound() {
        let table = "0: 0100000A:0016 0200000A:9C40 01\n1: 00000000:0016 00000000:0000 0A\n2: 0100000A:9C41 0200000A:0016 01";
        let directions: Vec<_> = sockets(table, TCP).map(|it| it.direction).collect();
        assert_eq!(directions, [Direction::Inbound, Direction::Outbound]);
    }
}

//! Finds the incoming packets that a hanging probe may be waiting for, so that the kernel can watch for their drops.

use std::{
    collections::HashSet,
    fs,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use anyhow::Result;

use super::rollback::Evidence;
use crate::firewall::{
    kernel::{
        MAX_WATCHED, Watched, WatchedDrop,
        connections::{self, Connection, Direction},
    },
    wire::DroppedPacket,
};

/// The API server's usual port, and etcd's for clients and for peers.
const CONTROL_PLANE_PORTS: [u16; 3] = [6443, 2379, 2380];
const TCP: u8 = DroppedPacket::TCP;
const ICMPV6: u8 = DroppedPacket::ICMPV6;
const DNS: u16 = 53;
const NEIGHBOR_DISCOVERY: [u16; 2] = [135, 136];

/// Whether the API server has answered, so that only other addresses are being waited for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ApiServer {
    Answered,
    Silent,
}

/// The packets to watch for, likeliest first. It blocks.
pub fn find(api_server: ApiServer) -> Result<Vec<Watched>> {
    let routes = fs::read_to_string("/proc/thread-self/net/ipv6_route").unwrap_or_default();
    Ok(choose(&connections::all()?, &own_sockets()?, &routers(&routes), api_server))
}

fn choose(all: &[Connection], own: &HashSet<u64>, routers: &[IpAddr], api_server: ApiServer) -> Vec<Watched> {
    let sockets = || all.iter().filter(|it| it.inode.is_some());
    let opened = || sockets().filter(|it| it.direction == Direction::Outbound);
    let local: HashSet<_> = sockets().map(|it| it.local.ip()).collect();
    let is_local = |it: &Connection| it.remote.ip().is_loopback() || local.contains(&it.remote.ip());

    let mut needed =
        on_the_wire(all, opened().filter(|it| it.inode.is_some_and(|inode| own.contains(&inode))));
    if api_server == ApiServer::Silent {
        // What the agent talks to on this node, a balancer or the API server itself, needs connections of its own.
        if needed.iter().any(|it| is_local(it)) {
            let mut onward =
                on_the_wire(all, opened().filter(|it| it.protocol == TCP || it.remote.port() == DNS));
            onward.sort_by_key(|it| !CONTROL_PLANE_PORTS.contains(&it.remote.port()));
            needed.extend(onward);
        }
        // A balancer elsewhere may lead back to this node.
        let is_served = |it: &&Connection| CONTROL_PLANE_PORTS.contains(&it.local.port());
        needed.extend(sockets().filter(|it| it.direction == Direction::Inbound).filter(is_served));
    }
    needed.retain(|it| !is_local(it));

    let mut watched = Vec::new();
    for connection in needed {
        let Connection { protocol, local, mut remote, direction, .. } = *connection;
        if direction == Direction::Inbound {
            remote.set_port(0);
        }
        watched.push(Watched { remote, protocol, local_port: local.port() });
        for neighbor in routers.iter().chain([&remote.ip()]).filter(|_| remote.is_ipv6()) {
            let remote = SocketAddr::new(*neighbor, 0);
            watched.extend(NEIGHBOR_DISCOVERY.map(|kind| Watched {
                remote,
                protocol: ICMPV6,
                local_port: kind,
            }));
        }
    }
    let mut seen = HashSet::new();
    watched.into_iter().filter(|it| seen.insert(*it)).take(MAX_WATCHED).collect()
}

/// Sockets, and what address translation has made of them, as with a Service's address.
fn on_the_wire<'a>(
    all: &'a [Connection],
    sockets: impl Iterator<Item = &'a Connection>,
) -> Vec<&'a Connection> {
    let mut found: Vec<_> = sockets.collect();
    let dialed: HashSet<_> = found.iter().map(|it| (Some(it.local.ip()), Some(it.remote))).collect();
    found.extend(all.iter().filter(|it| dialed.contains(&(it.origin, it.dialed))));
    found
}

/// The inodes of this process's sockets. They include those of its proxy and its name lookups.
fn own_sockets() -> Result<HashSet<u64>> {
    let inode = |entry: fs::DirEntry| {
        fs::read_link(entry.path()).ok()?.to_str()?.strip_prefix("socket:[")?.strip_suffix(']')?.parse().ok()
    };
    Ok(fs::read_dir("/proc/self/fd")?.flatten().filter_map(inode).collect())
}

/// The first few next hops in the kernel's table of IPv6 routes.
fn routers(table: &str) -> Vec<IpAddr> {
    const MAX_ROUTERS: usize = 16;
    let next_hop = |line: &str| u128::from_str_radix(line.split_whitespace().nth(4)?, 16).ok();
    let mut seen = HashSet::from([0]);
    let distinct = table.lines().filter_map(next_hop).filter(|bits| seen.insert(*bits));
    distinct.take(MAX_ROUTERS).map(|bits| Ipv6Addr::from_bits(bits).into()).collect()
}

impl From<WatchedDrop> for Evidence {
    fn from(WatchedDrop { watched, interface, rule, .. }: WatchedDrop) -> Self {
        let Watched { remote: source, protocol, local_port: port } = watched;
        // If a rule that spares replies dropped it, the kernel does not know it for one.
        let reply = source.port() != 0 && !rule.allow_replies;
        Self { packet: DroppedPacket { interface, source, protocol, port, reply }, rule }
    }
}

#[cfg(test)]
mod tests {
    use kubecast_ebpf::flow::Signal;

    use super::*;

    const AGENT: u64 = 1;
    const OTHER: u64 = 2;

    fn socket(inode: u64, local: &str, remote: &str) -> Connection {
        Connection {
            protocol: TCP,
            local: local.parse().unwrap(),
            remote: remote.parse().unwrap(),
            direction: Direction::Outbound,
            origin: None,
            dialed: None,
            inode: Some(inode),
            signal: Signal::Ack,
        }
    }

    fn chosen(all: &[Connection], api_server: ApiServer) -> Vec<String> {
        let watched = choose(all, &[AGENT].into(), &["fe80::1".parse().unwrap()], api_server);
        watched.iter().map(|it| format!("{} to {}", it.remote, it.local_port)).collect()
    }

    #[test]
    fn with_a_remote_api_server_other_programs_connections_do_not_count() {
        let all = [
            socket(AGENT, "10.0.0.1:40000", "10.0.0.2:6443"),
            socket(OTHER, "10.0.0.1:40001", "10.0.0.3:443"),
        ];
        assert_eq!(chosen(&all, ApiServer::Silent), ["10.0.0.2:6443 to 40000"]);
    }

    #[test]
    fn a_services_address_is_followed_to_its_endpoint() {
        let probe = socket(AGENT, "10.0.0.1:40000", "10.96.0.1:443");
        let (origin, dialed) = (Some(probe.local.ip()), Some(probe.remote));
        let translated =
            Connection { origin, dialed, inode: None, ..socket(0, "10.0.0.1:1234", "10.0.0.2:6443") };
        let of_a_pod = Connection {
            origin: "10.244.0.5".parse().ok(),
            local: "10.0.0.1:9".parse().unwrap(),
            ..translated
        };
        let watched = chosen(&[translated, of_a_pod, probe], ApiServer::Silent);
        assert_eq!(watched, ["10.96.0.1:443 to 40000", "10.0.0.2:6443 to 1234"]);
    }

    #[test]
    fn a_local_api_servers_connections_count_only_while_it_is_silent() {
        let all = [
            socket(AGENT, "127.0.0.1:40000", "127.0.0.1:6443"),
            socket(OTHER, "10.0.0.1:40001", "10.0.0.3:443"),
            socket(OTHER, "10.0.0.1:40002", "10.0.0.4:2379"),
        ];
        assert_eq!(chosen(&all, ApiServer::Silent), ["10.0.0.4:2379 to 40002", "10.0.0.3:443 to 40001"]);
        assert_eq!(chosen(&all, ApiServer::Answered), [""; 0]);
    }

    #[test]
    fn only_the_control_planes_clients_count_among_those_of_the_node() {
        let accepted =
            |local| Connection { direction: Direction::Inbound, ..socket(OTHER, local, "10.0.0.9:50000") };
        let all = [accepted("10.0.0.1:6443"), accepted("10.0.0.1:22")];
        assert_eq!(chosen(&all, ApiServer::Silent), ["10.0.0.9:0 to 6443"]);
    }

    #[test]
    fn ipv6_needs_neighbor_discovery_too() {
        let watched = chosen(&[socket(AGENT, "[fd00::1]:40000", "[fd00::2]:6443")], ApiServer::Silent);
        let discovery =
            ["[fe80::1]:0 to 135", "[fe80::1]:0 to 136", "[fd00::2]:0 to 135", "[fd00::2]:0 to 136"];
        assert_eq!(watched[1..], discovery);
    }

    #[test]
    fn routers_are_the_distinct_next_hops() {
        let route = |hop: u128| {
            format!("{0:032x} 00 {0:032x} 00 {hop:032x} 00000400 00000001 00000000 00000003 eth0\n", 0)
        };
        let router = 0xfe80 << 112 | 1;
        assert_eq!(routers(&[0, router, router].map(route).concat()), ["fe80::1".parse::<IpAddr>().unwrap()]);
    }
}

//! Finds the packets that a hanging probe may depend on, so that the kernel can watch for their drops.

use std::{
    collections::{HashMap, HashSet},
    fs,
    net::{IpAddr, Ipv6Addr, SocketAddr},
};

use anyhow::Result;

use super::{machine::Reached, rollback::Evidence};
use crate::firewall::{
    kernel::{
        Device, MAX_WATCHED, Routes, Watched, WatchedDrop,
        connections::{self, Connection, Direction},
        owners::{self, OwnedSocket},
    },
    wire::DroppedPacket,
};

/// The API server's usual port, and etcd's for clients and for peers.
const CONTROL_PLANE_PORTS: [u16; 3] = [6443, 2379, 2380];
const TCP: u8 = DroppedPacket::TCP;
const ICMPV6: u8 = DroppedPacket::ICMPV6;
const DNS: u16 = 53;
const NEIGHBOR_DISCOVERY: [u16; 2] = [135, 136];

/// The packets to watch for, likeliest first.
#[derive(Debug, Default)]
pub struct Watchlist(Vec<Entry>);

#[derive(Debug)]
struct Entry {
    packets: Watched,
    /// The connection that needs them.
    connection: Connection,
    purpose: Purpose,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Purpose {
    ApiServer,
    FurtherAddress,
}

impl Watchlist {
    pub fn packets(&self) -> Vec<Watched> {
        let mut seen = HashSet::new();
        self.0.iter().map(|entry| entry.packets).filter(|it| seen.insert(*it)).take(MAX_WATCHED).collect()
    }

    /// Those of the drops that can explain what a probe did not reach. It blocks.
    pub fn evidence(&self, drops: Vec<WatchedDrop>, reached: Reached) -> Result<Vec<Evidence>> {
        let (devices, mut routes) = (Device::look_up(drops.iter().map(|it| &it.interface))?, Routes::new()?);
        Ok(self.select(drops, reached, |connection, interface| {
            devices.get(interface).is_some_and(|device| routes.leaves_through(connection, device.ifindex))
        }))
    }

    fn select(
        &self,
        mut drops: Vec<WatchedDrop>,
        reached: Reached,
        mut leaves_through: impl FnMut(&Connection, &str) -> bool,
    ) -> Vec<Evidence> {
        drops.retain(|drop| {
            let mut entries = self.0.iter().filter(|entry| entry.packets == drop.watched);
            entries.any(|entry| match entry.purpose {
                Purpose::ApiServer if reached != Reached::NoApiServer => false,
                // Routing may be asymmetric, and to miss this would lock the node out for good. A forger would have to
                // guess the local port.
                Purpose::ApiServer if drop.watched.remote.port() != 0 => true,
                _ => leaves_through(&entry.connection, &drop.interface),
            })
        });
        // A rate limit lets a later attempt through, so it cuts nobody off.
        let local = |watched| {
            self.0.iter().find(|entry| entry.packets == watched).map(|entry| entry.connection.local.ip())
        };
        drops
            .into_iter()
            .filter(|it| !it.rule.is_excess())
            .map(|it| evidence_of(local(it.watched), it))
            .collect()
    }
}

/// What the kernel says of the node's connections.
struct Survey {
    connections: Vec<Connection>,
    /// The inodes of the agent's sockets.
    own: HashSet<u64>,
    /// Empty if the kernel does not tell.
    owners: Vec<OwnedSocket>,
    routers: Vec<IpAddr>,
}

/// What the agent's connections need at this moment. It blocks.
pub fn find(must_reach: &[SocketAddr]) -> Result<Watchlist> {
    let owners = owners::tcp_sockets().unwrap_or_else(|error| {
        tracing::debug!("the owners of sockets are unknown: {error}");
        Vec::new()
    });
    let routers = routers(&fs::read_to_string("/proc/thread-self/net/ipv6_route").unwrap_or_default());
    let survey = Survey { connections: connections::all()?, own: own_sockets()?, owners, routers };
    Ok(survey.watchlist(must_reach))
}

impl Survey {
    fn watchlist(&self, must_reach: &[SocketAddr]) -> Watchlist {
        let local: HashSet<_> =
            self.connections.iter().filter(|it| it.inode.is_some()).map(|it| it.local.ip()).collect();
        let is_local = |it: &Connection| it.remote.ip().is_loopback() || local.contains(&it.remote.ip());
        let is_own = |it: &&Connection| it.inode.is_some_and(|inode| self.own.contains(&inode));
        let own = self.on_the_wire(self.sockets(Direction::Outbound).filter(is_own));
        let (further, direct): (Vec<_>, Vec<_>) =
            own.into_iter().partition(|it| must_reach.contains(&it.dialed.unwrap_or(it.remote)));
        let (control_plane, others): (Vec<_>, Vec<_>) = (self.onward(&direct, is_local).into_iter())
            .partition(|it| CONTROL_PLANE_PORTS.contains(&it.remote.port()));
        // An API server can have a connection to every kubelet, so the few that matter most go first.
        let near = self.leading_back(direct.iter().chain(&control_plane).copied());
        let far = self.leading_back(others.iter().copied());
        let needed = [direct, near, control_plane, others, far].concat();

        let mut entries = Vec::new();
        for (purpose, connections) in [(Purpose::FurtherAddress, further), (Purpose::ApiServer, needed)] {
            for &connection in connections.into_iter().filter(|it| !is_local(it)).take(MAX_WATCHED) {
                entries.extend(self.packets_of(&connection).map(|packets| Entry {
                    packets,
                    connection,
                    purpose,
                }));
            }
        }
        Watchlist(entries)
    }

    /// The connections of the programs on this node that `first` lead to, and so on: those of a balancer, the API
    /// server, etcd or a DNS cache.
    fn onward<'a>(
        &'a self,
        first: &[&'a Connection],
        is_local: impl Fn(&Connection) -> bool,
    ) -> Vec<&'a Connection> {
        let owner_of: HashMap<_, _> = self.owners.iter().map(|it| (Some(it.inode), it.owner)).collect();
        let local_ports = |connections: &[&Connection]| -> HashSet<u16> {
            connections.iter().filter(|it| is_local(it)).map(|it| it.remote.port()).collect()
        };
        let (mut ports, mut onward) = (HashSet::new(), Vec::new());
        let mut reached = local_ports(first);
        while !reached.is_subset(&ports) {
            ports.extend(reached);
            let servers: HashSet<_> =
                self.owners.iter().filter(|it| ports.contains(&it.local_port)).map(|it| it.owner).collect();
            let is_a_servers = |it: &&Connection| match it.protocol {
                TCP => {
                    self.owners.is_empty() || owner_of.get(&it.inode).is_some_and(|it| servers.contains(it))
                }
                _ => it.remote.port() == DNS && ports.contains(&DNS),
            };
            onward = self.on_the_wire(self.sockets(Direction::Outbound).filter(is_a_servers));
            reached = local_ports(&onward);
        }
        onward
    }

    /// A balancer elsewhere may lead back to this node, and so do etcd's peers. Other clients may be denied at will.
    /// These are watched from any port, so one connection stands for all of a peer's.
    fn leading_back<'a>(&self, outbound: impl Iterator<Item = &'a Connection>) -> Vec<&Connection> {
        let (peers, mut seen) = (outbound.map(|it| it.remote.ip()).collect::<HashSet<_>>(), HashSet::new());
        self.sockets(Direction::Inbound)
            .filter(|it| CONTROL_PLANE_PORTS.contains(&it.local.port()) && peers.contains(&it.remote.ip()))
            .filter(|it| seen.insert((it.remote.ip(), it.local)))
            .collect()
    }

    fn sockets(&self, direction: Direction) -> impl Iterator<Item = &Connection> {
        self.connections.iter().filter(move |it| it.inode.is_some() && it.direction == direction)
    }

    /// Sockets, and what address translation has made of them, as with a Service's address.
    fn on_the_wire<'a>(&'a self, sockets: impl Iterator<Item = &'a Connection>) -> Vec<&'a Connection> {
        let mut found: Vec<_> = sockets.collect();
        let dialed: HashSet<_> = found.iter().map(|it| (Some(it.local.ip()), Some(it.remote))).collect();
        found.extend(self.connections.iter().filter(|it| dialed.contains(&(it.origin, it.dialed))));
        found
    }

    /// What must come in for a connection like this one to work.
    fn packets_of(&self, connection: &Connection) -> impl Iterator<Item = Watched> + use<'_> {
        let Connection { protocol, local, mut remote, direction, .. } = *connection;
        if direction == Direction::Inbound {
            remote.set_port(0);
        }
        let neighbors = self.routers.iter().copied().chain([remote.ip()]).filter(move |_| remote.is_ipv6());
        let discovery = neighbors.flat_map(|neighbor| {
            let remote = SocketAddr::new(neighbor, 0);
            NEIGHBOR_DISCOVERY.map(|kind| Watched { remote, protocol: ICMPV6, local_port: kind })
        });
        [Watched { remote, protocol, local_port: local.port() }].into_iter().chain(discovery)
    }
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

fn evidence_of(local: Option<IpAddr>, WatchedDrop { watched, interface, rule, .. }: WatchedDrop) -> Evidence {
    let (Watched { remote: source, protocol, local_port: port }, direction) = (watched, rule.direction());
    // Only a connection that the node opened is watched with its remote port.
    let goes_back = protocol != ICMPV6 && (source.port() != 0) == direction.is_ingress();
    // If a rule that spares replies dropped it, the kernel does not know it for one.
    let reply = goes_back && !rule.allows_replies();
    Evidence { packet: DroppedPacket { interface, source, protocol, port, reply, local, direction }, rule }
}

#[cfg(test)]
mod tests {
    use kubecast_ebpf::flow::Signal;

    use super::*;
    use crate::firewall::{fixtures::firewall, kernel::owners::Owner, model::AnyRule};

    const AGENT: u64 = 1;
    const BALANCER: u64 = 2;
    const API_SERVER: u64 = 3;
    const OTHER: u64 = 4;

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

    /// Each socket's inode is also its cgroup.
    fn survey(all: &[Connection]) -> Survey {
        let owned = |it: &Connection| {
            let inode = it.inode?;
            Some(OwnedSocket { inode, local_port: it.local.port(), owner: Owner { user: 0, cgroup: inode } })
        };
        let (owners, routers) = (all.iter().filter_map(owned).collect(), vec!["fe80::1".parse().unwrap()]);
        Survey { connections: all.to_vec(), own: [AGENT].into(), owners, routers }
    }

    fn described(watched: &[Watched]) -> Vec<String> {
        watched.iter().map(|it| format!("{} to {}", it.remote, it.local_port)).collect()
    }

    fn chosen(all: &[Connection]) -> Vec<String> {
        described(&survey(all).watchlist(&[]).packets())
    }

    fn accepted(inode: u64, local: &str, remote: &str) -> Connection {
        Connection { direction: Direction::Inbound, ..socket(inode, local, remote) }
    }

    /// The agent talks to a balancer, and that to an API server, whose etcd is elsewhere.
    fn control_plane() -> [Connection; 6] {
        [
            socket(AGENT, "127.0.0.1:40000", "127.0.0.1:8443"),
            accepted(BALANCER, "127.0.0.1:8443", "127.0.0.1:40000"),
            socket(BALANCER, "10.0.0.1:40001", "10.0.0.1:6443"),
            accepted(API_SERVER, "10.0.0.1:6443", "10.0.0.1:40001"),
            socket(OTHER, "10.0.0.1:40002", "10.0.0.3:443"),
            socket(API_SERVER, "10.0.0.1:40003", "10.0.0.4:2379"),
        ]
    }

    #[test]
    fn with_a_remote_api_server_other_programs_connections_do_not_count() {
        let all = [
            socket(AGENT, "10.0.0.1:40000", "10.0.0.2:6443"),
            socket(OTHER, "10.0.0.1:40001", "10.0.0.3:443"),
        ];
        assert_eq!(chosen(&all), ["10.0.0.2:6443 to 40000"]);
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
        let watched = chosen(&[translated, of_a_pod, probe]);
        assert_eq!(watched, ["10.96.0.1:443 to 40000", "10.0.0.2:6443 to 1234"]);
    }

    #[test]
    fn the_way_through_local_programs_is_followed() {
        assert_eq!(chosen(&control_plane()), ["10.0.0.4:2379 to 40003"]);
    }

    #[test]
    fn with_no_owners_known_any_program_may_be_on_that_way() {
        let watched = Survey { owners: Vec::new(), ..survey(&control_plane()) }.watchlist(&[]).packets();
        assert_eq!(described(&watched), ["10.0.0.4:2379 to 40003", "10.0.0.3:443 to 40002"]);
    }

    #[test]
    fn a_lookup_is_followed_through_a_local_dns_cache() {
        let udp = |inode, local, remote| Connection {
            protocol: DroppedPacket::UDP,
            ..socket(inode, local, remote)
        };
        let all =
            [udp(AGENT, "127.0.0.1:40000", "127.0.0.53:53"), udp(OTHER, "10.0.0.1:40001", "10.0.0.8:53")];
        assert_eq!(chosen(&all), ["10.0.0.8:53 to 40001"]);
    }

    #[test]
    fn of_the_nodes_clients_only_a_balancer_that_leads_back_counts() {
        let all = [
            socket(AGENT, "10.0.0.1:40000", "10.0.0.9:443"),
            accepted(API_SERVER, "10.0.0.1:6443", "10.0.0.9:50000"),
            accepted(API_SERVER, "10.0.0.1:6443", "10.0.0.66:50000"),
            accepted(OTHER, "10.0.0.1:22", "10.0.0.9:50001"),
        ];
        assert_eq!(chosen(&all), ["10.0.0.9:443 to 40000", "10.0.0.9:0 to 6443"]);
    }

    /// The sources of the evidence, if all that is watched is dropped on `interface`, and all routes lead through eth0.
    fn evidence(reached: Reached, interface: &str) -> Vec<String> {
        let all = [
            socket(AGENT, "[fd00::1]:40000", "[fd00::2]:6443"),
            socket(AGENT, "10.0.0.1:40001", "10.0.0.9:22"),
        ];
        let watchlist = survey(&all).watchlist(&["10.0.0.9:22".parse().unwrap()]);
        let rule = AnyRule::Merged(firewall("all", &["::/0: 1 Deny"]).read().entries[0].rules[0].clone());
        let dropped =
            |watched| WatchedDrop { watched, interface: interface.into(), rule: rule.clone(), packets: 1 };
        let drops = watchlist.packets().into_iter().map(dropped).collect();
        let evidence = watchlist.select(drops, reached, |_, interface| interface == "eth0");
        evidence.iter().map(|it| it.packet.source.to_string()).collect()
    }

    #[test]
    fn once_the_api_server_has_answered_only_the_further_addresses_drops_count() {
        assert_eq!(evidence(Reached::ApiServerOnly, "eth0"), ["10.0.0.9:22"]);
    }

    #[test]
    fn off_the_route_only_the_api_servers_own_replies_count() {
        assert_eq!(evidence(Reached::NoApiServer, "eth0").len(), 6);
        assert_eq!(evidence(Reached::NoApiServer, "eth1"), ["[fd00::2]:6443"]);
    }

    #[test]
    fn a_large_clusters_kubelets_crowd_out_neither_etcd_nor_its_peers() {
        let mut all = Vec::new();
        for node in 0..10 * MAX_WATCHED {
            let kubelet = format!("10.1.{}.{}", node / 256, node % 256);
            all.push(socket(API_SERVER, "10.0.0.1:40004", &format!("{kubelet}:10250")));
            all.push(accepted(API_SERVER, "10.0.0.1:6443", &format!("{kubelet}:50000")));
            all.push(accepted(API_SERVER, "10.0.0.1:2380", &format!("10.0.0.4:{}", 50_000 + node)));
        }
        all.extend(control_plane());
        let watched = chosen(&all);
        assert_eq!(watched[..2], ["10.0.0.4:0 to 2380", "10.0.0.4:2379 to 40003"]);
        assert_eq!(watched.len(), MAX_WATCHED);
    }

    #[test]
    fn ipv6_needs_neighbor_discovery_too() {
        let watched = chosen(&[socket(AGENT, "[fd00::1]:40000", "[fd00::2]:6443")]);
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

//! What a node needs from its network, and whether a change takes any of it away.

use std::net::{IpAddr, Ipv6Addr};

use ipnet::IpNet;

use super::{
    candidate::Candidate,
    cluster::Cluster,
    findings::{Findings, Topic},
    preview::Preview,
};
use crate::firewall::{
    compile::{Change, Effect},
    model::{
        Direction::{self, Egress, Ingress},
        Family, Packet, PortRange, Protocol, Traffic,
        Transport::{self, Tcp, Udp},
    },
};

struct Need {
    topic: Topic,
    /// Completes "would drop".
    what: &'static str,
    directions: &'static [Direction],
    peer: Peer,
    traffic: &'static [Protocol],
    demand: Demand,
    /// Whether only the control plane's nodes have it.
    is_of_control_plane: bool,
}

/// The other end. Where its address is not known, only a Deny for most of all addresses is taken to hit it.
#[derive(Clone, Copy, PartialEq)]
enum Peer {
    ApiServer,
    ControlPlane,
    Nodes,
    JoiningNode,
    /// A neighbour's link-local address.
    Link,
    /// A server that is probably in one of the cluster's networks.
    Near,
    /// A server that could be anywhere.
    Far,
    /// The same, in IPv4.
    FarV4,
    Everyone,
}

#[derive(Clone, Copy, PartialEq)]
enum Demand {
    Each,
    /// A cluster uses one of them, so a rule that accepts any shows which.
    OneOf,
    /// Replies, of which not one may be lost.
    AllReplies,
    /// Replies to a port that is picked at random, where a few closed ones do no harm.
    MostReplies,
}

const fn ports(transport: Transport, first: u16, last: u16) -> Protocol {
    Protocol::Ports(transport, PortRange { first, last })
}

const fn port(transport: Transport, port: u16) -> Protocol {
    ports(transport, port, port)
}

const fn icmpv6(kind: u8) -> Protocol {
    Protocol::Icmp { family: Family::V6, kind: Some(kind), code: Some(0) }
}

const fn need(
    topic: Topic,
    directions: &'static [Direction],
    peer: Peer,
    demand: Demand,
    what: &'static str,
    traffic: &'static [Protocol],
) -> Need {
    Need { topic, what, directions, peer, traffic, demand, is_of_control_plane: false }
}

impl Need {
    const fn on_control_plane(self) -> Self {
        Self { is_of_control_plane: true, ..self }
    }
}

/// Linux's default range of ephemeral ports.
const TCP_REPLIES: &[Protocol] = &[ports(Tcp, 32768, 60999)];
const UDP_REPLIES: &[Protocol] = &[ports(Udp, 32768, 60999)];
/// The source ports that `MASQUERADE --random-fully` picks from.
const MASQUERADED: &[Protocol] = &[ports(Tcp, 1024, 65535), ports(Udp, 1024, 65535)];
/// VXLAN on IANA's port and on Linux's, Geneve, WireGuard on its usual port and on Cilium's, BGP, and IPIP.
const POD_NETWORKS: &[Protocol] = &[
    port(Udp, 4789),
    port(Udp, 8472),
    port(Udp, 6081),
    port(Udp, 51820),
    port(Udp, 51871),
    port(Tcp, 179),
    Protocol::Ip(4),
];
const TOO_BIG: &[Protocol] =
    &[Protocol::Icmp { family: Family::V4, kind: Some(3), code: Some(4) }, icmpv6(2)];

#[rustfmt::skip]
const NEEDS: &[Need] = {
    use {Demand::*, Peer::*};
    const BOTH: &[Direction] = &Direction::BOTH;
    &[
        need(Topic::ApiServer, &[Ingress], ApiServer, AllReplies, "the API server's replies, which cuts nodes off until their agents roll it back", TCP_REPLIES),
        need(Topic::ApiServer, &[Egress], ApiServer, OneOf, "connections to the API server, which cuts nodes off until their agents roll it back", &[port(Tcp, 6443), port(Tcp, 443)]),
        need(Topic::ApiServer, &[Ingress], Nodes, Each, "the nodes' connections to the API server", &[port(Tcp, 6443)]).on_control_plane(),
        need(Topic::ApiServer, &[Egress], Nodes, AllReplies, "the API server's replies to the nodes", TCP_REPLIES).on_control_plane(),
        need(Topic::JoiningNode, &[Ingress], JoiningNode, Each, "a joining node's connections to the API server, which it makes before it is one of `nodes`", &[port(Tcp, 6443)]).on_control_plane(),
        need(Topic::Kubelet, &[Ingress], ApiServer, Each, "the API server's connections to the kubelet, which breaks logs, exec and port-forward", &[port(Tcp, 10250)]),
        need(Topic::Kubelet, &[Egress], ApiServer, AllReplies, "the kubelet's replies to the API server", TCP_REPLIES),
        need(Topic::Kubelet, &[Egress], Nodes, Each, "the API server's connections to kubelets", &[port(Tcp, 10250)]).on_control_plane(),
        need(Topic::Etcd, BOTH, ControlPlane, Each, "etcd's traffic", &[port(Tcp, 2379), port(Tcp, 2380)]).on_control_plane(),
        need(Topic::PodNetwork, BOTH, Nodes, OneOf, "what the common CNIs send between nodes", POD_NETWORKS),
        need(Topic::Dns, &[Ingress], Far, MostReplies, "DNS replies", UDP_REPLIES),
        need(Topic::Dns, &[Egress], Near, Each, "DNS queries", &[port(Udp, 53)]),
        need(Topic::Ntp, &[Ingress], Far, MostReplies, "NTP replies", UDP_REPLIES),
        need(Topic::Ntp, &[Ingress], Far, AllReplies, "the replies to ntpd", &[port(Udp, 123)]),
        need(Topic::Ntp, &[Egress], Near, Each, "NTP queries", &[port(Udp, 123)]),
        need(Topic::Masquerade, &[Ingress], Everyone, MostReplies, "replies to pods' outgoing connections under random masquerading, which then hang", MASQUERADED),
        need(Topic::Dhcp, &[Ingress], FarV4, Each, "DHCP, so that the node's lease runs out", &[port(Udp, 68)]),
        need(Topic::Dhcp, &[Egress], FarV4, Each, "DHCP, so that the node's lease runs out", &[port(Udp, 67)]),
        need(Topic::Dhcp, &[Ingress], Link, Each, "DHCPv6, so that the node's lease runs out", &[port(Udp, 546)]),
        need(Topic::Dhcp, &[Egress], Link, Each, "DHCPv6, so that the node's lease runs out", &[port(Udp, 547)]),
        need(Topic::NeighbourDiscovery, &[Ingress], Link, Each, "what IPv6 needs on its link", &[icmpv6(130), icmpv6(134), icmpv6(135), icmpv6(136)]),
        need(Topic::NeighbourDiscovery, &[Egress], Link, Each, "what IPv6 needs on its link", &[icmpv6(133), icmpv6(135), icmpv6(136)]),
        need(Topic::PathMtu, &[Ingress], Everyone, AllReplies, "the errors of path MTU discovery, so that large transfers hang", TOO_BIG),
        need(Topic::Images, &[Egress], Near, Each, "image pulls", &[port(Tcp, 443)]),
    ]
};

/// The share of a range of random ports that may be closed unremarked.
const HARMLESS_SHARE: f64 = 0.005;
/// A network of up to 16 addresses that may send anything is taken for a bastion's, and not for the cluster's.
const BASTION_HOST_BITS: u8 = 4;
/// How many of the networks that a change spares are tried.
const MAX_SPARED: usize = 1024;

pub fn review(cluster: &Cluster, candidate: &Candidate, preview: &Preview<'_>, findings: &mut Findings) {
    for change in preview.changes.iter().filter(|change| change.effect == Effect::Closes) {
        let applies = |need: &&Need| {
            need.directions.contains(&change.direction)
                && (preview.is_control_plane || !need.is_of_control_plane)
        };
        for need in NEEDS.iter().filter(applies) {
            Query { cluster, preview, change, need }.report(candidate, findings);
        }
    }
}

/// One need, held against one change that closes something.
struct Query<'a> {
    cluster: &'a Cluster,
    preview: &'a Preview<'a>,
    change: &'a Change,
    need: &'a Need,
}

/// A part of a need's traffic that is dropped.
struct Loss {
    /// One of its packets.
    packet: Packet,
    words: String,
}

impl Query<'_> {
    fn report(&self, candidate: &Candidate, findings: &mut Findings) {
        let losses: Vec<_> = self.need.traffic.iter().filter_map(|traffic| self.loss(*traffic)).collect();
        let Some(first) = losses.first() else { return };
        let field = candidate.blame(self.change.after.as_ref(), first.packet.remote);
        if !findings.has_room(self.need.topic, &field) {
            return;
        }
        let losses: Vec<_> = losses.iter().filter(|loss| !self.is_provided_for(loss.packet)).collect();
        let Some(first) = losses.first() else { return };

        let traffic = Vec::from_iter(losses.iter().map(|loss| &*loss.words)).join(", ");
        let way = if self.change.direction.is_ingress() { "from" } else { "to" };
        let peer = if self.known().is_empty() {
            self.change.remote.to_string()
        } else {
            first.packet.remote.to_string()
        };
        let remedy = match self.change.after.as_ref() {
            Some(rule) if !candidate.owns(rule) => format!("it would be left to {rule}"),
            Some(rule) if first.packet.is_reply && !rule.allows_replies() => {
                "set spec.allowReplies, or allow it first".to_owned()
            }
            _ if self.need.peer == Peer::JoiningNode => "allow it from the nodes' whole network".to_owned(),
            _ => "allow it first".to_owned(),
        };
        findings.warn(
            self.need.topic,
            field,
            format!("would drop {}: {traffic} {way} {peer}; {remedy}", self.need.what),
        );
    }

    fn known(&self) -> &[IpAddr] {
        const NEIGHBOUR: IpAddr = IpAddr::V6(Ipv6Addr::new(0xfe80, 0, 0, 0, 0, 0, 0, 1));
        let landmarks = &self.cluster.landmarks;
        match self.need.peer {
            Peer::ApiServer => &landmarks.api_servers,
            Peer::ControlPlane => &landmarks.control_plane,
            Peer::Nodes => &landmarks.nodes,
            Peer::JoiningNode => &landmarks.joining,
            Peer::Link => &[NEIGHBOUR],
            Peer::Near | Peer::Far | Peer::FarV4 | Peer::Everyone => &[],
        }
    }

    fn loss(&self, traffic: Protocol) -> Option<Loss> {
        let (sample, words) = match traffic {
            Protocol::Ports(transport, all) if all.first < all.last => {
                let closed = self.change.services.ports(transport, all);
                let size = |ports: &PortRange| f64::from(ports.last - ports.first) + 1.0;
                let share = closed.iter().map(size).sum::<f64>() / size(&all);
                let widest = *closed.iter().max_by_key(|ports| ports.last - ports.first)?;
                if self.need.demand == Demand::MostReplies && share < HARMLESS_SHARE {
                    return None;
                }
                let more = if closed.len() > 1 { " and more" } else { "" };
                let share = if (0.005..0.995).contains(&share) {
                    format!(" ({:.0} % of them)", share * 100.0)
                } else {
                    String::new()
                };
                (port(transport, widest.last), format!("{}{more}{share}", Protocol::Ports(transport, widest)))
            }
            _ => (traffic, traffic.to_string()),
        };
        let remote = &self.change.remote;
        let broad = Family::BOTH
            .into_iter()
            .filter(|family| self.known().is_empty() && remote.count(*family) > family.last() / 2);
        // The middle of the widest range is under none of the policies' narrower CIDRs.
        let broad = broad.filter_map(|family| {
            let (first, last) = remote.ranges(family).iter().max_by_key(|(first, last)| last - first)?;
            Some(family.address(first.midpoint(*last)))
        });
        let mut packets =
            self.known().iter().copied().chain(broad).filter_map(|remote| self.packet(sample, remote));
        Some(Loss { packet: packets.find(|packet| self.change.covers(*packet))?, words })
    }

    fn packet(&self, traffic: Protocol, remote: IpAddr) -> Option<Packet> {
        let family =
            Some(Family::split(remote).0).filter(|it| *it == Family::V4 || self.need.peer != Peer::FarV4)?;
        let traffic = match traffic {
            Protocol::Ports(transport, ports) => Traffic::Port(transport, ports.first),
            Protocol::Icmp { family: of, kind, code } => {
                (of == family).then_some(Traffic::Icmp { kind: kind?, code: code? })?
            }
            Protocol::Ip(number) => Traffic::Other(number),
        };
        let own =
            self.preview.nodes.node.addresses.iter().copied().find(|it| it.is_ipv4() == remote.is_ipv4());
        let is_reply = matches!(self.need.demand, Demand::AllReplies | Demand::MostReplies);
        Some(Packet {
            direction: self.change.direction,
            remote,
            local: own.unwrap_or(family.address(0)),
            traffic,
            is_reply,
        })
    }

    /// Whether the rules let through what is probably the real thing, though they drop `lost`.
    fn is_provided_for(&self, lost: Packet) -> bool {
        let choices = self.need.traffic.iter().filter(|_| self.need.demand == Demand::OneOf);
        let variants = |remote: IpAddr| {
            let same = (remote.is_ipv4() == lost.remote.is_ipv4()).then_some(Packet { remote, ..lost });
            same.into_iter().chain(choices.clone().filter_map(move |traffic| self.packet(*traffic, remote)))
        };
        let is_accepted = |packet| self.preview.decide(packet).is_some_and(|rule| !rule.denies());
        if variants(lost.remote).any(is_accepted) {
            return true;
        }
        if !self.known().is_empty() || self.need.peer == Peer::Everyone {
            return false;
        }
        let serves = |network: IpNet| {
            let other_family = match lost.traffic {
                Traffic::Port(transport, number) => self.packet(port(transport, number), network.addr()),
                _ => None,
            };
            variants(network.addr()).chain(other_family).any(|packet| match self.preview.decide(packet) {
                Some(rule) => {
                    !rule.denies() && self.could_be_peer(network, self.preview.names_protocols(&rule))
                }
                // An entry with no rules exempts its sources.
                None => {
                    (packet.family(), packet.traffic) == (lost.family(), lost.traffic)
                        && self.could_be_peer(network, false)
                }
            })
        };
        self.change.remote.complement().networks().take(MAX_SPARED).any(serves)
    }

    fn could_be_peer(&self, network: IpNet, is_named: bool) -> bool {
        let is_node =
            || self.cluster.fleet.nodes.values().any(|node| node.addresses.contains(&network.addr()));
        let is_wide = network.max_prefix_len() - network.prefix_len() > BASTION_HOST_BITS;
        match self.need.peer {
            Peer::Far | Peer::FarV4 => is_named,
            Peer::JoiningNode => (is_named || is_wide) && !is_node(),
            Peer::Near => is_named || is_wide && !is_node(),
            _ => is_named || is_wide || is_node(),
        }
    }
}

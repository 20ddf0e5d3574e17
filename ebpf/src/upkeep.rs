//! What a host needs to stay on its link: DHCP, neighbour discovery and multicast listener discovery.
//!
//! Such a packet is looked up under a service of its own, so that a rule can deny all else and spare it.

use crate::packet::{Family, Frame, Packet, Service, Transport};
use crate::table::Direction;

/// The ICMPv6 types: MLD from 130 to 132 and 143, and router and neighbour discovery from 133 to 136.
const ICMP_TYPES: [u8; 8] = [130, 131, 132, 133, 134, 135, 136, 143];

/// One kind of upkeep.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Upkeep {
    pub family: Family,
    /// What the parser makes of it.
    pub parsed: Service,
    /// What it is looked up as.
    pub service: Service,
}

/// Every kind that goes this way.
pub fn all(direction: Direction) -> impl Iterator<Item = Upkeep> {
    let dhcp = [Family::V4, Family::V6].map(|family| Upkeep {
        family,
        parsed: Service::new(Transport::Udp, dhcp_ports(family, direction).1),
        service: Service::upkeep(family as u8),
    });
    let icmp = ICMP_TYPES.map(|kind| Upkeep {
        family: Family::V6,
        parsed: Service::new(Transport::Icmp6, u16::from_be_bytes([kind, 0])),
        service: Service::upkeep(kind),
    });
    dhcp.into_iter().chain(icmp)
}

/// The source's and the destination's, where the node is the client.
#[inline(always)]
fn dhcp_ports(family: Family, direction: Direction) -> (u16, u16) {
    let (server, client) = if family == Family::V4 { (67, 68) } else { (547, 546) };
    if direction == Direction::Ingress { (server, client) } else { (client, server) }
}

#[inline(always)]
pub fn may_be_dhcp(service: Service, direction: Direction) -> bool {
    let is_for = |family| service == Service::new(Transport::Udp, dhcp_ports(family, direction).1);
    is_for(Family::V4) || is_for(Family::V6)
}

/// The service to look a packet up by, if it is upkeep.
#[inline(always)]
pub fn classify<F: Frame + ?Sized>(frame: &F, packet: &Packet, direction: Direction) -> Option<Service> {
    let Packet { source, service, network, transport, .. } = *packet;
    let (from, to) = dhcp_ports(source.family, direction);
    if service == Service::new(Transport::Udp, to) {
        let is_dhcp = frame.read(transport.into()).map(u16::from_be_bytes) == Some(from);
        return is_dhcp.then_some(Service::upkeep(source.family as u8));
    }
    let [kind, code] = (service.key() as u16).to_be_bytes();
    if service.class() != Transport::Icmp6 as usize || code != 0 {
        return None;
    }
    // No router passes on a hop limit of 255, or a link-local or unspecified source.
    let [hop_limit] = frame.read(usize::from(network) + 7)?;
    let is_from_the_link = match kind {
        133..=136 => hop_limit == 255,
        130..=132 | 143 => {
            hop_limit == 1 && (source.bits.high >> 54 == 0x3fa || source.bits.high | source.bits.low == 0)
        }
        _ => false,
    };
    is_from_the_link.then_some(Service::upkeep(kind))
}

//! Which interface a connection leaves through.

use std::{collections::HashMap, io, net::IpAddr};

use rtnetlink::{
    RouteMessageBuilder,
    packet_route::{RouteNetlinkMessage, route::RouteAttribute},
    sys::{Socket, protocols::NETLINK_ROUTE},
};

use super::{connections::Connection, devices::Device, netlink::ask};

/// Asks the kernel which way addresses lie.
pub struct Routes {
    netlink: Socket,
    /// The interface towards an address, from a source.
    known: HashMap<(IpAddr, Option<IpAddr>), Option<u32>>,
    /// The bridge that each interface is a port of, and the device that it is stacked on.
    relatives: HashMap<u32, Relatives>,
}

#[derive(Clone, Copy)]
struct Relatives {
    controller: u32,
    parent: u32,
}

impl Routes {
    pub fn new() -> io::Result<Self> {
        Ok(Self { netlink: Socket::new(NETLINK_ROUTE)?, known: HashMap::new(), relatives: HashMap::new() })
    }

    /// Whether a connection goes out of an interface, and did not come in through it.
    pub fn leaves_through(&mut self, connection: &Connection, interface: u32) -> bool {
        let remote = connection.remote.ip();
        // The kernel takes only one of its own addresses for a source.
        let way_out =
            self.towards(remote, Some(connection.local.ip())).or_else(|| self.towards(remote, None));
        way_out.is_some_and(|routed| self.carries(interface, routed))
            && connection.origin.is_none_or(|origin| self.towards(origin, None) != way_out)
    }

    /// Routes name a bridge or a VLAN, and the packets then leave through its port or its parent.
    fn carries(&mut self, interface: u32, routed: u32) -> bool {
        routed == interface
            || self.relatives(interface).controller == routed
            || self.relatives(routed).parent == interface
    }

    /// One that has gone has none.
    fn relatives(&mut self, interface: u32) -> Relatives {
        *self.relatives.entry(interface).or_insert_with(|| {
            let device = Device::with_index(&self.netlink, interface).ok().flatten().unwrap_or_default();
            Relatives { controller: device.controller, parent: device.parent }
        })
    }

    fn towards(&mut self, address: IpAddr, source: Option<IpAddr>) -> Option<u32> {
        *self.known.entry((address, source)).or_insert_with(|| {
            let length = if address.is_ipv4() { 32 } else { 128 };
            let mut route = RouteMessageBuilder::<IpAddr>::new().destination_prefix(address, length).ok()?;
            if let Some(source) = source {
                route = route.source_prefix(source, length).ok()?;
            }
            let mut interface = None;
            let take = |answer| {
                let RouteNetlinkMessage::NewRoute(route) = answer else { return };
                interface = route.attributes.iter().find_map(|attribute| match attribute {
                    RouteAttribute::Oif(index) => Some(*index),
                    _ => None,
                });
            };
            ask(&self.netlink, RouteNetlinkMessage::GetRoute(route.build()), 0, take).ok()?;
            interface
        })
    }
}

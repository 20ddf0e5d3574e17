//! Which devices have the node's addresses and its default routes.

use std::{collections::BTreeSet, io, net::IpAddr};

use rtnetlink::{
    packet_core::NLM_F_DUMP,
    packet_route::RouteNetlinkMessage,
    sys::{Socket, protocols::NETLINK_ROUTE},
};

use super::netlink::{Field, Message, ask};

#[derive(Clone, Debug, Default)]
pub struct Addressing {
    /// Each with the index of its device.
    pub addresses: Vec<(IpAddr, u32)>,
    /// The devices that a default route of the main table leaves through.
    pub default_routes: BTreeSet<u32>,
}

impl Addressing {
    /// It reads all routes, so it is for when [news](super::LinkNews::Addressing) says that something has changed.
    pub fn read() -> io::Result<Self> {
        let (netlink, mut found) = (Socket::new(NETLINK_ROUTE)?, Self::default());
        let addresses = RouteNetlinkMessage::GetAddress(Default::default());
        ask(&netlink, addresses, NLM_F_DUMP, |message| found.addresses.extend(address(&message)))?;
        ask(&netlink, RouteNetlinkMessage::GetRoute(Default::default()), NLM_F_DUMP, |message| {
            found
                .default_routes
                .extend(Some(&message).filter(|it| is_default_route(it)).into_iter().flat_map(devices));
        })?;
        Ok(found)
    }
}

/// The address in a message and its device, unless it is only for the link or the host.
pub(super) fn address(Message { body, .. }: &Message) -> Option<(IpAddr, u32)> {
    let ([_, _, _, scope], attributes) = (Field(body).bytes(), Field(body).skip(8));
    // On a point-to-point link, the second attribute is the peer's.
    let Field(bytes) = attributes.all(libc::IFA_LOCAL).chain(attributes.all(libc::IFA_ADDRESS)).next()?;
    let address = <[u8; 4]>::try_from(bytes)
        .map(IpAddr::from)
        .or_else(|_| <[u8; 16]>::try_from(bytes).map(IpAddr::from));
    address
        .ok()
        .filter(|_| scope < libc::RT_SCOPE_LINK)
        .map(|address| (address, Field(body).skip(4).number()))
}

pub(super) fn is_default_route(Message { body, .. }: &Message) -> bool {
    let [family, prefix_length, _, _, table, _, _, kind] = Field(body).bytes();
    [libc::AF_INET, libc::AF_INET6].contains(&family.into())
        && (prefix_length, table, kind) == (0, libc::RT_TABLE_MAIN, libc::RTN_UNICAST)
}

/// The devices of a route's next hops.
fn devices(Message { body, .. }: &Message) -> impl Iterator<Item = u32> {
    let attributes = Field(body).skip(12);
    // Each of several hops starts with its length, two bytes of flags and its device.
    let next = |hop: &Field<'_>| usize::from(u16::from_ne_bytes(hop.bytes())).next_multiple_of(4).max(8);
    let hops = std::iter::successors(Some(attributes.get(libc::RTA_MULTIPATH)), move |hop| {
        Some(hop.skip(next(hop)))
    });
    let hops = hops.take_while(|hop| !hop.0.is_empty()).map(|hop| hop.skip(4));
    attributes.all(libc::RTA_OIF).chain(hops).map(Field::number)
}

//! What the kernel announces about devices, their addresses and their tc filters.

use std::{
    io,
    os::fd::{AsFd, BorrowedFd},
};

use rtnetlink::{
    packet_core::NetlinkPayload,
    sys::{Socket, protocols::NETLINK_ROUTE},
};

use super::{
    devices::{Device, Devices, Kind},
    netlink::{Field, Message, messages},
    survey,
};

#[derive(Debug)]
pub enum LinkNews {
    /// A device is new or has changed.
    Present(Box<Device>),
    /// The device with this index is gone.
    Gone(u32),
    /// The device with this index has gained or lost a qdisc or a filter.
    Filters(u32),
    /// An address or a default route has come or gone.
    Addressing,
    /// Some news was missed.
    Lost,
}

impl LinkNews {
    /// Whether looking these names up again could give other devices. Pods' devices come and go all day, and so does
    /// carrier, and neither is worth a sync.
    pub(super) fn outdates<'a>(
        &self,
        mut names: impl Iterator<Item = &'a String>,
        devices: &Devices,
    ) -> bool {
        let known = |ifindex: u32| devices.values().flat_map(Device::family).find(|it| it.ifindex == ifindex);
        match self {
            Self::Lost => true,
            Self::Addressing => false,
            Self::Gone(ifindex) | Self::Filters(ifindex) => known(*ifindex).is_some(),
            Self::Present(device) => match known(device.ifindex) {
                Some(known) => **device != Device { members: Vec::new(), ..known.clone() },
                None => {
                    let is_followed =
                        |it: &Device| it.ifindex == device.controller && it.kind != Kind::Bridge;
                    names.any(|name| *name == device.name || device.other_names.contains(name))
                        || devices.values().any(is_followed)
                }
            },
        }
    }
}

/// A subscription to the news. It never blocks.
pub struct NewsSocket(Socket);

impl NewsSocket {
    pub fn open() -> io::Result<Self> {
        let mut socket = Socket::new(NETLINK_ROUTE)?;
        socket.bind_auto()?;
        socket.set_non_blocking(true)?;
        [
            libc::RTNLGRP_LINK,
            libc::RTNLGRP_TC,
            libc::RTNLGRP_IPV4_IFADDR,
            libc::RTNLGRP_IPV6_IFADDR,
            libc::RTNLGRP_IPV4_ROUTE,
            libc::RTNLGRP_IPV6_ROUTE,
        ]
        .into_iter()
        .try_for_each(|group| socket.add_membership(group))?;
        Ok(Self(socket))
    }

    /// The news in the next datagram.
    pub fn receive(&self) -> io::Result<Vec<LinkNews>> {
        let datagram = match self.0.recv_from_full() {
            Err(error) if error.raw_os_error() == Some(libc::ENOBUFS) => return Ok(vec![LinkNews::Lost]),
            received => received?.0,
        };
        let read = |message: io::Result<NetlinkPayload<Message>>| {
            let Ok(NetlinkPayload::InnerMessage(message)) = message else { return Some(LinkNews::Lost) };
            // A bridge tells of its ports in messages of its own family.
            let ([family], ifindex) = (Field(&message.body).bytes(), Field(&message.body).skip(4).number());
            match message.kind {
                libc::RTM_NEWADDR | libc::RTM_DELADDR => {
                    survey::address(&message).and(Some(LinkNews::Addressing))
                }
                libc::RTM_NEWROUTE | libc::RTM_DELROUTE => {
                    survey::is_default_route(&message).then_some(LinkNews::Addressing)
                }
                _ if i32::from(family) != libc::AF_UNSPEC => None,
                libc::RTM_NEWLINK => Some(LinkNews::Present(Device::read(&message).into())),
                libc::RTM_DELLINK => Some(LinkNews::Gone(ifindex)),
                libc::RTM_DELQDISC | libc::RTM_NEWTFILTER | libc::RTM_DELTFILTER => {
                    Some(LinkNews::Filters(ifindex))
                }
                _ => None,
            }
        };
        Ok(messages(&datagram).filter_map(read).collect())
    }
}

impl AsFd for NewsSocket {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_news_that_changes_the_lookup_asks_for_a_sync() {
        let device = |ifindex, name: &str, controller| Device {
            ifindex,
            name: name.into(),
            controller,
            ..Device::default()
        };
        let bond = Device { members: vec![device(2, "eth2", 9)], ..device(9, "bond0", 0) };
        let bridge = Device { kind: Kind::Bridge, ..device(8, "br0", 0) };
        let nat_bridge = Device { kind: Kind::NatBridge, ..device(7, "br1", 0) };
        let devices = [bond, bridge, nat_bridge].map(|device| (device.name.clone(), device)).into();
        let names = ["bond0", "br0", "br1", "late0"].map(String::from);
        let outdated = |news: LinkNews| news.outdates(names.iter(), &devices);
        let present = |ifindex, name, controller| LinkNews::Present(device(ifindex, name, controller).into());

        assert!(!outdated(present(9, "bond0", 0)), "a change of carrier");
        assert!(!outdated(present(2, "eth2", 9)), "a member's change of carrier");
        assert!(!outdated(present(50, "veth50", 8)), "a pod on a named bridge");
        assert!(!outdated(LinkNews::Gone(50)), "a pod that ends");
        assert!(!outdated(LinkNews::Filters(50)), "a CNI's filter on a pod");
        assert!(outdated(present(50, "veth50", 7)), "a new port of a bridge that translates");
        assert!(outdated(present(10, "late0", 0)), "a late interface");
        let renamed = Device { other_names: vec!["late0".into()], ..device(10, "eth9", 0) };
        assert!(outdated(LinkNews::Present(renamed.into())), "a late alternative name");
        assert!(outdated(present(9, "other0", 0)), "a rename");
        assert!(outdated(present(11, "bond0", 0)), "a new device with an old name");
        assert!(outdated(LinkNews::Gone(9)), "a deletion");
        assert!(outdated(present(3, "eth3", 9)), "a member that joins");
        assert!(outdated(present(2, "eth2", 0)), "a member that leaves");
        assert!(outdated(LinkNews::Filters(9)), "a filter beside ours");
        assert!(outdated(LinkNews::Lost), "lost news");
    }
}

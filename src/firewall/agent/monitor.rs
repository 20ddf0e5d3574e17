//! The link monitor: looks devices up over netlink, and says when its last answer has gone stale.

use std::{sync::Arc, time::Duration};

use futures::{StreamExt, TryStreamExt};
use kubecast_actors::{Backend, Error, Mailbox, Reply, Result};
use kubecast_ebpf::packet::Framing;
use rtnetlink::{
    MulticastGroup,
    packet_core::NetlinkPayload,
    packet_route::{
        AddressFamily, RouteNetlinkMessage,
        link::{InfoKind, InfoPortKind, LinkAttribute, LinkInfo, LinkLayerType, LinkMessage, LinkXdp},
    },
};
use tokio::sync::Notify;

use crate::{
    firewall::kernel::{Device, Medium},
    support::names::MAX_INTERFACE_BYTES,
};

/// The kernel answers at once, unless another process holds its network lock.
const PATIENCE: Duration = Duration::from_secs(20);

/// Asks for those of the named devices that exist.
pub struct Lookup {
    pub names: Vec<String>,
    pub reply: Reply<Vec<Device>>,
}

pub struct LinkMonitor {
    pub changed: Arc<Notify>,
}

impl Backend for LinkMonitor {
    type Message = Lookup;

    async fn serve(&self, mut mailbox: Mailbox<Lookup>) -> Result<()> {
        // Two sockets, so that a flood of news cannot push an answer out of the buffer.
        let (listener, _keep_open, mut news) = rtnetlink::new_multicast_connection(&[MulticastGroup::Link])?;
        let (asker, netlink, _) = rtnetlink::new_connection()?;
        let serve = async {
            let mut answer = Answer::default();
            // Whatever happened while no monitor ran went unseen.
            self.changed.notify_one();
            loop {
                tokio::select! {
                    Lookup { names, reply } = mailbox.recv() => {
                        let devices = tokio::time::timeout(PATIENCE, look_up(&netlink, &names)).await??;
                        answer = Answer { names, devices };
                        reply.send(answer.devices.clone());
                    }
                    Some((message, _)) = news.next() => {
                        if answer.is_outdated_by(&message.payload) {
                            self.changed.notify_one();
                        }
                    }
                }
            }
        };
        tokio::select! {
            end = serve => end,
            _ = futures::future::select(listener, asker) => Err(Error::msg("a netlink socket closed")),
        }
    }
}

/// Each name is asked for by itself. A dump can skip devices while others come and go, and a device that
/// seemed absent would lose its rules.
async fn look_up(netlink: &rtnetlink::Handle, names: &[String]) -> Result<Vec<Device>> {
    let mut devices = Vec::new();
    for name in
        names.iter().filter(|name| (1..=MAX_INTERFACE_BYTES).contains(&name.len()) && !name.contains('\0'))
    {
        let link = match netlink.link().get().match_name(name).execute().try_next().await {
            Err(rtnetlink::Error::NetlinkError(error)) if error.raw_code() == -libc::ENODEV => None,
            found => found?,
        };
        // The kernel also answers to a device's alternative names, under which it could get two sets of rules.
        let Some(link) = link.filter(|link| name_of(link) == name) else { continue };
        let mut device = describe(&link);
        if is_bond(&link) {
            let mut request = netlink.link().get();
            request.message_mut().attributes.push(LinkAttribute::Controller(device.ifindex));
            let links: Vec<_> = request.execute().try_collect().await?;
            let members = links.iter().filter(|member| controller_of(member) == Some(device.ifindex));
            device.members =
                members.map(|member| (member.header.index, name_of(member).to_owned())).collect();
        }
        devices.push(device);
    }
    Ok(devices)
}

#[derive(Default)]
struct Answer {
    names: Vec<String>,
    devices: Vec<Device>,
}

impl Answer {
    /// Pods' devices come and go all day, and so does carrier. Neither is worth a sync.
    fn is_outdated_by(&self, news: &NetlinkPayload<RouteNetlinkMessage>) -> bool {
        let (link, exists) = match news {
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::NewLink(link)) => (link, true),
            NetlinkPayload::InnerMessage(RouteNetlinkMessage::DelLink(link)) => (link, false),
            NetlinkPayload::Overrun(_) => return true,
            _ => return false,
        };
        // A bridge tells of its ports in messages of its own family.
        if link.header.interface_family != AddressFamily::Unspec {
            return false;
        }
        let (ifindex, name) = (link.header.index, name_of(link));
        let known_as =
            self.devices.iter().find(|device| device.ifindex == ifindex).map(|device| device.name.as_str());
        let named_as = Some(name).filter(|_| exists && self.names.iter().any(|wanted| wanted == name));
        let moved = |device: &Device| {
            let was_member = device.members.iter().any(|(member, _)| *member == ifindex);
            was_member != (exists && controller_of(link) == Some(device.ifindex) && is_bond_member(link))
        };
        known_as != named_as || self.devices.iter().any(moved)
    }
}

fn describe(link: &LinkMessage) -> Device {
    let medium = match link.header.link_layer_type {
        LinkLayerType::Ether => Medium::Supported(Framing::Ethernet),
        LinkLayerType::None | LinkLayerType::Rawip => Medium::Supported(Framing::Ip),
        LinkLayerType::Loopback => Medium::Loopback,
        other => Medium::Unsupported(other.to_string()),
    };
    let mut xdp_programs = Vec::new();
    for attribute in &link.attributes {
        if let LinkAttribute::Xdp(details) = attribute {
            xdp_programs.extend(details.iter().filter_map(|detail| match detail {
                LinkXdp::ProgId(id) | LinkXdp::DrvProgId(id) | LinkXdp::SkbProgId(id) => Some(*id),
                _ => None,
            }));
        }
    }
    Device {
        name: name_of(link).to_owned(),
        ifindex: link.header.index,
        medium,
        members: Vec::new(),
        xdp_programs,
    }
}

fn name_of(link: &LinkMessage) -> &str {
    let name = link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::IfName(name) => Some(name.as_str()),
        _ => None,
    });
    name.unwrap_or_default()
}

fn controller_of(link: &LinkMessage) -> Option<u32> {
    link.attributes.iter().find_map(|attribute| match attribute {
        LinkAttribute::Controller(ifindex) => Some(*ifindex),
        _ => None,
    })
}

fn has_info(link: &LinkMessage, wanted: &LinkInfo) -> bool {
    (link.attributes.iter())
        .any(|attribute| matches!(attribute, LinkAttribute::LinkInfo(info) if info.contains(wanted)))
}

fn is_bond(link: &LinkMessage) -> bool {
    has_info(link, &LinkInfo::Kind(InfoKind::Bond))
}

fn is_bond_member(link: &LinkMessage) -> bool {
    has_info(link, &LinkInfo::PortKind(InfoPortKind::Bond))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn link(ifindex: u32, name: &str, port_of: Option<(u32, InfoPortKind)>) -> LinkMessage {
        let mut link = LinkMessage::default();
        link.header.index = ifindex;
        link.attributes.push(LinkAttribute::IfName(name.into()));
        if let Some((controller, kind)) = port_of {
            link.attributes.push(LinkAttribute::Controller(controller));
            link.attributes.push(LinkAttribute::LinkInfo(vec![LinkInfo::PortKind(kind)]));
        }
        link
    }

    #[test]
    fn only_news_that_changes_the_answer_asks_for_a_sync() {
        let bond = Device { members: vec![(2, "eth2".into())], ..describe(&link(9, "bond0", None)) };
        let devices = vec![bond, describe(&link(8, "br0", None))];
        let answer = Answer { names: ["bond0", "br0", "late0"].map(String::from).into(), devices };
        let outdated = |message| answer.is_outdated_by(&NetlinkPayload::InnerMessage(message));
        let (new, deleted) = (RouteNetlinkMessage::NewLink, RouteNetlinkMessage::DelLink);
        let in_bond = || Some((9, InfoPortKind::Bond));

        assert!(!outdated(new(link(9, "bond0", None))), "a change of carrier");
        assert!(!outdated(new(link(2, "eth2", in_bond()))), "a member's change of carrier");
        assert!(
            !outdated(new(link(50, "veth50", Some((8, InfoPortKind::Bridge))))),
            "a pod on a named bridge"
        );
        assert!(!outdated(deleted(link(50, "veth50", None))), "a pod that ends");
        assert!(outdated(new(link(10, "late0", None))), "a late interface");
        assert!(outdated(new(link(9, "other0", None))), "a rename");
        assert!(outdated(new(link(11, "bond0", None))), "a new device with an old name");
        assert!(outdated(deleted(link(9, "bond0", None))), "a deletion");
        assert!(outdated(new(link(3, "eth3", in_bond()))), "a member that joins");
        assert!(outdated(new(link(2, "eth2", None))), "a member that leaves");
        assert!(answer.is_outdated_by(&NetlinkPayload::Overrun(Vec::new())), "lost news");
    }
}

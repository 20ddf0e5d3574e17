//! Looks network devices up over netlink.

use std::{collections::BTreeMap, fs, io};

use kubecast_ebpf::packet::Framing;
use rtnetlink::{
    packet_core::{DefaultNla, NLM_F_DUMP},
    packet_route::{
        RouteNetlinkMessage,
        link::{LinkAttribute, LinkLayerType, LinkMessage},
    },
    sys::{Socket, protocols::NETLINK_ROUTE},
};

use super::netlink::{Field, Message, ask};
use crate::firewall::model::MAX_INTERFACE_NAME;

const IFLA_INFO_KIND: u16 = 1;
const IFLA_INFO_DATA: u16 = 2;
const IFLA_BR_NF_CALL_IPTABLES: u16 = 36;
const IFLA_BR_NF_CALL_IP6TABLES: u16 = 37;
/// `IFLA_XDP_PROG_ID`, and the same for the driver's and the generic hook.
const IFLA_XDP_PROGRAM_IDS: [u16; 3] = [4, 5, 6];

/// The devices that exist, by the names that the rules give them.
pub type Devices = BTreeMap<String, Device>;

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Device {
    /// Its main name.
    pub name: String,
    /// Those that udev or `ip link property` gave it besides.
    pub other_names: Vec<String>,
    pub ifindex: u32,
    pub medium: Medium,
    pub kind: Kind,
    /// Its Ethernet address.
    pub address: [u8; 6],
    /// The index of the bond or bridge that it belongs to, or zero.
    pub controller: u32,
    /// The index of the device that it is stacked on, or zero.
    pub parent: u32,
    /// A bond's members, a `Kind::NatBridge`'s ports, or a virtual NIC's hardware function.
    pub members: Vec<Self>,
    /// The IDs of the XDP programs on it, whoever they belong to.
    pub xdp_programs: Vec<u32>,
}

/// A device's link layer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Medium {
    Supported(Framing),
    Loopback,
    /// With the name of its type.
    Unsupported(String),
}

impl Default for Medium {
    fn default() -> Self {
        Self::Supported(Framing::Ethernet)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Kind {
    Bridge,
    /// A bridge that hands its frames to netfilter, so that their addresses are translated before its hook runs.
    NatBridge,
    /// A veth or a tap, which usually leads to a pod or a virtual machine.
    Guest,
    #[default]
    Other,
}

impl Device {
    /// Each name is asked for by itself. A dump can skip devices while others come and go, and a device that seemed
    /// absent would lose its rules.
    pub fn look_up<'a>(names: impl IntoIterator<Item = &'a String>) -> io::Result<Devices> {
        let netlink = Socket::new(NETLINK_ROUTE)?;
        let is_possible =
            |name: &&String| (1..=MAX_INTERFACE_NAME).contains(&name.len()) && !name.contains('\0');
        let mut devices = Devices::new();
        for name in names.into_iter().filter(is_possible) {
            // This attribute finds a device by its main name too.
            let name_attribute = DefaultNla::new(libc::IFLA_ALT_IFNAME, [name.as_bytes(), &[0]].concat());
            let found = get(&netlink, 0, Some(LinkAttribute::Other(name_attribute)), 0)?;
            let Some(mut device) = found.into_iter().next() else { continue };
            if device.kind != Kind::Bridge {
                let filter = LinkAttribute::Controller(device.ifindex);
                device.members = get(&netlink, 0, Some(filter), NLM_F_DUMP)?;
            }
            devices.insert(name.clone(), device);
        }
        Ok(devices)
    }

    /// Every device but loopback, without members. Those `known` by name are there for certain, if they exist.
    pub fn all<'a>(known: impl IntoIterator<Item = &'a String>) -> io::Result<Vec<Self>> {
        let mut all = get(&Socket::new(NETLINK_ROUTE)?, 0, None, NLM_F_DUMP)?;
        let skipped: Vec<_> = known
            .into_iter()
            .filter(|name| !all.iter().flat_map(Self::names).any(|it| it == *name))
            .collect();
        all.extend(Self::look_up(skipped)?.into_values());
        all.retain(|device| device.medium != Medium::Loopback);
        Ok(all)
    }

    pub fn names(&self) -> impl Iterator<Item = &String> {
        std::iter::once(&self.name).chain(&self.other_names)
    }

    pub(super) fn with_index(netlink: &Socket, ifindex: u32) -> io::Result<Option<Self>> {
        Ok(get(netlink, ifindex, None, 0)?.pop())
    }

    pub(super) fn read(Message { body, .. }: &Message) -> Self {
        let (header, attributes) = (Field(body), Field(body).skip(16));
        let medium = match LinkLayerType::from(u16::from_ne_bytes(header.skip(2).bytes())) {
            LinkLayerType::Ether => Medium::Supported(Framing::Ethernet),
            LinkLayerType::None | LinkLayerType::Rawip => Medium::Supported(Framing::Ip),
            LinkLayerType::Tunnel
            | LinkLayerType::Tunnel6
            | LinkLayerType::Sit
            | LinkLayerType::Ipgre
            | LinkLayerType::Ip6gre => Medium::Supported(Framing::Tunnel),
            LinkLayerType::Loopback => Medium::Loopback,
            other => Medium::Unsupported(other.to_string()),
        };
        let info = attributes.get(libc::IFLA_LINKINFO);
        let kind = match info.get(IFLA_INFO_KIND).text().as_str() {
            "bridge" if calls_netfilter(info.get(IFLA_INFO_DATA)) => Kind::NatBridge,
            "bridge" => Kind::Bridge,
            "veth" | "tun" => Kind::Guest,
            _ => Kind::Other,
        };
        // A veth's link is its peer, whose index may be one of another namespace.
        let link_is_here = attributes.all(libc::IFLA_LINK_NETNSID).next().is_none();
        let xdp_programs = IFLA_XDP_PROGRAM_IDS.iter().flat_map(|id| attributes.get(libc::IFLA_XDP).all(*id));
        Self {
            name: attributes.get(libc::IFLA_IFNAME).text(),
            other_names: attributes
                .get(libc::IFLA_PROP_LIST)
                .all(libc::IFLA_ALT_IFNAME)
                .map(Field::text)
                .collect(),
            ifindex: header.skip(4).number(),
            medium,
            kind,
            address: attributes.get(libc::IFLA_ADDRESS).bytes(),
            controller: attributes.get(libc::IFLA_MASTER).number(),
            parent: if link_is_here { attributes.get(libc::IFLA_LINK).number() } else { 0 },
            members: Vec::new(),
            xdp_programs: xdp_programs.map(Field::number).collect(),
        }
    }

    /// Itself and its members.
    pub(super) fn family(&self) -> impl Iterator<Item = &Self> {
        std::iter::once(self).chain(&self.members)
    }
}

fn get(netlink: &Socket, ifindex: u32, filter: Option<LinkAttribute>, flags: u16) -> io::Result<Vec<Device>> {
    let (mut request, mut devices) = (LinkMessage::default(), Vec::new());
    request.header.index = ifindex;
    request.attributes.extend(filter);
    match ask(netlink, RouteNetlinkMessage::GetLink(request), flags, |link| devices.push(Device::read(&link)))
    {
        Err(error) if error.raw_os_error() == Some(libc::ENODEV) => Ok(Vec::new()),
        asked => asked.map(|()| devices),
    }
}

/// Either the bridge's own option or the sysctl turns it on. The sysctl exists once `br_netfilter` is loaded.
fn calls_netfilter(options: Field<'_>) -> bool {
    let switches = [("iptables", IFLA_BR_NF_CALL_IPTABLES), ("ip6tables", IFLA_BR_NF_CALL_IP6TABLES)];
    switches.into_iter().any(|(tables, option)| {
        fs::read_to_string(format!("/proc/sys/net/bridge/bridge-nf-call-{tables}"))
            .is_ok_and(|sysctl| sysctl.trim() != "0" || options.get(option).bytes() != [0])
    })
}

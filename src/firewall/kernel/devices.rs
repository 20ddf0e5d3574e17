//! Decides, for the devices that the rules name, which indexes to bind and which hooks to try.

use kubecast_ebpf::packet::Framing;

use super::links::Attachment;
use crate::firewall::{api::HookChoice, compile::Bound};

/// A network device that the rules name, as netlink describes it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Device {
    pub name: String,
    pub ifindex: u32,
    pub medium: Medium,
    /// The indexes and names of a bond's members.
    pub members: Vec<(u32, String)>,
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

impl Device {
    /// The ways to attach to this device, best first, or why there is none.
    pub(super) fn attachments(&self, choice: HookChoice, named: &[Self]) -> Result<Vec<Attachment>, String> {
        let needs_tcx = match &self.medium {
            Medium::Loopback => return Err("loopback is never filtered".into()),
            Medium::Unsupported(kind) => return Err(format!("links of type {kind} are not supported")),
            Medium::Supported(Framing::Ip) => Some("a device with no Ethernet header"),
            // In XDP a bond's packets bear the member's index, and so would get only the member's rules.
            Medium::Supported(Framing::Ethernet) => (self.members.iter())
                .any(|(member, _)| named.iter().any(|device| device.ifindex == *member))
                .then_some("a bond whose member has rules of its own"),
        };
        match (choice, needs_tcx) {
            (HookChoice::Auto, None) => Ok(Attachment::INGRESS.into()),
            (HookChoice::Xdp, None) => Ok(vec![Attachment::Xdp, Attachment::XdpGeneric]),
            (HookChoice::Xdp, Some(what)) => Err(format!("{what} needs TCX, but the hook is set to XDP")),
            (HookChoice::Auto | HookChoice::Tcx, _) => Ok(vec![Attachment::Tcx]),
        }
    }
}

/// The indexes under which the devices' packets can reach a program. A bond has its own in TCX and its
/// members' in XDP. A later entry overrides an earlier one, so a member that is named gets its own rules.
pub(super) fn bindings(devices: &[Device]) -> Vec<Bound> {
    let members = devices.iter().flat_map(|bond| bond.members.iter().map(move |(member, _)| (*member, bond)));
    members
        .chain(devices.iter().map(|device| (device.ifindex, device)))
        .filter_map(|(ifindex, device)| match device.medium {
            Medium::Supported(framing) => Some(Bound {
                ifindex,
                interface: device.name.clone(),
                interface_index: device.ifindex,
                framing,
            }),
            _ => None,
        })
        .collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn device(name: &str, ifindex: u32, members: &[u32]) -> Device {
        let members = members.iter().map(|member| (*member, format!("eth{member}"))).collect();
        Device {
            name: name.into(),
            ifindex,
            medium: Medium::Supported(Framing::Ethernet),
            members,
            xdp_programs: vec![],
        }
    }

    fn bound(devices: &[Device]) -> Vec<String> {
        bindings(devices).iter().map(|bound| format!("{} {}", bound.ifindex, bound.interface)).collect()
    }

    #[test]
    fn a_bond_is_bound_under_its_own_index_and_its_members() {
        let devices = [device("bond0", 9, &[2, 3])];
        assert_eq!(bound(&devices), ["2 bond0", "3 bond0", "9 bond0"]);
        assert_eq!(devices[0].attachments(HookChoice::Auto, &devices).unwrap(), Attachment::INGRESS);
    }

    #[test]
    fn a_named_member_keeps_its_rules_and_moves_the_bond_to_tcx() {
        let devices = [device("eth2", 2, &[]), device("bond0", 9, &[2, 3])];
        assert_eq!(bound(&devices), ["2 bond0", "3 bond0", "2 eth2", "9 bond0"]);
        assert_eq!(devices[1].attachments(HookChoice::Auto, &devices).unwrap(), [Attachment::Tcx]);
        assert!(devices[1].attachments(HookChoice::Xdp, &devices).unwrap_err().contains("needs TCX"));
    }

    #[test]
    fn an_unknown_link_layer_is_refused_rather_than_misread() {
        let devices = [Device { medium: Medium::Unsupported("INFINIBAND".into()), ..device("ib0", 4, &[]) }];
        assert_eq!(bound(&devices), [""; 0]);
        let refusal = devices[0].attachments(HookChoice::Auto, &devices).unwrap_err();
        assert_eq!(refusal, "links of type INFINIBAND are not supported");
    }
}

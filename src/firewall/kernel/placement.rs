//! Decides where each interface's rules are enforced: on which devices, and by which hooks.

use std::collections::BTreeMap;

use kubecast_ebpf::packet::Framing;

use super::{
    attach::{Attachment, TcHook},
    devices::{Device, Devices, Kind, Medium},
};
use crate::firewall::{
    api::HookChoice,
    compile::{Bound, BridgeRole},
    model::Tiers,
};

/// Where one interface's rules are enforced.
#[derive(Debug)]
pub struct Placement<'a> {
    /// The interface itself, and then any ports that judge its packets.
    pub sites: Vec<Site<'a>>,
    pub note: Option<String>,
}

#[derive(Debug)]
pub struct Site<'a> {
    pub device: &'a Device,
    /// The ways to filter there, best first.
    pub ways: Vec<Attachment>,
    pub egress: Attachment,
    pub bound: Bound,
}

/// The placement of each interface that the rules name, or why it has none.
pub fn place<'a>(
    rules: &Tiers,
    devices: &'a Devices,
    choice: HookChoice,
    best: TcHook,
) -> BTreeMap<String, Result<Placement<'a>, String>> {
    let tc = match choice {
        HookChoice::Auto | HookChoice::Xdp => best,
        HookChoice::Tcx => TcHook::Tcx,
        HookChoice::Clsact => TcHook::Clsact,
    };
    // Of several names for one device, the main one has the say.
    let (interfaces, mut names) = (rules.interfaces(), BTreeMap::new());
    for (name, device) in devices.iter().filter(|(name, _)| interfaces.contains(name)) {
        if *name == device.name || !names.contains_key(&device.ifindex) {
            names.insert(device.ifindex, name.as_str());
        }
    }
    let placer = Placer { rules, devices, names, choice, tc };
    interfaces.into_iter().map(|name| (name.clone(), placer.interface(name))).collect()
}

struct Placer<'a, 'r> {
    rules: &'r Tiers,
    devices: &'a Devices,
    /// The name whose rules each named device gets.
    names: BTreeMap<u32, &'a str>,
    choice: HookChoice,
    tc: TcHook,
}

impl<'a> Placer<'a, '_> {
    fn interface(&self, name: &str) -> Result<Placement<'a>, String> {
        let device = self.devices.get(name).ok_or("no such interface")?;
        if let Some(other) = self.other_rules(device, name) {
            return Err(format!("it is another name of {other}, whose different rules apply"));
        }
        let framing = match &device.medium {
            Medium::Supported(framing) => *framing,
            Medium::Loopback => return Err("loopback is never filtered".into()),
            Medium::Unsupported(kind) => return Err(format!("links of type {kind} are not supported")),
        };
        let own = self.site(device, name, framing);
        if device.kind == Kind::NatBridge {
            return Ok(self.bridge(own, name));
        }
        let bridge =
            self.names.get(&device.controller).filter(|name| self.devices[**name].kind == Kind::NatBridge);
        let site = match bridge {
            // It judges for the bridge too, so it must do so for every frame, and leave the bridge's mark.
            Some(bridge) => {
                let judges_for_bridge = self.other_rules(device, bridge).is_none();
                own.in_role(BridgeRole::Port {
                    bridge: device.controller,
                    destination: None,
                    judges_for_bridge,
                    stands_in: false,
                })
            }
            None if self.choice == HookChoice::Xdp => return Ok(self.on_xdp(own)),
            None => own,
        };
        Ok(Placement { sites: vec![site], note: None })
    }

    /// A bridge whose hook runs after address translation has its packets judged on its ports.
    fn bridge(&self, own: Site<'a>, name: &str) -> Placement<'a> {
        let bridge = own.device;
        let mut sites = vec![own.in_role(BridgeRole::Bridge)];
        let mut note =
            (self.choice == HookChoice::Xdp).then(|| "a bridge that calls netfilter needs tc".to_owned());
        for port in &bridge.members {
            if let Some(other) = self.other_rules(port, name) {
                note = Some(format!(
                    "its port {other} has other rules, so packets from there are judged after NAT"
                ));
            } else if !self.names.contains_key(&port.ifindex) {
                // What guests send to each other is not for the node.
                let destination = (port.kind == Kind::Guest).then_some(bridge.address);
                let role = BridgeRole::Port {
                    bridge: bridge.ifindex,
                    destination,
                    judges_for_bridge: true,
                    stands_in: true,
                };
                sites.push(self.site(port, name, Framing::Ethernet).in_role(role));
            }
        }
        Placement { sites, note }
    }

    /// A device that cannot have XDP stays on tc, since refusing it would open it.
    fn on_xdp(&self, mut site: Site<'a>) -> Placement<'a> {
        let needs_tc = if site.bound.framing != Framing::Ethernet {
            Some("a device with no Ethernet header")
        } else if site.device.members.iter().any(|member| self.names.contains_key(&member.ifindex)) {
            // A member runs its bond's XDP program, and has no room for one of its own.
            Some("a bond whose member has rules of its own")
        } else {
            site.ways = vec![Attachment::Xdp, Attachment::XdpGeneric];
            None
        };
        Placement { sites: vec![site], note: needs_tc.map(|what| format!("{what} needs tc")) }
    }

    fn site(&self, device: &'a Device, name: &str, framing: Framing) -> Site<'a> {
        let bound = Bound { ifindex: device.ifindex, interface: name.into(), framing, ..Bound::default() };
        Site { device, ways: vec![self.tc.ingress()], egress: self.tc.egress(), bound }
    }

    /// The name under which a device has rules that differ from those of the interface `name`.
    fn other_rules(&self, device: &Device, name: &str) -> Option<&'a str> {
        let differs = |own: &&str| *own != name && !self.rules.agree_on(own, name);
        self.names.get(&device.ifindex).copied().filter(differs)
    }
}

impl Site<'_> {
    fn in_role(mut self, role: BridgeRole) -> Self {
        self.bound.role = role;
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::model::{InterfaceRules, NodeRules, RuleSet, SourceGroup};

    fn device(name: &str, ifindex: u32) -> Device {
        Device { name: name.into(), ifindex, ..Device::default() }
    }

    /// Places interfaces that each have a name, a device, and rules that are told apart by a number.
    fn placed(choice: HookChoice, interfaces: &[(&str, &Device, u8)]) -> Vec<String> {
        let rules = |number: u8| {
            let cidrs = vec![format!("10.{number}.0.0/16").parse().unwrap()];
            InterfaceRules::new([SourceGroup { cidrs, rules: RuleSet::default() }])
        };
        let devices =
            interfaces.iter().map(|(name, device, _)| (name.to_string(), (*device).clone())).collect();
        let interfaces =
            interfaces.iter().map(|(name, _, number)| (name.to_string(), rules(*number))).collect();
        let describe = |site: &Site<'_>| match site.bound.role {
            BridgeRole::Port { destination, judges_for_bridge, .. } => {
                let frames = if destination.is_some() { "some" } else { "all" };
                format!("{} {frames}{}", site.device.name, if judges_for_bridge { " marked" } else { "" })
            }
            _ => format!("{} {}", site.device.name, site.ways[0]),
        };
        let placements = place(&NodeRules { interfaces }.into(), &devices, choice, TcHook::Tcx);
        let text =
            |it: Placement<'_>| Vec::from_iter(it.sites.iter().map(describe).chain(it.note)).join(", ");
        placements.into_values().map(|placement| placement.map_or_else(|why| why, text)).collect()
    }

    #[test]
    fn xdp_is_used_only_when_asked_for() {
        let eth0 = [("eth0", &device("eth0", 2), 1)];
        let choices = [HookChoice::Auto, HookChoice::Xdp, HookChoice::Tcx, HookChoice::Clsact];
        assert_eq!(
            choices.map(|choice| placed(choice, &eth0).remove(0)),
            ["eth0 tcx", "eth0 xdp", "eth0 tcx", "eth0 clsact"]
        );
    }

    #[test]
    fn a_named_member_keeps_its_rules_and_needs_its_bond_on_tc() {
        let member = Device { controller: 9, ..device("eth2", 2) };
        let bond = Device { members: vec![member.clone()], ..device("bond0", 9) };
        let both = [("bond0", &bond, 1), ("eth2", &member, 2)];
        assert_eq!(placed(HookChoice::Auto, &both), ["bond0 tcx", "eth2 tcx"]);
        assert_eq!(
            placed(HookChoice::Xdp, &both),
            ["bond0 tcx, a bond whose member has rules of its own needs tc", "eth2 xdp"]
        );
    }

    #[test]
    fn an_unknown_link_layer_is_refused_rather_than_misread() {
        let ib0 = Device { medium: Medium::Unsupported("INFINIBAND".into()), ..device("ib0", 4) };
        assert_eq!(
            placed(HookChoice::Auto, &[("ib0", &ib0, 1)]),
            ["links of type INFINIBAND are not supported"]
        );
    }

    #[test]
    fn two_names_of_one_device_agree_or_the_main_one_wins() {
        let eth0 = device("eth0", 2);
        assert_eq!(placed(HookChoice::Auto, &[("ens5", &eth0, 1), ("eth0", &eth0, 1)]), ["eth0 tcx"; 2]);
        assert_eq!(
            placed(HookChoice::Auto, &[("ens5", &eth0, 1), ("eth0", &eth0, 2)]),
            ["it is another name of eth0, whose different rules apply", "eth0 tcx"]
        );
    }

    #[test]
    fn a_bridge_that_translates_is_filtered_on_its_ports() {
        let uplink = Device { controller: 9, ..device("eth0", 2) };
        let pod = Device { controller: 9, kind: Kind::Guest, ..device("veth1", 3) };
        let br0 = Device { kind: Kind::NatBridge, members: vec![uplink.clone(), pod], ..device("br0", 9) };
        let beside = |number| placed(HookChoice::Auto, &[("br0", &br0, 1), ("eth0", &uplink, number)]);
        assert_eq!(
            placed(HookChoice::Auto, &[("br0", &br0, 1)]),
            ["br0 tcx, eth0 all marked, veth1 some marked"]
        );
        assert_eq!(beside(1), ["br0 tcx, veth1 some marked", "eth0 all marked"]);
        assert!(beside(2)[0].ends_with("judged after NAT"));
        assert_eq!(beside(2)[1], "eth0 all");
    }
}

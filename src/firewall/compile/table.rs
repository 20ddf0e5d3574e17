//! Compiles a node's rules into the kernel's table. All that a policy means for a packet is decided here.

use std::{collections::BTreeMap, sync::Arc, time::Duration};

use kubecast_ebpf::{
    FromBytes, IntoBytes,
    packet::Framing,
    table::{self, Binding, Entry, Header, Port, Role, Tracking},
};

use super::{
    encode::{TableFull, Work, Writer},
    merged,
    numbers::RuleNumbers,
    ordered::{self, AddressMaps},
    steps::Steps,
};
use crate::firewall::model::{Direction, NodeRules, Tiers};

/// Checks that rules fit the kernel's table.
pub fn check_fit(rules: &NodeRules) -> Result<(), TableFull> {
    let tiers = rules.clone().into();
    [false, true].into_iter().try_for_each(|filter| Compiled::new(&tiers, filter).map(drop))
}

/// A table that lacks only its interface indexes, so that a change of interfaces needs no compiling.
#[derive(Debug)]
pub struct Compiled {
    pub(super) bytes: Vec<u8>,
    pub(super) interfaces: BTreeMap<String, Binding>,
    pub(crate) numbers: RuleNumbers,
    pub(super) addresses: Arc<AddressMaps>,
}

/// One device whose packets are judged by the rules of a named interface.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Bound {
    pub ifindex: u32,
    pub interface: String,
    pub framing: Framing,
    pub tracking: Tracking,
    pub role: BridgeRole,
}

/// A device's part in a bridge whose packets are judged on its ports.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum BridgeRole {
    #[default]
    None,
    Bridge,
    Port {
        bridge: u32,
        /// The only Ethernet destination that is judged, if not all are.
        destination: Option<[u8; 6]>,
        /// Whether the bridge need not judge again what passed here.
        judges_for_bridge: bool,
        /// Whether the rules are the bridge's, and not its own.
        stands_in: bool,
    },
}

impl Bound {
    /// Whether it leads to a pod or a virtual machine, and only stands in for its bridge.
    pub fn is_guest_port(&self) -> bool {
        matches!(self.role, BridgeRole::Port { destination: Some(_), .. })
    }
}

impl Compiled {
    /// Compiles rules. `filter_other_protocols` puts GRE, ESP and the like under those rules of IngressNodeFirewalls
    /// that name no protocol.
    pub fn new(rules: &Tiers, filter_other_protocols: bool) -> Result<Self, TableFull> {
        Self::after(&RuleNumbers::default(), None, rules, filter_other_protocols)
    }

    /// Compiles rules that take over the `counters` of those in the kernel, and reuses what it can of `earlier`.
    pub(crate) fn after(
        counters: &RuleNumbers,
        earlier: Option<&Self>,
        rules: &Tiers,
        filter_other_protocols: bool,
    ) -> Result<Self, TableFull> {
        // Interfaces with the same rules are compiled once.
        let mut alike = Vec::<Vec<&String>>::new();
        for name in rules.interfaces() {
            match alike.iter_mut().find(|names| rules.agree_on(names[0], name)) {
                Some(names) => names.push(name),
                None => alike.push(vec![name]),
            }
        }
        let steps_of = |names: &Vec<&String>| {
            Direction::BOTH.map(|direction| {
                let is_ordered = rules.ordered_on(names[0]).any(|it| it.rules(direction).next().is_some());
                is_ordered.then(|| Steps::new(rules, names[0], direction, filter_other_protocols))
            })
        };
        let (steps, mut work): (Vec<_>, _) = (alike.iter().map(steps_of).collect(), Work::default());
        let all_steps: Vec<_> = steps.iter().flatten().flatten().collect();
        let addresses = AddressMaps::new(&all_steps, earlier.map(|it| &it.addresses), &mut work)?;

        let (mut writer, mut numbers) = (Writer::new(addresses.table.clone()), counters.succeeded_by(rules));
        let (mut interfaces, mut egress_entries) = (BTreeMap::new(), Vec::<Entry>::new());
        for (names, [ingress, egress]) in alike.iter().zip(&steps) {
            let mut entry = |steps| ordered::entry(steps, &addresses, &mut writer, &mut numbers, &mut work);
            let mut binding = Binding::default();
            if let Some(steps) = egress {
                egress_entries.push(entry(steps)?);
                binding.egress = egress_entries.len().try_into().map_err(|_| TableFull::EgressLists)?;
            }
            binding.ingress = match (ingress, rules.merged_on(names[0])) {
                (Some(steps), _) => entry(steps)?,
                (None, Some(rules)) => {
                    merged::Compiler::new(&mut writer, &mut numbers, filter_other_protocols).entry(rules)?
                }
                (None, None) => Entry::default(),
            };
            interfaces.extend(names.iter().map(|name| ((*name).clone(), binding)));
        }
        let egress = writer.append(egress_entries.as_bytes())?;
        let mut bytes = writer.bytes;
        let (header, _) = Header::mut_from_prefix(&mut bytes).expect("a table starts with its header");
        header.egress = egress;
        header.local = addresses.local.map;
        Ok(Self { bytes, interfaces, numbers: numbers.into(), addresses })
    }

    /// How many bytes of the kernel's table it takes.
    pub fn size(&self) -> usize {
        self.bytes.len()
    }

    /// Completes the table for these devices, with at most `event_rate` drop events a second, on a kernel whose tick
    /// lasts `jiffy`. Rate limits know a source again only under the same `seed`.
    pub fn bind(
        &self,
        devices: &[Bound],
        event_rate: u32,
        jiffy: Duration,
        seed: u64,
    ) -> Result<Vec<u8>, TableFull> {
        let mut bytes = self.bytes.clone();
        let (header, _) = Header::mut_from_prefix(&mut bytes).expect("a table starts with its header");
        for &Bound { ifindex, ref interface, framing, tracking, role } in devices {
            let Some(&binding) = self.interfaces.get(interface) else { continue };
            let usable = |slot: &usize| [0, ifindex].contains(&{ header.bindings[*slot].ifindex });
            let slot = table::slots(ifindex).find(usable).ok_or(TableFull::Devices)?;
            let (role, port) = match role {
                BridgeRole::None => (Role::Alone, Port::default()),
                BridgeRole::Bridge => (Role::Bridge, Port::default()),
                BridgeRole::Port { bridge, destination, judges_for_bridge, stands_in } => {
                    let mark = if judges_for_bridge { Port::mark_of(slot) } else { 0 };
                    let role = if stands_in { Role::StandIn } else { Role::Port };
                    (role, Port { bridge, destination: destination.unwrap_or_default(), mark })
                }
            };
            let (framing, tracking, role) = (framing as u8, tracking as u8, role as u8);
            header.bindings[slot] = Binding { ifindex, framing, tracking, role, port, ..binding };
        }
        header.event_interval =
            1_000_000_000u32.checked_div(event_rate).map_or(0, |interval| interval.max(1));
        header.seed = seed;
        header.jiffy = jiffy.subsec_nanos();
        header.jiffy_fraction = Header::jiffy_fraction(jiffy);
        Ok(bytes)
    }
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use ipnet::IpNet;

    use super::*;
    use crate::firewall::model::{
        self, Action, InterfaceRules, MAX_CIDRS, Match, PortRange, Rule, RuleSet, SourceGroup,
    };

    /// Scattered IPv6 hosts in `groups` groups, each with `ports` rules of its own.
    fn hosts(count: usize, groups: usize, ports: u16) -> NodeRules {
        let host = |index: usize| {
            IpNet::from(std::net::IpAddr::from(Ipv6Addr::from_bits((index as u128) << 99 | 1)))
        };
        let group = |group: usize| {
            let rule = |port: u16| Rule {
                order: port.into(),
                matcher: Match::Ports(model::Transport::Tcp, PortRange { first: port * 2, last: port * 2 }),
                action: Action::Deny,
                policy: Some(group.to_string().into()),
                audit: false,
                allow_replies: false,
            };
            let rules = RuleSet { enforced: (1..=ports).map(rule).collect(), ..RuleSet::default() };
            SourceGroup { cidrs: (group..count).step_by(groups).map(host).collect(), rules }
        };
        NodeRules { interfaces: [("eth0".into(), InterfaceRules::new((0..groups).map(group)))].into() }
    }

    #[test]
    fn the_most_cidrs_fit_with_thousands_of_rules_and_far_more_are_refused() {
        assert!(Compiled::new(&hosts(MAX_CIDRS, 5, 1000).into(), false).is_ok());
        assert_eq!(check_fit(&hosts(MAX_CIDRS, 120, 1000)), Err(TableFull::Rules));
    }
}

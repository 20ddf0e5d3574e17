//! Compiles a node's rules into the kernel's table. All that a policy means for a packet is decided here.

use std::{
    collections::{BTreeMap, HashMap, hash_map::Entry},
    num::NonZeroU32,
    ops::RangeInclusive,
    time::Duration,
};

use ipnet::IpNet;
use kubecast_ebpf::{
    FromBytes, IntoBytes,
    packet::{Defect, Framing, Service, Transport},
    ranges::Ranges,
    table::{self, BINDINGS, Binding, Cause, Header, Outcome, Port, Role, Tracking},
};

use super::{
    intervals::{IntervalMap, TooManySteps},
    numbers::RuleNumbers,
};
use crate::firewall::model::{self, Action, InterfaceRules, Match, NodeRules, Rule, RuleSet};

/// More than the kernel's table holds.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum TableFull {
    #[error("the compiled rules exceed the limit of the kernel's table, {} MiB", table::SIZE >> 20)]
    Rules,
    #[error("the rules' interfaces and their bridge ports exceed the limit of {BINDINGS} per node")]
    Devices,
}

impl From<TooManySteps> for TableFull {
    fn from(_: TooManySteps) -> Self {
        Self::Rules
    }
}

/// Checks that rules fit the kernel's table.
pub fn check_fit(rules: &NodeRules) -> Result<(), TableFull> {
    [false, true].into_iter().try_for_each(|filter| Compiled::new(rules, filter).map(drop))
}

/// A table that lacks only its interface indexes, so that a change of interfaces needs no compiling.
#[derive(Debug)]
pub struct Compiled {
    pub(super) bytes: Vec<u8>,
    pub(super) interfaces: BTreeMap<String, Binding>,
    pub(crate) numbers: RuleNumbers,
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
    },
}

impl Bound {
    /// Whether it leads to a pod or a virtual machine, and only stands in for its bridge.
    pub fn is_guest_port(&self) -> bool {
        matches!(self.role, BridgeRole::Port { destination: Some(_), .. })
    }
}

impl Compiled {
    /// Compiles rules. `filter_other_protocols` puts GRE, ESP and the like under protocol-less rules.
    pub fn new(rules: &NodeRules, filter_other_protocols: bool) -> Result<Self, TableFull> {
        Self::after(&RuleNumbers::default(), rules, filter_other_protocols)
    }

    /// Compiles the rules that follow an earlier generation, whose counters they take over.
    pub(crate) fn after(
        previous: &RuleNumbers,
        rules: &NodeRules,
        filter_other_protocols: bool,
    ) -> Result<Self, TableFull> {
        let numbers = previous.succeeded_by(rules);
        let mut compiler = Compiler {
            bytes: vec![0; size_of::<Header>()],
            numbers: numbers.by_rule(),
            services: HashMap::new(),
            filter_other_protocols,
        };
        let mut interfaces = BTreeMap::new();
        for (name, rules) in &rules.interfaces {
            interfaces.insert(name.clone(), compiler.interface(rules)?);
        }
        Ok(Self { bytes: compiler.bytes, interfaces, numbers })
    }

    /// Completes the table for these devices, with at most `event_rate` drop events a second, on a kernel whose tick
    /// lasts `jiffy`.
    pub fn bind(&self, devices: &[Bound], event_rate: u32, jiffy: Duration) -> Result<Vec<u8>, TableFull> {
        let mut bytes = self.bytes.clone();
        let (header, _) = Header::mut_from_prefix(&mut bytes).expect("a table starts with its header");
        for &Bound { ifindex, ref interface, framing, tracking, role } in devices {
            let Some(&binding) = self.interfaces.get(interface) else { continue };
            let usable = |slot: &usize| [0, ifindex].contains(&{ header.bindings[*slot].ifindex });
            let slot = table::slots(ifindex).find(usable).ok_or(TableFull::Devices)?;
            let (role, port) = match role {
                BridgeRole::None => (Role::Alone, Port::default()),
                BridgeRole::Bridge => (Role::Bridge, Port::default()),
                BridgeRole::Port { bridge, destination, judges_for_bridge } => {
                    let mark = if judges_for_bridge { Port::mark_of(slot) } else { 0 };
                    (Role::Port, Port { bridge, destination: destination.unwrap_or_default(), mark })
                }
            };
            let (framing, tracking, role) = (framing as u8, tracking as u8, role as u8);
            header.bindings[slot] = Binding { ifindex, framing, tracking, role, port, ..binding };
        }
        header.event_interval =
            1_000_000_000u32.checked_div(event_rate).map_or(0, |interval| interval.max(1));
        header.jiffy = jiffy.subsec_nanos();
        header.jiffy_fraction = Header::jiffy_fraction(jiffy);
        Ok(bytes)
    }
}

struct Compiler<'a> {
    bytes: Vec<u8>,
    numbers: HashMap<&'a Rule, u32>,
    /// The maps of services written so far, so that equal ones are stored once.
    services: HashMap<IntervalMap, Ranges<u32>>,
    filter_other_protocols: bool,
}

impl Compiler<'_> {
    fn interface(&mut self, rules: &InterfaceRules) -> Result<Binding, TableFull> {
        let mut sources = Vec::with_capacity(rules.cidr_count());
        for group in rules.groups() {
            let sets = self.rule_set(&group.rules)?;
            sources.extend(group.cidrs.iter().map(|cidr| (*cidr, sets)));
        }
        // Setting the narrowest last leaves each address with its longest prefix alone.
        sources.sort_by_key(|(cidr, _)| cidr.prefix_len());
        let (mut ipv4, mut ipv6) = (IntervalMap::new(), IntervalMap::new());
        if let Some(&(_, everywhere)) = sources.first().filter(|(cidr, _)| cidr.prefix_len() == 0) {
            // As upstream has it, a lone /0 covers both families. A second one takes over its own.
            ipv4.set(0..=u32::MAX, everywhere);
            ipv6.set(0..=u128::MAX, everywhere);
        }
        for (cidr, sets) in sources {
            match cidr {
                IpNet::V4(cidr) => ipv4.set(cidr.network().to_bits()..=cidr.broadcast().to_bits(), sets),
                IpNet::V6(cidr) => ipv6.set(cidr.network().to_bits()..=cidr.broadcast().to_bits(), sets),
            }
        }

        // A frame that hides its source could come from any of them.
        let sets = || rules.groups().iter().map(|group| &group.rules);
        let enforced = defects(sets().flat_map(|set| &set.enforced));
        let audited = defects(sets().flat_map(|set| &set.audit));
        let binding = Binding {
            unknown: self.pair(&enforced, &audited, 0)?,
            ipv4: ipv4.append_u32(&mut self.bytes)?,
            ipv6: ipv6.append_u128(&mut self.bytes)?,
            ..Binding::default()
        };
        self.check_room().map(|()| binding)
    }

    fn rule_set(&mut self, set: &RuleSet) -> Result<u32, TableFull> {
        let replies = if set.allows_replies() { self.rule_set(&set.for_replies())? } else { 0 };
        let enforced = self.outcomes(&set.enforced.iter().collect::<Vec<_>>());
        let denials: Vec<_> = set.audit.iter().filter(|rule| rule.action == Action::Deny).collect();
        if denials.is_empty() {
            return self.append(&enforced, 0, replies);
        }
        let mut audited: Vec<_> = denials.into_iter().map(|rule| self.numbers[rule]).collect();
        audited.sort_unstable();
        let trial = self.outcomes(&set.with_audit()).map(|outcome| {
            match NonZeroU32::new(outcome).map(|bits| Outcome(bits).cause()) {
                Some(Cause::Rule(number)) if audited.binary_search(&number).is_err() => 0,
                _ => outcome,
            }
        });
        self.pair(&enforced, &trial, replies)
    }

    /// Appends the rule sets for one source, and returns the offset of the enforced one.
    fn pair(
        &mut self,
        enforced: &IntervalMap,
        audited: &IntervalMap,
        replies: u32,
    ) -> Result<u32, TableFull> {
        let audited = self.append(audited, 0, 0)?;
        self.append(enforced, audited, replies)
    }

    /// Appends a rule set and returns its offset, or zero if it would say nothing.
    fn append(&mut self, outcomes: &IntervalMap, audited: u32, replies: u32) -> Result<u32, TableFull> {
        let mut set = table::RuleSet { audited, replies, ..Default::default() };
        for (class, ranges) in set.services.iter_mut().enumerate() {
            *ranges = match self.services.entry(outcomes.crop(Service::keys_of(class))) {
                Entry::Occupied(stored) => *stored.get(),
                Entry::Vacant(new) => {
                    let ranges = new.key().append_u32(&mut self.bytes)?;
                    *new.insert(ranges)
                }
            };
        }
        if audited == 0 && set.services.iter().all(|ranges| ranges.directory == 0) {
            return Ok(0);
        }
        let offset = self.bytes.len() as u32;
        self.bytes.extend(set.as_bytes());
        self.check_room().map(|()| offset)
    }

    fn check_room(&self) -> Result<(), TableFull> {
        if self.bytes.len() > table::SIZE { Err(TableFull::Rules) } else { Ok(()) }
    }

    /// The outcome for every service, of rules in ascending order. Setting the first last lets it win.
    fn outcomes(&self, rules: &[&Rule]) -> IntervalMap {
        let mut map = defects(rules.iter().copied());
        for rule in rules.iter().rev() {
            let number = self.numbers[rule];
            let allows = rule.action == Action::Allow;
            let outcome = match rule.action {
                Action::Allow => Outcome::allow(number),
                Action::Deny if rule.allow_replies => Outcome::deny_all_but_replies(number),
                Action::Deny => Outcome::deny(number),
            };
            let outcome = outcome.0.get();
            if let Some((transport, ports)) = named(rule.matcher) {
                map.set(services(transport, ports), outcome);
                // A later fragment has no ports, so it passes if its first one might have. That one is
                // judged in full, and without it nothing is delivered.
                if allows {
                    map.set(later_fragments(transport), 0);
                    map.set(later_fragments(Transport::Hidden), 0);
                }
                continue;
            }
            for transport in Transport::ALL {
                if transport != Transport::Other || self.filter_other_protocols {
                    map.set(services(transport, 0..=u16::MAX), outcome);
                    // The first fragment might have been a reply.
                    if !rule.allow_replies {
                        map.set(later_fragments(transport), outcome);
                    }
                }
            }
        }
        map
    }
}

/// Refuses defective packets if any of the rules denies: the defect might be hiding a match.
fn defects<'a>(mut rules: impl Iterator<Item = &'a Rule>) -> IntervalMap {
    let mut map = IntervalMap::new();
    if rules.any(|rule| rule.action == Action::Deny) {
        for defect in Defect::ALL {
            let key = Service::defective(defect).key();
            map.set(key..=key, Outcome::refuse(defect).0.get());
        }
    }
    map
}

/// The protocol and ports that a rule names. ICMP's type and code take the place of a port.
fn named(matcher: Match) -> Option<(Transport, RangeInclusive<u16>)> {
    let icmp = |kind, code| u16::from_be_bytes([kind, code])..=u16::from_be_bytes([kind, code]);
    Some(match matcher {
        Match::Any => return None,
        Match::Ports(transport, ports) => (kernel_transport(transport), ports.first..=ports.last),
        Match::Icmp { kind, code } => (Transport::Icmp, icmp(kind, code)),
        Match::Icmpv6 { kind, code } => (Transport::Icmp6, icmp(kind, code)),
    })
}

pub(super) fn kernel_transport(transport: model::Transport) -> Transport {
    match transport {
        model::Transport::Tcp => Transport::Tcp,
        model::Transport::Udp => Transport::Udp,
        model::Transport::Sctp => Transport::Sctp,
    }
}

fn services(transport: Transport, ports: RangeInclusive<u16>) -> RangeInclusive<u32> {
    Service::new(transport, *ports.start()).key()..=Service::new(transport, *ports.end()).key()
}

fn later_fragments(transport: Transport) -> RangeInclusive<u32> {
    let key = Service::later_fragment(transport).key();
    key..=key
}

#[cfg(test)]
mod tests {
    use std::net::Ipv6Addr;

    use super::*;
    use crate::firewall::model::{MAX_CIDRS, PortRange, SourceGroup};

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
        assert!(Compiled::new(&hosts(MAX_CIDRS, 5, 1000), false).is_ok());
        assert_eq!(check_fit(&hosts(MAX_CIDRS, 80, 1000)), Err(TableFull::Rules));
    }
}

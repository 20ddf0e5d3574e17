//! Writes the merged rules of one interface as ordered rules.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use ipnet::IpNet;

use crate::firewall::{
    api::{
        AddressSet, AddressSetSpec,
        ordered::{IcmpSpec, IpSpec, PeerSpec, PortSpec, ProtocolSpec, RangeSpec, RuleSpec, TransportSpec},
    },
    model::{Action, Addresses, Family, Match, PortRange, Rule, RuleAction, SourceGroup, Transport},
};

/// Longer lists become sets.
const MAX_INLINE_NETWORKS: usize = 8;
/// This many of the longest rules fit the limit on a policy's size.
const MAX_RULES: usize = 400;

/// The rules of one policy to be.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Part {
    /// The IngressNodeFirewall that its first rule is from.
    pub origin: Option<Arc<str>>,
    /// Absent while it has no Deny.
    pub allow_replies: Option<bool>,
    pub rules: Vec<RuleSpec>,
}

impl Part {
    fn takes(&self, allow_replies: Option<bool>) -> bool {
        self.rules.len() < MAX_RULES
            && self.allow_replies.zip(allow_replies).is_none_or(|(ours, its)| ours == its)
    }
}

/// Policies that are tried one after the other. There are several if only some Deny rules let replies pass.
pub type Draft = Vec<Part>;

/// A group, and the sources to write its rules for.
pub struct Sources<'a> {
    pub group: &'a SourceGroup,
    pub addresses: Addresses,
}

impl Sources<'_> {
    /// Whether every packet of theirs that the group can judge meets one of its rules.
    pub fn has_catch_all(&self) -> bool {
        self.group.rules.enforced.iter().any(|rule| rule.matcher == Match::Any && !rule.allow_replies)
    }
}

/// What becomes of a packet that no rule of its group matches.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Unmatched {
    GoesOn,
    /// A Pass keeps it from the rules of broader CIDRs in later policies.
    LeavesTier,
}

/// The sets that drafts refer to, by the digest of their addresses.
#[derive(Default)]
pub struct Sets(BTreeMap<String, (AddressSet, Arc<Addresses>)>);

impl Sets {
    pub fn get(&self, name: &str) -> Option<&(AddressSet, Arc<Addresses>)> {
        self.0.values().find(|(set, _)| set.metadata.name.as_deref() == Some(name))
    }

    fn peer(&mut self, stem: &str, networks: Addresses, except: &Addresses) -> Option<Vec<PeerSpec>> {
        let texts = |addresses: &Addresses| Vec::from_iter(addresses.networks().map(|it| it.to_string()));
        let spec = AddressSetSpec { networks: texts(&networks), except: texts(except) };
        let addresses = networks.without(except);
        if addresses == Addresses::everything() {
            return None;
        }
        if spec.except.is_empty() && spec.networks.len() <= MAX_INLINE_NETWORKS {
            return Some(vec![PeerSpec { networks: Some(spec.networks), ..PeerSpec::default() }]);
        }
        let digest = addresses.digest().to_owned();
        let name = format!("{}-{}", shortened(stem), &digest[..8]);
        let (set, _) =
            self.0.entry(digest).or_insert_with(|| (AddressSet::new(&name, spec), addresses.into()));
        Some(vec![PeerSpec { address_set: set.metadata.name.clone(), ..PeerSpec::default() }])
    }
}

/// The start of an object's name, with room for a suffix in the name of a rule.
pub fn shortened(name: &str) -> &str {
    name[..name.floor_char_boundary(40)].trim_end_matches(['-', '.'])
}

/// `stem`, or that with the first number that makes it new.
pub fn unused_name(stem: &str, used: &mut HashSet<String>) -> String {
    let numbered = (2..).map(|number| format!("{stem}-{number}"));
    let mut names = [stem.to_owned()].into_iter().chain(numbered);
    names.find(|name| used.insert(name.clone())).unwrap_or_default()
}

pub fn write(
    sources: &[Sources<'_>],
    unmatched: Unmatched,
    filter_other_protocols: bool,
    sets: &mut Sets,
) -> Draft {
    let mut sources = Vec::from_iter(sources);
    sources.sort_by_key(|it| Reverse(it.group.cidrs.iter().map(IpNet::prefix_len).min()));
    let (mut draft, mut names) = (Draft::new(), HashSet::new());
    // The sources whose every packet has met a rule by now, and the last part with such a rule.
    let (mut decided, mut first_part) = (Vec::new(), 0);
    for these @ Sources { group, addresses } in sources {
        let rules = &group.rules.enforced;
        let needs_pass = !these.has_catch_all() && unmatched == Unmatched::LeavesTier;
        if rules.is_empty() && !needs_pass {
            continue;
        }
        let stem = rules.iter().find_map(|rule| rule.policy.as_deref()).unwrap_or("exempt");
        let (networks, except) = describe(group, addresses, &decided);
        let from = sets.peer(stem, networks, &except);

        let mut place = first_part;
        let mut add = |name: &str, origin: Option<&Arc<str>>, action, protocols, allow_replies| {
            place += draft.iter().skip(place).take_while(|part| !part.takes(allow_replies)).count();
            draft.resize_with(draft.len().max(place + 1), Part::default);
            let (name, from, part) = (Some(unused_name(name, &mut names)), from.clone(), &mut draft[place]);
            part.origin = part.origin.take().or(origin.cloned());
            part.allow_replies = part.allow_replies.or(allow_replies);
            part.rules.push(RuleSpec {
                name,
                action,
                from,
                to: None,
                protocols,
                rate_limit: None,
                expires_at: None,
            });
        };
        for rule in rules {
            let name = format!("{}-{}", shortened(rule.policy.as_deref().unwrap_or(stem)), rule.order);
            for protocols in protocols(rule, filter_other_protocols) {
                match rule.action {
                    Action::Allow => add(&name, rule.policy.as_ref(), RuleAction::Accept, protocols, None),
                    Action::Deny => add(
                        &name,
                        rule.policy.as_ref(),
                        RuleAction::Deny,
                        protocols,
                        Some(rule.allow_replies),
                    ),
                }
            }
        }
        if needs_pass {
            add(&format!("{}-rest", shortened(stem)), None, RuleAction::Pass, None, None);
        }
        if needs_pass || these.has_catch_all() {
            decided.push(addresses);
            first_part = place;
        }
    }
    draft
}

/// Some of a group's addresses as networks and exceptions, in the shorter of two ways. `decided` ones may be included,
/// so a block list is not repeated as the exceptions of a broader CIDR.
fn describe(group: &SourceGroup, addresses: &Addresses, decided: &[&Addresses]) -> (Addresses, Addresses) {
    let listed = Addresses::from_iter(group.cidrs.iter().copied());
    if listed == *addresses {
        return (listed, Addresses::default());
    }
    // A lone /0 covers the other family too.
    let is_beyond =
        |family: &Family| listed.ranges(*family).is_empty() && !addresses.ranges(*family).is_empty();
    let beyond = Family::BOTH.into_iter().filter(is_beyond).map(|family| (family, 0, family.last()));
    let networks = Addresses::union([&listed, &Addresses::from_ranges(beyond), addresses]);
    let except = networks.clone().without(&Addresses::union(decided.iter().copied().chain([addresses])));
    if networks.networks().count() + except.networks().count() <= addresses.networks().count() {
        (networks, except)
    } else {
        (addresses.clone(), Addresses::default())
    }
}

/// The `protocols` of each ordered rule that it takes to match the same packets.
fn protocols(rule: &Rule, filter_other_protocols: bool) -> Vec<Option<Vec<ProtocolSpec>>> {
    let none = ProtocolSpec::default();
    let icmp = |kind, code| Some(IcmpSpec { kind: Some(kind), code: Some(code) });
    let one = match rule.matcher {
        Match::Ports(transport, ports) => with_ports(transport, Some(ports)),
        Match::Icmp { kind, code } => ProtocolSpec { icmp: icmp(kind, code), ..none },
        Match::Icmpv6 { kind, code } => ProtocolSpec { icmpv6: icmp(kind, code), ..none },
        Match::Any => {
            let by_number =
                |family: Family| ProtocolSpec { ip: Some(IpSpec { number: family.icmp() }), ..none.clone() };
            let transports = Transport::ALL.into_iter().map(|transport| with_ports(transport, None));
            let usual = Some(transports.chain(Family::BOTH.map(by_number)).collect());
            return match (filter_other_protocols, rule.action) {
                (false, _) => vec![usual],
                (true, Action::Allow) => vec![None],
                // A Deny that names no protocol would spare DHCP, neighbour discovery and ICMP errors.
                (true, Action::Deny) => vec![usual, None],
            };
        }
    };
    vec![Some(vec![one])]
}

fn with_ports(transport: Transport, ports: Option<PortRange>) -> ProtocolSpec {
    let port = |PortRange { first, last }| PortSpec {
        number: (first == last).then_some(first),
        range: (first != last).then_some(RangeSpec { start: first, end: last }),
    };
    let (spec, none) = (Some(TransportSpec { destination_port: ports.map(port) }), ProtocolSpec::default());
    match transport {
        Transport::Tcp => ProtocolSpec { tcp: spec, ..none },
        Transport::Udp => ProtocolSpec { udp: spec, ..none },
        Transport::Sctp => ProtocolSpec { sctp: spec, ..none },
    }
}

//! The rules of all three tiers, for one direction of one interface, as one list.

use std::sync::Arc;

use kubecast_ebpf::packet::Transport;

use super::{
    merged::longest_prefixes,
    services::{self, Keys},
};
use crate::firewall::model::{
    Action, Addresses, AnyRule, BoundPolicy, Direction, Family, InterfaceRules, Mode, OrderedRule, Peer,
    RateLimit, Rule, RuleAction, Tier, Tiers,
};

pub type Lists = Vec<Arc<Addresses>>;

pub struct Step {
    pub rule: AnyRule,
    pub action: RuleAction,
    pub is_admin: bool,
    pub standing: Standing,
    /// Absent for any address.
    pub remote: Option<Lists>,
    pub local: Option<Lists>,
    /// The services that it decides.
    pub keys: Vec<Keys>,
    /// Those that it decides for a reply.
    pub reply_keys: Vec<Keys>,
    pub limit: Option<RateLimit>,
}

/// What enforcing the audited policies would do to a step.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Standing {
    Stays,
    WouldGo,
    WouldCome,
}

pub struct Steps {
    /// In the order in which they are tried.
    pub list: Vec<Step>,
    pub direction: Direction,
    /// An audited policy, to count for when no rule would match a packet any more.
    pub auditor: Arc<str>,
}

impl Steps {
    pub fn new(tiers: &Tiers, interface: &str, direction: Direction, filter_other_protocols: bool) -> Self {
        let replacing =
            |name: &str| tiers.ordered().iter().find(|it| it.policy.replaces.as_deref() == Some(name));
        let of_tier = |tier: Tier| {
            tiers.ordered_on(interface).filter(move |it| it.policy.tier == tier).flat_map(move |bound| {
                let standing = match (bound.policy.mode, replacing(bound.name())) {
                    (Mode::Audit, _) => Standing::WouldCome,
                    (Mode::Enforce, Some(_)) => Standing::WouldGo,
                    (Mode::Enforce, None) => Standing::Stays,
                };
                bound.rules(direction).map(move |rule| ordered(bound, rule, standing))
            })
        };
        let rules = tiers.merged_on(interface).filter(|_| direction.is_ingress());
        let middle = rules.map(|rules| merged(rules, filter_other_protocols)).unwrap_or_default();
        let list: Vec<_> = of_tier(Tier::Admin).chain(middle).chain(of_tier(Tier::Baseline)).collect();

        let successor = tiers.ordered_on(interface).find_map(|it| replacing(it.name())).map(|it| it.name());
        let audited = || list.iter().find(|step| step.standing == Standing::WouldCome)?.rule.policy();
        Self { auditor: successor.or_else(audited).cloned().unwrap_or_default(), list, direction }
    }
}

fn ordered(bound: &BoundPolicy, rule: &OrderedRule, standing: Standing) -> Step {
    let (action, direction) = (rule.named.action, rule.direction());
    let mut keys = match &rule.protocols {
        Some(listed) => listed.iter().copied().flat_map(services::of_protocol).collect(),
        None => vec![services::up_to(Transport::Other)],
    };
    if action != RuleAction::Deny || rule.protocols.is_some() {
        keys.extend(services::upkeep_among(&keys, direction));
    }
    let (spared, unspared): (Vec<_>, Vec<_>) =
        services::errors().partition(|(family, kind)| rule.spares_error(*family, *kind));
    let as_keys = |errors: Vec<(Family, u8)>| {
        errors.into_iter().map(|(family, kind)| services::icmp_type(family, kind))
    };
    let reply_keys = if rule.named.allow_replies {
        as_keys(unspared).flat_map(|error| keys.iter().map(move |keys| intersection(keys, &error))).collect()
    } else {
        as_keys(spared)
            .fold(keys.clone(), |keys, error| keys.iter().flat_map(|keys| difference(keys, &error)).collect())
    };
    let lists =
        |peers: &Option<Vec<Peer>>| peers.as_ref().map(|peers| bound.addresses(peers).cloned().collect());
    Step {
        rule: AnyRule::Named(rule.named.clone()),
        action,
        is_admin: bound.policy.tier == Tier::Admin,
        standing,
        remote: lists(&rule.remote),
        local: lists(&rule.local),
        reply_keys: Vec::into_iter(reply_keys).filter(|keys| !keys.is_empty()).collect(),
        keys,
        limit: rule.limit,
    }
}

fn intersection(one: &Keys, other: &Keys) -> Keys {
    *one.start().max(other.start())..=*one.end().min(other.end())
}

/// `hole` does not start at zero.
fn difference(keys: &Keys, hole: &Keys) -> impl Iterator<Item = Keys> + use<> {
    let sides = [0..=hole.start() - 1, hole.end() + 1..=u32::MAX];
    sides.map(|side| intersection(keys, &side)).into_iter().filter(|keys| !keys.is_empty())
}

/// For each group, the addresses whose longest CIDR it has. No two groups meet.
pub fn group_addresses(rules: &InterfaceRules) -> impl Iterator<Item = Addresses> {
    let numbers = Vec::from_iter(1..=rules.groups().len() as u32);
    let mut ranges = vec![Vec::new(); numbers.len() + 1];
    for (family, steps) in Family::BOTH.into_iter().zip(longest_prefixes(rules, &numbers)) {
        let ends = steps.iter().skip(1).map(|(start, _)| start - 1).chain([family.last()]);
        steps
            .iter()
            .zip(ends)
            .for_each(|(&(start, number), end)| ranges[number as usize].push((family, start, end)));
    }
    ranges.into_iter().skip(1).map(Addresses::from_ranges)
}

fn merged(rules: &InterfaceRules, filter_other_protocols: bool) -> Vec<Step> {
    let any =
        services::up_to(if filter_other_protocols { Transport::Other } else { Transport::MisplacedIcmp });
    let mut steps = Vec::new();
    for (group, addresses) in rules.groups().iter().zip(group_addresses(rules).map(Arc::new)) {
        let mut listed: Vec<&Rule> = group.rules.enforced.iter().chain(&group.rules.audit).collect();
        listed.sort_by_key(|rule| rule.order);
        steps.extend(listed.into_iter().map(|rule| {
            let named =
                services::named(rule.matcher).map(|(transport, ports)| services::keys(transport, ports));
            let mut keys = vec![named.unwrap_or(any.clone())];
            keys.extend(services::upkeep_among(&keys, Direction::Ingress));
            Step {
                rule: AnyRule::Merged(rule.clone()),
                action: if rule.action == Action::Deny { RuleAction::Deny } else { RuleAction::Accept },
                is_admin: false,
                standing: match (rule.audit, group.rules.inherited) {
                    (true, _) => Standing::WouldCome,
                    (false, true) => Standing::WouldGo,
                    (false, false) => Standing::Stays,
                },
                remote: Some(vec![addresses.clone()]),
                local: None,
                reply_keys: if rule.allow_replies { Vec::new() } else { keys.clone() },
                keys,
                limit: None,
            }
        }));
    }
    steps
}

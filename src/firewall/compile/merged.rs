//! Compiles an interface that has only IngressNodeFirewalls, whose longest CIDR decides.

use std::{
    collections::{self, HashMap},
    num::NonZeroU32,
};

use kubecast_ebpf::{
    IntoBytes,
    packet::{Defect, Service, Transport},
    ranges::Ranges,
    table::{self, Cause, Entry, Outcome},
};

use super::{
    encode::{TableFull, Writer},
    intervals::IntervalMap,
    numbers::Numbering,
    services::{self, Keys},
};
use crate::firewall::model::{Action, AnyRule, Family, InterfaceRules, Rule, RuleSet};

/// For each family, where the longest CIDR changes, and the value of its group from there on.
pub fn longest_prefixes(rules: &InterfaceRules, values: &[u32]) -> [Vec<(u128, u32)>; 2] {
    let groups = rules.groups().iter().zip(values);
    let mut sources: Vec<_> =
        groups.flat_map(|(group, value)| group.cidrs.iter().map(|cidr| (*cidr, *value))).collect();
    // Setting the narrowest last leaves each address with its longest prefix alone.
    sources.sort_by_key(|(cidr, _)| cidr.prefix_len());
    let mut maps = [IntervalMap::new(), IntervalMap::new()];
    if let Some(&(_, everywhere)) = sources.first().filter(|(cidr, _)| cidr.prefix_len() == 0) {
        // As upstream has it, a lone /0 covers both families. A second one takes over its own.
        Family::BOTH.iter().for_each(|family| maps[*family as usize].set(0..=family.last(), everywhere));
    }
    for (cidr, value) in sources {
        let ((family, first), (_, last)) = (Family::split(cidr.network()), Family::split(cidr.broadcast()));
        maps[family as usize].set(first..=last, value);
    }
    maps.map(|map| map.steps())
}

pub struct Compiler<'a> {
    writer: &'a mut Writer,
    numbers: &'a mut Numbering,
    /// The maps of services written so far.
    services: HashMap<IntervalMap, Ranges<u32>>,
    filter_other_protocols: bool,
}

impl<'a> Compiler<'a> {
    pub fn new(writer: &'a mut Writer, numbers: &'a mut Numbering, filter_other_protocols: bool) -> Self {
        Self { writer, numbers, services: HashMap::new(), filter_other_protocols }
    }

    pub fn entry(&mut self, rules: &InterfaceRules) -> Result<Entry, TableFull> {
        let sets =
            rules.groups().iter().map(|group| self.rule_set(&group.rules)).collect::<Result<Vec<_>, _>>()?;
        let [ipv4, ipv6] = longest_prefixes(rules, &sets);

        // A frame that hides its source could come from any of them.
        let sets = || rules.groups().iter().map(|group| &group.rules);
        let enforced = defects(sets().flat_map(|set| &set.enforced));
        let audited = defects(sets().flat_map(|set| &set.audit));
        let unknown = self.pair(&enforced, &audited, 0)?;
        Ok(Entry { remote: self.writer.addresses([&ipv4, &ipv6])?, column: 0, unknown })
    }

    fn number(&mut self, rule: &Rule) -> u32 {
        self.numbers.of(&AnyRule::Merged(rule.clone()))
    }

    fn rule_set(&mut self, set: &RuleSet) -> Result<u32, TableFull> {
        let replies = if set.allows_replies() { self.rule_set(&set.for_replies())? } else { 0 };
        let enforced = self.outcomes(&set.enforced.iter().collect::<Vec<_>>());
        let denials: Vec<_> = set.audit.iter().filter(|rule| rule.action == Action::Deny).collect();
        if denials.is_empty() {
            return self.append(&enforced, 0, replies);
        }
        let mut audited: Vec<_> = denials.into_iter().map(|rule| self.number(rule)).collect();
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
                collections::hash_map::Entry::Occupied(stored) => *stored.get(),
                collections::hash_map::Entry::Vacant(new) => {
                    let ranges = self.writer.map(&new.key().narrow_steps())?;
                    *new.insert(ranges)
                }
            };
        }
        if audited == 0 && set.services.iter().all(|ranges| ranges.directory == 0) {
            return Ok(0);
        }
        self.writer.intern(set.as_bytes())
    }

    /// The outcome for every service, of rules in ascending order. Setting the first last lets it win.
    fn outcomes(&mut self, rules: &[&Rule]) -> IntervalMap {
        let mut map = defects(rules.iter().copied());
        for rule in rules.iter().rev() {
            let number = self.number(rule);
            let allows = rule.action == Action::Allow;
            let outcome = match rule.action {
                Action::Allow => Outcome::allow(number),
                Action::Deny if rule.allow_replies => Outcome::deny_all_but_replies(number),
                Action::Deny => Outcome::deny(number),
            };
            let outcome = outcome.0.get();
            if let Some((transport, ports)) = services::named(rule.matcher) {
                map.set(services::keys(transport, ports), outcome);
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
                    map.set(services::keys(transport, 0..=u16::MAX), outcome);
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
            map.set(services::one(Service::defective(defect)), Outcome::refuse(defect).0.get());
        }
    }
    map
}

fn later_fragments(transport: Transport) -> Keys {
    services::one(Service::later_fragment(transport))
}

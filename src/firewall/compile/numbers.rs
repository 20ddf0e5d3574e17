//! Gives each rule the number by which the kernel counts and reports it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kubecast_ebpf::report::RULE_COUNTERS;
use serde::{Deserialize, Serialize};

use crate::firewall::model::{NodeRules, Rule};

const COUNTED: u32 = RULE_COUNTERS as u32;

/// The rules of one table, by number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RuleNumbers(BTreeMap<u32, Rule>);

impl RuleNumbers {
    /// Numbers the next generation of rules. A rule that stays keeps its number, and so its counter.
    pub fn succeeded_by(&self, rules: &NodeRules) -> Self {
        let groups = rules.interfaces.values().flat_map(|interface| interface.groups());
        let mut new: BTreeSet<_> =
            groups.flat_map(|group| group.rules.enforced.iter().chain(&group.rules.audit)).collect();
        let (kept, vacated): (Vec<_>, Vec<_>) = self.counted().partition(|(_, rule)| new.remove(rule));

        // The old table counts into its slots until the swap, so those are taken last.
        let unused = (0..COUNTED).filter(|number| !self.0.contains_key(number));
        let free = unused.chain(vacated.into_iter().map(|(number, _)| number)).chain(COUNTED..);
        Self(kept.into_iter().chain(free.zip(new)).map(|(number, rule)| (number, rule.clone())).collect())
    }

    pub fn get(&self, number: u32) -> Option<&Rule> {
        self.0.get(&number)
    }

    /// The rules that have a counter.
    pub fn counted(&self) -> impl Iterator<Item = (u32, &Rule)> {
        self.0.range(..COUNTED).map(|(number, rule)| (*number, rule))
    }

    pub fn by_rule(&self) -> HashMap<&Rule, u32> {
        self.0.iter().map(|(number, rule)| (rule, *number)).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::model::{Action, InterfaceRules, Match, RuleSet, SourceGroup};

    fn rules(orders: impl IntoIterator<Item = u32>) -> NodeRules {
        let rule = |order| Rule {
            order,
            matcher: Match::Any,
            action: Action::Deny,
            policy: None,
            audit: false,
            allow_replies: false,
        };
        let rules = RuleSet { enforced: orders.into_iter().map(rule).collect(), ..RuleSet::default() };
        let group = SourceGroup { cidrs: vec!["10.0.0.0/8".parse().unwrap()], rules };
        NodeRules { interfaces: [("eth0".into(), InterfaceRules::new([group]))].into() }
    }

    fn orders(numbers: &RuleNumbers) -> Vec<(u32, u32)> {
        numbers.counted().map(|(number, rule)| (number, rule.order)).collect()
    }

    #[test]
    fn rules_keep_their_numbers_and_a_vacated_one_rests_for_a_generation() {
        let first = RuleNumbers::default().succeeded_by(&rules([10, 20]));
        let second = first.succeeded_by(&rules([5, 20]));
        assert_eq!(orders(&second), [(1, 20), (2, 5)]);
        assert_eq!(orders(&second.succeeded_by(&rules([1, 5, 20]))), [(0, 1), (1, 20), (2, 5)]);
    }

    #[test]
    fn a_rule_goes_without_a_counter_only_while_there_is_none_left() {
        let crowded = RuleNumbers::default().succeeded_by(&rules(0..=COUNTED));
        assert_eq!(crowded.get(COUNTED).unwrap().order, COUNTED);
        let relieved = crowded.succeeded_by(&rules(1..=COUNTED));
        assert_eq!(orders(&relieved)[0], (0, COUNTED));
    }
}

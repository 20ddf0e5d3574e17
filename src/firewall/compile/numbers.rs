//! Gives each rule the number by which the kernel counts and reports it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use kubecast_ebpf::report::RULE_COUNTERS;
use serde::{Deserialize, Serialize};

use crate::firewall::model::{AnyRule, Mode, RuleAction, Tiers};

const COUNTED: u32 = RULE_COUNTERS as u32;

/// The rules of one table, by number.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(transparent)]
pub struct RuleNumbers(BTreeMap<u32, AnyRule>);

/// The numbers of a table that is being compiled. A rule that stays keeps its number, and so its counter.
pub struct Numbering {
    rules: BTreeMap<u32, AnyRule>,
    /// These two go by a rule's identity.
    given: HashMap<AnyRule, u32>,
    earlier: HashMap<AnyRule, u32>,
    /// Numbers to try for a new rule.
    free: Box<dyn Iterator<Item = u32>>,
}

impl RuleNumbers {
    pub(super) fn succeeded_by(&self, tiers: &Tiers) -> Numbering {
        let earlier: HashMap<_, _> = self.counted().map(|(number, rule)| (rule.identity(), number)).collect();
        // The old table counts into its slots until the swap, so those are taken last.
        let used: BTreeSet<_> = earlier.values().copied().collect();
        let vacated = used.clone();
        let free = Box::new(
            (0..COUNTED).filter(move |number| !used.contains(number)).chain(vacated).chain(COUNTED..),
        );

        let merged = BTreeSet::from_iter(tiers.merged.all()).into_iter().cloned().map(AnyRule::Merged);
        let named = tiers.ordered().iter().flat_map(|bound| {
            bound.all_rules().filter(|rule| rule.named.action != RuleAction::Pass).flat_map(|rule| {
                let excess =
                    rule.limit.filter(|_| bound.policy.mode == Mode::Enforce).map(|_| rule.named.excess());
                [rule.named.clone()].into_iter().chain(excess).map(AnyRule::Named)
            })
        });
        let (kept, new): (Vec<_>, Vec<_>) =
            merged.chain(named).partition(|rule| earlier.contains_key(&rule.identity()));
        let mut numbering = Numbering { rules: BTreeMap::new(), given: HashMap::new(), earlier, free };
        for rule in kept.iter().chain(&new) {
            numbering.of(rule);
        }
        numbering
    }

    pub fn get(&self, number: u32) -> Option<&AnyRule> {
        self.0.get(&number)
    }

    /// The rules that have a counter.
    pub fn counted(&self) -> impl Iterator<Item = (u32, &AnyRule)> {
        self.0.range(..COUNTED).map(|(number, rule)| (*number, rule))
    }

    /// The counters that stood for other rules, or for none, under `earlier`.
    pub fn new_since(&self, earlier: &Self) -> impl Iterator<Item = u32> {
        let is_new = |(number, rule): &(u32, &AnyRule)| {
            earlier.get(*number).is_none_or(|old| old.identity() != rule.identity())
        };
        self.counted().filter(is_new).map(|(number, _)| number)
    }
}

impl Numbering {
    /// A rule that has no number yet gets one.
    pub fn of(&mut self, rule: &AnyRule) -> u32 {
        *self.given.entry(rule.identity()).or_insert_with_key(|identity| {
            let mut candidates = self.earlier.get(identity).copied().into_iter().chain(&mut self.free);
            let number =
                candidates.find(|number| !self.rules.contains_key(number)).expect("numbers do not run out");
            self.rules.insert(number, rule.clone());
            number
        })
    }
}

impl From<Numbering> for RuleNumbers {
    fn from(numbering: Numbering) -> Self {
        Self(numbering.rules)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::model::{Action, InterfaceRules, Match, NodeRules, Rule, RuleSet, SourceGroup};

    fn after(earlier: &RuleNumbers, orders: impl IntoIterator<Item = u32>) -> RuleNumbers {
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
        earlier
            .succeeded_by(
                &NodeRules { interfaces: [("eth0".into(), InterfaceRules::new([group]))].into() }.into(),
            )
            .into()
    }

    fn orders(numbers: &RuleNumbers) -> Vec<(u32, u32)> {
        numbers.counted().map(|(number, rule)| (number, rule.order())).collect()
    }

    #[test]
    fn rules_keep_their_numbers_and_a_vacated_one_rests_for_a_generation() {
        let first = after(&RuleNumbers::default(), [10, 20]);
        let second = after(&first, [5, 20]);
        assert_eq!(orders(&second), [(1, 20), (2, 5)]);
        assert_eq!(orders(&after(&second, [1, 5, 20])), [(0, 1), (1, 20), (2, 5)]);
    }

    #[test]
    fn a_rule_goes_without_a_counter_only_while_there_is_none_left() {
        let crowded = after(&RuleNumbers::default(), 0..=COUNTED);
        assert_eq!(crowded.get(COUNTED).unwrap().order(), COUNTED);
        let relieved = after(&crowded, 1..=COUNTED);
        assert_eq!(orders(&relieved)[0], (0, COUNTED));
    }
}

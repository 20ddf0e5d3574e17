//! Takes single policies' changes out of merged rules, which know the policy of each rule and nothing else about it.

use std::{collections::BTreeSet, net::IpAddr, sync::Arc};

use ipnet::IpNet;

use super::{
    Budget, InterfaceRules, LimitError, NodeRules, Rule, RuleSet, SourceGroup, enclosing, merge::inherit,
    partition,
};

impl NodeRules {
    /// The names of the policies that have rules here.
    pub fn policies(&self) -> BTreeSet<Arc<str>> {
        self.all().filter_map(|rule| rule.policy.clone()).collect()
    }

    /// The rules of one policy alone.
    pub fn of_policy(&self, policy: &str) -> Self {
        self.filter_map_groups(|_, group| {
            let rules = group.rules.own().filter(|rule| rule.policy.as_deref() == Some(policy));
            let (audit, enforced) = rules.cloned().partition(|rule| rule.audit);
            let rules = RuleSet { enforced, audit, inherited: false };
            (rules != RuleSet::default()).then(|| SourceGroup { cidrs: group.cidrs.clone(), rules })
        })
    }

    /// Only what could apply to one source on one interface.
    pub fn for_source(&self, interface: &str, source: IpAddr) -> Self {
        self.filter_map_groups(|name, group| {
            let listed = enclosing(source.into()).filter(|cidr| group.cidrs.binary_search(cidr).is_ok());
            let cidrs: Vec<IpNet> = listed.filter(|_| name == interface).collect();
            (!cidrs.is_empty()).then(|| SourceGroup { cidrs, rules: group.rules.clone() })
        })
    }

    /// These rules, with those of `policies` as they are in `earlier`.
    ///
    /// A CIDR with no rules belongs to no known policy, so it stays as it is here.
    pub fn reverting(&self, policies: &BTreeSet<Arc<str>>, earlier: &Self) -> Result<Self, LimitError> {
        let (none, mut budget) = (InterfaceRules::default(), Budget::default());
        let mut reverted = Self::default();
        for name in self.interfaces.keys().chain(earlier.interfaces.keys()).collect::<BTreeSet<_>>() {
            let [now, then] = [self, earlier].map(|rules| rules.interfaces.get(name).unwrap_or(&none));
            let rules = revert(now, then, policies, &mut budget)?;
            if rules != none || self.interfaces.get(name) == Some(&none) {
                reverted.interfaces.insert(name.clone(), rules);
            }
        }
        Ok(reverted)
    }

    /// Interfaces that are left with no group are left out.
    fn filter_map_groups(&self, map: impl Fn(&str, &SourceGroup) -> Option<SourceGroup>) -> Self {
        let interfaces = self.interfaces.iter().map(|(name, rules)| {
            (name.clone(), InterfaceRules::new(rules.groups().iter().filter_map(|group| map(name, group))))
        });
        Self { interfaces: interfaces.filter(|(_, rules)| !rules.groups().is_empty()).collect() }
    }
}

impl RuleSet {
    /// The rules that policies gave these very CIDRs.
    fn own(&self) -> impl Iterator<Item = &Rule> {
        self.enforced.iter().filter(|_| !self.inherited).chain(&self.audit)
    }

    /// Whether an enforced policy names the CIDRs only to exempt them from broader ones.
    fn is_exemption(&self) -> bool {
        !self.inherited && self.enforced.is_empty()
    }
}

fn revert(
    now: &InterfaceRules,
    then: &InterfaceRules,
    policies: &BTreeSet<Arc<str>>,
    budget: &mut Budget,
) -> Result<InterfaceRules, LimitError> {
    let is_reverted = |rule: &&Rule| rule.policy.as_ref().is_some_and(|name| policies.contains(name));
    let groups: Vec<_> = now.groups().iter().chain(then.groups()).collect();
    let (mut enforced, mut audit_only) = (Vec::new(), Vec::new());
    for (indexes, cidrs) in partition(groups.iter().map(|group| group.cidrs.as_slice())) {
        let (new, old) = indexes.split_at(indexes.partition_point(|index| *index < now.groups().len()));
        let [new, old] = [new, old].map(|indexes| indexes.first().map(|index| &groups[*index].rules));
        // A rule that two policies have is credited to one. If that one is reverted, the other still has it.
        let taken: Vec<_> = new.into_iter().flat_map(RuleSet::own).filter(is_reverted).collect();
        let is_taken = |old: &Rule| {
            taken.iter().any(|new| (new.order, new.audit) == (old.order, old.audit) && new.agrees_with(old))
        };
        let restored =
            old.into_iter().flat_map(RuleSet::own).filter(|rule| is_reverted(rule) || is_taken(rule));
        let others = new.into_iter().flat_map(RuleSet::own).filter(|rule| !is_reverted(rule));
        let mut rules: Vec<_> = restored.chain(others).cloned().collect();
        rules.sort_by_key(|rule| rule.order);
        budget.spend(rules.len())?;
        let (audit, own): (Vec<_>, Vec<_>) = rules.into_iter().partition(|rule| rule.audit);

        let is_exempt = new.is_some_and(|new| {
            new.is_exemption() || (!new.inherited && old.is_some_and(RuleSet::is_exemption))
        });
        if is_exempt || !own.is_empty() {
            enforced.push(SourceGroup { cidrs, rules: RuleSet { enforced: own, audit, inherited: false } });
        } else if !audit.is_empty() || new.is_some_and(|new| new.own().next().is_none()) {
            audit_only.push(SourceGroup { cidrs, rules: RuleSet { enforced: own, audit, inherited: true } });
        }
    }
    let audit_only = inherit(audit_only, &enforced, budget)?;
    Ok(InterfaceRules::new(enforced.into_iter().chain(audit_only)))
}

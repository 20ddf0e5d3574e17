//! Merges valid policies into the rules of one interface.

use std::collections::{BTreeMap, HashMap};

use ipnet::IpNet;

use super::{
    InterfaceRules, LimitError, MAX_MERGE_ITEMS, Policy, Rule, RuleSet, SourceGroup, enclosing, partition,
};

/// Two rules with the same order for the same CIDR, which differ or belong to different policies.
#[derive(Clone, Copy, Debug)]
pub struct Conflict<'a> {
    pub cidr: IpNet,
    pub kept: &'a Rule,
    pub lost: &'a Rule,
}

/// Counts the CIDRs and rules that a merge has handled.
#[derive(Debug, Default)]
pub struct Budget(usize);

impl Budget {
    pub(super) fn spend(&mut self, items: usize) -> Result<(), LimitError> {
        self.0 += items;
        if self.0 > MAX_MERGE_ITEMS { Err(LimitError::Expansion) } else { Ok(()) }
    }
}

/// Merges `policies`, all of which name the interface. The result does not depend on their order.
pub fn merge_interface<'a>(
    policies: impl IntoIterator<Item = &'a Policy>,
    budget: &mut Budget,
) -> Result<(InterfaceRules, Vec<Conflict<'a>>), LimitError> {
    let mut policies: Vec<_> = policies.into_iter().collect();
    policies.sort_by_key(|policy| policy.precedence());
    let entries: Vec<_> =
        policies.iter().flat_map(|policy| policy.entries.iter().map(|entry| (policy.audit, entry))).collect();

    budget.spend(entries.iter().map(|(_, entry)| entry.cidrs.len()).sum())?;

    let mut conflicts = Vec::new();
    let (mut enforced, mut audit_only) = (Vec::new(), Vec::new());
    for (indexes, cidrs) in partition(entries.iter().map(|(_, entry)| entry.cidrs.as_slice())) {
        let mut slots = BTreeMap::new();
        for rule in indexes.iter().flat_map(|&i| &entries[i].1.rules) {
            budget.spend(1)?;
            let kept = *slots.entry(rule.order).or_insert(rule);
            if !kept.agrees_with(rule) || kept.policy != rule.policy {
                conflicts.push(Conflict { cidr: cidrs[0], kept, lost: rule });
            }
        }
        let inherited = indexes.iter().all(|&i| entries[i].0);
        let (audit, own) = slots.into_values().cloned().partition(|rule| rule.audit);
        let group = SourceGroup { cidrs, rules: RuleSet { enforced: own, audit, inherited } };
        if inherited { &mut audit_only } else { &mut enforced }.push(group);
    }
    let audit_only = inherit(audit_only, &enforced, budget)?;
    Ok((InterfaceRules::new(enforced.into_iter().chain(audit_only)), conflicts))
}

/// A CIDR hides all broader ones, so one that is only audited must repeat the rules that it hides.
pub(super) fn inherit(
    audit_only: Vec<SourceGroup>,
    enforced: &[SourceGroup],
    budget: &mut Budget,
) -> Result<Vec<SourceGroup>, LimitError> {
    if audit_only.is_empty() {
        return Ok(audit_only);
    }
    let group_of: HashMap<IpNet, usize> = enforced
        .iter()
        .enumerate()
        .flat_map(|(i, group)| group.cidrs.iter().map(move |cidr| (*cidr, i)))
        .collect();
    let mut groups = Vec::new();
    for SourceGroup { cidrs, rules } in audit_only {
        let mut by_parent = BTreeMap::<_, Vec<_>>::new();
        for cidr in cidrs {
            by_parent
                .entry(enclosing(cidr).find_map(|broader| group_of.get(&broader)))
                .or_default()
                .push(cidr);
        }
        for (parent, cidrs) in by_parent {
            let enforced = parent.map(|&i| enforced[i].rules.enforced.clone()).unwrap_or_default();
            budget.spend(enforced.len() + rules.audit.len())?;
            groups.push(SourceGroup { cidrs, rules: RuleSet { enforced, ..rules.clone() } });
        }
    }
    Ok(groups)
}

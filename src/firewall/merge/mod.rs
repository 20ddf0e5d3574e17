//! Merges the policies that select a node into that node's rules.
//!
//! A bad policy never opens a node. In a conflict only the contested slot is lost. A policy that is invalid,
//! or too large, is refused, and holds its interfaces at the rules they have.

mod fleet;
#[cfg(test)]
mod tests;

use std::{
    cell::LazyCell,
    collections::{BTreeMap, BTreeSet},
};

pub use self::fleet::{Fleet, FleetNode, Imagined, Interfaces, MAIN_INTERFACE, NodeGroup, STAND_IN_NETWORK};
use super::{
    api::NodeState,
    compile::check_fit,
    model::{Budget, Conflict, InterfaceRules, LimitError, NodeRules, Policy, Rule, merge_interface},
    wire::{
        Stored,
        provenance::{MergeError, MergeErrorKind, PolicyRecord},
    },
};

/// What a node should enforce, within the limits.
#[derive(Clone, Debug, PartialEq)]
pub struct Merged {
    pub rules: NodeRules,
    /// One for each policy, by name.
    pub records: Vec<PolicyRecord>,
    pub stored: Stored,
}

impl Merged {
    /// One line for each policy that did not go in whole.
    pub fn warnings(&self) -> impl Iterator<Item = String> {
        self.records.iter().filter_map(|record| {
            let error = record.error.as_ref().filter(|error| error.reason != MergeErrorKind::Contested)?;
            Some(format!("policy {}: {}", record.name, error.message))
        })
    }
}

/// What the node's NodeState holds now.
#[derive(Default)]
struct Current {
    rules: NodeRules,
    records: Vec<PolicyRecord>,
}

impl Current {
    fn read(state: &NodeState) -> Self {
        let (rules, _, provenance) = NodeRules::with_provenance(state);
        Self { rules, records: provenance.unwrap_or_default().policies }
    }

    /// The record of this version of `policy`, if its rules were merged in.
    fn merged(&self, policy: &Policy) -> Option<&PolicyRecord> {
        let went_in = |error: &MergeError| error.reason >= MergeErrorKind::Conflict;
        self.records
            .iter()
            .find(|record| record.is_of(policy))
            .filter(|record| record.error.as_ref().is_none_or(went_in))
    }

    /// The interfaces with rules that `policy` names, or that an earlier version of it put rules on.
    fn interfaces_of(&self, policy: &Policy) -> impl Iterator<Item = &String> {
        let has_rules = |rules: &InterfaceRules| {
            let mut all =
                rules.groups().iter().flat_map(|group| group.rules.enforced.iter().chain(&group.rules.audit));
            all.any(|rule| rule.policy.as_ref() == Some(&policy.name))
        };
        (self.rules.interfaces.iter())
            .filter(move |(name, rules)| policy.interfaces.contains(*name) || has_rules(rules))
            .map(|(name, _)| name)
    }
}

/// By policy name.
type MergeErrors<'a> = BTreeMap<&'a str, MergeError>;

/// Merges `policies` for a node whose NodeState is now `state`.
///
/// It fails only if refusing policies cannot bring the node within the limits.
pub fn merge(policies: &[&Policy], state: Option<&NodeState>) -> Result<Merged, LimitError> {
    // Only a refusal needs the current rules, and reading them costs as much as the merge.
    let current = LazyCell::new(|| state.map(Current::read).unwrap_or_default());
    let mut refused: MergeErrors = (policies.iter())
        .filter_map(|policy| Some((&*policy.name, MergeErrorKind::Invalid.because(policy.invalidity()?))))
        .collect();
    let nothing = Current::default();
    loop {
        let held = if refused.is_empty() { &nothing } else { &*current };
        let limit = match attempt(policies, &refused, held) {
            Ok(merged) => return Ok(merged),
            Err(limit) => limit,
        };
        // An audit policy must not cost an enforced one its place.
        let enforced: Vec<_> = policies.iter().copied().filter(|policy| !policy.audit).collect();
        let audit_at_fault = enforced.len() < policies.len() && attempt(&enforced, &refused, held).is_ok();
        let culprit = (policies.iter())
            .filter(|policy| policy.audit == audit_at_fault && !refused.contains_key(&*policy.name))
            .filter(|policy| contributes(policy, &limit))
            .max_by_key(|policy| (current.merged(policy).is_none(), policy.weight(), policy.precedence()));
        let Some(culprit) = culprit else { return Err(limit) };
        refused.insert(&culprit.name, MergeErrorKind::OverLimit.because(limit.to_string()));
    }
}

/// Checks that valid `policies` fit on one node together, and gives their rules.
pub fn check_limits(policies: &[&Policy]) -> Result<NodeRules, LimitError> {
    attempt(policies, &MergeErrors::new(), &Current::default()).map(|merged| merged.rules)
}

fn contributes(policy: &Policy, limit: &LimitError) -> bool {
    match limit {
        LimitError::Rules { interface, cidr, .. } => {
            policy.interfaces.contains(interface)
                && policy.entries.iter().any(|entry| entry.cidrs.binary_search(cidr).is_ok())
        }
        // A refused policy is recorded too, so refusing saves space there only if it has audit rules.
        LimitError::Provenance { .. } => policy.audit,
        LimitError::Cidrs { .. } | LimitError::Size { .. } | LimitError::Expansion | LimitError::Table(_) => {
            true
        }
    }
}

fn attempt<'a>(
    policies: &[&'a Policy],
    refused: &MergeErrors<'a>,
    current: &Current,
) -> Result<Merged, LimitError> {
    let mut policies = policies.to_vec();
    policies.sort_by_key(|policy| &policy.name);
    let (out, accepted): (Vec<&Policy>, Vec<&Policy>) =
        policies.iter().partition(|policy| refused.contains_key(&*policy.name));
    let mut errors = refused.clone();
    let mut note = |name: &'a str, error: MergeError| {
        if errors.get(name).is_none_or(|earlier| error.reason < earlier.reason) {
            errors.insert(name, error);
        }
    };

    let mut rules = NodeRules::default();
    let mut frozen_by = BTreeMap::new();
    for policy in out.iter().filter(|policy| !policy.audit) {
        for interface in current.interfaces_of(policy) {
            frozen_by.entry(interface).or_insert(&policy.name);
            rules.interfaces.insert(interface.clone(), current.rules.interfaces[interface].clone());
        }
    }
    for policy in &accepted {
        let frozen = current.interfaces_of(policy).find_map(|name| Some((name, frozen_by.get(name)?)));
        let Some((interface, culprit)) = frozen else { continue };
        match current.merged(policy) {
            Some(record) => record.error.iter().for_each(|earlier| note(&policy.name, earlier.clone())),
            None => {
                let message =
                    format!("{interface} keeps its rules until policy {culprit} is fixed or deleted");
                note(&policy.name, MergeErrorKind::Frozen.because(message));
            }
        }
    }

    let mut budget = Budget::default();
    let mut credited_to = BTreeMap::<_, BTreeSet<_>>::new();
    let names: BTreeSet<_> = accepted.iter().flat_map(|policy| &policy.interfaces).collect();
    for name in names.into_iter().filter(|name| !frozen_by.contains_key(name)) {
        let (merged, conflicts) = merge_interface(
            accepted.iter().copied().filter(|policy| policy.interfaces.contains(name)),
            &mut budget,
        )?;
        rules.interfaces.insert(name.clone(), merged);
        for Conflict { cidr, kept, lost } in conflicts {
            let owner = |rule: &'a Rule| rule.policy.as_deref().unwrap_or_default();
            if kept.agrees_with(lost) {
                credited_to.entry(owner(lost)).or_default().insert(owner(kept).to_owned());
                continue;
            }
            let message =
                format!("{cidr} on {name}: {kept} of {} wins over {lost} of {}", owner(kept), owner(lost));
            if kept.audit == lost.audit {
                note(owner(kept), MergeErrorKind::Contested.because(message.clone()));
            }
            note(owner(lost), MergeErrorKind::Conflict.because(message));
        }
    }

    rules.check_limits()?;
    let records: Vec<_> = policies
        .iter()
        .map(|policy| PolicyRecord {
            error: errors.remove(&*policy.name),
            credited_to: credited_to.remove(&*policy.name).unwrap_or_default(),
            ..PolicyRecord::of(policy)
        })
        .collect();
    let stored = rules.to_stored_after(records.clone(), |interface| {
        let mut here =
            accepted.iter().filter(|policy| !policy.audit && policy.interfaces.contains(interface));
        here.find_map(|policy| policy.wildcards.first().copied())
    });
    stored.check_limits()?;
    check_fit(&rules).map_err(|full| LimitError::Table(full.to_string()))?;
    Ok(Merged { rules, records, stored })
}

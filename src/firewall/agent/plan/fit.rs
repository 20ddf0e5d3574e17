//! Finds the changes that a node has no room for, so that all others go in.

use std::{collections::BTreeSet, sync::Arc};

use crate::firewall::model::{BoundPolicy, ListName, Mode, Tiers};

/// Nothing else happens on the node meanwhile. After so many, a group that does not fit is refused whole.
const MAX_FAILURES: usize = 24;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Change {
    /// That of the NodeState's rules.
    Merged,
    Policy(Arc<str>),
}

#[derive(Clone, Debug)]
pub struct Fitted {
    pub rules: Tiers,
    /// Each with the limit that it would exceed.
    pub refused: Vec<(Change, String)>,
}

/// Goes from `current` towards `wanted`, as far as `fits` allows.
pub fn fit(current: &Tiers, wanted: &Tiers, mut fits: impl FnMut(&Tiers) -> Result<(), String>) -> Fitted {
    let names = BTreeSet::from_iter(current.ordered().iter().chain(wanted.ordered()).map(|it| it.name()));
    let changed = names.into_iter().filter(|name| current.policy(name) != wanted.policy(name)).cloned();
    let mut changes: Vec<_> = changed.map(Change::Policy).collect();
    changes.extend((current.merged != wanted.merged).then_some(Change::Merged));
    // Removals make room. Then enforced policies come before audited ones, and small ones before large ones.
    changes.sort_by_cached_key(|change| match change {
        Change::Merged => Some((false, 0)),
        Change::Policy(name) => wanted.policy(name).map(|it| {
            (
                it.policy.mode == Mode::Audit,
                100 * it.policy.rules.len() + it.all_addresses().map(|list| list.len()).sum::<usize>(),
            )
        }),
    });

    // Policies that change only through the same lists go in together, or not at all.
    let mut units = Vec::<(Vec<&ListName>, Vec<Change>)>::new();
    for change in changes {
        let lists = edited_lists(&change, current, wanted);
        match units.iter_mut().find(|(others, _)| !lists.is_empty() && *others == lists) {
            Some((_, unit)) => unit.push(change),
            None => units.push((lists, vec![change])),
        }
    }

    let (mut fitted, mut groups) = (Fitted { rules: current.clone(), refused: Vec::new() }, vec![&units[..]]);
    let mut failures = 0;
    // Halving finds a few large changes among many with few tries.
    while let Some(group) = groups.pop().filter(|group| !group.is_empty()) {
        let changes = group.iter().flat_map(|(_, unit)| unit);
        let candidate = changes.clone().fold(fitted.rules.clone(), |rules, change| match change {
            Change::Merged => rules.with_merged(wanted.merged.clone()),
            Change::Policy(name) => rules.with_policy(name, wanted.policy(name)),
        });
        let Err(limit) = fits(&candidate) else {
            fitted.rules = candidate;
            continue;
        };
        failures += 1;
        if group.len() == 1 || failures > MAX_FAILURES {
            fitted.refused.extend(changes.map(|change| (change.clone(), limit.clone())));
        } else {
            let (first, second) = group.split_at(group.len() / 2);
            groups.extend([second, first]);
        }
    }
    fitted
}

/// The lists that have changed under a policy which itself has not.
fn edited_lists<'a>(change: &Change, current: &Tiers, wanted: &'a Tiers) -> Vec<&'a ListName> {
    let Change::Policy(name) = change else { return Vec::new() };
    let both = current.policy(name).zip(wanted.policy(name)).filter(|(old, new)| old.policy == new.policy);
    let edited = |(old, new): (&Arc<BoundPolicy>, &'a Arc<BoundPolicy>)| {
        new.lists
            .iter()
            .filter(|(name, list)| old.lists.get(name) != Some(list))
            .map(|(name, _)| name)
            .collect()
    };
    both.map(edited).unwrap_or_default()
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::firewall::model::{OrderedPolicy, Version};

    /// Each policy has a name and a number of rules.
    fn tiers(policies: &[(&str, usize)]) -> Tiers {
        let policy = |(name, rules): &(&str, usize)| {
            let spec = json!({"subject": {"nodes": {}}, "ingress": vec![json!({"action": "Deny"}); *rules]});
            let policy = OrderedPolicy::read(Version { name: (*name).into(), ..Version::default() }, &spec);
            Arc::new(BoundPolicy::new(policy.unwrap().into()))
        };
        Tiers::new(Arc::default(), policies.iter().map(policy).collect())
    }

    fn within_ten(current: &[(&str, usize)], wanted: &[(&str, usize)]) -> Fitted {
        let size = |rules: &Tiers| rules.ordered().iter().map(|it| it.policy.rules.len()).sum::<usize>();
        fit(
            &tiers(current),
            &tiers(wanted),
            |rules| if size(rules) <= 10 { Ok(()) } else { Err("full".into()) },
        )
    }

    #[test]
    fn a_policy_that_grows_too_large_keeps_its_version_and_holds_up_no_other() {
        let fitted = within_ten(&[("a", 2), ("old", 5)], &[("a", 9), ("b", 1), ("c", 4)]);
        assert_eq!(fitted.rules, tiers(&[("a", 2), ("b", 1), ("c", 4)]));
        assert_eq!(fitted.refused, [(Change::Policy("a".into()), "full".to_owned())]);
    }

    #[test]
    fn many_changes_that_do_not_fit_take_few_tries() {
        let (names, mut tries) = (Vec::from_iter((0..200).map(|number| number.to_string())), 0);
        let wanted = tiers(&Vec::from_iter(names.iter().map(|name| (name.as_str(), 1))));
        let fitted = fit(&Tiers::default(), &wanted, |_| {
            tries += 1;
            Err("full".into())
        });
        assert!(fitted.refused.len() == 200 && tries < 2 * MAX_FAILURES, "{tries}");
    }

    #[test]
    fn a_newcomer_pushes_out_no_policy_that_is_in_force() {
        assert_eq!(
            within_ten(&[("large", 10)], &[("large", 10), ("small", 1)]).rules,
            tiers(&[("large", 10)])
        );
    }
}

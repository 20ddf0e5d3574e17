//! What the cluster offers a node of the ordered policies, and which version of each the node takes.

use std::{collections::BTreeMap, net::IpAddr, sync::Arc};

use crate::firewall::{
    api::ReportedProblem,
    model::{BoundPolicy, Labels, ListName, Listed, OrderedPolicy, Tiers},
};

#[derive(Debug, Default)]
pub struct Offer {
    /// Absent while there is no Node.
    pub node: Option<OwnNode>,
    pub policies: Vec<Offered>,
    /// Those that the policies for this node refer to, in any version that it has.
    pub lists: BTreeMap<ListName, Result<Listed, Gap>>,
}

#[derive(Debug)]
pub struct OwnNode {
    pub labels: Labels,
    pub addresses: Vec<IpAddr>,
}

#[derive(Debug)]
pub struct Offered {
    pub name: Arc<str>,
    pub generation: Option<i64>,
    /// The version for this node, or why that cannot be read. Absent if a rollout has none for it yet.
    pub version: Option<Result<Arc<OrderedPolicy>, String>>,
    /// Whether that is an earlier one, because a rollout has yet to reach the node.
    pub is_withheld: bool,
}

/// Why a list is not there.
#[derive(Clone, Debug)]
pub enum Gap {
    /// The set does not exist, or is invalid.
    Missing(String),
    /// Nobody knows yet what is in it.
    Unknown(String),
}

pub fn problem(policy: &str, generation: Option<i64>, reason: &str, message: String) -> ReportedProblem {
    ReportedProblem { policy: policy.to_owned(), generation, reason: reason.to_owned(), message }
}

impl Offer {
    /// The versions to enforce, after `last`. They have their lists, and whatever else they had.
    pub fn choose(&self, last: &Tiers, problems: &mut Vec<ReportedProblem>) -> Vec<BoundPolicy> {
        self.policies.iter().filter_map(|it| self.version_of(it, last.policy(&it.name), problems)).collect()
    }

    fn version_of(
        &self,
        offered: &Offered,
        last: Option<&Arc<BoundPolicy>>,
        problems: &mut Vec<ReportedProblem>,
    ) -> Option<BoundPolicy> {
        let keep = || last.map(|last| self.refreshed(BoundPolicy::clone(last)));
        // The operator may not have seen the last generation, but with no rollout that one went to all.
        let is_past = |stable: Option<i64>| {
            last.is_some_and(|it| it.policy.rollout.is_none() && Some(it.policy.version.generation) > stable)
        };
        let mut note = |generation, reason, why: &str, outcome: &str| {
            problems.push(problem(&offered.name, generation, reason, format!("{why}, so {outcome}")));
        };
        let otherwise =
            if last.is_some() { "the node keeps its last version" } else { "the node is left without it" };
        let policy = match &offered.version {
            None => return keep().filter(|_| is_past(None)),
            Some(Ok(stable)) if offered.is_withheld && is_past(Some(stable.version.generation)) => {
                return keep();
            }
            Some(Ok(policy)) => policy,
            Some(Err(why)) => {
                note(
                    offered.generation,
                    ReportedProblem::INVALID,
                    &format!("the agent cannot read it: {why}"),
                    otherwise,
                );
                return keep();
            }
        };
        // With no Node, a policy stays where it was.
        if !self.node.as_ref().map_or(last.is_some(), |node| policy.selector.matches(&node.labels)) {
            return None;
        }
        let generation = Some(policy.version.generation);
        let gaps = policy.lists.iter().filter_map(|name| self.lists.get(name)?.as_ref().err());
        match gaps.min_by_key(|gap| matches!(gap, Gap::Missing(_))) {
            Some(Gap::Unknown(why)) => {
                note(generation, ReportedProblem::PENDING, why, otherwise);
                return keep();
            }
            Some(Gap::Missing(why)) if last.is_some_and(|last| last.is_whole()) => {
                note(generation, ReportedProblem::MISSING_SET, why, otherwise);
                return keep();
            }
            Some(Gap::Missing(why)) => {
                note(generation, ReportedProblem::MISSING_SET, why, "it counts as empty")
            }
            None => {}
        }
        // A set that has gone keeps its last contents, even beside one that was never there.
        let mut lists = last.map(|last| last.lists.clone()).unwrap_or_default();
        lists.retain(|name, _| policy.lists.contains(name));
        Some(self.refreshed(BoundPolicy { lists, ..BoundPolicy::new(policy.clone()) }))
    }

    /// With the present contents of those of its lists that are there.
    pub fn refreshed(&self, mut bound: BoundPolicy) -> BoundPolicy {
        let present = |name: &ListName| Some((name.clone(), self.lists.get(name)?.clone().ok()?));
        bound.lists.extend(bound.policy.lists.iter().filter_map(present));
        bound
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::firewall::model::{Addresses, Version};

    fn version(generation: i64, set: &str) -> Arc<OrderedPolicy> {
        let spec =
            json!({"subject": {"nodes": {}}, "ingress": [{"action": "Deny", "from": [{"addressSet": set}]}]});
        OrderedPolicy::read(Version { name: "p".into(), generation, ..Version::default() }, &spec)
            .unwrap()
            .into()
    }

    fn offer(version: Option<Result<Arc<OrderedPolicy>, String>>) -> Offer {
        let there = Listed { addresses: Addresses::everything().into(), version: String::new() };
        let lists = [
            ("there", Ok(there)),
            ("gone", Err(Gap::Missing("gone".into()))),
            ("unknown", Err(Gap::Unknown("unknown".into()))),
        ];
        Offer {
            node: Some(OwnNode { labels: Labels::new(), addresses: Vec::new() }),
            policies: vec![Offered { name: "p".into(), generation: Some(9), version, is_withheld: false }],
            lists: lists.map(|(name, list)| (ListName::Set(name.into()), list)).into(),
        }
    }

    /// The generation that the node ends with after these offers, and the last one's problem.
    fn after(offers: &[Offer]) -> (Option<i64>, Option<String>) {
        let (mut last, mut problems) = (Tiers::default(), Vec::new());
        for offer in offers {
            problems.clear();
            last = Tiers::new(
                Arc::default(),
                offer.choose(&last, &mut problems).into_iter().map(Arc::new).collect(),
            );
        }
        (last.policy("p").map(|it| it.policy.version.generation), problems.pop().map(|it| it.reason))
    }

    fn with(generation: i64, set: &str) -> Offer {
        offer(Some(Ok(version(generation, set))))
    }

    #[test]
    fn a_missing_set_keeps_the_last_whole_version_or_else_counts_as_empty() {
        let missing = Some("MissingSet".to_owned());
        assert_eq!(after(&[with(1, "there"), with(2, "gone")]), (Some(1), missing.clone()));
        assert_eq!(after(&[with(1, "gone"), with(2, "gone")]), (Some(2), missing));
    }

    #[test]
    fn a_set_that_goes_keeps_its_contents_beside_one_that_was_never_there() {
        let peers = json!([{"addressSet": "there"}, {"addressSet": "gone"}]);
        let spec = json!({"subject": {"nodes": {}}, "ingress": [{"action": "Deny", "from": peers}]});
        let policy = OrderedPolicy::read(Version { name: "p".into(), ..Version::default() }, &spec).unwrap();
        let mut offer = offer(Some(Ok(policy.into())));
        let first = Arc::new(offer.choose(&Tiers::default(), &mut Vec::new()).remove(0));
        offer.lists.insert(ListName::Set("there".into()), Err(Gap::Missing(String::new())));
        assert_eq!(
            offer.choose(&Tiers::new(Arc::default(), vec![first.clone()]), &mut Vec::new()),
            [(*first).clone()]
        );
    }

    #[test]
    fn an_unknown_list_is_never_taken_for_empty() {
        assert_eq!(after(&[with(1, "unknown")]), (None, Some("Pending".into())));
    }

    #[test]
    fn an_unreadable_policy_keeps_its_last_version_or_else_is_left_out() {
        let unreadable = || offer(Some(Err("unknown field".into())));
        assert_eq!(after(&[with(1, "there"), unreadable()]), (Some(1), Some("Invalid".into())));
        assert_eq!(after(&[unreadable()]), (None, Some("Invalid".into())));
    }

    #[test]
    fn a_rollout_takes_no_node_back_behind_a_generation_that_went_to_all() {
        let mut stale = with(1, "there");
        stale.policies[0].is_withheld = true;
        assert_eq!(after(&[with(5, "there"), stale]), (Some(5), None));
    }

    #[test]
    fn with_no_node_a_policy_stays_where_it_was() {
        let nodeless = || Offer { node: None, ..with(2, "there") };
        assert_eq!([after(&[with(1, "there"), nodeless()]).0, after(&[nodeless()]).0], [Some(2), None]);
    }
}

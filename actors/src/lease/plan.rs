//! Decides which shards a replica should hold, from the Leases alone.

use std::collections::{BTreeMap, BTreeSet};

/// A Lease that is held and has not expired.
pub(super) struct Claim<'a> {
    pub(super) holder: &'a str,
    /// `None` if the holder is another program, or is waiting for an old shard count to die out.
    pub(super) count: Option<usize>,
}

#[derive(Default)]
pub(super) struct Survey<'a> {
    pub(super) shards: BTreeMap<usize, Claim<'a>>,
    pub(super) members: Vec<Claim<'a>>,
    /// The count that shard 0 was last run with, whoever holds it now.
    pub(super) recorded_count: usize,
    /// Whether we have held shard 0 for a whole lease duration without running anything.
    pub(super) old_shards_stopped: bool,
}

#[derive(Debug, PartialEq, Eq)]
pub(super) enum Plan {
    /// Run these shards, and free any others.
    Hold(BTreeSet<usize>),
    /// Stop at once: shard 0's holder has recorded no shard count, so it may be running every object.
    Yield,
    /// Hold shard 0's Lease but run nothing until every shard of the old count has surely stopped.
    AwaitOldShards,
    /// Hold nothing: this holder works with this other count.
    Refused { holder: String, count: usize },
}

pub(super) fn plan(survey: &Survey<'_>, me: &str, count: usize) -> Plan {
    let is_mine = |shard: &usize| survey.shards.get(shard).is_some_and(|claim| claim.holder == me);
    let is_free = |shard: &usize| !survey.shards.contains_key(shard);
    let first = survey.shards.get(&0);

    let disagrees = |claim: &&Claim<'_>| claim.count.is_some_and(|theirs| theirs != count);
    if !is_mine(&0) {
        if let Some(Claim { holder, count: Some(count) }) = survey.shards.values().find(disagrees) {
            return Plan::Refused { holder: (*holder).to_owned(), count: *count };
        }
        if first.is_some_and(|claim| claim.count.is_none()) {
            return Plan::Yield;
        }
    }
    if survey.recorded_count != count && survey.recorded_count > 1 && !survey.old_shards_stopped {
        return Plan::AwaitOldShards;
    }

    let agreeing = survey.members.iter().filter(|member| member.count == Some(count));
    let members: BTreeSet<&str> = agreeing.map(|member| member.holder).chain([me]).collect();
    let rank = members.range(..me).count();
    let quota = count / members.len() + usize::from(rank < count % members.len());
    // The other shards open only once shard 0 says which count is in force.
    let is_open = |shard: &usize| *shard == 0 || first.is_some_and(|claim| claim.count == Some(count));
    let (mine, free) = ((0..count).filter(is_mine), (0..count).filter(is_free).filter(is_open));
    Plan::Hold(mine.chain(free).take(quota).collect())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn survey<'a>(count: usize, shards: &[(usize, &'a str)], members: &[&'a str]) -> Survey<'a> {
        let claim = |holder| Claim { holder, count: Some(count) };
        Survey {
            shards: shards.iter().map(|(shard, holder)| (*shard, claim(holder))).collect(),
            members: members.iter().copied().map(claim).collect(),
            recorded_count: count,
            old_shards_stopped: false,
        }
    }

    fn hold<const N: usize>(shards: [usize; N]) -> Plan {
        Plan::Hold(shards.into())
    }

    #[test]
    fn a_newcomer_gets_its_share_once_the_holder_sheds_it() {
        let crowded = survey(3, &[(0, "a"), (1, "a"), (2, "a")], &["a", "b"]);
        assert_eq!((plan(&crowded, "a", 3), plan(&crowded, "b", 3)), (hold([0, 1]), hold([])));
        assert_eq!(plan(&survey(3, &[(0, "a"), (1, "a")], &["a", "b"]), "b", 3), hold([2]));
    }

    #[test]
    fn shard_zero_comes_first() {
        assert_eq!(plan(&survey(2, &[], &[]), "a", 2), hold([0]));
        assert_eq!(plan(&survey(2, &[(0, "a")], &[]), "a", 2), hold([0, 1]));
    }

    #[test]
    fn a_stranger_on_shard_zero_takes_every_shard() {
        let mut survey = survey(2, &[(1, "a")], &["a"]);
        survey.shards.insert(0, Claim { holder: "go", count: None });
        assert_eq!(plan(&survey, "a", 2), Plan::Yield);
    }

    #[test]
    fn another_count_is_refused_while_held_and_waited_out_afterwards() {
        let refused = Plan::Refused { holder: "a".into(), count: 2 };
        assert_eq!(plan(&survey(2, &[(1, "a")], &["a"]), "b", 3), refused);
        assert_eq!(plan(&survey(2, &[], &[]), "b", 3), Plan::AwaitOldShards);
        assert_eq!(plan(&Survey { old_shards_stopped: true, ..survey(2, &[], &[]) }, "b", 3), hold([0]));
    }
}

//! What it takes to get from the workload that a daemon holds to the one that is wanted.

use crate::rmd::api::{
    cpus::Cpus,
    daemon::{Allocation, Workload},
};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    None,
    Patch,
    /// Delete, then create. A PATCH fails on new cores alone, takes them unchecked along with other changes, and
    /// keeps every value that it omits. It also swaps an unchanged cap for the last one that any workload was given.
    Replace,
}

impl Change {
    /// `earlier` is the request that `held` came from, if that is known.
    pub fn between(held: &Workload, wanted: &Allocation, earlier: Option<&Allocation>) -> Self {
        let has = &held.allocation;
        let same_cores = Cpus::parse(&has.core_ids) == Cpus::parse(&wanted.core_ids);
        if !same_cores || has.policy != wanted.policy || held.status != "Successful" {
            return Self::Replace;
        }
        if !wanted.policy.is_empty() {
            return if policy_explains(has, wanted, earlier) { Self::None } else { Self::Replace };
        }
        let (had, wants) = (optional_values(has), optional_values(wanted));
        if had.iter().zip(&wants).any(|(had, wants)| had.is_some() && wants.is_none()) {
            Self::Replace
        } else if had != wants || has.cache != wanted.cache {
            if wanted.mba.is_set() { Self::Replace } else { Self::Patch }
        } else {
            Self::None
        }
    }
}

/// Whether all that differs can be the policy's doing. A policy overrides only what it defines, and the list does not
/// say what that is. So a value that was not asked for counts as the policy's, unless we sent it earlier. Cache ways
/// are always sent, and so never count as asked for.
fn policy_explains(has: &Allocation, wanted: &Allocation, earlier: Option<&Allocation>) -> bool {
    let sent = earlier.map(optional_values).unwrap_or_default();
    let mut values = optional_values(has).into_iter().zip(optional_values(wanted)).zip(sent);
    values.all(|((had, wants), sent)| had == wants || (wants.is_none() && had != sent))
        && (has.cache == wanted.cache || earlier.is_none_or(|earlier| earlier.cache != has.cache))
}

fn optional_values(Allocation { mba, pstate, .. }: &Allocation) -> [Option<String>; 4] {
    let text = |value: Option<u32>| value.map(|value| value.to_string());
    [text(mba.percentage), text(mba.mbps), pstate.ratio_text(), pstate.monitoring.clone()]
}

/// Another workload that has some of the wanted cores, and which those are.
pub fn overlap<'a>(
    listed: &'a [Workload],
    ours: &Workload,
    wanted: &Allocation,
) -> Option<(&'a Workload, Cpus)> {
    let cores = Cpus::parse(&wanted.core_ids).ok()?;
    listed.iter().filter(|other| other.id != ours.id).find_map(|other| {
        let shared = Cpus::parse(&other.allocation.core_ids).ok()?.shared_with(&cores);
        (!shared.is_empty()).then_some((other, shared))
    })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_patch_is_used_only_where_the_daemon_honours_it() {
        let held: Workload = serde_json::from_value(json!({
            "id": "1", "status": "Successful", "core_ids": ["0-2"], "plugins": {"pstate": {"ratio": 1.5}},
            "rdt": {"cache": {"max": 2, "min": 2}, "mba": {"percentage": 50}},
        }))
        .unwrap();
        let after = |held: &Workload, edit: fn(&mut Allocation)| {
            let mut wanted = held.allocation.clone();
            edit(&mut wanted);
            Change::between(held, &wanted, Some(&held.allocation))
        };
        assert_eq!(after(&held, |it| it.core_ids = vec!["2".into(), "0,1".into()]), Change::None);
        let mut uncapped = held.clone();
        uncapped.allocation.mba.percentage = None;
        let edits: [fn(&mut Allocation); 2] =
            [|it| it.cache.max = Some(3), |it| it.pstate.monitoring = Some("on".into())];
        for edit in edits {
            assert_eq!([after(&uncapped, edit), after(&held, edit)], [Change::Patch, Change::Replace]);
        }
        assert_eq!(after(&held, |it| it.mba.percentage = Some(60)), Change::Replace);
        assert_eq!(after(&held, |it| it.policy = "gold".into()), Change::Replace);
        assert_eq!(after(&held, |it| it.core_ids = vec!["0-3".into()]), Change::Replace);
        assert_eq!(after(&held, |it| it.mba.percentage = None), Change::Replace);
        assert_eq!(after(&held, |it| it.pstate.ratio = None), Change::Replace);
        assert_eq!(after(&Workload { status: "Failed".into(), ..held.clone() }, |_| ()), Change::Replace);

        let mut gold = held;
        gold.allocation.policy = "gold".into();
        assert_eq!(after(&gold, |_| ()), Change::None);
        assert_eq!(after(&gold, |it| it.policy.clear()), Change::Replace);
        assert_eq!(after(&gold, |it| it.cache.max = Some(3)), Change::Replace);
        assert_eq!(after(&gold, |it| it.mba.percentage = None), Change::Replace);
        assert_eq!(after(&gold, |it| it.pstate.ratio = Some(2.0)), Change::Replace);

        // Here all of the listed values are the policy's.
        let mut bare =
            Allocation { core_ids: vec!["0-2".into()], policy: "gold".into(), ..Allocation::default() };
        assert_eq!(Change::between(&gold, &bare, Some(&bare)), Change::None);
        assert_eq!(Change::between(&gold, &bare, None), Change::None);
        bare.mba.percentage = Some(60);
        assert_eq!(Change::between(&gold, &bare, None), Change::Replace);
    }
}

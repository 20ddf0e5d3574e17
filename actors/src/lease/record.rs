//! What our Leases are called and what they hold.
//!
//! For a Lease name `L`: shard 0 is `L` itself, so that it excludes a client-go process of the same name; shard
//! `i` is `L-shard-i`; and with several shards each replica announces itself in `L-member-<hash>`.

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::ResourceExt;
use serde::{Deserialize, Serialize};

use super::{Election, handover::Seen};
use crate::core::stable_hash;

/// The shard count that the Lease was last run with.
const SHARDS: &str = "kubecast.io/shards";
/// Who vouches for that count. client-go keeps annotations when it takes a Lease, so this must match the holder.
const SHARDS_BY: &str = "kubecast.io/shards-by";
/// A [`HandoverNote`], while the Lease is free.
const HANDOVER: &str = "kubecast.io/handover";
/// All annotations together may have 256 KiB. With a longer one, the next holder is left to list.
const MAX_NOTE_BYTES: usize = 64 << 10;

#[derive(Serialize, Deserialize)]
struct HandoverNote {
    /// The Lease's count when this was written, which a client-go holder in between would have raised.
    transitions: i32,
    seen: Seen,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Shard(usize),
    Member,
}

pub(super) fn name(base: &str, role: Role, identity: &str) -> String {
    match role {
        Role::Shard(0) => base.to_owned(),
        Role::Shard(shard) => format!("{base}-shard-{shard}"),
        Role::Member => format!("{base}-member-{:016x}", stable_hash(identity)),
    }
}

pub(super) fn role(base: &str, name: &str) -> Option<Role> {
    match name.strip_prefix(base)? {
        "" => Some(Role::Shard(0)),
        suffix
            if suffix.strip_prefix("-member-").is_some_and(|hash| u64::from_str_radix(hash, 16).is_ok()) =>
        {
            Some(Role::Member)
        }
        suffix => suffix.strip_prefix("-shard-")?.parse().ok().filter(|shard| *shard > 0).map(Role::Shard),
    }
}

pub(super) fn holder(lease: &Lease) -> Option<&str> {
    lease.spec.as_ref()?.holder_identity.as_deref().filter(|holder| !holder.is_empty())
}

pub(super) fn shard_count(lease: &Lease) -> usize {
    lease.annotations().get(SHARDS).and_then(|count| count.parse().ok()).unwrap_or(1)
}

pub(super) fn is_vouched(lease: &Lease) -> bool {
    holder(lease).is_some() && lease.annotations().get(SHARDS_BY).map(String::as_str) == holder(lease)
}

/// Takes or renews `lease`. Without a `count` to vouch for, it looks to others like a stranger's.
pub(super) fn claim(mut lease: Lease, election: &Election, count: Option<usize>) -> Lease {
    let (now, is_new) = (MicroTime(Timestamp::now()), lease.spec.is_none());
    let is_renewal = holder(&lease) == Some(&election.identity);
    let spec = lease.spec.get_or_insert_default();
    if !is_renewal {
        spec.holder_identity = Some(election.identity.clone());
        spec.acquire_time = Some(now.clone());
        spec.lease_transitions = Some(spec.lease_transitions.unwrap_or(0).saturating_add((!is_new).into()));
    }
    spec.renew_time = Some(now);
    spec.lease_duration_seconds = election.lease_duration.as_secs().try_into().ok();
    lease.annotations_mut().retain(|name, _| name != SHARDS_BY && name != HANDOVER);
    if let Some(count) = count {
        lease
            .annotations_mut()
            .extend([(SHARDS.into(), count.to_string()), (SHARDS_BY.into(), election.identity.clone())]);
    }
    lease
}

/// What the last holder had seen, if `lease` is as that one freed it. Otherwise nothing.
pub(super) fn seen(lease: &Lease) -> Seen {
    let note = lease.annotations().get(HANDOVER).and_then(|text| serde_json::from_str(text).ok());
    let is_current = |it: &HandoverNote| holder(lease).is_none() && it.transitions == transitions(lease);
    note.filter(is_current).map(|it| it.seen).unwrap_or_default()
}

fn transitions(lease: &Lease) -> i32 {
    lease.spec.as_ref().and_then(|spec| spec.lease_transitions).unwrap_or(0)
}

/// Frees `lease` the way client-go does, and records what this replica has seen.
pub(super) fn release(mut lease: Lease, seen: Seen) -> Lease {
    let note = serde_json::to_string(&HandoverNote { transitions: transitions(&lease), seen }).ok();
    let note = note.filter(|text| text.len() <= MAX_NOTE_BYTES);
    lease.annotations_mut().extend(note.map(|text| (HANDOVER.into(), text)));
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(String::new());
    spec.lease_duration_seconds = Some(1);
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    lease
}

#[cfg(test)]
mod tests {
    use super::*;

    fn held() -> Lease {
        claim(Lease::default(), &Election::new("default").identity("one"), Some(1))
    }

    #[test]
    fn what_a_holder_saw_counts_only_for_the_very_next_one() {
        let told = Seen::from([("/api/v1/pods?watch".into(), 7)]);
        let freed = release(held(), told.clone());
        assert_eq!(seen(&freed), told);

        // client-go takes it and frees it again, and keeps the annotation throughout.
        let mut theirs = freed.clone();
        theirs.spec.as_mut().unwrap().holder_identity = Some("go".into());
        assert_eq!(seen(&theirs), Seen::new());
        let mut freed_again = freed.clone();
        freed_again.spec.as_mut().unwrap().lease_transitions = Some(1);
        assert_eq!(seen(&freed_again), Seen::new());

        assert!(!claim(freed, &Election::new("default"), Some(1)).annotations().contains_key(HANDOVER));
    }

    #[test]
    fn a_note_that_is_too_long_or_unreadable_tells_nothing() {
        let mut freed = release(held(), Seen::from([("x".repeat(MAX_NOTE_BYTES), 7)]));
        assert_eq!((holder(&freed), freed.annotations().get(HANDOVER)), (None, None));
        freed.annotations_mut().insert(HANDOVER.into(), r#"{"transitions":0,"seen":{"a":-1}}"#.into());
        assert_eq!(seen(&freed), Seen::new());
    }
}

//! What our Leases are called and what they hold.
//!
//! For a Lease name `L`: shard 0 is `L` itself, so that it excludes a client-go process of the same name; shard
//! `i` is `L-shard-i`; and with several shards each replica announces itself in `L-member-<hash>`.

use k8s_openapi::{
    api::coordination::v1::Lease, apimachinery::pkg::apis::meta::v1::MicroTime, jiff::Timestamp,
};
use kube::ResourceExt;

use super::{Election, grant::stable_hash};

/// The shard count that the Lease was last run with.
const SHARDS: &str = "kubecast.io/shards";
/// Who vouches for that count. client-go keeps annotations when it takes a Lease, so this must match the holder.
const SHARDS_BY: &str = "kubecast.io/shards-by";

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
    lease.annotations_mut().remove(SHARDS_BY);
    if let Some(count) = count {
        lease
            .annotations_mut()
            .extend([(SHARDS.into(), count.to_string()), (SHARDS_BY.into(), election.identity.clone())]);
    }
    lease
}

/// Frees `lease` the way client-go does.
pub(super) fn release(mut lease: Lease) -> Lease {
    let spec = lease.spec.get_or_insert_default();
    spec.holder_identity = Some(String::new());
    spec.lease_duration_seconds = Some(1);
    spec.renew_time = Some(MicroTime(Timestamp::now()));
    lease
}

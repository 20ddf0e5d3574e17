//! Merges each set of policies once, for all the nodes that have it.

use std::{
    collections::VecDeque,
    sync::{Arc, Mutex, PoisonError},
};

use k8s_openapi::apimachinery::pkg::apis::meta::v1::OwnerReference;
use kube::Resource;
use kubecast_actors::Result;
use tokio::sync::OnceCell;

use super::views::CachedPolicy;
use crate::firewall::{
    api::NodeState,
    merge::merge,
    model::LimitError,
    wire::{Stored, provenance::MergeErrorKind},
};

/// How many merges are kept, and the [weight](crate::firewall::model::Policy::weight) of their policies together.
const MAX_KEPT: usize = 256;
const MAX_WEIGHT: usize = 8 << 20;

/// What a NodeState should hold.
pub struct Merge {
    pub stored: Stored,
    pub owners: Vec<OwnerReference>,
    pub warnings: Vec<String>,
    /// A refused policy holds its interfaces at the rules that one node has, so the result is that node's alone.
    has_refusals: bool,
}

impl Merge {
    /// For a node whose NodeState is `current`.
    pub async fn of(
        cached: &[Arc<CachedPolicy>],
        current: Option<Arc<NodeState>>,
    ) -> Result<Result<Arc<Self>, LimitError>> {
        let policies: Vec<_> = cached.iter().map(|cached| cached.policy().clone()).collect();
        let work = move || merge(&policies.iter().map(Arc::as_ref).collect::<Vec<_>>(), current.as_deref());
        Ok(tokio::task::spawn_blocking(work).await?.map(|merged| {
            let mut errors = merged.records.iter().filter_map(|record| record.error.as_ref());
            Arc::new(Self {
                has_refusals: errors
                    .any(|it| matches!(it.reason, MergeErrorKind::Invalid | MergeErrorKind::OverLimit)),
                owners: cached.iter().filter_map(|cached| cached.owner_ref(&())).collect(),
                warnings: merged.warnings().collect(),
                stored: merged.stored,
            })
        }))
    }
}

struct Kept {
    versions: Vec<u64>,
    weight: usize,
    merge: OnceCell<Option<Arc<Merge>>>,
}

/// The most recently used come first.
#[derive(Default)]
pub struct Merges(Mutex<VecDeque<Arc<Kept>>>);

impl Merges {
    /// `None` if the result depends on the node.
    pub async fn shared(&self, policies: &[Arc<CachedPolicy>]) -> Result<Option<Arc<Merge>>> {
        let merge =
            async || -> Result<_> { Ok(Merge::of(policies, None).await?.ok().filter(|it| !it.has_refusals)) };
        Ok(self.find(policies).merge.get_or_try_init(merge).await?.clone())
    }

    fn find(&self, policies: &[Arc<CachedPolicy>]) -> Arc<Kept> {
        let versions = Vec::from_iter(policies.iter().map(|cached| cached.version()));
        let mut all = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let known = all.iter().position(|kept| kept.versions == versions).and_then(|place| all.remove(place));
        let kept = known.unwrap_or_else(|| {
            let weight = policies.iter().map(|cached| cached.policy().weight()).sum();
            Arc::new(Kept { versions, weight, merge: OnceCell::new() })
        });
        let mut weight = kept.weight;
        let fitting = all.iter().take(MAX_KEPT - 1).take_while(|other| {
            weight += other.weight;
            weight <= MAX_WEIGHT
        });
        let count = fitting.count();
        all.truncate(count);
        all.push_front(kept.clone());
        kept
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::firewall::fixtures::firewall;

    async fn shared(merges: &Merges, entry: &str) -> Option<Arc<Merge>> {
        merges.shared(&[Arc::new(firewall("a", &[entry]).into())]).await.unwrap()
    }

    #[tokio::test]
    async fn equal_policies_are_merged_once_and_others_anew_even_at_the_same_generation() {
        let merges = Merges::default();
        let first = shared(&merges, "10.0.0.0/8: 1 Deny TCP 22").await.unwrap();
        assert!(Arc::ptr_eq(&first, &shared(&merges, "10.0.0.0/8: 1 Deny TCP 22").await.unwrap()));
        // After a restore of etcd, a generation can come round again.
        assert_ne!(first.stored, shared(&merges, "10.0.0.0/8: 1 Deny TCP 23").await.unwrap().stored);
    }

    #[tokio::test]
    async fn a_refusal_is_not_shared_and_old_merges_are_let_go() {
        let merges = Merges::default();
        assert!(shared(&merges, "no-cidr: 1 Deny TCP 22").await.is_none());
        let first = Arc::downgrade(&shared(&merges, "10.0.0.0/8: 1 Deny").await.unwrap());
        for port in 1..=MAX_KEPT {
            assert!(first.upgrade().is_some());
            shared(&merges, &format!("10.0.0.0/8: 1 Deny TCP {port}")).await;
        }
        assert!(first.upgrade().is_none());
    }
}

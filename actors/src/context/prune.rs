//! Deleting the children that a run no longer wants.

use std::sync::Arc;

use futures::{StreamExt, stream};
use kube::Resource;

use super::{Context, write::Destination};
use crate::{
    cache::Listing,
    core::{Error, Key, KindId, Object, Result},
};

const CONCURRENT_DELETIONS: usize = 16;

impl Context {
    /// Deletes this object's children of kind `K`, but for those that this run has applied, created, patched or
    /// [kept](Self::keep) so far. A write that was skipped or has failed counts too. Returns what it deleted.
    ///
    /// The kind must be declared with [`Controller::owns`](crate::Controller::owns). A child that does not decode
    /// stays. If a deletion fails, the others are still made.
    ///
    /// ```
    /// # use k8s_openapi::api::core::v1::ConfigMap;
    /// # use kubecast_actors::{Context, Result};
    /// # async fn step(wanted: &[ConfigMap], cx: &Context) -> Result<()> {
    /// for map in wanted {
    ///     cx.apply_owned(map).await?;
    /// }
    /// cx.prune::<ConfigMap>().await?;
    /// # Ok(()) }
    /// ```
    pub async fn prune<K: Object>(&self) -> Result<Vec<Key>> {
        self.prune_among(self.owned::<K>(), || self.destination::<K>()).await
    }

    /// Spares `child` from [`prune`](Self::prune) in this run, without writing it. Its namespace defaults as in
    /// [`get`](Self::get).
    pub fn keep<K: Object>(&self, child: &K) {
        self.keep_at(&self.destination::<K>(), child);
    }

    pub(super) fn keep_at<K: Resource>(&self, to: &Destination, child: &K) {
        let key = Key::of(child);
        let located = self.locate(&to.kind, key.namespace().or(to.namespace.as_deref()), key.name());
        self.want(to.kind.id, &located.unwrap_or(key));
    }

    pub(super) fn want(&self, kind: KindId, key: &Key) {
        self.wanted.lock().insert((kind, key.clone()));
    }

    pub(super) async fn prune_among<K: Resource + Send + Sync>(
        &self,
        children: Listing<K>,
        to: impl Fn() -> Destination,
    ) -> Result<Vec<Key>> {
        let ((mut unwanted, gaps), kind) = (children.partial(), to().kind.id);
        if let Some(whole_cache) = gaps.into_iter().find(|gap| gap.key().is_none()) {
            return Err(whole_cache.into());
        }
        unwanted.retain(|child| {
            child.meta().deletion_timestamp.is_none()
                && !self.wanted.lock().contains(&(kind, Key::of(&**child)))
        });
        let delete = |child: Arc<K>| {
            let to = to();
            async move { self.delete_at(to, &*child).await.map(|()| Key::of(&*child)) }
        };
        let deletions: Vec<_> = unwanted.into_iter().map(delete).collect();
        let mut results: Vec<_> = stream::iter(deletions).buffered(CONCURRENT_DELETIONS).collect().await;
        // A conflict passes by itself, so it must not hide an error that does not.
        results.sort_by_key(|result| result.as_ref().is_err_and(Error::is_conflict));
        results.into_iter().collect()
    }
}

//! The way from a run to a kind that is known only at run time, and to another cluster.

use std::sync::Arc;

use kube::core::{ApiResource, DynamicObject, GroupVersionKind};

use super::{Context, objects::Objects};
use crate::{
    cache::Caches,
    client::Clusters,
    core::{ApiKind, Object, Result, Unknown},
    queue::{Hold, Topic},
};

/// Another cluster, from [`Context::cluster`].
pub struct Cluster<'a> {
    cx: &'a Context,
    caches: Arc<Caches>,
}

impl<'a> Cluster<'a> {
    /// Like [`Context::objects`], in this cluster.
    pub fn objects<K: Object>(&self) -> Objects<'a, K> {
        Objects::new(self.cx, &self.caches, self.cx.kind_of::<K>())
    }

    /// Like [`Context::kind`], in this cluster.
    pub async fn kind(&self, kind: &GroupVersionKind) -> Result<Option<Objects<'a, DynamicObject>>> {
        self.cx.discover(&self.caches, kind).await
    }
}

impl Context {
    /// The objects of a kind that is known only at run time, or `None` if the API server does not serve it. That answer
    /// subscribes too: within about 5 s of its CRD's arrival, this object runs again.
    ///
    /// ```
    /// # use kube::core::GroupVersionKind;
    /// # use kubecast_actors::{Context, Result};
    /// async fn has_route(name: &str, cx: &Context) -> Result<bool> {
    ///     let kind = GroupVersionKind::gvk("gateway.networking.k8s.io", "v1", "HTTPRoute");
    ///     let Some(routes) = cx.kind(&kind).await? else { return Ok(false) };
    ///     Ok(routes.namespace("edge").get(name).await?.is_some())
    /// }
    /// ```
    pub async fn kind(&self, kind: &GroupVersionKind) -> Result<Option<Objects<'_, DynamicObject>>> {
        self.discover(&self.env.clusters.home, kind).await
    }

    /// The objects of `K`, watched only while runs read them. Use it where the object says which namespace or name to
    /// look at. If that is known at the start, [declare a cache](crate::Controller::reads) instead.
    pub fn objects<K: Object>(&self) -> Objects<'_, K> {
        Objects::new(self, &self.env.clusters.home, self.kind_of::<K>())
    }

    /// The cluster called `name`. This object runs again when that is added, replaced or removed, goes down or comes back.
    ///
    /// # Errors
    ///
    /// [`Unknown`] if there is no such cluster or it is down, which a probe finds within 10 s. The error comes at once,
    /// so the objects that use that cluster wait and hold no worker.
    pub async fn cluster(&self, clusters: &Clusters, name: &str) -> Result<Cluster<'_>> {
        let inbox = &self.env.inbox;
        clusters.readers().add(inbox);
        self.subscribe(Topic::Shared(Hold::new(clusters.id_of(name), None)));
        let member =
            clusters.get(name).ok_or_else(|| Unknown::new(format!("there is no cluster {name:?}")))?;
        let remote = self.env.clusters.connect(&member)?;
        let is_up = &remote.task.is_up;
        remote.while_new(is_up.answered()).await;
        is_up.readers.add(inbox);
        self.subscribe(Topic::Shared(Hold::new(is_up.id, Some(remote.clone()))));
        Ok(Cluster { cx: self, caches: remote.task.caches()? })
    }

    async fn discover(
        &self,
        caches: &Arc<Caches>,
        name: &GroupVersionKind,
    ) -> Result<Option<Objects<'_, DynamicObject>>> {
        let wanted = ApiKind::new(ApiResource::from_gvk_with_plural(name, "unknown"), false);
        wanted.check()?;
        caches.check()?;
        let discovery = caches.discover(&wanted)?;
        let found = &discovery.task.found;
        discovery.while_new(found.answered()).await;
        found.readers.add(&self.env.inbox);
        self.subscribe(Topic::Shared(Hold::new(found.id, Some(discovery.clone()))));
        let unknown = |why| Unknown::new(format!("looking up {}: {why}", caches.describe(&name.kind)));
        Ok(found.get().map_err(unknown)?.map(|kind| Objects::new(self, caches, kind)))
    }
}

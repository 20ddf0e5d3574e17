//! The watches on one cluster, each shared by all who need it and ended with the last of them.

use std::{sync::Arc, time::Duration};

use super::{discovery::Discovery, projection::Projection, scope::Scope, store::Store, watch::Watch};
use crate::{
    client::Rest,
    core::{
        ApiKind, Error, Key, KindId, Polled, Result, Role, Severity, SharedTasks, Spawn, Started, Task,
        Unknown, digest,
    },
};

/// Users' objects decide what is read on demand, so there is a limit: on watches, and on kinds, in each cluster.
const MAX_ON_DEMAND: usize = 1024;

pub(crate) struct Caches {
    pub(crate) rest: Rest,
    /// The name of another cluster, and whether it is up. `None` for the manager's own.
    remote: Option<(String, Arc<Polled<()>>)>,
    pub(super) spawner: Arc<dyn Spawn>,
    stall_timeout: Duration,
    declared: SharedTasks<Watch>,
    on_demand: SharedTasks<Watch>,
    kinds: SharedTasks<Discovery>,
}

impl Caches {
    pub(crate) fn new(rest: Rest, spawner: Arc<dyn Spawn>, stall_timeout: Duration) -> Self {
        Self {
            rest,
            remote: None,
            spawner,
            stall_timeout,
            declared: SharedTasks::new(usize::MAX),
            on_demand: SharedTasks::new(MAX_ON_DEMAND),
            kinds: SharedTasks::new(MAX_ON_DEMAND),
        }
    }

    /// The same manager's caches of another cluster.
    pub(super) fn for_remote(
        &self,
        name: &str,
        mut rest: Rest,
        is_up: &Arc<Polled<()>>,
        spawner: Arc<dyn Spawn>,
    ) -> Self {
        rest.registry = self.rest.registry.clone();
        let remote = Some((name.to_owned(), Arc::clone(is_up)));
        Self { remote, ..Self::new(rest, spawner, self.stall_timeout) }
    }

    pub(crate) fn is_remote(&self) -> bool {
        self.remote.is_some()
    }

    /// `kind` with an ID that is this cluster's alone, since versions and names mean nothing in another.
    pub(crate) fn localize(&self, mut kind: ApiKind) -> ApiKind {
        if let Some((_, is_up)) = &self.remote {
            kind.id = KindId(digest((kind.id, is_up.id)));
        }
        kind
    }

    /// `what`, and the cluster that it is in if that is another.
    pub(crate) fn describe(&self, what: impl std::fmt::Display) -> String {
        match &self.remote {
            Some((name, _)) => format!("{what} of cluster {name}"),
            None => what.to_string(),
        }
    }

    pub(super) fn start<T: Task>(&self, role: Role, name: String, task: T) -> Result<Started<T>> {
        Started::new(&*self.spawner, role, name, task)
    }

    pub(crate) fn declared(&self, scope: Scope, projection: &Projection) -> Result<Arc<Started<Watch>>> {
        self.watch(&self.declared, scope, projection)
    }

    pub(crate) fn on_demand(&self, scope: &Scope, projection: &Projection) -> Result<Arc<Started<Watch>>> {
        let watch = self.watch(&self.on_demand, scope.clone(), projection);
        watch.map_err(|error| error.context(format!("starting a watch of {}", self.describe(scope))))
    }

    fn watch(
        &self,
        tasks: &SharedTasks<Watch>,
        scope: Scope,
        projection: &Projection,
    ) -> Result<Arc<Started<Watch>>> {
        let suits = |watch: &Watch| watch.store.scope == scope && watch.store.projection.covers(projection);
        tasks.find_or_start(digest((scope.kind.id, scope.namespace.as_deref())), suits, || {
            let store = Arc::new(Store::new(scope.clone(), projection.clone()));
            let watch = Watch::new(store, self.rest.clone(), self.stall_timeout);
            self.start(Role::Watch, self.describe(&scope), watch)
        })
    }

    /// Looks a kind up, for as long as the result is kept. The plural and the scope of `wanted` do not count.
    pub(crate) fn discover(&self, wanted: &ApiKind) -> Result<Arc<Started<Discovery>>> {
        let name = || self.describe(format!("discovery of {} in {}", wanted.kind, wanted.api_version));
        let start = || self.start(Role::Watch, name(), Discovery::new(self.rest.clone(), wanted.clone()));
        let hash = digest((&wanted.api_version, &wanted.kind));
        let discovery = self.kinds.find_or_start(hash, |other| other.wanted == *wanted, start);
        discovery.map_err(|error| error.context(format!("starting {}", name())))
    }

    /// The on-demand stores that a write to `key` must show in.
    pub(crate) fn on_demand_stores(&self, kind: &ApiKind, key: &Key) -> Vec<Arc<Store>> {
        let namespaces = std::iter::once(None).chain(key.namespace().map(Some));
        let watches =
            namespaces.flat_map(|namespace| self.on_demand.filed_under(digest((kind.id, namespace))));
        watches.map(|watch| Arc::clone(&watch.task.store)).filter(|store| store.scope.kind == *kind).collect()
    }

    pub(crate) fn stores(&self) -> Vec<Arc<Store>> {
        let watches = self.declared.all().into_iter().chain(self.on_demand.all());
        watches.map(|watch| Arc::clone(&watch.task.store)).collect()
    }

    /// Fails if this is another cluster, and it is down.
    pub(crate) fn check(&self) -> Result<()> {
        self.remote.as_ref().map_or(Ok(()), |(name, is_up)| is_up.get().map_err(|why| down(name, &why)))
    }

    /// Gives `request` up when the cluster is found to be down, so that a silent one holds no worker.
    pub(crate) async fn while_up<T>(&self, request: impl Future<Output = Result<T>>) -> Result<T> {
        let Some((name, is_up)) = &self.remote else { return request.await };
        tokio::select! {
            biased;
            () = is_up.failed() => Err(down(name, &is_up.get().err().unwrap_or_default())),
            answer = request => answer,
        }
    }
}

/// The cluster's own task has logged it, once for all objects.
pub(super) fn down(cluster: &str, why: &str) -> Error {
    Error::wrap(Severity::Reported, Box::new(Unknown::new(format!("cluster {cluster} is down: {why}"))))
}

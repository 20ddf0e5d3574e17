//! Declaring a controller: what it watches, and how it is scheduled.

mod callbacks;
mod rbac;
mod reconciler;
mod router;
mod runner;
mod singleton;
mod trigger;

use std::{any::TypeId, collections::HashSet, sync::Arc, time::Duration};

use k8s_openapi::api::rbac::v1::PolicyRule;
use kube::core::{ApiResource, discovery::Scope};

pub(crate) use self::router::{Callbacks, Router};
pub use self::{
    rbac::{Rbac, Verb},
    reconciler::{Cleanup, Reconciler},
    singleton::{NoObject, Single, Singleton},
    trigger::Trigger,
};
use self::{
    router::Mapper,
    runner::{Predicate, Runner, Typed},
};
use crate::{
    cache::{Cache, Declared},
    context::PRIMARY,
    core::{ApiKind, Backoff, Key, Object, Rate, Untyped, or_for_ever},
    queue::Policy,
};

const BACKOFF: Backoff = Backoff { first: Duration::from_millis(50), limit: Duration::from_mins(5) };

/// A [`Reconciler`] together with what wakes it and what it may touch. Hand it to a [`Manager`](crate::Manager).
///
/// Only declared kinds are cached, so a stray read can never pull in every Secret of a cluster. Runs start once
/// all of them are synced.
#[must_use]
pub struct Controller<R: Reconciler> {
    reconciler: R,
    only: Option<Predicate<R::Resource>>,
    spec: Spec,
}

pub(crate) type Erased = (Spec, Box<dyn Runner>);

/// The part of a [`Controller`] that does not depend on its reconciler's type.
pub(crate) struct Spec {
    pub(crate) name: Arc<str>,
    /// The controller's own kind comes first.
    pub(crate) sources: Vec<SourceSpec>,
    pub(crate) finalizer: Option<&'static str>,
    pub(crate) permits: Vec<(ApiKind, Verb)>,
    /// Each with its namespace, or `None` for the whole cluster.
    pub(crate) rules: Vec<(Option<String>, PolicyRule)>,
    pub(crate) reports_ready: bool,
    /// Whether the reconciler has a `finalize` that nothing would ever call.
    pub(crate) lacks_finalizer: bool,
    pub(crate) expected: HashSet<Key>,
    pub(crate) triggers: Vec<Trigger>,
    pub(crate) policy: Policy,
    pub(crate) timeout: Duration,
    pub(crate) pool_size: usize,
    pub(crate) lease: Option<String>,
    pub(crate) sharded: bool,
}

pub(crate) struct SourceSpec {
    pub(crate) cache: Declared,
    pub(crate) owned: bool,
    pub(crate) mappers: Vec<Mapper>,
}

impl<R: Reconciler> Controller<R> {
    /// A controller that runs `reconciler` for every object of its kind.
    ///
    /// `name` is at most 63 lower-case letters, digits, dashes and dots. It labels the controller's metrics, logs
    /// and Events, and is its field manager: renaming it strands the fields that it applied under the old name.
    pub fn new(name: &str, reconciler: R) -> Self {
        let spec = Spec {
            name: name.into(),
            sources: Vec::new(),
            finalizer: R::FINALIZER,
            permits: Vec::new(),
            rules: Vec::new(),
            reports_ready: false,
            lacks_finalizer: R::FINALIZER.is_none() && reconciler::has_own_finalize::<R>(),
            expected: HashSet::new(),
            triggers: Vec::new(),
            policy: Policy {
                concurrency: 16,
                backoff: BACKOFF,
                resync: Duration::from_hours(10),
                debounce: Duration::ZERO,
                rate: Rate::default(),
            },
            timeout: Duration::from_mins(1),
            pool_size: 2048,
            lease: Some(name.into()),
            sharded: false,
        };
        Self { reconciler, only: None, spec }.reads::<R::Resource>()
    }

    /// Caches `K` as children: a change to one wakes the object that controls it.
    pub fn owns<K: Object>(mut self) -> Self {
        self.source::<K>().owned = true;
        self
    }

    /// Caches `K` for reading. A change wakes exactly the objects whose last run read it.
    pub fn reads<K: Object>(mut self) -> Self {
        self.source::<K>();
        self
    }

    /// Caches `K`, and on each change wakes the keys that `mapper` gives for its old and its new value. Most
    /// controllers need only [`reads`](Self::reads).
    ///
    /// Mappers and filters are called in order, on a thread of this controller's own. A slow one
    /// delays no other controller.
    pub fn watches<K: Object, Keys: IntoIterator<Item = Key>>(
        mut self,
        mapper: impl Fn(&K) -> Keys + Send + Sync + 'static,
    ) -> Self {
        self.source::<K>().mappers.push(Box::new(move |store, entry| {
            store.decode::<K>(entry).into_iter().flat_map(|object| mapper(&object)).collect()
        }));
        self
    }

    /// Says how `K` is cached, be it the controller's own kind, a child or something it reads. Implies
    /// [`reads`](Self::reads); a second call for the same `K` replaces the first.
    pub fn cache<K: Object>(mut self, mut cache: Cache<K>) -> Self {
        cache.declared.scope.kind = self.kind_of::<K>();
        self.source::<K>().cache = cache.declared;
        self
    }

    /// Runs only objects for which `concerns` holds, or which still have the finalizer. The others stay readable
    /// but get no actor, no finalizer and no write; if one is woken all the same, it counts as
    /// [`gone`](Reconciler::gone). Each run calls `concerns` too, so it should block no more than a reconciler may.
    pub fn only(mut self, concerns: impl Fn(&R::Resource) -> bool + Send + Sync + 'static) -> Self {
        self.only = Some(Box::new(concerns));
        self
    }

    /// Names keys that should exist. While one does not, [`Reconciler::gone`] runs for it: at start-up, and
    /// when anything that it read changes.
    pub fn expects(mut self, keys: impl IntoIterator<Item = Key>) -> Self {
        self.spec.expected.extend(keys);
        self
    }

    /// Lets `trigger` wake this controller's objects.
    pub fn triggered_by(mut self, trigger: &Trigger) -> Self {
        self.spec.triggers.push(trigger.clone());
        self
    }

    /// Adds to [`Manager::rbac`](crate::Manager::rbac) what the other declarations do not imply. It covers the
    /// namespaces in which this controller caches `K`, or else the whole cluster.
    pub fn permits<K: Object>(mut self, verbs: impl IntoIterator<Item = Verb>) -> Self {
        let kind = self.kind_of::<K>();
        self.spec.permits.extend(verbs.into_iter().map(|verb| (kind.clone(), verb)));
        self
    }

    /// Adds `rule` to [`Manager::rbac`](crate::Manager::rbac) as it is, for the whole cluster. For what has no Rust type,
    /// such as the kinds of [`Context::kind`](crate::Context::kind).
    pub fn rule(mut self, rule: PolicyRule) -> Self {
        self.spec.rules.push((None, rule));
        self
    }

    /// Like [`rule`](Self::rule), in one namespace.
    pub fn rule_in(mut self, namespace: &str, rule: PolicyRule) -> Self {
        self.spec.rules.push((Some(namespace.to_owned()), rule));
        self
    }

    /// Keeps a `Ready` condition in each object's status, and Events, in step with the result of its runs.
    ///
    /// | A run | `Ready` | Reason | Event |
    /// |---|---|---|---|
    /// | succeeds | `True` | `Reconciled` | Normal, if it was `False` |
    /// | fails, panics or times out | `False` | the [error's](crate::Error::reason), or `ReconcileFailed` | Warning, if that is news |
    /// | fails for good | `False` | the error's, or `TerminalError` | the same |
    /// | meets a conflict or an `Unknown` | as it was, until the fifth failure in a row | | |
    /// | leaves its clean-up pending | `False` | `Finalizing` | |
    ///
    /// To say more, such as that a rollout is under way, call [`set_condition`](crate::Context::set_condition) with
    /// `Ready` in the run. That stands, unless it is `True` and the run then fails. A `Ready` that is passed to
    /// `set_status` is ignored. The kind needs a status with `conditions`, and a cache that is not trimmed.
    pub fn reports_ready(mut self) -> Self {
        self.spec.reports_ready = true;
        self
    }

    /// Starts runs no faster than `rate` on each replica, whatever their cause. The others wait in the queue, where they
    /// hold no worker and live changes still go first. By default there is no limit.
    pub fn rate_limit(mut self, rate: Rate) -> Self {
        self.spec.policy.rate = rate;
        self
    }

    /// How many objects run at once; at least one. The default is 16.
    pub fn concurrency(mut self, runs: usize) -> Self {
        self.spec.policy.concurrency = runs.max(1);
        self
    }

    /// How long a run may take before it is dropped and retried. The default is one minute, and zero means no
    /// limit. A run that blocks its thread cannot be dropped until it awaits.
    pub fn timeout(mut self, timeout: Duration) -> Self {
        self.spec.timeout = or_for_ever(timeout);
        self
    }

    /// The delay after an object's first failure, which doubles with each retry up to `limit`. A change runs the
    /// object at once and leaves the delay as it was. Each delay is shortened by up to half at random. The default
    /// is 50 ms up to five minutes. A `first` of zero means 1 ms, and a `limit` of zero the default.
    pub fn backoff(mut self, first: Duration, limit: Duration) -> Self {
        let first = if first.is_zero() { Duration::from_millis(1) } else { first };
        self.spec.policy.backoff =
            Backoff { first, limit: if limit.is_zero() { BACKOFF.limit } else { limit } };
        self
    }

    /// How long an idle object goes without a run, give or take a tenth. The default is ten hours. Zero turns it off.
    pub fn resync(mut self, period: Duration) -> Self {
        self.spec.policy.resync = or_for_ever(period);
        self
    }

    /// How long a change or a trigger waits before its run, so that a burst of them costs one run. Later ones do not
    /// prolong the wait. Start-up, timers and retries do not wait. The default is zero. See also
    /// [`Context::debounce`](crate::Context::debounce).
    pub fn debounce(mut self, period: Duration) -> Self {
        self.spec.policy.debounce = period;
        self
    }

    /// The most object actors that are kept, and so the most objects with [private state](crate::Context::state).
    /// The default is 2,048. Past that, an idle actor serves another object: one with no state if there is any, or
    /// else the longest idle, which loses it. Actors with no state are reassigned long before a high limit is reached.
    #[doc(alias = "pool")]
    pub fn residents(mut self, actors: usize) -> Self {
        self.spec.pool_size = actors;
        self
    }

    /// The Lease to run under when there is an [`Election`](crate::Election). The default is the controller's
    /// name. Controllers that name the same Lease move between replicas together.
    pub fn lease(mut self, name: &str) -> Self {
        self.spec.lease = Some(name.into());
        self
    }

    /// Runs on every replica, whatever the election says. For work on the replica's own state, such as loading a
    /// certificate.
    pub fn on_every_replica(mut self) -> Self {
        self.spec.lease = None;
        self
    }

    /// Spreads objects over replicas when the [`Election`](crate::Election::shards) has several shards. Use it
    /// only if no two objects' runs write the same thing.
    pub fn sharded(mut self) -> Self {
        self.spec.sharded = true;
        self
    }

    fn kind_of<K: Object>(&self) -> ApiKind {
        let own = &self.spec.sources[PRIMARY].cache;
        if own.projection.rust_type == TypeId::of::<K>() {
            own.scope.kind.clone()
        } else {
            ApiKind::of::<K>()
        }
    }

    fn source<K: Object>(&mut self) -> &mut SourceSpec {
        let sources = &mut self.spec.sources;
        let known = sources.iter().position(|source| source.cache.projection.rust_type == TypeId::of::<K>());
        let index = known.unwrap_or_else(|| {
            sources.push(SourceSpec { cache: Cache::<K>::new().declared, owned: false, mappers: Vec::new() });
            sources.len() - 1
        });
        &mut sources[index]
    }

    pub(crate) fn erase(self) -> Erased {
        (self.spec, Box::new(Typed { reconciler: self.reconciler, only: self.only }))
    }
}

impl<R: Reconciler<Resource = Untyped>> Controller<R> {
    /// Like [`new`](Self::new), for a kind that is known only at run time. It is usually given to
    /// [`Controllers::add`](crate::Controllers::add).
    pub fn dynamic(name: &str, resource: &ApiResource, scope: Scope, reconciler: R) -> Self {
        let mut controller = Self::new(name, reconciler);
        controller.spec.sources[PRIMARY].cache.scope.kind =
            ApiKind::new(resource.clone(), scope == Scope::Namespaced);
        controller
    }
}

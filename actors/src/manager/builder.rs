//! Turns controllers' declarations into shared stores and routers.

use std::{
    collections::{BTreeMap, HashSet},
    sync::Arc,
};

use parking_lot::Mutex;

use super::{
    Manager,
    checks::{check_cache, check_controller, check_name, name_is_taken},
};
use crate::{
    cache::{Caches, Declared, Projection, Remotes, Scope, Source},
    client::{Recorder, Rest},
    context::{Environment, PRIMARY, READY},
    controller::{Callbacks, Erased, Router, SourceSpec, Spec, Verb},
    core::{ApiKind, Error, Result, Spawn},
    lease::Shards,
    tree::KindHandle,
};

pub(crate) struct Parts {
    pub(crate) clusters: Arc<Remotes>,
    recorder: Arc<Recorder>,
    /// Those that the manager started with.
    pub(crate) controllers: Vec<Arc<KindHandle>>,
    pub(crate) readers: Vec<Arc<Source>>,
    /// By Lease name.
    pub(crate) contested: BTreeMap<String, Arc<Shards>>,
    /// For the controllers that run without a Lease.
    pub(crate) uncontested: Arc<Shards>,
}

/// Takes the manager's controllers, and starts their watches.
pub(crate) fn build(
    manager: &mut Manager,
    rest: &Rest,
    recorder: &Arc<Recorder>,
    spawner: Arc<dyn Spawn>,
) -> Result<Parts> {
    let declared = std::mem::take(&mut manager.controllers);
    let specs = || declared.iter().map(|(spec, _)| spec);
    for (index, spec) in specs().enumerate() {
        check_controller(spec)?;
        if specs().take(index).any(|other| other.name == spec.name) {
            return Err(name_is_taken(&spec.name));
        }
    }
    manager.readers.iter().try_for_each(|reader| check_cache(&reader.declared))?;
    if manager.stall_timeout.is_zero() {
        return Err(Error::terminal("the stall timeout must not be zero"));
    }

    let of_tasks = manager.leader_tasks.iter().map(|(_, lease, _)| lease);
    let of_added = manager.added.iter().map(|added| added.lease());
    let leases: Vec<_> =
        specs().filter_map(|spec| spec.lease.as_ref()).chain(of_tasks).chain(of_added).collect();
    leases.iter().try_for_each(|lease| check_name("Lease", lease))?;
    let mut contested = BTreeMap::new();
    if let Some(election) = &manager.election {
        election.validate()?;
        for lease in leases {
            let is_sharded = specs().any(|spec| spec.sharded && spec.lease.as_ref() == Some(lease));
            contested.insert(lease.clone(), Shards::contested(if is_sharded { election.shards } else { 1 }));
        }
    }

    // A store cannot keep more once it has started, so what all of its users need is added up first.
    let mut shared = Vec::new();
    for spec in specs() {
        spec.sources.iter().for_each(|source| share(&mut shared, &source.cache, &projection(source, spec)));
    }
    manager.readers.iter().for_each(|it| share(&mut shared, &it.declared, &it.declared.projection));
    let caches = Arc::new(Caches::new(rest.clone(), spawner, manager.stall_timeout));
    let watches = shared.into_iter().map(|(scope, projection)| caches.declared(scope, &projection));
    let _watches = watches.collect::<Result<Vec<_>>>()?;

    let mut parts = Parts {
        clusters: Arc::new(Remotes::new(Arc::clone(&caches))),
        recorder: Arc::clone(recorder),
        controllers: Vec::new(),
        readers: Vec::new(),
        contested,
        uncontested: Shards::uncontested(),
    };
    for reader in &manager.readers {
        let source = Source::start(&reader.declared, reader.declared.projection.clone(), &caches)?;
        reader.connect(&source);
        parts.readers.push(source);
    }
    for controller in declared {
        parts.controllers.push(parts.connect(controller)?);
    }
    Ok(parts)
}

impl Parts {
    /// Finds or starts the controller's watches, and routes their changes to its inbox.
    pub(super) fn connect(&self, (mut spec, runner): Erased) -> Result<Arc<KindHandle>> {
        // If its own kind is not served, a controller must park, or every object would look deleted.
        spec.sources[PRIMARY].cache.optional = false;
        let caches = &self.clusters.home;
        let start = |source: &SourceSpec| Source::start(&source.cache, projection(source, &spec), caches);
        let sources = spec.sources.iter().map(start).collect::<Result<_>>()?;
        let env = Arc::new(Environment {
            name: spec.name,
            sources,
            expected: spec.expected,
            finalizer: spec.finalizer,
            condition_types: Mutex::new(HashSet::from_iter(spec.reports_ready.then(|| READY.to_owned()))),
            reports_ready: spec.reports_ready,
            rest: caches.rest.clone(),
            clusters: Arc::clone(&self.clusters),
            recorder: Arc::clone(&self.recorder),
            inbox: Arc::default(),
        });
        for key in env.expected.iter().filter(|key| !env.covers(key) && !env.primary().follows_namespaces()) {
            tracing::error!(
                controller = &*env.name,
                "it expects {key}, which is outside its namespaces and will not run"
            );
        }
        let callbacks =
            |source: SourceSpec| Callbacks { filter: source.cache.filter, mappers: source.mappers };
        let callbacks = spec.sources.into_iter().map(callbacks).collect();
        let shards = spec.lease.and_then(|lease| self.contested.get(&lease)).unwrap_or(&self.uncontested);
        let router = Router::connect(env, runner, callbacks, Arc::clone(shards), spec.sharded);
        spec.triggers.iter().for_each(|trigger| trigger.routers.add(&router));
        Ok(KindHandle::new(router, spec.policy, spec.timeout, spec.pool_size))
    }
}

/// What a controller needs kept of each object.
fn projection(source: &SourceSpec, spec: &Spec) -> Projection {
    let mut projection = source.cache.projection.clone();
    projection.index_owners = source.owned;
    let applies = |(kind, verb): &(ApiKind, Verb)| *verb == Verb::Apply && *kind == source.cache.scope.kind;
    if source.owned || spec.permits.iter().any(applies) {
        projection.appliers.push(spec.name.to_string());
    }
    projection
}

/// Finds or adds a store for each of the cache's fixed namespaces, and has it keep what `projection` needs.
fn share(shared: &mut Vec<(Scope, Projection)>, cache: &Declared, projection: &Projection) {
    for scope in cache.scopes().into_iter().filter(|_| cache.followed().is_none()) {
        if !shared.iter_mut().any(|(theirs, kept)| *theirs == scope && kept.absorb(projection)) {
            shared.push((scope, projection.clone()));
        }
    }
}

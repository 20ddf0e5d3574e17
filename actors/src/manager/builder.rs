//! Turns controllers' declarations into shared stores and routers.

use std::{collections::BTreeMap, sync::Arc};

use super::Manager;
use crate::{
    cache::{Declared, Projection, Scope, Source, Store},
    client::{Recorder, Rest},
    context::{Environment, PRIMARY},
    controller::{Callbacks, Erased, Router, SourceSpec, Spec, Verb},
    core::{ApiKind, Error, Result},
    lease::Shards,
    tree::KindHandle,
};

pub(crate) struct Parts {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<KindHandle>>,
    pub(crate) readers: Vec<Arc<Source>>,
    /// By Lease name.
    pub(crate) contested: BTreeMap<String, Arc<Shards>>,
    /// For the controllers that run without a Lease.
    pub(crate) uncontested: Arc<Shards>,
}

/// Takes the manager's controllers.
pub(crate) fn build(manager: &mut Manager, rest: &Rest, recorder: &Arc<Recorder>) -> Result<Parts> {
    let declared = std::mem::take(&mut manager.controllers);
    let specs = || declared.iter().map(|(spec, _)| spec);
    for (index, spec) in specs().enumerate() {
        check_name("controller", &spec.name)?;

        if specs().take(index).any(|other| other.name == spec.name) {
            return Err(Error::terminal(format!("two controllers are named {}", spec.name)));
        }
    }

    let of_controllers = specs().flat_map(|spec| &spec.sources).map(|source| &source.cache);
    of_controllers.chain(manager.readers.iter().map(|it| &it.declared)).try_for_each(check_namespaces)?;
    if manager.stall_timeout.is_zero() {
        return Err(Error::terminal("the stall timeout must not be zero"));
    }

    let of_tasks = manager.leader_tasks.iter().map(|(_, lease, _)| lease);
    let leases: Vec<_> = specs().filter_map(|spec| spec.lease.as_ref()).chain(of_tasks).collect();
    leases.iter().try_for_each(|lease| check_name("Lease", lease))?;
    let mut contested = BTreeMap::new();
    if let Some(election) = &manager.election {
        election.validate()?;
        for lease in leases {
            let is_sharded = specs().any(|spec| spec.sharded && spec.lease.as_ref() == Some(lease));
            contested.insert(lease.clone(), Shards::contested(if is_sharded { election.shards } else { 1 }));
        }
    }

    let mut shared: Vec<(Scope, Projection)> = Vec::new();
    let placements: Vec<Vec<Vec<usize>>> = specs()
        .map(|spec| {
            spec.sources.iter().map(|it| place(&mut shared, &it.cache, &projection(it, spec))).collect()
        })
        .collect();
    let caches = manager.readers.iter().map(|reader| &reader.declared);
    let of_readers: Vec<_> = caches.map(|cache| place(&mut shared, cache, &cache.projection)).collect();
    let stores: Vec<_> =
        shared.into_iter().map(|(scope, projection)| Arc::new(Store::new(scope, projection))).collect();

    let source = |cache: &Declared, placement: Vec<usize>| Source {
        rust_type: cache.projection.rust_type,
        kind: cache.scope.kind.clone(),
        stores: placement.into_iter().map(|index| Arc::clone(&stores[index])).collect(),
        optional: cache.optional,
        owned: false,
    };
    let mut readers = Vec::new();
    for (reader, placement) in manager.readers.iter().zip(of_readers) {
        let source = Arc::new(source(&reader.declared, placement));
        reader.connect(&source);
        readers.push(source);
    }

    let uncontested = Shards::uncontested();
    let connect = |((spec, runner), placements): (Erased, Vec<Vec<usize>>)| {
        let source = |(SourceSpec { cache, owned, mappers }, placement)| {
            (Source { owned, ..source(&cache, placement) }, Callbacks { filter: cache.filter, mappers })
        };
        let (mut sources, callbacks): (Vec<_>, _) =
            spec.sources.into_iter().zip(placements).map(source).unzip();
        // If its own kind is not served, a controller must park, or every object would look deleted.
        sources[PRIMARY].optional = false;
        let env = Arc::new(Environment {
            name: spec.name,
            sources,
            expected: spec.expected,
            finalizer: spec.finalizer,
            condition_types: Default::default(),
            rest: rest.clone(),
            recorder: Arc::clone(recorder),
            inbox: Arc::default(),
        });
        for key in env.expected.iter().filter(|key| !env.covers(key)) {
            tracing::error!(
                controller = &*env.name,
                "it expects {key}, which is outside its namespaces and will not run"
            );
        }
        let shards = Arc::clone(spec.lease.and_then(|lease| contested.get(&lease)).unwrap_or(&uncontested));
        let router = Router::connect(env, runner, callbacks, shards, spec.sharded);
        spec.triggers.iter().for_each(|trigger| trigger.routers.add(&router));
        KindHandle::new(router, spec.policy, spec.timeout, spec.pool_size)
    };
    let controllers = declared.into_iter().zip(placements).map(connect).collect();
    Ok(Parts { stores, controllers, readers, contested, uncontested })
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

/// Finds or adds a store for each of the cache's namespaces, and returns their places in `shared`.
fn place(shared: &mut Vec<(Scope, Projection)>, cache: &Declared, projection: &Projection) -> Vec<usize> {
    let find_or_add = |scope: Scope| {
        shared
            .iter_mut()
            .position(|(theirs, their_projection)| *theirs == scope && their_projection.absorb(projection))
            .unwrap_or_else(|| {
                shared.push((scope, projection.clone()));
                shared.len() - 1
            })
    };
    cache.scopes().into_iter().map(find_or_add).collect()
}

fn check_namespaces(cache: &Declared) -> Result<()> {
    let kind = &cache.scope.kind;
    let Some(namespaces) = cache.namespaces.as_ref().filter(|_| kind.namespaced) else { return Ok(()) };
    if namespaces.is_empty() {
        return Err(Error::terminal(format!("the cache of {kind} has an empty list of namespaces")));
    }
    match namespaces.iter().find(|name| name.len() > 63 || !is_label(name)) {
        Some(name) => {
            Err(Error::terminal(format!("the cache of {kind} names {name:?}, which cannot be a namespace")))
        }
        None => Ok(()),
    }
}

fn is_label(text: &str) -> bool {
    let is_allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    !text.is_empty() && text.trim_matches('-') == text && text.chars().all(is_allowed)
}

/// A controller's name goes into Events, and a Lease's gets suffixes, which limits both.
fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() <= 63 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(Error::terminal(format!(
        "{what} name {name:?} must be at most 63 lower-case letters, digits, dashes and dots"
    )))
}

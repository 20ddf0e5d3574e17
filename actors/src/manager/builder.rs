//! Turns controllers' declarations into shared stores and routers.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    cache::{Declared, Projection, Scope, Source, Store},
    client::{Recorder, Rest},
    context::{Environment, PRIMARY},
    controller::{Callbacks, Erased, Router, SourceSpec, Spec, Verb},
    core::{ApiKind, Error, Result},
    lease::{Election, Shards},
    tree::KindHandle,
};

pub(crate) struct Parts {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<KindHandle>>,
    /// By Lease name.
    pub(crate) contested: BTreeMap<String, Arc<Shards>>,
    /// For the controllers that run without a Lease.
    pub(crate) uncontested: Arc<Shards>,
}

pub(crate) fn build(
    declared: Vec<Erased>,
    election: Option<&Election>,
    rest: &Rest,
    recorder: &Arc<Recorder>,
) -> Result<Parts> {
    let specs = || declared.iter().map(|(spec, _)| spec);
    for (index, spec) in specs().enumerate() {
        check_name("controller", &spec.name)?;
        spec.lease.as_deref().map_or(Ok(()), |lease| check_name("Lease", lease))?;
        if specs().take(index).any(|other| other.name == spec.name) {
            return Err(Error::terminal(format!("two controllers are named {}", spec.name)));
        }
    }

    let mut contested = BTreeMap::new();
    if let Some(election) = election {
        election.validate()?;
        for lease in specs().filter_map(|spec| spec.lease.as_ref()) {
            let is_sharded = specs().any(|spec| spec.sharded && spec.lease.as_ref() == Some(lease));
            contested.insert(lease.clone(), Shards::contested(if is_sharded { election.shards } else { 1 }));
        }
    }

    let mut shared: Vec<(Scope, Projection)> = Vec::new();
    let placements: Vec<Vec<Vec<usize>>> = specs()
        .map(|spec| spec.sources.iter().map(|source| place(&mut shared, source, spec)).collect())
        .collect();
    let stores: Vec<_> =
        shared.into_iter().map(|(scope, projection)| Arc::new(Store::new(scope, projection))).collect();

    let uncontested = Shards::uncontested();
    let connect = |((spec, runner), placements): (Erased, Vec<Vec<usize>>)| {
        let source = |(source, placement): (SourceSpec, Vec<usize>)| {
            let Declared { scope, projection, optional, filter, .. } = source.cache;
            let stores = placement.into_iter().map(|index| Arc::clone(&stores[index])).collect();
            let Projection { rust_type, .. } = projection;
            let cached = Source { rust_type, kind: scope.kind, stores, optional, owned: source.owned };
            (cached, Callbacks { filter, mappers: source.mappers })
        };
        let (mut sources, callbacks): (Vec<_>, _) =
            spec.sources.into_iter().zip(placements).map(source).unzip();
        // If its own kind is not served, a controller must park, or every object would look deleted.
        sources[PRIMARY].optional = false;
        let env = Arc::new(Environment {
            name: spec.name,
            sources,
            expected: spec.expected,
            rest: rest.clone(),
            recorder: Arc::clone(recorder),
            inbox: Arc::default(),
        });
        let shards = Arc::clone(spec.lease.and_then(|lease| contested.get(&lease)).unwrap_or(&uncontested));
        let router = Router { env, runner, callbacks, shards, sharded: spec.sharded }.connect();
        spec.triggers.iter().for_each(|trigger| trigger.routers.add(&router));
        KindHandle::new(router, spec.policy, spec.timeout, spec.pool_size)
    };
    let controllers = declared.into_iter().zip(placements).map(connect).collect();
    Ok(Parts { stores, controllers, contested, uncontested })
}

/// Finds or adds a store for each of the source's namespaces, and returns their places in `shared`.
fn place(shared: &mut Vec<(Scope, Projection)>, source: &SourceSpec, spec: &Spec) -> Vec<usize> {
    let mut projection = source.cache.projection.clone();
    projection.index_owners = source.owned;
    let applies = |(kind, verb): &(ApiKind, Verb)| *verb == Verb::Apply && *kind == source.cache.scope.kind;
    if source.owned || spec.permits.iter().any(applies) {
        projection.appliers.push(spec.name.to_string());
    }
    let find_or_add = |scope: Scope| {
        shared
            .iter_mut()
            .position(|(theirs, their_projection)| *theirs == scope && their_projection.absorb(&projection))
            .unwrap_or_else(|| {
                shared.push((scope, projection.clone()));
                shared.len() - 1
            })
    };
    source.cache.scopes().into_iter().map(find_or_add).collect()
}

/// A controller's name goes into Events, and a Lease's gets suffixes, which limits both.
fn check_name(what: &str, name: &str) -> Result<()> {
    let is_allowed = |letter: char| matches!(letter, 'a'..='z' | '0'..='9' | '-');
    let is_label = |it: &str| !it.is_empty() && it.trim_matches('-') == it && it.chars().all(is_allowed);
    if name.len() <= 63 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(Error::terminal(format!(
        "{what} name {name:?} must be at most 63 lower-case letters, digits, dashes and dots"
    )))
}

//! Turns controllers' declarations into shared stores and wired-up controllers.

use std::{collections::BTreeMap, sync::Arc};

use crate::{
    Election, Error, Result, Verb,
    cache::{Scope, Shape, Store},
    controller::{Erased, Plan, SourcePlan},
    events::Recorder,
    kind::{Source, Wiring},
    lease::Shards,
    object::ApiKind,
    rest::Rest,
};

pub(crate) struct Assembly {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<Wiring>>,
    /// By Lease name.
    pub(crate) contested: BTreeMap<String, Arc<Shards>>,
    /// For the controllers that run without a Lease.
    pub(crate) uncontested: Arc<Shards>,
}

pub(crate) fn assemble(
    declared: Vec<Erased>,
    election: Option<&Election>,
    rest: &Rest,
    recorder: &Arc<Recorder>,
) -> Result<Assembly> {
    let plans = || declared.iter().map(|(plan, _)| plan);
    for (index, plan) in plans().enumerate() {
        check_name("controller", &plan.name)?;
        plan.lease.as_deref().map_or(Ok(()), |lease| check_name("Lease", lease))?;
        if plans().take(index).any(|other| other.name == plan.name) {
            return Err(Error::terminal(format!("two controllers are named {}", plan.name)));
        }
    }

    let mut contested = BTreeMap::new();
    if let Some(election) = election {
        election.validate()?;
        for lease in plans().filter_map(|plan| plan.lease.as_ref()) {
            let is_sharded = plans().any(|plan| plan.sharded && plan.lease.as_ref() == Some(lease));
            contested.insert(lease.clone(), Shards::contested(if is_sharded { election.shards } else { 1 }));
        }
    }

    let mut shared: Vec<(Scope, Shape)> = Vec::new();
    let placements: Vec<Vec<Vec<usize>>> = plans()
        .map(|plan| plan.sources.iter().map(|source| place(&mut shared, source, plan)).collect())
        .collect();
    let stores: Vec<_> =
        shared.into_iter().map(|(scope, shape)| Arc::new(Store::new(scope, shape))).collect();

    let uncontested = Shards::uncontested();
    let wire = |((plan, runner), placements): (Erased, Vec<Vec<usize>>)| {
        let source = |(source, placement): (SourcePlan, Vec<usize>)| Source {
            rust_type: source.cache.shape.rust_type,
            kind: source.cache.scope.kind,
            stores: placement.into_iter().map(|index| Arc::clone(&stores[index])).collect(),
            optional: source.cache.optional,
            owned: source.owned,
            filter: source.cache.filter,
            mappers: source.mappers,
        };
        let mut sources: Vec<Source> = plan.sources.into_iter().zip(placements).map(source).collect();
        // An unserved kind of its own must park a controller, or every object would look deleted.
        sources[0].optional = false;
        let wiring = Wiring {
            name: plan.name,
            runner,
            sources,
            expected: plan.expected,
            policy: plan.policy,
            timeout: plan.timeout,
            residents: plan.residents,
            shards: Arc::clone(plan.lease.and_then(|lease| contested.get(&lease)).unwrap_or(&uncontested)),
            sharded: plan.sharded,
            rest: rest.clone(),
            recorder: Arc::clone(recorder),
            subscriptions: Default::default(),
            inbox: Default::default(),
            routing: false.into(),
        }
        .connect();
        plan.triggers.iter().for_each(|trigger| trigger.audience.join(&wiring));
        wiring
    };
    let controllers = declared.into_iter().zip(placements).map(wire).collect();
    Ok(Assembly { stores, controllers, contested, uncontested })
}

/// Finds or adds a store for each of the source's namespaces, and returns their places in `shared`.
fn place(shared: &mut Vec<(Scope, Shape)>, source: &SourcePlan, plan: &Plan) -> Vec<usize> {
    let mut shape = source.cache.shape.clone();
    shape.index_owners = source.owned;
    let applies = |(kind, verb): &(ApiKind, Verb)| *verb == Verb::Apply && *kind == source.cache.scope.kind;
    if source.owned || plan.permits.iter().any(applies) {
        shape.appliers.push(plan.name.to_string());
    }
    let find_or_add = |scope: Scope| {
        shared
            .iter_mut()
            .position(|(theirs, their_shape)| *theirs == scope && their_shape.absorb(&shape))
            .unwrap_or_else(|| {
                shared.push((scope, shape.clone()));
                shared.len() - 1
            })
    };
    source.cache.scopes().into_iter().map(find_or_add).collect()
}

/// A controller's name goes into Events, and a Lease's gets suffixes, which limits both.
fn check_name(what: &str, name: &str) -> Result<()> {
    let is_edge = |letter: char| letter.is_ascii_lowercase() || letter.is_ascii_digit();
    let is_label = |label: &str| {
        label.starts_with(is_edge)
            && label.ends_with(is_edge)
            && label.chars().all(|it| is_edge(it) || it == '-')
    };
    if name.len() <= 63 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(Error::terminal(format!(
        "{what} name {name:?} must be at most 63 lower-case letters, digits, dashes and dots"
    )))
}

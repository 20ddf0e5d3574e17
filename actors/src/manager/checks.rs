//! Mistakes in a declaration, found before anything starts.

use std::any::TypeId;

use crate::{
    cache::Declared,
    context::PRIMARY,
    controller::Spec,
    core::{Error, Result, Untyped, is_label},
};

pub(super) fn check_controller(spec: &Spec) -> Result<()> {
    let (name, own) = (&*spec.name, &spec.sources[PRIMARY].cache);
    check_name("controller", name)?;
    spec.sources.iter().try_for_each(|source| check_cache(&source.cache))?;
    if spec.reports_ready && (own.is_placeholder || !own.projection.is_whole()) {
        let problem =
            format!("{name} reports Ready, so it needs objects that are neither trimmed nor metadata-only");
        return Err(Error::terminal(problem));
    }
    if spec.lacks_finalizer {
        // It does not fail the start, since a wrapper of other reconcilers can do this on purpose.
        tracing::error!(controller = name, "{NO_FINALIZER}");
    }
    Ok(())
}

pub(crate) const NO_FINALIZER: &str =
    "the reconciler has a finalize but no FINALIZER, so finalize is never called";

pub(super) fn check_cache(cache: &Declared) -> Result<()> {
    let kind = &cache.scope.kind;
    if kind.is_untyped() {
        return Err(Error::terminal(
            "Untyped can only be the kind of a Controller::dynamic; use Context::kind",
        ));
    }
    if cache.projection.rust_type == TypeId::of::<Untyped>() {
        kind.check()?;
    }
    let Some(namespaces) = cache.namespaces.as_ref().filter(|_| kind.namespaced) else { return Ok(()) };
    if namespaces.is_empty() {
        return Err(Error::terminal(format!("the cache of {kind} has an empty list of namespaces")));
    }
    match namespaces.iter().find(|name| !is_label(name)) {
        Some(name) => {
            Err(Error::terminal(format!("the cache of {kind} names {name:?}, which cannot be a namespace")))
        }
        None => Ok(()),
    }
}

/// A controller's name goes into Events, and a Lease's gets suffixes, which limits both.
pub(super) fn check_name(what: &str, name: &str) -> Result<()> {
    if name.len() <= 63 && name.split('.').all(is_label) {
        return Ok(());
    }
    Err(Error::terminal(format!(
        "{what} name {name:?} must be at most 63 lower-case letters, digits, dashes and dots"
    )))
}

pub(super) fn name_is_taken(name: &str) -> Error {
    Error::terminal(format!("two controllers are named {name}"))
}

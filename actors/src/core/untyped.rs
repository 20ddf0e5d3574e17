//! Objects whose kind is known only at run time.

use std::{any::Any, borrow::Cow, ops::Deref};

use kube::{
    Resource,
    core::{DynamicObject, DynamicResourceScope, ObjectMeta, TypeMeta},
};
use serde::{Deserialize, Serialize};

use super::object::ApiKind;

/// The [`Reconciler::Resource`](crate::Reconciler::Resource) of a [`Controller::dynamic`](crate::Controller::dynamic).
/// Within that controller, it stands for the kind that the controller was given.
#[derive(Clone, Debug, Deserialize, Serialize)]
#[serde(transparent)]
pub struct Untyped(pub DynamicObject);

impl Deref for Untyped {
    type Target = DynamicObject;

    fn deref(&self) -> &DynamicObject {
        &self.0
    }
}

impl Resource for Untyped {
    type DynamicType = ();
    type Scope = DynamicResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Untyped".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "untyped".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0.metadata
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0.metadata
    }
}

impl ApiKind {
    /// Whether this is the stand-in that [`Untyped`] has for a kind.
    pub(crate) fn is_untyped(&self) -> bool {
        self.group.is_empty() && self.plural == Untyped::plural(&())
    }

    /// Gives a dynamic object its kind, which the items in a list of a built-in kind lack.
    pub(crate) fn fill_in(&self, object: &mut dyn Any) {
        let dynamic = match object.downcast_mut() {
            Some(Untyped(inner)) => Some(inner),
            None => object.downcast_mut::<DynamicObject>(),
        };
        if let Some(dynamic) = dynamic {
            dynamic.types = Some(TypeMeta { api_version: self.api_version.clone(), kind: self.kind.clone() });
        }
    }
}

//! Controllers that have no kind of their own.

use std::borrow::Cow;

use kube::{
    Resource,
    core::{ClusterResourceScope, ObjectMeta},
};
use serde::{Deserialize, Serialize};

use super::{Controller, reconciler::Reconciler};
use crate::{
    context::{Context, PRIMARY},
    core::{Key, Result},
    queue::Next,
};

/// Work that belongs to no one object, such as a sweep for orphans or a summary of many objects.
///
/// It runs when its controller starts or wins its Lease, when anything that it read or called changes, on any
/// trigger or mapper, and when it asks to. Runs never overlap, and are retried like any others. It has no object, so
/// it has no status and no children, and [`Context::warn`] goes to the log.
///
/// ```
/// # use k8s_openapi::api::core::v1::Node;
/// # use kubecast_actors::{Context, Controller, Next, Result, Singleton};
/// struct Census;
///
/// impl Singleton for Census {
///     async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
///         println!("there are {} nodes", cx.list::<Node>().complete()?.len());
///         Ok(Next::Idle)
///     }
/// }
///
/// let controller = Controller::singleton("census", Census).reads::<Node>();
/// ```
pub trait Singleton: Send + Sync + 'static {
    /// Does the work once.
    fn reconcile(&self, cx: &mut Context) -> impl Future<Output = Result<Next>> + Send;
}

/// The [`Reconciler`] of a [`Controller::singleton`].
pub struct Single<S>(S);

/// What a [`Single`] has in place of a kind. It is never listed, and no object of it exists.
#[derive(Deserialize, Serialize)]
pub struct NoObject(ObjectMeta);

impl<S: Singleton> Controller<Single<S>> {
    /// A controller with one key, which is its `name`. See [`Singleton`].
    pub fn singleton(name: &str, singleton: S) -> Self {
        let mut controller = Self::new(name, Single(singleton)).expects([Key::new(name)]);
        controller.spec.sources[PRIMARY].cache.is_placeholder = true;
        controller
    }
}

impl<S: Singleton> Reconciler for Single<S> {
    type Resource = NoObject;

    async fn reconcile(&self, _: &NoObject, cx: &mut Context) -> Result<Next> {
        self.0.reconcile(cx).await
    }

    async fn gone(&self, _: &Key, _: Option<&NoObject>, cx: &mut Context) -> Result<Next> {
        self.0.reconcile(cx).await
    }
}

impl Resource for NoObject {
    type DynamicType = ();
    type Scope = ClusterResourceScope;

    fn kind((): &()) -> Cow<'_, str> {
        "Singleton".into()
    }

    fn group((): &()) -> Cow<'_, str> {
        "".into()
    }

    fn version((): &()) -> Cow<'_, str> {
        "v1".into()
    }

    fn plural((): &()) -> Cow<'_, str> {
        "singletons".into()
    }

    fn meta(&self) -> &ObjectMeta {
        &self.0
    }

    fn meta_mut(&mut self) -> &mut ObjectMeta {
        &mut self.0
    }
}

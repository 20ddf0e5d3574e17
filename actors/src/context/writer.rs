//! A run's writes, with options.

use serde::{Serialize, de::DeserializeOwned};

use super::{
    Context,
    options::WriteOptions,
    write::{Destination, Owner},
    written::Written,
};
use crate::core::{Object, Result};

/// A [`Context`]'s writes, with options.
#[must_use]
pub struct Writer<'a> {
    cx: &'a Context,
    options: WriteOptions,
}

impl Context {
    /// The same writes with other options.
    ///
    /// ```
    /// # use k8s_openapi::api::apps::v1::Deployment;
    /// # use kubecast_actors::{Context, Result, WriteOptions};
    /// async fn with_defaults(wanted: &Deployment, cx: &Context) -> Result<Deployment> {
    ///     cx.with(WriteOptions::new().dry_run()).apply(wanted).await?.object()
    /// }
    /// ```
    pub fn with(&self, options: WriteOptions) -> Writer<'_> {
        Writer { cx: self, options }
    }
}

impl Writer<'_> {
    /// See [`Context::apply`].
    pub async fn apply<K: Object>(&self, object: &K) -> Result<Written> {
        self.cx.apply_declared(self.to::<K>(), object, Owner::None).await
    }

    /// See [`Context::apply_owned`].
    pub async fn apply_owned<K: Object>(&self, child: &K) -> Result<Written> {
        self.cx.apply_declared(self.to::<K>(), child, Owner::Subject).await
    }

    /// See [`Context::create`].
    pub async fn create<K: Object>(&self, object: &K) -> Result<Written> {
        self.cx.create_at(self.to::<K>(), object, Owner::None).await
    }

    /// See [`Context::create_owned`].
    pub async fn create_owned<K: Object>(&self, child: &K) -> Result<Written> {
        self.cx.create_at(self.to::<K>(), child, Owner::Subject).await
    }

    /// See [`Context::merge_patch`].
    pub async fn merge_patch<K: Object>(
        &self,
        object: &K,
        patch: &(impl Serialize + Sync),
    ) -> Result<Written> {
        self.cx.merge_patch_at(self.to::<K>(), object, serde_json::to_value(patch)?).await
    }

    /// See [`Context::json_patch`].
    pub async fn json_patch<K: Object>(
        &self,
        object: &K,
        operations: &(impl Serialize + Sync),
    ) -> Result<Written> {
        self.cx.json_patch_at(self.to::<K>(), object, serde_json::to_value(operations)?).await
    }

    /// See [`Context::set_status_of`].
    pub async fn set_status_of<K: Object, S: Serialize + DeserializeOwned + Sync>(
        &self,
        object: &K,
        status: &S,
    ) -> Result<Written> {
        self.cx.set_status_at(self.to::<K>(), object, status).await
    }

    /// See [`Context::delete`].
    pub async fn delete<K: Object>(&self, object: &K) -> Result<()> {
        self.cx.delete_at(self.to::<K>(), object).await
    }

    fn to<K: Object>(&self) -> Destination {
        Destination { options: self.options.clone(), ..self.cx.destination::<K>() }
    }
}

//! An actor-based runtime for Kubernetes controllers.
//!
//! Implement [`Reconciler`], declare what it touches on a [`Controller`], and hand that to a [`Manager`]:
//!
//! ```no_run
//! use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
//! use kube::ResourceExt;
//! use kubecast_actors::{Context, Controller, Manager, Next, Reconciler, Result};
//!
//! /// Copies `shared/settings` into every namespace.
//! struct Copier;
//!
//! impl Reconciler for Copier {
//!     type Resource = Namespace;
//!
//!     async fn reconcile(&self, namespace: &Namespace, cx: &mut Context) -> Result<Next> {
//!         // The read subscribes: creating or editing the original runs this again.
//!         let Some(original) = cx.get_in::<ConfigMap>("shared", "settings")? else {
//!             return Ok(Next::Idle);
//!         };
//!         let mut copy = ConfigMap { data: original.data.clone(), ..ConfigMap::default() };
//!         copy.metadata.namespace = Some(namespace.name_any());
//!         copy.metadata.name = Some("shared-settings".into());
//!         cx.apply_owned(&copy).await?; // no request if nothing differs
//!         Ok(Next::Idle)
//!     }
//! }
//!
//! #[tokio::main]
//! async fn main() -> Result<()> {
//!     Manager::new().controller(Controller::new("copier", Copier).owns::<ConfigMap>()).run().await
//! }
//! ```
//!
//! | To | See |
//! |---|---|
//! | read, write and report from a run | [`Context`] |
//! | narrow, trim, index or filter a cache | [`Cache`] |
//! | talk to a system outside Kubernetes | [`Backend`], [`Trigger`] |
//! | do work that belongs to no object | [`Singleton`], [`Manager::task`], [`Manager::leader_task`] |
//! | read a cache outside a run | [`Reader`] |
//! | run several replicas | [`Election`] |
//! | use a kind that is known only at run time | [`Context::kind`], [`Controller::dynamic`], [`Controllers`] |
//! | work in other clusters | [`Clusters`], [`Context::cluster`] |
//! | show failures on the object | [`Controller::reports_ready`] |
//! | limit a rate | [`Rate`], [`Error::retry_after`] |
//! | validate, default and convert objects | [`Webhook`], and `Issuer` behind the feature `issuer` |
//! | reach the cluster outside a manager | [`kubeconfig`], [`connect`] |
//! | test on a real API server, or on none | `testing`, behind the feature of that name |
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod cache;
mod client;
mod context;
mod controller;
mod core;
mod lease;
mod manager;
mod queue;
mod serve;
#[cfg(feature = "testing")]
pub mod testing;
mod tree;
mod webhook;

#[cfg(feature = "testing")]
#[doc(hidden)]
pub use crate::cache::invariants;
#[cfg(feature = "issuer")]
pub use crate::webhook::Issuer;
pub use crate::{
    cache::{Cache, Index, Listing, Reader},
    client::{Clusters, connect, kubeconfig},
    context::{Cluster, Context, Objects, WriteOptions, Writer, Written},
    controller::{Cleanup, Controller, NoObject, Rbac, Reconciler, Single, Singleton, Trigger, Verb},
    core::{Error, Key, Object, Rate, Result, Unknown, Untyped},
    lease::Election,
    manager::{Controllers, Manager},
    queue::Next,
    tree::{Backend, Handle, Mailbox, Reply},
    webhook::{Certificate, Conversion, Mutation, Review, Verdict, Webhook},
};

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
//! | run several replicas | [`Election`] |
//! | validate objects on admission | [`Webhook`] |
//! | test on a real API server, or on none | `testing`, behind the feature of that name |
#![forbid(unsafe_code)]
#![warn(missing_docs, unreachable_pub)]

mod assembly;
mod backend;
mod backoff;
mod cache;
mod context;
mod controller;
mod error;
mod events;
mod json;
mod key;
mod kind;
mod lease;
mod manager;
mod object;
mod rbac;
mod reconciler;
mod rest;
mod serve;
mod supervisor;
mod system;
mod task;
#[cfg(feature = "testing")]
pub mod testing;
mod trigger;
mod webhook;

pub use backend::{Backend, Handle, Mailbox, Reply};
#[cfg(feature = "testing")]
#[doc(hidden)]
pub use cache::invariants;
pub use cache::{Cache, Index};
pub use context::{Context, Listing, Written};
pub use controller::Controller;
pub use error::{Error, Result, Unknown};
pub use key::Key;
pub use lease::Election;
pub use manager::Manager;
pub use object::Object;
pub use rbac::{Rbac, Verb};
pub use reconciler::{Cleanup, Next, Reconciler};
pub use trigger::Trigger;
pub use webhook::{Certificate, Review, Verdict, Webhook};

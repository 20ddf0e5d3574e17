//! OVN pod networking.
//!
//! A reconciler turns its object into a [`plan::Goal`]. The one backend plans each goal against its replica of
//! the northbound database, commits the difference, and wakes the object when rows that the plan read change.

pub mod api;
pub mod backend;
mod options;
pub mod ovsdb;
pub mod plan;
mod reconcile;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use kubecast_actors::Manager;

use self::api::{Network, ProviderNetwork, request::Mode};
use self::backend::Northbound;
pub use self::options::Options;

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Network::crd(), ProviderNetwork::crd()]
}

/// The controllers serve every namespace.
pub fn register(manager: Manager, options: &Options, _namespace: &str) -> anyhow::Result<Manager> {
    let northbound = Northbound::new(options.servers(|name| std::env::var(name).ok())?);
    let default_subnet = options.default_subnet()?;
    let (manager, mode) = match default_subnet {
        Some(_) => (manager.controller(reconcile::nodes(&northbound)), Mode::DefaultNetwork),
        None => (manager, Mode::OnRequest),
    };
    Ok(manager
        .backend(&northbound.handle)
        .controller(reconcile::cluster(&northbound, default_subnet))
        .controller(reconcile::networks::<Network>(&northbound))
        .controller(reconcile::networks::<ProviderNetwork>(&northbound))
        .controller(reconcile::sweep(&northbound))
        .controller(reconcile::pods(&northbound, mode, options.ovn_annotation_form)))
}

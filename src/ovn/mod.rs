//! OVN pod networking.
//!
//! A reconciler turns its object into a [`plan::Goal`]. The one backend plans each goal against its replica of
//! the northbound database, commits the difference, and wakes the object when rows that the plan read change.
//! The nodes' agents hear of their ports and provider networks over gRPC.

mod agents;
pub mod api;
pub mod backend;
mod options;
pub mod ovsdb;
pub mod plan;
mod reconcile;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::CustomResourceExt;
use kubecast_actors::Manager;

use self::agents::{Hub, Server};
use self::api::{Network, ProviderNetwork, request::Mode};
use self::backend::Northbound;
pub use self::options::Options;
use self::reconcile::Records;

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![Network::crd(), ProviderNetwork::crd()]
}

/// The controllers serve every namespace.
pub fn register(manager: Manager, options: &Options, namespace: &str) -> anyhow::Result<Manager> {
    let northbound = Northbound::new(options.servers(|name| std::env::var(name).ok())?);
    let default_subnet = options.default_subnet()?;
    let (manager, mode) = match default_subnet {
        Some(_) => (manager.controller(reconcile::nodes(&northbound)), Mode::DefaultNetwork),
        None => (manager, Mode::OnRequest),
    };
    let (manager, records) = match options.agent_listener()? {
        Some((address, tls)) => {
            let (hub, records) = (Hub::default(), Records { namespace: namespace.to_owned() });
            let agents = reconcile::agents(&northbound, &hub, &records, mode);
            let server = Server { address, tls, hub };
            (manager.controller(agents).task("ovn-agent-server", move || server.clone().run()), Some(records))
        }
        None => (manager, None),
    };
    Ok(manager
        .backend(&northbound.handle)
        .controller(reconcile::cluster(&northbound, default_subnet))
        .controller(reconcile::networks::<Network>(&northbound, None))
        .controller(reconcile::networks::<ProviderNetwork>(&northbound, records))
        .controller(reconcile::sweep(&northbound))
        .controller(reconcile::pods(&northbound, mode, options.ovn_annotation_form)))
}

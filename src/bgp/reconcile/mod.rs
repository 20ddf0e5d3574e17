//! The three reconcilers, and what they share.

mod endpoints;
mod peers;
mod problems;
mod racks;

use std::{sync::Arc, time::Duration};

use kubecast_actors::{Cache, Context, Controller, Error, Manager, Object, Reconciler, Result};

use super::{
    api::{LabelDiscovery, NodeLabels},
    plan::Settings,
};

/// cni-nanny holds the same Lease, so the two never run at once.
const LEASE: &str = "operator.cninanny.sap.cc";

pub fn register(manager: Manager, settings: &Arc<Settings>) -> Manager {
    let manager = manager
        .controller(scheduled(racks::controller(settings)))
        .controller(scheduled(peers::controller(settings)));
    match &settings.host_endpoint_interface {
        Some(interface) => manager.controller(scheduled(endpoints::controller(interface))),
        None => manager,
    }
}

/// Nothing announces that Calico takes writes again, and a rack is offline until then, so retries stay short.
fn scheduled<R: Reconciler>(controller: Controller<R>) -> Controller<R> {
    controller.lease(LEASE).backoff(Duration::from_millis(100), Duration::from_secs(30))
}

/// One cache for all three reconcilers, in which a heartbeat or an annotation changes nothing.
fn node_cache() -> Cache<NodeLabels> {
    Cache::new().trim(|node: &mut NodeLabels| node.metadata.annotations = None)
}

/// A cache of our one LabelDiscovery. No other can start a Job.
fn discovery_cache(settings: &Settings) -> Cache<LabelDiscovery> {
    Cache::new().namespaces([&settings.namespace]).field("metadata.name", &settings.discovery_name)
}

/// Fails, saying why, unless `K` can be read. Either way the run is woken when that changes.
fn require_calico<K: Object>(cx: &Context) -> Result<()> {
    let cause = match cx.is_served::<K>() {
        Ok(true) => return Ok(()),
        Ok(false) => format!("the cluster does not serve {} in {}", K::plural(&()), K::api_version(&())),
        Err(unknown) => unknown.to_string(),
    };
    Err(Error::msg(cause).context("waiting for Calico's API"))
}

/// The Event reason for a failed request.
fn calico_reason(error: &Error) -> &'static str {
    match error.status().map(|status| status.code) {
        Some(400 | 401 | 403 | 422) => "CalicoRefused",
        _ => "CalicoUnavailable",
    }
}

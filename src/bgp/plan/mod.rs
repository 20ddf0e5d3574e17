//! Pure functions from the flags and the cluster's objects to what should exist.

pub mod endpoint;
pub mod job;
pub mod routers;

use std::time::Duration;

/// The flags, checked.
#[derive(Default)]
pub struct Settings {
    pub namespace: String,
    pub discovery_name: String,
    pub topology_label: String,
    pub remote_as: u32,
    pub filters: Vec<String>,
    pub image: String,
    pub service_account: String,
    pub requeue_interval: Duration,
    pub host_endpoint_interface: Option<String>,
    /// The flags that the operator passes on to each Job.
    pub probe_arguments: [String; 3],
}

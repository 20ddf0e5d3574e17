//! Pure functions from a spec to the ConfigMap, the Deployment and the conditions.

mod config;
pub mod config_map;
pub mod deployment;
pub mod ownership;
mod script;
pub mod spec;
pub mod status;

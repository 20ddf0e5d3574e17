//! The `upf` controller.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kubecast_actors::Manager;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {}

pub fn crds() -> Vec<CustomResourceDefinition> {
    Vec::new()
}

pub fn register(_: Manager, _: &Options, _: &str) -> anyhow::Result<Manager> {
    anyhow::bail!("the upf controller is not built yet")
}

//! The `bgp` controller.

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kubecast_actors::Manager;

#[derive(clap::Args)]
#[group(skip)]
pub struct Options {}

pub fn crds() -> Vec<CustomResourceDefinition> {
    Vec::new()
}

pub fn register(_: Manager, _: &Options, _: &str) -> anyhow::Result<Manager> {
    anyhow::bail!("the bgp controller is not built yet")
}

#[derive(clap::Subcommand)]
pub enum Command {}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {}
    }
}

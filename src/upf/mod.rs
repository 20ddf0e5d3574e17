//! The `upf` controller: runs a free5GC user plane function for each of Nephio's `UPFDeployment`s, and for each
//! `NFDeployment` whose provider is free5GC's UPF.

mod api;
mod plan;
mod reconcile;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kubecast_actors::Manager;

use self::api::{NfDeployment, PROVIDER, UpfDeployment};

#[derive(clap::Args)]
#[group(skip)]
#[command(next_help_heading = "UPF controller")]
pub struct Options {
    /// The image of every UPF. Changing it restarts them all
    #[arg(long, value_name = "IMAGE", default_value = "docker.io/nephio/free5gc-upf:3.2.1", value_parser = image)]
    upf_image: String,
}

/// A Deployment accepts nearly any text as an image, and would stop every UPF to try it.
fn image(text: &str) -> Result<String, &'static str> {
    let is_allowed = |letter: char| letter.is_ascii_alphanumeric() || "._-/:@[]".contains(letter);
    if text.is_empty() || text.ends_with([':', '@', '/']) || !text.chars().all(is_allowed) {
        return Err("expected an image reference such as example.com/upf:3.2.1");
    }
    Ok(text.to_owned())
}

pub fn crds() -> Vec<CustomResourceDefinition> {
    vec![api::crd::<UpfDeployment>(), api::crd::<NfDeployment>()]
}

/// Adds a controller for each kind. One whose CRD is absent stays parked until it is installed.
pub fn register(manager: Manager, options: &Options, _namespace: &str) -> anyhow::Result<Manager> {
    let functions = reconcile::controller::<NfDeployment>(&options.upf_image)
        .only(|function| function.spec.provider.as_deref() == Some(PROVIDER));
    Ok(manager.controller(reconcile::controller::<UpfDeployment>(&options.upf_image)).controller(functions))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_image_that_no_node_could_pull_is_refused() {
        assert!(image("localhost:5000/free5gc/upf_1.x@sha256:0a1b").is_ok());
        for text in ["", "upf:", "upf :1", "upf:${TAG}"] {
            assert!(image(text).is_err(), "{text}");
        }
    }
}

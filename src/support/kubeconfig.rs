//! Finds the cluster, for every command that needs one.

use std::path::Path;

use anyhow::anyhow;
use kube::{Client, Config};

/// The cluster in `file`, or else the one in `KUBECONFIG`, in `~/.kube/config` or around this pod.
pub fn load(file: Option<&Path>) -> anyhow::Result<Config> {
    kubecast_actors::kubeconfig(file).map_err(|error| match file {
        Some(file) => anyhow!("cannot use --kubeconfig {}: {error}", file.display()),
        None => anyhow!("no usable kubeconfig; pass --kubeconfig, set KUBECONFIG or run in a pod: {error}"),
    })
}

/// A client that leaves retries to its caller.
pub async fn client(file: Option<&Path>) -> anyhow::Result<Client> {
    kubecast_actors::connect(load(file)?).await.map_err(|error| anyhow!("unusable kubeconfig: {error}"))
}

/// Why a request failed, and what to do if it never reached the API server.
pub fn failure(error: kube::Error) -> anyhow::Error {
    match error {
        kube::Error::Service(_) | kube::Error::HyperError(_) => {
            anyhow!(
                "cannot reach the API server: {}; check that it runs, and the kubeconfig",
                describe(error)
            )
        }
        _ => describe(error),
    }
}

/// The runtime's errors leave out the credentials that kube's quote.
fn describe(error: kube::Error) -> anyhow::Error {
    anyhow!("{}", kubecast_actors::Error::from(error))
}

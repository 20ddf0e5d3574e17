//! Finds the cluster, for every command that needs one.
//!
//! kube's errors pass through the runtime's, which leaves out the credentials that they quote.

use std::path::Path;

use anyhow::{Context, anyhow};
use kube::{Client, Config, config::Kubeconfig};

/// The cluster in `file`, or else the one in `KUBECONFIG`, in `~/.kube/config` or around this pod.
pub async fn load(file: Option<&Path>) -> anyhow::Result<Config> {
    let Some(file) = file else {
        let found = Config::infer().await.map_err(describe);
        return found.context("no usable kubeconfig; pass --kubeconfig, set KUBECONFIG or run in a pod");
    };
    let load =
        async { Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &Default::default()).await };
    load.await.map_err(describe).with_context(|| format!("cannot use --kubeconfig {}", file.display()))
}

/// A client that leaves retries to its caller.
pub async fn client(file: Option<&Path>) -> anyhow::Result<Client> {
    let mut config = load(file).await?;
    config.default_retry = false;
    Client::try_from(config).map_err(describe).context("unusable kubeconfig")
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

fn describe(error: impl Into<kubecast_actors::Error>) -> anyhow::Error {
    anyhow!("{}", error.into())
}

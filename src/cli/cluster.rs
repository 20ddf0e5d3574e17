//! The flags that say which cluster to use, and where kubecast lives in it.

use std::path::PathBuf;

use clap::Args;
use kube::{Client, Config};

use crate::support::{kubeconfig, names::namespace};

#[derive(Args, Clone)]
#[group(skip)]
pub(super) struct Cluster {
    /// Where kubecast keeps its own objects
    #[arg(long, env = "NAMESPACE", default_value = "kubecast", value_parser = namespace)]
    pub(super) namespace: String,
    /// The cluster to use [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    pub(super) kubeconfig: Option<PathBuf>,
}

impl Cluster {
    /// What `--kubeconfig` names, if it is given.
    pub(super) fn named(&self) -> anyhow::Result<Option<Config>> {
        if self.kubeconfig.is_some() { self.config().map(Some) } else { Ok(None) }
    }

    pub(super) fn config(&self) -> anyhow::Result<Config> {
        kubeconfig::load(self.kubeconfig.as_deref())
    }

    pub(super) async fn client(&self) -> anyhow::Result<Client> {
        kubeconfig::client(self.kubeconfig.as_deref()).await
    }
}

//! The flags that say which cluster to use, and where kubecast lives in it.

use std::path::PathBuf;

use anyhow::Context;
use clap::Args;
use kube::{Client, Config, config::Kubeconfig};

#[derive(Args)]
#[group(skip)]
pub(super) struct Cluster {
    /// Where kubecast keeps its own objects
    #[arg(long, env = "NAMESPACE", default_value = "kubecast", value_parser = namespace)]
    pub(super) namespace: String,
    /// The cluster to use [default: KUBECONFIG, ~/.kube/config, or the pod's account]
    #[arg(long, value_name = "FILE")]
    kubeconfig: Option<PathBuf>,
}

impl Cluster {
    /// What `--kubeconfig` names, if it is given.
    pub(super) async fn named(&self) -> anyhow::Result<Option<Config>> {
        let Some(file) = &self.kubeconfig else { return Ok(None) };
        let load =
            async { Config::from_custom_kubeconfig(Kubeconfig::read_from(file)?, &Default::default()).await };
        load.await.map(Some).with_context(|| format!("cannot use --kubeconfig {}", file.display()))
    }

    pub(super) async fn client(&self) -> anyhow::Result<Client> {
        let config = match self.named().await? {
            Some(config) => config,
            None => Config::infer().await.context("no usable kubeconfig")?,
        };
        Ok(config.try_into()?)
    }
}

fn namespace(text: &str) -> Result<String, &'static str> {
    let is_label = text.bytes().all(|byte| matches!(byte, b'a'..=b'z' | b'0'..=b'9' | b'-'));
    if is_label && (1..=63).contains(&text.len()) && !text.starts_with('-') && !text.ends_with('-') {
        Ok(text.to_owned())
    } else {
        Err("a namespace is 1 to 63 lower-case letters, digits and inner dashes")
    }
}

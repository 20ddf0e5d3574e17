//! Runs a kubeconfig's `exec` credential plugin. No error quotes what it printed, or its arguments.

use std::{
    io::{IsTerminal, stdin},
    process::Stdio,
    time::Duration,
};

use k8s_openapi::jiff::Timestamp;
use kube::config::{ExecConfig, ExecInteractiveMode};
use serde::Deserialize;
use serde_json::json;
use tokio::{io::AsyncReadExt, process::Command};

use crate::core::{Error, Result};

/// Every request waits for the plugin. This is long enough for a login in a browser.
const TIMEOUT: Duration = Duration::from_mins(5);
const MAX_OUTPUT_BYTES: u64 = 1 << 20;

/// The status of an ExecCredential. It has a token, or a certificate and its key, or both.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Issued {
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) token: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) client_certificate_data: String,
    #[serde(default, deserialize_with = "null_as_empty")]
    pub(super) client_key_data: String,
    pub(super) expiration_timestamp: Option<Timestamp>,
}

fn null_as_empty<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<String, D::Error> {
    Option::deserialize(deserializer).map(Option::unwrap_or_default)
}

pub(super) async fn run(plugin: &ExecConfig) -> Result<Issued> {
    #[derive(Deserialize)]
    struct ExecCredential {
        status: Issued,
    }

    let failure = |what: &str| Error::msg(format!("the kubeconfig's credential plugin {what}"));
    let program = plugin.command.as_deref().ok_or_else(|| failure("has no command"))?;
    let mut child = command(program, plugin).spawn().map_err(|error| {
        let hint =
            plugin.install_hint.iter().flat_map(|hint| hint.split_whitespace()).collect::<Vec<_>>().join(" ");
        failure(format!("{program} does not start: {error}. {hint}").trim_end())
    })?;
    let mut printed = Vec::new();
    let finish = async {
        if let Some(stdout) = child.stdout.take() {
            stdout.take(MAX_OUTPUT_BYTES).read_to_end(&mut printed).await?;
        }
        child.wait().await
    };
    let status =
        tokio::time::timeout(TIMEOUT, finish).await.map_err(|_| failure("did not end in 5 minutes"))??;
    if printed.len() as u64 == MAX_OUTPUT_BYTES {
        return Err(failure("printed 1 MiB or more"));
    }
    if !status.success() {
        return Err(failure(&format!("failed ({status}); run it to see why")));
    }
    let issued = serde_saphyr::from_slice::<ExecCredential>(&printed).ok().map(|it| it.status);
    let issued = issued.filter(|it| !it.token.is_empty() || !it.client_key_data.is_empty());
    issued.ok_or_else(|| failure("printed no credential; run it to see why"))
}

fn command(program: &str, plugin: &ExecConfig) -> Command {
    let is_interactive = plugin.interactive_mode != Some(ExecInteractiveMode::Never) && stdin().is_terminal();
    let mut spec = json!({ "interactive": is_interactive });
    if let Some(cluster) = plugin.cluster.as_ref().filter(|_| plugin.provide_cluster_info) {
        spec["cluster"] = json!(cluster);
    }
    let request = json!({ "apiVersion": plugin.api_version, "kind": "ExecCredential", "spec": spec });

    let mut command = Command::new(program);
    command.args(plugin.args.iter().flatten()).kill_on_drop(true);
    command.envs(plugin.env.iter().flatten().filter_map(|it| it.get("name").zip(it.get("value"))));
    command.env("KUBERNETES_EXEC_INFO", request.to_string());
    for name in plugin.drop_env.iter().flatten() {
        command.env_remove(name);
    }
    // A plugin shows its prompts, and the address of a login page, on standard error.
    let shows_prompts = plugin.interactive_mode != Some(ExecInteractiveMode::Never);
    command.stderr(if shows_prompts { Stdio::inherit() } else { Stdio::null() });
    command.stdin(if is_interactive { Stdio::inherit() } else { Stdio::null() }).stdout(Stdio::piped());
    command
}

//! One command that runs in one agent's pod.

use anyhow::{Context, Result, anyhow, bail, ensure};
use k8s_openapi::api::core::v1::Pod;
use kube::{
    Api, Client,
    api::{AttachParams, AttachedProcess},
};
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::{
    io::{self, AsyncBufRead, AsyncBufReadExt, AsyncRead, AsyncReadExt, BufReader},
    task::JoinHandle,
};

use super::pods::{Agent, CONTAINER, Health};
use crate::support::kubeconfig::failure;

const MAX_ANSWER: u64 = 32 << 20;
const MAX_STDERR: u64 = 1024;

/// Dropping it closes the connection, and with that the command's standard input.
pub struct Session {
    process: AttachedProcess,
    stdout: Box<dyn AsyncBufRead + Send + Unpin>,
    stderr: JoinHandle<String>,
}

impl Session {
    /// Starts `kubecast firewall ARGUMENTS`.
    pub async fn open(client: Client, agent: &Agent, arguments: &[String]) -> Result<Self> {
        match &agent.health {
            Health::Ready | Health::Unready => {}
            Health::NotRunning(reason) => bail!("its agent is not running: pod {} is {reason}", agent.pod),
            Health::NoPod => bail!("no agent pod is on a node of this name"),
        }
        let command = ["kubecast", "firewall"].into_iter().chain(arguments.iter().map(String::as_str));
        let streams = AttachParams::default().container(CONTAINER).stdin(true);
        let pods = Api::<Pod>::namespaced(client, &agent.namespace);
        let started = pods.exec(&agent.pod, Vec::from_iter(command), &streams).await.map_err(failure);
        let mut process = started.with_context(|| format!("cannot exec in pod {}", agent.pod))?;
        let (stdout, stderr) = process.stdout().zip(process.stderr()).context("the command has no output")?;
        Ok(Self {
            process,
            stdout: Box::new(BufReader::new(stdout)),
            stderr: tokio::spawn(beginning(stderr)),
        })
    }

    /// All that a command prints before it succeeds.
    pub async fn whole(mut self) -> Result<Value> {
        let mut text = Vec::new();
        (&mut self.stdout).take(MAX_ANSWER).read_to_end(&mut text).await?;
        ensure!((text.len() as u64) < MAX_ANSWER, "its answer exceeds 32 MiB");
        self.end().await?;
        decode(&text)
    }

    /// The next line of a command that is not meant to end.
    pub async fn next<T: DeserializeOwned>(&mut self) -> Result<T> {
        let mut line = Vec::new();
        (&mut self.stdout).take(MAX_ANSWER).read_until(b'\n', &mut line).await?;
        ensure!((line.len() as u64) < MAX_ANSWER, "its answer exceeds 32 MiB");
        if !line.ends_with(b"\n") {
            self.end().await?;
            bail!("the command ended");
        }
        decode(&line)
    }

    async fn end(&mut self) -> Result<()> {
        let status = self.process.take_status().context("the command has ended")?.await;
        let status = status.context("the connection to its pod was lost")?;
        if status.status.as_deref() == Some("Success") {
            return Ok(());
        }
        let stderr = (&mut self.stderr).await?;
        Err(match stderr.lines().next() {
            // The argument parser's own prefix.
            Some(line) if line.starts_with("error: un") => anyhow!("its agent is too old for this command"),
            Some(line) => anyhow!("{}", line.strip_prefix("kubecast: ").unwrap_or(line)),
            None => anyhow!("{}", status.message.as_deref().unwrap_or("the command failed")),
        })
    }
}

fn decode<T: DeserializeOwned>(json: &[u8]) -> Result<T> {
    serde_json::from_slice(json).context("cannot understand the agent; is it another version?")
}

/// Reads to the end, since a stream that nobody reads would stall the others on its connection.
async fn beginning(mut stream: impl AsyncRead + Unpin) -> String {
    let mut text = Vec::new();
    let _ = (&mut stream).take(MAX_STDERR).read_to_end(&mut text).await;
    let _ = io::copy(&mut stream, &mut io::sink()).await;
    String::from_utf8_lossy(&text).into_owned()
}

//! Runs `kubecast firewall` in the agents' pods, through the API server's `pods/exec`.
//!
//! So the user's own RBAC decides, and a node opens no port for it. Each agent is served by a task of its own, and its
//! failure is a value that names it.

mod pods;
pub mod relay;
mod session;

use std::{path::PathBuf, sync::Arc, time::Duration};

use anyhow::{Context, Result, anyhow};
use clap::ArgGroup;
use futures::{Stream, StreamExt, stream};
use kube::Client;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tokio::sync::{Semaphore, mpsc};

use self::{pods::Agent, session::Session};
use crate::support::{kubeconfig, names::namespace, quote::printable};

/// How many agents are called at once. One that has begun to answer no longer counts.
const CONCURRENCY: usize = 32;

/// The arguments that send a command to other nodes.
#[derive(Debug, clap::Args)]
#[command(next_help_heading = "Through the API server", group = ArgGroup::new("nodes"))]
pub struct Remote {
    /// Ask the agents of these nodes, and not this machine
    #[arg(long, value_name = "NAMES", value_delimiter = ',', group = "nodes")]
    node: Vec<String>,
    /// Ask every agent
    #[arg(long, group = "nodes")]
    all_nodes: bool,
    /// The agents' namespace [default: search all]
    #[arg(short, long, requires = "nodes", value_parser = namespace)]
    namespace: Option<String>,
    /// The cluster's kubeconfig [default: as kubectl]
    #[arg(long, value_name = "FILE", requires = "nodes")]
    kubeconfig: Option<PathBuf>,
    /// How long to wait for the API server, and for each agent
    #[arg(long, value_name = "SECONDS", default_value_t = 15, requires = "nodes", value_parser = clap::value_parser!(u64).range(1..=3600))]
    timeout: u64,
}

impl Remote {
    /// `None` if the command is for this machine.
    pub async fn agents(&self) -> Result<Option<Agents>> {
        if self.node.is_empty() && !self.all_nodes {
            return Ok(None);
        }
        let client = kubeconfig::client(self.kubeconfig.as_deref()).await?;
        let timeout = Duration::from_secs(self.timeout);
        let agents =
            tokio::time::timeout(timeout, pods::find(&client, self.namespace.as_deref(), &self.node))
                .await
                .with_context(|| format!("the API server did not answer within {timeout:?}"))??;
        Ok(Some(Agents { client, agents, timeout }))
    }
}

/// The agents to ask.
pub struct Agents {
    client: Client,
    agents: Vec<Agent>,
    timeout: Duration,
}

/// What one node said, or why it says no more.
pub type Answer<T> = (Arc<str>, Result<T>);

impl Agents {
    pub fn count(&self) -> usize {
        self.agents.len()
    }

    /// Runs a command that prints one JSON value. Answers come as they arrive.
    pub fn ask(&self, arguments: &[String]) -> impl Stream<Item = Answer<Value>> {
        let ask = move |agent: &Agent| {
            let (client, agent, timeout) = (self.client.clone(), agent.clone(), self.timeout);
            async move {
                let answer = async { Session::open(client, &agent, arguments).await?.whole().await };
                (agent.node.clone(), within(timeout, answer).await)
            }
        };
        stream::iter(&self.agents).map(ask).buffer_unordered(CONCURRENCY)
    }

    /// Runs a command in its [`relay`] form. Each node's last answer is an error.
    pub fn follow<T: DeserializeOwned + Send + 'static>(
        self,
        arguments: &[String],
    ) -> mpsc::Receiver<Answer<T>> {
        let arguments: Arc<[String]> = arguments.iter().cloned().chain([relay::FLAG.into()]).collect();
        let (calls, timeout) = (Arc::new(Semaphore::new(CONCURRENCY)), self.timeout);
        let (sender, answers) = mpsc::channel(1024);
        for agent in self.agents {
            let (client, arguments, calls, sender) =
                (self.client.clone(), arguments.clone(), calls.clone(), sender.clone());
            tokio::spawn(async move {
                let forward = async {
                    let call = calls.acquire().await?;
                    let begin = async {
                        let mut session = Session::open(client, &agent, &arguments).await?;
                        Ok((session.next().await?, session))
                    };
                    let (mut line, mut session) = within(timeout, begin).await?;
                    drop(call);
                    while sender.send((agent.node.clone(), Ok(line))).await.is_ok() {
                        line = within(timeout + relay::PERIOD, session.next()).await?;
                    }
                    anyhow::Ok(())
                };
                if let Err(error) = forward.await {
                    let _ = sender.send((agent.node, Err(error))).await;
                }
            });
        }
        answers
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    tokio::time::timeout(limit, work).await.unwrap_or_else(|_| Err(anyhow!("no answer within {limit:?}")))
}

/// One safe line that names a node and what went wrong with it.
pub fn failure(node: &str, error: &anyhow::Error) -> String {
    printable(&format!("{node}: {error:#}"))
}

//! `kubecast firewall events`: follows the drop events of running agents.

use std::{
    collections::HashSet,
    io::{self, Write},
};

use anyhow::{Result, bail};

use super::{
    Output,
    follower::{Filter, Follower},
    remote::{self, Agents, Remote, relay},
};
use crate::{
    firewall::{
        agent::feed::{EventFormat, Line},
        kernel::DropEvent,
    },
    support::quote::printable,
};

#[derive(Debug, clap::Args)]
pub struct Events {
    #[command(flatten)]
    filter: Filter,

    /// Lines of text, or one JSON object on each line
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,

    /// Serve a client on another machine
    #[arg(long, hide = true)]
    relay: bool,

    #[command(flatten)]
    remote: Remote,
}

impl Events {
    pub async fn run(self) -> Result<()> {
        match self.remote.agents().await? {
            Some(agents) => self.follow_nodes(agents).await,
            None if self.relay => relay::serve(self.relay()).await,
            None => self.follow_this_node().await,
        }
    }

    async fn follow_this_node(&self) -> Result<()> {
        let mut follower = Follower::connect(&self.filter).await?;
        eprintln!("Following drops. Those over the agent's --event-rate are only counted.");
        loop {
            match follower.next().await? {
                Line::Following => {}
                Line::Lost(count) => eprintln!("Missed {count} events by reading too slowly."),
                Line::Event(event) => self.print(&event)?,
            }
        }
    }

    async fn relay(&self) -> Result<()> {
        let mut follower = Follower::connect(&self.filter).await?;
        let mut line = Line::Following;
        loop {
            relay::send(&line)?;
            line =
                tokio::time::timeout(relay::PERIOD, follower.next()).await.unwrap_or(Ok(Line::Following))?;
        }
    }

    async fn follow_nodes(&self, agents: Agents) -> Result<()> {
        let count = agents.count();
        let mut answers = agents.follow(&self.filter.command("events"));
        let (mut heard_of, mut followed) = (HashSet::new(), 0);
        while let Some((node, line)) = answers.recv().await {
            match &line {
                Ok(Line::Following) => {}
                Ok(Line::Lost(count)) => eprintln!("Missed {count} events of {node} by reading too slowly."),
                Ok(Line::Event(event)) => self.print(event)?,
                Err(error) => eprintln!("{}", remote::failure(&node, error)),
            }
            if heard_of.insert(node) {
                followed += usize::from(line.is_ok());
                if heard_of.len() == count && followed > 0 {
                    eprintln!("Following drops on {followed} of {count} nodes.");
                }
            }
        }
        bail!("no agent is left to follow")
    }

    fn print(&self, event: &DropEvent) -> io::Result<()> {
        match self.output {
            Output::Json => EventFormat::Json.print(event),
            Output::Text => {
                // A node's words must not command the terminal of whoever looks at it.
                let safe = |line: &str| Vec::from_iter(line.split('\t').map(printable)).join("\t") + "\n";
                io::stdout().write_all(String::from_iter(event.to_string().lines().map(safe)).as_bytes())
            }
        }
    }
}

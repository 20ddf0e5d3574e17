//! The reading end of the agent's feed of drop events.

use std::net::IpAddr;

use anyhow::{Context, Result, ensure};
use ipnet::IpNet;
use tokio::{
    io::{AsyncBufReadExt, AsyncWriteExt, BufReader, Lines},
    net::UnixStream,
};

use crate::firewall::{
    agent::feed::{self, Line},
    kernel::EventFilter,
    model::parse_cidr,
};

/// The arguments that choose drops.
#[derive(Debug, clap::Args)]
pub struct Filter {
    /// Only packets from this CIDR or address
    #[arg(long, value_name = "CIDR", value_parser = parse_source)]
    src: Option<IpNet>,

    /// Only packets to this port
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// Only packets that this policy dropped, or would have
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,
}

fn parse_source(text: &str) -> Result<IpNet, &'static str> {
    text.parse::<IpAddr>().map(IpNet::from).or_else(|_| parse_cidr(text))
}

impl Filter {
    pub fn events(&self) -> EventFilter {
        EventFilter { source: self.src, port: self.port, policy: self.policy.clone() }
    }

    /// A subcommand with these arguments.
    pub fn command(&self, name: &str) -> Vec<String> {
        let words = [
            Some(name.to_owned()),
            self.src.map(|cidr| format!("--src={cidr}")),
            self.port.map(|port| format!("--port={port}")),
            self.policy.as_ref().map(|policy| format!("--policy={policy}")),
        ];
        words.into_iter().flatten().collect()
    }
}

pub struct Follower {
    lines: Lines<BufReader<UnixStream>>,
    filter: EventFilter,
}

impl Follower {
    /// Returns once this node's agent has accepted. No later event is missed without a [`Line::Lost`].
    pub async fn connect(filter: &Filter) -> Result<Self> {
        let mut stream = UnixStream::connect(feed::SOCKET)
            .await
            .context("cannot reach an agent on this machine; for other nodes, add --node or --all-nodes")?;
        ensure!(feed::is_trusted(&stream)?, "the event socket is held by another user, not by the agent");
        let filter = filter.events();
        let request = serde_json::to_string(&filter)? + "\n";
        let sent = stream.write_all(request.as_bytes()).await;
        let mut lines = BufReader::new(stream).lines();
        let is_accepted = sent.is_ok() && matches!(lines.next_line().await, Ok(Some(_)));
        ensure!(is_accepted, "the agent refused: it serves only root, and only so many followers at once");
        Ok(Self { lines, filter })
    }

    /// Loses nothing if it is cancelled.
    pub async fn next(&mut self) -> Result<Line> {
        loop {
            let line = self.lines.next_line().await?.context("the agent stopped")?;
            match serde_json::from_str(&line)
                .context("cannot understand the agent; is it another version?")?
            {
                Line::Event(event) if !self.filter.selects(&event) => {}
                line => return Ok(line),
            }
        }
    }
}

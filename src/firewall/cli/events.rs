//! `kubecast firewall events`: follows the running agent's drop events.

use std::io::ErrorKind;

use anyhow::{Context, Result, bail, ensure};
use ipnet::IpNet;
use tokio::{
    io::{AsyncBufReadExt, BufReader},
    net::UnixStream,
};

use super::Output;
use crate::firewall::{
    agent::feed::{self, EventFormat, Line},
    kernel::{DropEvent, TransportHeader},
    model::parse_cidr,
};

#[derive(Debug, clap::Args)]
pub struct Events {
    /// Only packets from this CIDR or address
    #[arg(long, value_name = "CIDR", value_parser = parse_source)]
    src: Option<IpNet>,

    /// Only packets to this port
    #[arg(long, value_name = "N")]
    port: Option<u16>,

    /// Only packets that this policy dropped, or would have
    #[arg(long, value_name = "NAME")]
    policy: Option<String>,

    /// Lines of text, or one JSON object on each line
    #[arg(short, long, value_enum, default_value_t)]
    output: Output,
}

fn parse_source(text: &str) -> Result<IpNet, &'static str> {
    text.parse::<std::net::IpAddr>().map(IpNet::from).or_else(|_| parse_cidr(text))
}

impl Events {
    pub async fn run(self) -> Result<()> {
        let stream = UnixStream::connect(feed::SOCKET)
            .await
            .context("cannot reach an agent; run this on the node or in its agent's pod")?;
        ensure!(feed::is_trusted(&stream)?, "the event socket is held by another user, not by the agent");
        let format = match self.output {
            Output::Text => EventFormat::Text,
            Output::Json => EventFormat::Json,
        };
        let mut lines = BufReader::new(stream).lines();
        let mut ending = "the agent refused: it serves only root, and only so many followers at once";
        while let Some(line) = lines.next_line().await? {
            match serde_json::from_str(&line)
                .context("cannot understand the agent; is it another version?")?
            {
                Line::Following => {
                    eprintln!("Following drops. Those over the agent's --event-rate are only counted.");
                    ending = "the agent stopped";
                }
                Line::Lost(count) => eprintln!("Missed {count} events by reading too slowly."),
                Line::Event(event) if self.selects(&event) => match format.print(&event) {
                    Err(error) if error.kind() == ErrorKind::BrokenPipe => return Ok(()),
                    printed => printed?,
                },
                Line::Event(_) => {}
            }
        }
        bail!(ending)
    }

    fn selects(&self, event: &DropEvent) -> bool {
        let port = match event.header {
            Some(TransportHeader::Ports { destination_port, .. }) => Some(destination_port),
            _ => None,
        };
        self.src.is_none_or(|cidr| event.source.is_some_and(|source| cidr.contains(&source)))
            && self.port.is_none_or(|wanted| port == Some(wanted))
            && self.policy.as_deref().is_none_or(|wanted| event.policy.as_deref() == Some(wanted))
    }
}

//! `kubecast firewall`: the commands for policies' authors, and those for a node.

mod check;
mod cited;
mod convert;
mod detach;
mod diff;
mod documents;
mod events;
mod explain;
mod files;
#[cfg(test)]
mod fixtures;
mod follower;
mod remote;
mod schema;
mod source;
mod status;
mod table;
mod top;

use std::{
    fmt::Display,
    io::{self, Write},
};

use serde::Serialize;

/// The subcommands of `kubecast firewall`.
#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Run the admission checks on policy files, with no cluster
    #[command(
        after_help = "Example:\n  kubecast firewall check -f policies/ --api-server 192.0.2.10 --strict"
    )]
    Check(check::Check),
    /// Say which policy and rule decide a packet, and why
    #[command(
        after_help = "Examples:\n  kubecast firewall explain -f policy.yaml --src 192.0.2.7 --port 22\n  \
                            kubecast firewall explain --node worker-1 --src 2001:db8::7 --protocol icmp --icmp-type 128\n  \
                            kubecast firewall explain --all-nodes --egress --dst 192.0.2.25 --port 25 --expect deny"
    )]
    Explain(explain::Explain),
    /// List the traffic that a change of policies opens and closes. Exits with 1 if there is any, and 2 on an error
    #[command(after_help = "Examples:
  kubecast firewall diff -f policies/
  kubecast firewall diff -f new.yaml --from old.yaml -o json")]
    Diff(diff::Diff),
    /// Turn IngressNodeFirewalls into NodeFirewallPolicies and AddressSets with the same verdicts
    #[command(after_help = "Example:\n  kubecast firewall convert -f policies/ > converted.yaml")]
    Convert(convert::Convert),
    /// Show what a node enforces: interfaces, hooks and counters
    #[command(after_help = "Example:\n  kubecast firewall status --node worker-1")]
    Status(status::Status),
    /// Follow drops as they happen
    #[command(after_help = "Example:\n  kubecast firewall events --all-nodes --src 192.0.2.0/24 --port 22")]
    Events(events::Events),
    /// Show the sources, ports and rules with the most drops, live
    #[command(after_help = "Example:\n  kubecast firewall top --all-nodes")]
    Top(top::Top),
    /// Remove the firewall from this node, and keep the agent from putting it back
    Detach(detach::Detach),
}

impl Command {
    pub async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Check(check) => check.run(),
            Self::Explain(explain) => explain.run().await,
            Self::Diff(diff) => diff.run().await,
            Self::Convert(convert) => convert.run(),
            Self::Status(status) => status.run().await,
            Self::Events(events) => events.run().await,
            Self::Top(top) => top.run().await,
            Self::Detach(detach) => detach.run(),
        }
    }
}

/// The form of a report.
#[derive(Clone, Copy, Debug, Default, clap::ValueEnum)]
enum Output {
    #[default]
    Text,
    Json,
}

impl Output {
    fn print(self, report: &(impl Display + Serialize)) -> anyhow::Result<()> {
        let mut out = io::BufWriter::new(io::stdout().lock());
        let written = match self {
            Self::Text => write!(out, "{report}"),
            Self::Json => serde_json::to_writer_pretty(&mut out, report)
                .map_err(io::Error::from)
                .and_then(|()| writeln!(out)),
        };
        match written.and_then(|()| out.flush()) {
            Err(error) if error.kind() != io::ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        }
    }
}

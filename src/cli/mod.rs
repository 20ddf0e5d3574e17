//! The command line.

mod controllers;
mod daemon;
mod inspect;
mod logging;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{Parser, Subcommand};

use self::{
    controllers::Name,
    daemon::{Agent, Operator},
};
use crate::{bgp, firewall};

const EXAMPLES: &str = "\
Examples:
  kubecast crds | kubectl apply --server-side -f -
  kubecast operator --controllers firewall,bgp --namespace kubecast --leader-elect
  kubecast agent --node-name worker-1 --namespace kubecast
  kubecast firewall check -f policy.yaml
  kubecast why node/worker-1";

/// Five Kubernetes networking controllers on one actor runtime
#[derive(Parser)]
#[command(name = "kubecast", version, after_help = EXAMPLES)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run the cluster's controllers (the Deployment)
    Operator(Box<Operator>),
    /// Enforce this node's firewall rules (the DaemonSet)
    Agent(Box<Agent>),
    /// Print the CustomResourceDefinitions
    Crds {
        /// Only those of these controllers [default: all]
        #[arg(long, value_delimiter = ',', value_name = "NAMES")]
        controllers: Vec<Name>,
    },
    /// Show the actor tree of the daemon on this host or in this pod
    Tree(inspect::Endpoint),
    /// Show why an object last ran, its last error and its next timer
    Why(inspect::Why),
    /// Check and explain policies, and inspect this node's firewall
    #[command(subcommand)]
    Firewall(firewall::Command),
    /// Find a rack's BGP peers
    #[command(subcommand)]
    Bgp(bgp::Command),
}

pub fn main() -> ExitCode {
    let command = Cli::parse().command;
    // The work is I/O, so a large node's worth of threads would only cost memory.
    let threads = std::thread::available_parallelism().map_or(2, |cores| cores.get().clamp(2, 4));
    let runtime = tokio::runtime::Builder::new_multi_thread().worker_threads(threads).enable_all().build();
    match runtime.map_err(Into::into).and_then(|runtime| runtime.block_on(command.run())) {
        Ok(()) => ExitCode::SUCCESS,
        // The reader of our output, such as `head`, has seen enough.
        Err(error)
            if error.downcast_ref().is_some_and(|io: &std::io::Error| io.kind() == ErrorKind::BrokenPipe) =>
        {
            ExitCode::SUCCESS
        }
        Err(error) => {
            eprintln!("kubecast: {error:#}");
            ExitCode::FAILURE
        }
    }
}

impl Command {
    async fn run(self) -> anyhow::Result<()> {
        match self {
            Self::Operator(operator) => operator.run().await,
            Self::Agent(agent) => agent.run().await,
            Self::Crds { controllers } => print(&controllers::crds_yaml(&controllers)?),
            Self::Tree(endpoint) => print(&endpoint.tree().await?),
            Self::Why(why) => print(&why.ask().await?),
            Self::Firewall(command) => command.run().await,
            Self::Bgp(command) => command.run().await,
        }
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

#[cfg(test)]
mod tests {
    use clap::CommandFactory;

    #[test]
    fn no_two_controllers_claim_one_flag() {
        super::Cli::command().debug_assert();
    }
}

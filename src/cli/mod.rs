//! The command line.

mod cluster;
mod controllers;
mod daemon;
mod inspect;
mod install;
mod logging;
mod plugin;

use std::{
    io::{ErrorKind, Write},
    process::ExitCode,
};

use clap::{CommandFactory, Parser, Subcommand};
use clap_complete::Shell;
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

use self::{
    controllers::Name,
    daemon::{Agent, Operator},
};
use crate::{bgp, firewall, support::exit::Exit};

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
    #[command(after_help = "Examples:
  kubecast operator --controllers firewall,upf --leader-elect --agent-image registry.example.com/kubecast:0.2.0
  kubecast operator --controllers ovn --print-rbac kubecast/kubecast | kubectl apply -f -")]
    Operator(Box<Operator>),
    /// Enforce this node's firewall rules (the DaemonSet)
    #[command(after_help = "Example:\n  kubecast agent --node-name worker-1 --hook tcx --event-format json")]
    Agent(Box<Agent>),
    /// Print the CustomResourceDefinitions
    #[command(
        after_help = "Example:\n  kubecast crds --controllers firewall | kubectl apply --server-side -f -"
    )]
    Crds {
        /// Only those of these controllers [default: all]
        #[arg(long, value_delimiter = ',', value_name = "NAMES")]
        controllers: Vec<Name>,
    },
    /// Show the actor tree of the daemon on this host or in this pod
    #[command(after_help = "Example:\n  kubectl -n kubecast exec deployment/kubecast -- kubecast tree")]
    Tree(inspect::Endpoint),
    /// Show why an object last ran, its last error and its next timer
    #[command(
        after_help = "Example:\n  kubectl -n kubecast exec POD -- kubecast why ingressnodefirewall/block-web"
    )]
    Why(inspect::Why),
    /// Check and explain policies, inspect nodes' firewalls, and install or remove it
    #[command(subcommand)]
    Firewall(Firewall),
    /// Find a rack's BGP peers
    #[command(subcommand)]
    Bgp(bgp::Command),
    /// Print a shell's completion script
    #[command(after_help = "Examples:
  source <(kubecast completions bash)
  kubecast completions fish > ~/.config/fish/completions/kubecast.fish")]
    Completions { shell: Shell },
}

#[derive(Subcommand)]
enum Firewall {
    #[command(flatten)]
    Use(firewall::Command),
    #[command(flatten)]
    Install(install::Command),
}

/// Every command and flag.
pub fn command() -> clap::Command {
    Cli::command()
}

pub fn main() -> ExitCode {
    let command = Cli::parse_from(plugin::arguments(std::env::args_os())).command;
    // Each node or interface can take a descriptor, and the soft limit is often 1,024. What still runs out says so.
    let most = getrlimit(Resource::Nofile).maximum;
    let _ = setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most });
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
        Err(error) if matches!(error.downcast_ref(), Some(Exit::Differs)) => ExitCode::FAILURE,
        Err(error) => {
            eprintln!("kubecast: {error:#}");
            if error.is::<Exit>() { ExitCode::from(2) } else { ExitCode::FAILURE }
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
            Self::Firewall(Firewall::Use(command)) => command.run().await,
            Self::Firewall(Firewall::Install(command)) => command.run().await,
            Self::Bgp(command) => command.run().await,
            Self::Completions { shell } => {
                // Not straight to the output: the generator panics when a write fails.
                let mut script = Vec::new();
                clap_complete::generate(shell, &mut command(), "kubecast", &mut script);
                print(&String::from_utf8(script)?)
            }
        }
    }
}

fn print(text: &str) -> anyhow::Result<()> {
    Ok(writeln!(std::io::stdout(), "{}", text.trim_end())?)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_two_controllers_claim_one_flag() {
        Cli::command().debug_assert();
    }

    /// The `kubecast` command lines in the help of `command` and all below it.
    fn examples(command: &clap::Command) -> Vec<String> {
        let help = command.get_after_help().map(ToString::to_string).unwrap_or_default();
        let own = help.lines().filter_map(|line| {
            let line = line.split_once(" -- ").map_or(line, |(_, in_pod)| in_pod);
            line[line.find("kubecast ")?..].split(['|', '>', ')']).next().map(str::to_owned)
        });
        own.chain(command.get_subcommands().flat_map(examples)).collect()
    }

    #[test]
    fn every_example_in_the_help_parses() {
        let examples = examples(&Cli::command());
        assert!(examples.len() > 10, "{examples:?}");
        for example in examples {
            let words = example.split_whitespace().map(|word| word.trim_matches('\''));
            assert_eq!(Cli::try_parse_from(words).err().map(|error| error.to_string()), None, "{example}");
        }
    }
}

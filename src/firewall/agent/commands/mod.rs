//! The subcommands of `kubecast firewall` that work on this node, with no API server.

mod events;
mod status;

use anyhow::Result;

use super::{PinDir, StateDir};

#[derive(Debug, clap::Subcommand)]
pub enum Command {
    /// Show what this node enforces: interfaces, hooks and counters
    Status(status::Status),
    /// Follow this node's drops as they happen
    #[command(after_help = "Example:\n  kubecast firewall events --src 192.0.2.0/24 --port 22")]
    Events(events::Events),
    /// Remove the firewall from this node, and keep the agent from putting it back
    Detach(Detach),
}

impl Command {
    pub async fn run(self) -> Result<()> {
        match self {
            Self::Status(status) => status.run(),
            Self::Events(events) => events.run().await,
            Self::Detach(detach) => detach.run(),
        }
    }
}

#[derive(Debug, clap::Args)]
pub struct Detach {
    /// Let the agent enforce the rules again
    #[arg(long)]
    undo: bool,

    #[command(flatten)]
    pin_dir: PinDir,

    #[command(flatten)]
    state_dir: StateDir,
}

impl Detach {
    fn run(self) -> Result<()> {
        let pins = self.pin_dir.pins();
        if !self.undo {
            let links = pins.detach()?;
            eprintln!(
                "Detached from {links} interfaces. This node is not filtered until `kubecast firewall detach --undo` or a reboot."
            );
            self.state_dir.saved_rules().remove()?;
        } else if pins.undo_detach()? {
            eprintln!(
                "The agent may enforce the rules again; `kubecast firewall status` shows when it does."
            );
        } else {
            eprintln!("The firewall was not detached.");
        }
        Ok(())
    }
}

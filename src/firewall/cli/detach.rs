//! `kubecast firewall detach`: takes the firewall off this node, with no API server.

use anyhow::Result;

use crate::firewall::agent::{PinDir, StateDir};

#[derive(Debug, clap::Args)]
pub struct Detach {
    /// Let the agent enforce the rules again
    #[arg(long)]
    undo: bool,

    /// Remove what a killed daemon of ingress-node-firewall left attached, and leave kubecast's rules alone
    #[arg(long, conflicts_with = "undo")]
    upstream: bool,

    #[command(flatten)]
    pin_dir: PinDir,

    #[command(flatten)]
    state_dir: StateDir,
}

impl Detach {
    pub fn run(self) -> Result<()> {
        let pins = self.pin_dir.pins();
        if self.upstream {
            eprintln!(
                "Unpinned ingress-node-firewall's programs from {} interfaces.",
                pins.unpin_upstream()?
            );
        } else if !self.undo {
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

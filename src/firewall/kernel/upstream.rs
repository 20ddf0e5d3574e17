//! What ingress-node-firewall's daemon pins. If it is killed, its programs stay attached and go on dropping.

use std::{fs, path::PathBuf};

use anyhow::{Context, Result};

use super::pins::{self, Pins};

/// At the top of the BPF file system, as our own folder is.
const FOLDER: &str = "xdp_ingress_node_firewall_process";

impl Pins {
    fn upstream(&self) -> PathBuf {
        self.root().with_file_name(FOLDER)
    }

    /// The interfaces for which upstream has pinned a link, whether or not its daemon still runs.
    pub fn upstream_interfaces(&self) -> Result<Vec<String>> {
        let interface = |pin: &PathBuf| Some(pin.file_name()?.to_str()?.strip_suffix("_link")?.to_owned());
        let mut interfaces: Vec<_> = pins::list(&self.upstream())?.iter().filter_map(interface).collect();
        interfaces.sort();
        Ok(interfaces)
    }

    /// A daemon that still runs holds its links open, and so loses nothing. Counts the links.
    pub fn unpin_upstream(&self) -> Result<usize> {
        let (folder, links) = (self.upstream(), self.upstream_interfaces()?.len());
        if folder.exists() {
            fs::remove_dir_all(&folder).with_context(|| format!("cannot remove {}", folder.display()))?;
        }
        Ok(links)
    }
}

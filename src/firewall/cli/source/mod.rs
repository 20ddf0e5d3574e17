//! Where commands get policies from: files, or the cluster.

mod cluster;

use std::path::PathBuf;

use anyhow::ensure;

pub use self::cluster::{Cluster, Forbidden, Ordered, by_node};
use super::files::Manifests;

/// Reads files that must have no error.
pub fn read_valid(paths: &[PathBuf]) -> anyhow::Result<Manifests> {
    let manifests = Manifests::read(paths);
    let errors = Vec::from_iter(manifests.invalid().iter().map(ToString::to_string));
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(manifests)
}

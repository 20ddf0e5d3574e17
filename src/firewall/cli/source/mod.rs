//! Where commands get policies from: files, or the cluster.

mod cluster;

use std::path::PathBuf;

use anyhow::ensure;

pub use self::cluster::{Cluster, Forbidden, Ordered, by_node};
use super::files::{Depth, Manifests};

/// Reads files that must have no error, and warns of what it leaves out.
pub fn read_valid(paths: &[PathBuf], depth: Depth) -> anyhow::Result<Manifests> {
    let manifests = Manifests::read(paths, depth);
    manifests.skipped.iter().chain(&manifests.kindless).for_each(|remark| eprintln!("warning: {remark}"));
    let errors = Vec::from_iter(manifests.invalid().iter().map(ToString::to_string));
    ensure!(errors.is_empty(), errors.join("\n"));
    Ok(manifests)
}

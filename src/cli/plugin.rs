//! Running as a kubectl plugin, which is a link on `PATH` whose name starts with `kubectl-`.

use std::{ffi::OsString, path::Path};

/// The command line as the user typed it, so that help and errors say `kubectl firewall status`.
pub(super) fn arguments(mut given: impl Iterator<Item = OsString>) -> Vec<OsString> {
    let program = given.next().unwrap_or_default();
    let start = match Path::new(&program).file_name().and_then(|name| name.to_str()) {
        Some("kubectl-firewall") => vec!["kubectl".into(), "firewall".into()],
        Some("kubectl-kubecast") => vec!["kubectl kubecast".into()],
        _ => vec![program],
    };
    start.into_iter().chain(given).collect()
}

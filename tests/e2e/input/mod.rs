//! Bad input and mistakes of set-up, given to the real binary. docs/operators/limits.md has the promises.

mod crowd;
mod files;
mod mistakes;
mod peers;
mod requests;
mod secrets;

use std::path::PathBuf;

use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{Daemon, closed_port};

/// The chart's limit for the operator.
const OPERATOR_MIB: u64 = 512;

/// Files that go when this does.
struct Scratch(TempDir);

impl Scratch {
    fn new() -> Self {
        Self(TempDir::new().unwrap())
    }

    fn path(&self, name: &str) -> String {
        self.0.path().join(name).to_str().unwrap().to_owned()
    }

    fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        std::fs::write(self.path(name), contents).unwrap();
        self.path(name).into()
    }
}

fn kubeconfig(server: &str, user: Value) -> String {
    let kubeconfig = json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "a",
        "clusters": [{"name": "a", "cluster": {"server": server}}],
        "contexts": [{"name": "a", "context": {"cluster": "a", "user": "a"}}],
        "users": [{"name": "a", "user": user}],
    });
    format!("{kubeconfig:#}")
}

/// Lists in lists.
fn nested(depth: usize) -> String {
    "[".repeat(depth) + &"]".repeat(depth)
}

/// The lines of the log that report trouble.
fn complaints(daemon: &Daemon) -> Vec<String> {
    daemon
        .log()
        .lines()
        .filter(|line| line.contains(" WARN ") || line.contains(" ERROR "))
        .map(Into::into)
        .collect()
}

async fn logs(daemon: &Daemon, text: &str) {
    kubecast_actors::testing::until(&format!("the log says {text:?}"), async || daemon.log().contains(text))
        .await;
}

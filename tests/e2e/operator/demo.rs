//! The demo, with the real agent and kernel.

use std::process::Command;

use crate::support::{KUBECAST, netns::Netns, run};

#[tokio::test]
async fn the_demo_blocks_and_unblocks_a_connection_and_leaves_no_files() {
    // The script makes its own namespaces. This only finds out whether it may.
    let Some(_) = Netns::new() else { return };
    let scratch = tempfile::tempdir().unwrap();
    let mut demo = Command::new(concat!(env!("CARGO_MANIFEST_DIR"), "/scripts/demo.sh"));
    demo.arg("demo").env("KUBECAST_BIN", KUBECAST).env("TMPDIR", scratch.path());
    let output = run(demo, "").await.ok();

    let attempts = output.lines().filter(|line| line.contains(" -> "));
    let results: Vec<_> = attempts.filter_map(|line| line.split(' ').next_back()).collect();
    assert_eq!(results, ["works", "blocked", "blocked", "works"], "{output}");
    assert_eq!(scratch.path().read_dir().unwrap().count(), 0);
}

//! The binary under its plugin names, run by the real kubectl.

use std::{os::unix::fs::symlink, process::Command};

use crate::support::{KUBECAST, run};

#[tokio::test]
async fn kubectl_runs_it_under_either_name() {
    let folder = tempfile::tempdir().unwrap();
    for name in ["kubectl-kubecast", "kubectl-firewall"] {
        symlink(KUBECAST, folder.path().join(name)).unwrap();
    }
    let path = format!("{}:{}", folder.path().display(), std::env::var("PATH").unwrap());
    let kubectl = async |words: &str| {
        let mut command = Command::new("kubectl");
        command.env("PATH", &path).env("KUBECONFIG", "/dev/null").current_dir(env!("CARGO_MANIFEST_DIR"));
        command.args(words.split(' '));
        run(command, "").await.ok()
    };
    for prefix in ["firewall", "kubecast firewall"] {
        let verdict =
            kubectl(&format!("{prefix} explain -f deploy/samples/firewall.yaml --src 192.0.2.7 --port 8080"))
                .await;
        assert!(verdict.starts_with("Deny"), "{verdict}");
        let help = kubectl(&format!("{prefix} top --help")).await;
        assert!(help.contains(&format!("Usage: kubectl {prefix} top")), "{help}");
    }
}

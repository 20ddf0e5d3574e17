//! Short-lived commands: `kubecast` and `kubectl`.

use std::{
    io::Write,
    path::PathBuf,
    process::{Command, Stdio},
};

use kubecast_actors::testing::{ApiServer, until};
use serde_json::Value;

/// The binary under test.
pub const KUBECAST: &str = env!("CARGO_BIN_EXE_kubecast");

#[derive(Debug)]
pub struct Output {
    pub code: Option<i32>,
    pub stdout: String,
    pub stderr: String,
}

impl Output {
    /// Standard output of a command that must have succeeded.
    #[track_caller]
    pub fn ok(self) -> String {
        assert_eq!(self.code, Some(0), "the command failed:\n{}{}", self.stdout, self.stderr);
        self.stdout
    }

    /// Standard error of a command that must have failed.
    #[track_caller]
    pub fn err(self) -> String {
        assert_ne!(self.code, Some(0), "the command succeeded:\n{}{}", self.stdout, self.stderr);
        self.stderr
    }

    #[track_caller]
    pub fn json(self) -> Value {
        serde_json::from_str(&self.ok()).unwrap()
    }
}

/// The last release's, which `make released` builds.
pub fn released_binary() -> String {
    std::env::var("KUBECAST_RELEASED").expect("KUBECAST_RELEASED names the released binary")
}

/// Runs `command` to its end without blocking the test's runtime, which may be serving a proxy.
pub async fn run(mut command: Command, input: &str) -> Output {
    let input = input.to_owned();
    let finish = move || {
        let mut child =
            command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
        let mut stdin = child.stdin.take().unwrap();
        std::thread::spawn(move || stdin.write_all(input.as_bytes()));
        child.wait_with_output().unwrap()
    };
    let output = tokio::task::spawn_blocking(finish).await.unwrap();
    let text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    Output { code: output.status.code(), stdout: text(&output.stdout), stderr: text(&output.stderr) }
}

/// Runs the binary with no cluster, unless `--kubeconfig` names one.
pub async fn kubecast(arguments: &[&str]) -> Output {
    let mut command = Command::new(KUBECAST);
    command.args(arguments).env_clear().env("KUBECONFIG", "/dev/null");
    run(command, "").await
}

/// `kubectl` as the administrator of a test server.
pub struct Kubectl {
    kubeconfig: PathBuf,
}

impl Kubectl {
    pub fn new(server: &ApiServer) -> Self {
        Self { kubeconfig: server.kubeconfig() }
    }

    pub async fn run(&self, arguments: &[&str]) -> Output {
        self.feed(arguments, "").await
    }

    pub async fn feed(&self, arguments: &[&str], input: &str) -> Output {
        let mut command = Command::new("kubectl");
        command.env("KUBECONFIG", &self.kubeconfig).env("NO_PROXY", "*");
        command.env("KUBECACHEDIR", self.kubeconfig.with_file_name("kubectl-cache")).args(arguments);
        run(command, input).await
    }

    /// Applies YAML or JSON text.
    pub async fn apply(&self, manifests: &str) -> Output {
        self.feed(&["apply", "-f", "-"], manifests).await
    }

    /// Installs what `kubecast crds` prints for these controllers.
    pub async fn install_crds(&self, controllers: &str) {
        let crds = kubecast(&["crds", "--controllers", controllers]).await.ok();
        self.feed(&["apply", "--server-side", "--force-conflicts", "-f", "-"], &crds).await.ok();
        self.crds_established().await;
    }

    /// Installs the CRDs in a file or folder.
    pub async fn install_crds_from(&self, path: &std::path::Path) {
        self.run(&["apply", "--server-side", "--force-conflicts", "-f", path.to_str().unwrap()]).await.ok();
        self.crds_established().await;
    }

    async fn crds_established(&self) {
        // `kubectl wait` fails outright on a CRD that has no conditions yet.
        let wait = ["wait", "--for=condition=Established", "crd", "--all"];
        until("the CRDs are established", async || self.run(&wait).await.code == Some(0)).await;
    }

    /// For a test that expects no warning. A kind's first request starts the server's watch cache, and watches get
    /// 429 until that is filled.
    pub async fn crds_cached(&self) {
        let paths = "jsonpath={range .items[*]}/apis/{.spec.group}/{.status.storedVersions[0]}/{.spec.names.plural} {end}";
        let paths = self.run(&["get", "crd", "-o", paths]).await.ok();
        let is_cached = async |path: &str| {
            let from_cache = format!("--raw={path}?resourceVersion=0");
            until(&format!("{path} is cached"), async || {
                self.run(&["get", &from_cache]).await.code == Some(0)
            })
            .await
        };
        futures::future::join_all(paths.split_whitespace().map(is_cached)).await;
    }
}

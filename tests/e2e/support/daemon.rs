//! The operator or the agent as a real process.

use std::{
    fs::File,
    net::SocketAddr,
    os::unix::{fs::FileExt, process::CommandExt},
    path::Path,
    process::{Child, Command, ExitStatus, Stdio},
};

use kubecast_actors::testing::{ApiServer, eventually, until};
use rustix::process::{
    Pid, Resource, Rlimit, Signal, kill_process, prlimit, set_parent_process_death_signal,
};
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use super::{KUBECAST, kubecast};

/// Killed when dropped. Its log is printed if the test is failing.
pub struct Daemon {
    child: Child,
    stdout: File,
    log: File,
}

impl Daemon {
    /// Flags that put every server on a free loopback port.
    pub const FREE_PORTS: [&str; 3] =
        ["--metrics-bind-address=127.0.0.1:0", "--health-probe-bind-address=127.0.0.1:0", "--debug-port=0"];

    /// The same for the OVN controller's server, as a variable, since only the operator has that flag.
    pub const FREE_AGENT_PORT: (&str, &str) = ("KUBECAST_OVN_AGENT_BIND_ADDRESS", "127.0.0.1:0");

    /// As in the image.
    pub const ONE_ARENA: (&str, &str) = ("MALLOC_ARENA_MAX", "1");

    /// Starts any command that becomes a kubecast daemon, such as one that enters a namespace first.
    #[allow(unsafe_code, reason = "a killed test run must not leave daemons behind")]
    pub fn spawn(mut command: Command) -> Self {
        let [stdout, log] = [(); 2].map(|()| tempfile::tempfile().unwrap());
        command.stdin(Stdio::null()).stdout(stdout.try_clone().unwrap()).stderr(log.try_clone().unwrap());
        // SAFETY: the hook makes one system call and touches no memory, as code between fork and exec must.
        unsafe { command.pre_exec(|| Ok(set_parent_process_death_signal(Some(Signal::KILL))?)) };
        Self { child: command.spawn().unwrap(), stdout, log }
    }

    /// Starts `kubecast operator` on free ports.
    pub fn operator(kubeconfig: &Path, arguments: &[&str]) -> Self {
        let mut command = Command::new(KUBECAST);
        command
            .env_clear()
            .env("KUBECONFIG", kubeconfig)
            .envs([Self::FREE_AGENT_PORT])
            .envs(std::env::var_os("RUST_LOG").map(|it| ("RUST_LOG", it)));
        command.arg("operator").args(Self::FREE_PORTS).args(arguments);
        Self::spawn(command)
    }

    /// A kubeconfig with exactly the permissions that `kubecast operator ARGUMENTS --print-rbac` asks for.
    pub async fn account(server: &ApiServer, name: &str, arguments: &[&str]) -> std::path::PathBuf {
        let print = format!("--print-rbac=default/{name}");
        let manifests = kubecast(&[&["operator", &print], arguments].concat()).await.json();
        server.account_from(name, &manifests).await
    }

    /// Standard error so far.
    pub fn log(&self) -> String {
        contents(&self.log)
    }

    pub fn stdout(&self) -> String {
        contents(&self.stdout)
    }

    /// Where its `metrics`, `health`, `debug` or `webhook` server listens.
    pub async fn address(&self, server: &str) -> SocketAddr {
        let announced =
            || self.log().split_once(&format!("serving {server} on "))?.1.split_once('\n')?.0.parse().ok();
        eventually(&format!("the daemon serves {server}"), async || announced()).await
    }

    pub async fn ready(&self) {
        let health = self.address("health").await;
        until("the daemon is ready", async || http_get(health, "/readyz").await.0 == 200).await;
    }

    pub async fn metrics(&self) -> String {
        http_get(self.address("metrics").await, "/metrics").await.1
    }

    /// The sum of the series called `name` whose labels include all of `labels`, such as `result="error"`.
    /// It waits for the first of them, so a misspelt name or label fails the test.
    pub async fn metric(&self, name: &str, labels: &[&str]) -> f64 {
        let what = format!("there is a series {name} with {labels:?}");
        eventually(&what, async || self.metric_if_present(name, labels).await).await
    }

    /// The same for a counter that appears with its first count.
    pub async fn metric_if_present(&self, name: &str, labels: &[&str]) -> Option<f64> {
        let value = |line: &str| {
            let (series, value) =
                line.strip_prefix(name).filter(|rest| rest.starts_with(['{', ' ']))?.rsplit_once(' ')?;
            labels.iter().all(|label| series.contains(label)).then(|| value.parse::<f64>().unwrap())
        };
        self.metrics().await.lines().filter_map(value).reduce(|sum, value| sum + value)
    }

    pub fn pid(&self) -> u32 {
        self.child.id()
    }

    pub fn resident_mib(&self) -> f64 {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.child.id())).unwrap();
        status.split_once("VmRSS:").unwrap().1.split_whitespace().next().unwrap().parse::<f64>().unwrap()
            / 1024.0
    }

    pub fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// From now on, asking for more heap and stack than this in all aborts the daemon, whether or not it is touched.
    pub fn cap_memory(&self, mib: u64) {
        let limit = Rlimit { current: Some(mib << 20), maximum: Some(mib << 20) };
        prlimit(Some(Pid::from_child(&self.child)), Resource::Data, limit).unwrap();
    }

    pub async fn ended(&mut self) -> ExitStatus {
        eventually("the daemon has ended", async || self.child.try_wait().unwrap()).await
    }

    /// Sends SIGTERM and expects a clean exit.
    pub async fn terminate(mut self) {
        self.signal(Signal::TERM);
        assert!(self.ended().await.success());
    }
}

impl Drop for Daemon {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
        if std::thread::panicking() {
            let log = self.log();
            eprintln!(
                "--- daemon {} ---\n{}",
                self.child.id(),
                &log[log.floor_char_boundary(log.len().saturating_sub(8000))..]
            );
        }
    }
}

/// Leaves the file's position alone, which the daemon shares.
fn contents(file: &File) -> String {
    let mut bytes = vec![0; file.metadata().unwrap().len() as usize];
    file.read_exact_at(&mut bytes, 0).unwrap();
    String::from_utf8_lossy(&bytes).into_owned()
}

/// The status and body of a plain HTTP GET.
pub async fn http_get(address: SocketAddr, path: &str) -> (u16, String) {
    let mut stream = tokio::net::TcpStream::connect(address).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    let (head, body) = response.split_once("\r\n\r\n").unwrap();
    (head.split(' ').nth(1).unwrap().parse().unwrap(), body.to_owned())
}

//! A private etcd and kube-apiserver on loopback.

use std::{
    fs::{self, File},
    net::TcpListener,
    path::{Path, PathBuf},
    process::{Child, Command, Stdio},
    time::Duration,
};

use http::Method;
use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{Client, Config, ResourceExt};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::TempDir;

use super::{eventually, until};
use crate::{
    client::{APPLY_PATCH, JSON, Rest},
    controller::Rbac,
    core::{Result, json},
};

/// A real `etcd` and `kube-apiserver`, which end when this is dropped or the process dies.
///
/// The programs come from the folder in `KUBEBUILDER_ASSETS`, or from `PATH`. RBAC is enforced. There is no
/// controller manager, so nothing collects garbage, runs pods or finishes deleting a namespace. Starting takes a
/// few seconds, so share one between tests and give each a [`namespace`](Self::namespace).
pub struct ApiServer {
    // Dropped in this order: the processes before their files.
    api_server: Mutex<Option<Process>>,
    etcd: Mutex<Option<Process>>,
    folder: TempDir,
    config: Config,
    port: u16,
    etcd_port: u16,
    peer_port: u16,
    flags: String,
}

/// A copy of etcd's data, from [`ApiServer::snapshot`].
pub struct Snapshot(TempDir);

impl ApiServer {
    /// Starts both and waits until the API server is ready.
    pub async fn start() -> Self {
        Self::start_with(&[]).await
    }

    /// Like [`start`](Self::start), with more flags for `kube-apiserver`. None may hold a space.
    pub async fn start_with(flags: &[&str]) -> Self {
        // A port that was free when it was picked can be taken before the server binds it.
        let mut logs = String::new();
        for _ in 0..3 {
            match Self::try_start(flags.join(" ")).await {
                Ok(server) => return server,
                Err(log) => logs = log,
            }
        }
        panic!("the API server did not start:\n{logs}");
    }

    async fn try_start(flags: String) -> Result<Self, String> {
        let folder = TempDir::with_prefix("kubecast-").expect("a temporary folder");
        let [port, etcd_port, peer_port] = free_ports();
        let token = format!("{:032x}", fastrand::u128(..));
        let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
        let kubeconfig = kubeconfig(port, &folder.path().join("tls.crt"), &token);
        for (name, contents) in [
            ("tls.crt", identity.cert.pem()),
            ("tls.key", identity.signing_key.serialize_pem()),
            ("account.pub", identity.signing_key.public_key_pem()),
            ("tokens.csv", format!("{token},admin,admin,system:masters\n")),
            ("kubeconfig", kubeconfig.to_string()),
        ] {
            fs::write(folder.path().join(name), contents).expect("a writable temporary folder");
        }
        let config = load(&folder.path().join("kubeconfig")).await;
        let (api_server, etcd) = Default::default();
        let server = Self { api_server, etcd, folder, config, port, etcd_port, peer_port, flags };
        server.launch_etcd();
        server.launch().await.map(|()| server)
    }

    fn launch_etcd(&self) {
        let Self { etcd_port, peer_port, .. } = self;
        *self.etcd.lock() = Some(Process::start(
            "etcd",
            self.folder.path(),
            &format!(
                "--data-dir=etcd --unsafe-no-fsync --listen-peer-urls=http://127.0.0.1:{peer_port} \
             --listen-client-urls=http://127.0.0.1:{etcd_port} --advertise-client-urls=http://127.0.0.1:{etcd_port}"
            ),
        ));
    }

    async fn launch(&self) -> Result<(), String> {
        let Self { port, etcd_port, flags, .. } = self;
        *self.api_server.lock() = Some(Process::start(
            "kube-apiserver",
            self.folder.path(),
            &format!(
                "--etcd-servers=http://127.0.0.1:{etcd_port} --bind-address=127.0.0.1 --secure-port={port} \
             --advertise-address=127.0.0.1 --endpoint-reconciler-type=none --service-cluster-ip-range=10.96.0.0/16 \
             --tls-cert-file=tls.crt --tls-private-key-file=tls.key --token-auth-file=tokens.csv \
             --authorization-mode=RBAC --service-account-issuer=https://kubernetes.default.svc \
             --service-account-key-file=account.pub --service-account-signing-key-file=tls.key \
             --disable-admission-plugins=ServiceAccount --enable-admission-plugins=OwnerReferencesPermissionEnforcement \
             --allow-privileged --enable-priority-and-fairness=false --profiling=false {flags}"
            ),
        ));
        let rest = self.rest();
        eventually("the API server is ready", async || {
            if self.api_server.lock().as_mut().is_some_and(Process::has_ended) {
                return Some(Err(self.log_tails()));
            }
            let ready =
                rest.get("/readyz").await.is_ok() && rest.get("/api/v1/namespaces/default").await.is_ok();
            ready.then_some(Ok(()))
        })
        .await
    }

    /// Stops the API server abruptly and starts it again on the same port and data.
    pub async fn restart(&self) {
        self.restart_after(Duration::ZERO).await;
    }

    /// Like [`restart`](Self::restart), and leaves it down for `outage`.
    pub async fn restart_after(&self, outage: Duration) {
        drop(self.api_server.lock().take());
        tokio::time::sleep(outage).await;
        self.launch().await.unwrap_or_else(|logs| panic!("the API server did not start again:\n{logs}"));
    }

    /// Stops etcd abruptly, under the running API server, and starts it again on the same data after `outage`.
    pub async fn restart_etcd_after(&self, outage: Duration) {
        drop(self.etcd.lock().take());
        tokio::time::sleep(outage).await;
        self.launch_etcd();
        self.etcd_revision().await;
    }

    /// Backs etcd up. It is stopped for the copy, so requests wait for a moment.
    pub async fn snapshot(&self) -> Snapshot {
        let copy = TempDir::new_in(self.folder.path()).expect("a temporary folder");
        drop(self.etcd.lock().take());
        copy_data(self.folder.path(), copy.path());
        self.launch_etcd();
        let rest = self.rest();
        until("etcd is back", async || rest.get("/api/v1/namespaces/default").await.is_ok()).await;
        Snapshot(copy)
    }

    /// Stops both servers, puts the backup in place and starts them again. Resource versions go backwards.
    pub async fn restore(&self, snapshot: &Snapshot) {
        self.restore_etcd(snapshot);
        self.restart().await;
    }

    /// Like [`restore`](Self::restore), and raises etcd's revision past the old one before the API server is back.
    /// A busy cluster does that by itself, and then no version shows that there was a restore.
    pub async fn restore_ahead(&self, snapshot: &Snapshot) {
        let revision = async || self.etcd_revision().await.parse::<u64>().expect("a revision");
        let before = revision().await;
        self.restore_etcd(snapshot);
        for _ in revision().await..before + 10 {
            self.ask_etcd("put", &json!({"key": "AA=="})).await.expect("a writable etcd");
        }
        self.restart().await;
    }

    fn restore_etcd(&self, Snapshot(copy): &Snapshot) {
        drop(self.api_server.lock().take());
        drop(self.etcd.lock().take());
        fs::remove_dir_all(self.folder.path().join("etcd")).expect("etcd's data");
        copy_data(copy.path(), self.folder.path());
        self.launch_etcd();
    }

    /// Makes etcd forget every version but the present one. The API server's watch cache keeps a history of its
    /// own, so to have a watch refused, [turn that off](Self::start_with) with `--watch-cache-sizes=pods#0`.
    pub async fn compact_history(&self) {
        let request = json!({"revision": self.etcd_revision().await});
        match self.ask_etcd("compaction", &request).await {
            // That one means that nothing has been written since the last compaction.
            Err(error) if !error.has_code(400) => panic!("etcd did not compact: {error}"),
            _ => {}
        }
    }

    #[cfg(test)]
    pub(crate) async fn put_in_etcd(&self, key: &str, value: &Value) {
        use base64::{Engine, prelude::BASE64_STANDARD as BASE64};
        let request = json!({"key": BASE64.encode(key), "value": BASE64.encode(value.to_string())});
        self.ask_etcd("put", &request).await.expect("a writable etcd");
    }

    async fn etcd_revision(&self) -> String {
        let any_key = json!({"key": "AA=="});
        let answer = eventually("etcd answers", async || self.ask_etcd("range", &any_key).await.ok()).await;
        json::read(&answer, ["header", "revision"])
    }

    async fn ask_etcd(&self, call: &str, request: &Value) -> Result<bytes::Bytes> {
        let etcd =
            Rest::connect(Config::new(format!("http://127.0.0.1:{}", self.etcd_port).parse()?)).await?;
        etcd.send(Method::POST, &format!("/v3/kv/{call}"), JSON, request).await
    }

    /// How to reach it as an administrator.
    pub fn config(&self) -> Config {
        self.config.clone()
    }

    /// A new administrator's client, tied to the current tokio runtime.
    pub fn client(&self) -> Client {
        Client::try_from(self.config()).expect("a usable configuration")
    }

    /// An administrator's kubeconfig file, for `kubectl` and other processes.
    pub fn kubeconfig(&self) -> PathBuf {
        self.folder.path().join("kubeconfig")
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The loopback port that its etcd listens on, for a second API server to share.
    pub fn etcd_port(&self) -> u16 {
        self.etcd_port
    }

    /// Creates or updates the CRDs, and waits until their kinds are served.
    pub async fn install_crds(&self, crds: impl IntoIterator<Item = CustomResourceDefinition>) {
        let (rest, crds) = (self.rest(), Vec::from_iter(crds));
        for crd in &crds {
            let path = format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{}", crd.name_any());
            apply(&rest, &path, &json!(crd)).await;
        }
        self.await_served(&crds).await;
    }

    pub(super) async fn await_served(&self, crds: &[CustomResourceDefinition]) {
        let rest = self.rest();
        for CustomResourceDefinition { spec, .. } in crds {
            for version in spec.versions.iter().filter(|version| version.served) {
                let (group, plural) = (format!("/apis/{}/{}", spec.group, version.name), &spec.names.plural);
                let is_discoverable = async || {
                    let found: Vec<Value> =
                        json::read(&rest.get(&group).await.unwrap_or_default(), ["resources"]);
                    found.iter().any(|resource| resource["name"] == **plural)
                };
                let is_served =
                    async || is_discoverable().await && rest.get(&format!("{group}/{plural}")).await.is_ok();
                until(&format!("{plural} are served"), is_served).await;
            }
        }
    }

    /// Creates a namespace, unless it exists.
    pub async fn namespace(&self, name: &str) {
        let namespace = json!({"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": name}});
        apply(&self.rest(), &format!("/api/v1/namespaces/{name}"), &namespace).await;
    }

    /// Makes a service account in `default` that may do exactly what `rbac` says, and returns its kubeconfig
    /// file, which is good for a year. Calling it again with the same name changes the account's rules.
    pub async fn account(&self, name: &str, rbac: &Rbac) -> PathBuf {
        self.account_from(name, &rbac.manifests("default", name)).await
    }

    /// Like [`account`](Self::account), from [`Rbac::manifests`] that another process printed for `default`.
    pub async fn account_from(&self, name: &str, manifests: &Value) -> PathBuf {
        let (rest, path) = (self.rest(), format!("/api/v1/namespaces/default/serviceaccounts/{name}"));
        let account = json!({"apiVersion": "v1", "kind": "ServiceAccount", "metadata": {"name": name}});
        apply(&rest, &path, &account).await;
        for item in manifests["items"].as_array().into_iter().flatten() {
            let text = |pointer| item.pointer(pointer).and_then(Value::as_str);
            let scope = text("/metadata/namespace")
                .map(|namespace| format!("namespaces/{namespace}/"))
                .unwrap_or_default();
            let plural = text("/kind").unwrap_or_default().to_lowercase() + "s";
            apply(&rest, &format!("/apis/rbac.authorization.k8s.io/v1/{scope}{plural}/{name}"), item).await;
        }
        // The default is an hour, which a soak outlasts.
        let request = json!({"spec": {"expirationSeconds": Duration::from_hours(365 * 24).as_secs()}});
        let answer =
            rest.send(Method::POST, &format!("{path}/token"), JSON, &request).await.expect("a token");
        let token: String = json::read(&answer, ["status", "token"]);
        let file = self.folder.path().join(format!("{name}.kubeconfig"));
        fs::write(&file, kubeconfig(self.port, &self.folder.path().join("tls.crt"), &token).to_string())
            .expect("a file");
        file
    }

    pub(super) fn rest(&self) -> Rest {
        let mut config = self.config();
        config.default_retry = false;
        let client = Client::try_from(config).expect("a usable configuration");
        Rest::over(client, &format!("127.0.0.1:{}", self.port))
    }

    fn log_tails(&self) -> String {
        let tail = |program| {
            let log =
                fs::read_to_string(self.folder.path().join(format!("{program}.log"))).unwrap_or_default();
            log[log.floor_char_boundary(log.len().saturating_sub(2000))..].to_owned()
        };
        ["etcd", "kube-apiserver"].map(tail).join("\n")
    }
}

fn copy_data(from: &Path, to: &Path) {
    let copied = Command::new("cp").arg("-Rp").arg(from.join("etcd")).arg(to).status();
    assert!(copied.is_ok_and(|status| status.success()), "etcd's data could not be copied");
}

pub(super) async fn apply(rest: &Rest, path: &str, object: &Value) {
    let url = format!("{path}?fieldManager=test&force=true");
    rest.send(Method::PATCH, &url, APPLY_PATCH, object)
        .await
        .unwrap_or_else(|error| panic!("{path}: {error}"));
}

fn kubeconfig(port: u16, authority: &Path, token: &str) -> Value {
    json!({
        "apiVersion": "v1", "kind": "Config", "current-context": "test",
        "clusters": [{"name": "test", "cluster": {"server": format!("https://127.0.0.1:{port}"), "certificate-authority": authority}}],
        "users": [{"name": "test", "user": {"token": token}}],
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
    })
}

pub(super) async fn load(file: &Path) -> Config {
    let kubeconfig = kube::config::Kubeconfig::read_from(file).expect("a readable kubeconfig");
    let mut config =
        Config::from_custom_kubeconfig(kubeconfig, &Default::default()).await.expect("a usable kubeconfig");
    // Whatever HTTPS_PROXY says, loopback is reached directly.
    config.proxy_url = None;
    config
}

fn free_ports<const N: usize>() -> [u16; N] {
    let listeners = [(); N].map(|()| TcpListener::bind("127.0.0.1:0").expect("a free port"));
    listeners.each_ref().map(|listener| listener.local_addr().expect("a bound address").port())
}

/// A server under a shell that kills it when its standard input closes. That happens however the test process
/// ends, so a server kept in a `static`, or a killed test, leaves nothing running.
struct Process(Child);

/// The server is stopped by its watcher's signal, and the watcher by the shell once the server has ended. If the
/// test process is gone, so that nobody else will remove the folder, the shell does.
const WATCHDOG: &str = r#"
exec 3<&0
"$@" </dev/null & server=$!
(read -r _ <&3 || touch orphaned; kill -KILL "$server") & watcher=$!
wait "$server"
kill "$watcher" 2>/dev/null
[ ! -e orphaned ] || rm -rf "$PWD"
"#;

impl Process {
    fn start(program: &str, folder: &Path, arguments: &str) -> Self {
        let assets = std::env::var_os("KUBEBUILDER_ASSETS").map(PathBuf::from);
        let path = std::env::var_os("PATH").unwrap_or_default();
        let mut candidates =
            assets.into_iter().chain(std::env::split_paths(&path)).map(|folder| folder.join(program));
        let found = candidates.find(|it| it.is_file()).and_then(|it| std::path::absolute(it).ok());
        let found = found.unwrap_or_else(|| panic!("{program} is neither in KUBEBUILDER_ASSETS nor on PATH"));
        let log = File::create(folder.join(format!("{program}.log"))).expect("a writable temporary folder");
        let mut command = Command::new("sh");
        command.args(["-c", WATCHDOG, "sh"]).arg(found);
        command.args(arguments.split_whitespace()).current_dir(folder);
        // etcd before 3.5 refuses to start on Arm without this.
        command.envs(cfg!(target_arch = "aarch64").then_some(("ETCD_UNSUPPORTED_ARCH", "arm64")));
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(log);
        Self(command.spawn().expect("a shell"))
    }

    fn has_ended(&mut self) -> bool {
        !matches!(self.0.try_wait(), Ok(None))
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        if let Some(mut input) = self.0.stdin.take() {
            let _ = std::io::Write::write_all(&mut input, b"stop\n");
        }
        let _ = self.0.wait();
    }
}

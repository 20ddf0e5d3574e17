//! Whatever reaches the cluster with kubectl reaches it with kubecast, as the same user.

mod credentials;
mod files;
mod proxies;
mod relay;
mod renewal;
mod streams;

use std::{
    fs,
    path::{Path, PathBuf},
    process::Command,
    sync::Arc,
};

use k8s_openapi::api::authentication::v1::SelfSubjectReview;
use kube::{Api, Client};
use kubecast_actors::testing::ApiServer;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::support::{KUBECAST, Output, Shared, run};

/// The name in the CA's own certificate, which the server presents to a client that asks for this name.
const CA_NAME: &str = "self-signed.test";
const PLUGIN_VERSION: &str = "client.authentication.k8s.io/v1";
const MAX_STREAMS: usize = 8;

struct Cluster {
    server: ApiServer,
    /// Has `ca.crt` and `ca.key`, which sign clients' certificates.
    authority: TempDir,
}

/// A folder for one test's kubeconfig and the files that it names. Its users may do nothing but say who they are.
struct Home {
    cluster: Arc<Cluster>,
    folder: TempDir,
    variables: Vec<(&'static str, String)>,
    /// A command that runs the rest of its arguments.
    launcher: Vec<&'static str>,
}

async fn openssl(folder: &Path, line: &str) {
    let mut command = Command::new("openssl");
    command.current_dir(folder).args(line.split_whitespace());
    run(command, "").await.ok();
}

const NEW_KEY: &str = "-newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes";

impl Home {
    async fn new() -> Self {
        static CLUSTER: Shared<Cluster> = Shared::new();
        let start = async || {
            let authority = TempDir::new().unwrap();
            let name = format!("-subj /CN=ca -addext subjectAltName=DNS:{CA_NAME}");
            openssl(authority.path(), &format!("req -x509 {NEW_KEY} {name} -keyout ca.key -out ca.crt"))
                .await;
            let ca = authority.path().join("ca").display().to_string();
            let server = ApiServer::start_with(&[
                &format!("--client-ca-file={ca}.crt"),
                &format!("--tls-sni-cert-key={ca}.crt,{ca}.key:{CA_NAME}"),
                &format!("--http2-max-streams-per-connection={MAX_STREAMS}"),
            ])
            .await;
            Cluster { server, authority }
        };
        let (cluster, folder) = (CLUSTER.get(start).await, TempDir::new().unwrap());
        fs::copy(cluster.server.kubeconfig().with_file_name("tls.crt"), folder.path().join("server.crt"))
            .unwrap();
        for name in ["ca.crt", "ca.key"] {
            fs::copy(cluster.authority.path().join(name), folder.path().join(name)).unwrap();
        }
        let variables = vec![("KUBECONFIG", folder.path().join("kubeconfig").display().to_string())];
        Self { cluster, folder, variables, launcher: vec!["env"] }
    }

    fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn read(&self, name: &str) -> String {
        fs::read_to_string(self.path(name)).unwrap()
    }

    /// Replaces the file in one step, as a kubelet does.
    fn write(&self, name: &str, contents: impl AsRef<[u8]>) {
        fs::write(self.path("new"), contents).unwrap();
        fs::rename(self.path("new"), self.path(name)).unwrap();
    }

    fn set(&mut self, variable: &'static str, value: impl ToString) {
        self.variables.push((variable, value.to_string()));
    }

    fn url(&self, host: &str) -> String {
        format!("https://{host}:{}", self.cluster.server.port())
    }

    /// `cluster` adds to the fields of a plain entry for the server, or replaces them.
    fn kubeconfig(&self, cluster: Value, user: Value) -> Value {
        let mut fields = json!({ "server": self.url("127.0.0.1"), "certificate-authority": "server.crt" });
        fields.as_object_mut().unwrap().extend(cluster.as_object().unwrap().clone());
        json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "a",
            "clusters": [{ "name": "a", "cluster": fields }],
            "contexts": [{ "name": "a", "context": { "cluster": "a", "user": "a" } }],
            "users": [{ "name": "a", "user": user }],
        })
    }

    fn configure(&self, cluster: Value, user: Value) {
        self.write("kubeconfig", self.kubeconfig(cluster, user).to_string());
    }

    /// Configures `cluster` for the user `alice`.
    async fn configure_alice(&self, cluster: Value) {
        self.configure(cluster, json!({ "token": self.token("alice").await }));
    }

    /// The token of a service account.
    async fn token(&self, name: &str) -> String {
        // One at a time, since an account has one kubeconfig file.
        static TURN: tokio::sync::Mutex<()> = tokio::sync::Mutex::const_new(());
        let _turn = TURN.lock().await;
        token_in(&self.cluster.server.account_from(name, &Value::Null).await)
    }

    fn administrators_token(&self) -> String {
        token_in(&self.cluster.server.kubeconfig())
    }

    /// Writes `USER.crt` and `USER.key`.
    async fn issue(&self, user: &str) {
        let signed = format!("-CA ca.crt -CAkey ca.key -addext basicConstraints=CA:FALSE -subj /CN={user}");
        openssl(self.folder.path(), &format!("req {NEW_KEY} {signed} -keyout {user}.key -out {user}.crt"))
            .await;
    }

    /// A kubeconfig's user whose plugin prints the file `answer`, and adds what it was told to the file `runs`.
    fn plugin_user(&self) -> Value {
        // The relative path must be taken from the kubeconfig's folder.
        std::os::unix::fs::symlink("/bin/sh", self.path("sh")).unwrap();
        json!({ "exec": {
            "apiVersion": PLUGIN_VERSION, "command": "./sh", "interactiveMode": "IfAvailable", "provideClusterInfo": true,
            "args": ["-c", r#"printf '%s\n' "${KUBERNETES_EXEC_INFO%$NEWLINE}" >>"$FOLDER/runs"; cat "$FOLDER/answer""#],
            "env": [{ "name": "FOLDER", "value": self.folder.path() }, { "name": "NEWLINE", "value": "\n" }],
        }})
    }

    fn plugin_answers(&self, status: Value) {
        self.write(
            "answer",
            json!({ "apiVersion": PLUGIN_VERSION, "kind": "ExecCredential", "status": status }).to_string(),
        );
    }

    fn command(&self, program: &str, line: &str) -> Command {
        let mut command = Command::new(self.launcher[0]);
        command.args(&self.launcher[1..]).arg(program);
        command.env_clear().env("PATH", std::env::var_os("PATH").unwrap()).env("HOME", self.folder.path());
        command.envs(self.variables.clone()).args(line.split(' '));
        command
    }

    async fn kubectl(&self) -> Output {
        run(self.command("kubectl", "auth whoami -o json"), "").await
    }

    /// Why `kubecast firewall explain` fails. If it reaches the server, that names the user who may not read.
    async fn kubecast(&self) -> String {
        run(self.command(KUBECAST, "firewall explain --node=a --src=192.0.2.1 --port=1"), "").await.err()
    }

    async fn assert_both_are(&self, user: &str) {
        let name = self.kubectl().await.json()["status"]["userInfo"]["username"].take();
        assert_eq!(short(name.as_str().unwrap()), user);
        let refusal = self.kubecast().await;
        assert!(refusal.contains(&format!("User {name} cannot")), "{refusal}");
    }

    async fn assert_both_fail(&self, cause: &str) {
        self.kubectl().await.err();
        let failure = self.kubecast().await;
        assert!(failure.contains(cause), "{failure}");
    }

    /// The library's client, for what takes more than one request.
    async fn client(&self) -> Client {
        let config = kubecast_actors::kubeconfig(Some(&self.path("kubeconfig"))).unwrap();
        kubecast_actors::connect(config).await.unwrap()
    }
}

fn token_in(kubeconfig: &Path) -> String {
    let kubeconfig: Value = fs::read_to_string(kubeconfig).unwrap().parse().unwrap();
    kubeconfig["users"][0]["user"]["token"].as_str().unwrap().to_owned()
}

fn short(user: &str) -> &str {
    user.trim_start_matches("system:serviceaccount:default:")
}

async fn user_info(client: &Client) -> kube::Result<Value> {
    let review = Api::all(client.clone()).create(&Default::default(), &SelfSubjectReview::default()).await?;
    Ok(json!(review.status)["userInfo"].take())
}

async fn user(client: &Client) -> Option<String> {
    Some(short(user_info(client).await.ok()?["username"].as_str()?).to_owned())
}

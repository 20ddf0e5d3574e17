//! An API server with the RMD kinds, and the objects that tests put on it.

use std::{net::SocketAddr, ops::Deref, path::PathBuf, sync::Arc};

use http::{Request, header::CONTENT_TYPE};
use kubecast_actors::testing::{ApiServer, eventually};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use super::double::{Double, Setup};
use crate::support::{Daemon, Kubectl, Shared, Turn, unshared_server};

pub struct Cluster {
    pub server: Turn,
    /// Where the operator looks for its TLS files. It starts empty.
    pub tls: tempfile::TempDir,
}

/// A cluster whose operator runs, and whose RmdConfig selects the nodes labelled [`POLLED`].
pub struct Operated {
    _operator: Daemon,
    cluster: Cluster,
}

impl Deref for Operated {
    type Target = Cluster;

    fn deref(&self) -> &Cluster {
        &self.cluster
    }
}

/// Node labels. Where no poll wakes a workload, the daemon gets exactly the requests that an edit causes.
pub const POLLED: &str = "polled";
pub const UNPOLLED: &str = "unpolled";

pub fn node(name: &str) -> String {
    format!("/api/v1/nodes/{name}")
}

pub fn pod(namespace: &str, name: &str) -> String {
    format!("/api/v1/namespaces/{namespace}/pods/{name}")
}

pub fn config(name: &str) -> String {
    format!("/apis/intel.com/v1alpha1/namespaces/default/rmdconfigs/{name}")
}

pub fn state(node: &str) -> String {
    format!("/apis/intel.com/v1alpha1/namespaces/default/rmdnodestates/rmd-node-state-{node}")
}

pub fn workload(namespace: &str, name: &str) -> String {
    format!("/apis/intel.com/v1alpha1/namespaces/{namespace}/rmdworkloads/{name}")
}

/// The one condition of any of the three kinds.
pub fn ready(object: &Value) -> &Value {
    &object["status"]["conditions"][0]
}

/// A daemon pod as upstream's DaemonSet makes it.
pub fn daemon_pod(node: &str, port: u16) -> Value {
    let container = json!({"name": "rmd", "image": "rmd", "ports": [{"containerPort": port}]});
    json!({"metadata": {"labels": {"name": "rmd-pod"}}, "spec": {"nodeName": node, "containers": [container]}})
}

/// Objects are named by their paths, which the functions above give.
impl Cluster {
    /// For tests that run side by side, each with nodes and names of its own.
    pub async fn shared() -> Arc<Operated> {
        static CLUSTER: Shared<Operated> = Shared::new();
        let start = async || {
            let cluster = Self::unshared().await;
            cluster
                .create(&config("rmdconfig"), json!({"spec": {"rmdNodeSelector": {POLLED: "true"}}}))
                .await;
            Operated { _operator: cluster.operator(&[]).await, cluster }
        };
        CLUSTER.get(start).await
    }

    /// For a test that starts its own operator.
    pub async fn empty() -> Self {
        static SERVER: Shared<Mutex<ApiServer>> = Shared::new();
        let left_over = [
            "/apis/intel.com/v1alpha1/rmdconfigs",
            "/apis/intel.com/v1alpha1/rmdnodestates",
            "/apis/intel.com/v1alpha1/rmdworkloads",
            "/apis/apps/v1/daemonsets",
            "/api/v1/namespaces/default/configmaps",
            "/api/v1/pods",
            "/api/v1/nodes",
        ];
        Self::on(SERVER.turn(async |server| Kubectl::new(server).install_crds("rmd").await, &left_over).await)
    }

    pub async fn unshared() -> Self {
        let server = unshared_server().await;
        Kubectl::new(&server).install_crds("rmd").await;
        Self::on(server)
    }

    fn on(server: Turn) -> Self {
        let tls = tempfile::tempdir_in(server.kubeconfig().parent().unwrap()).unwrap();
        Self { server, tls }
    }

    /// A kubeconfig with just the permissions that the operator asks for.
    pub async fn account(&self, flags: &[&str]) -> PathBuf {
        Daemon::account(&self.server, "rmd", &[&["--controllers=rmd"], flags].concat()).await
    }

    pub async fn operator(&self, flags: &[&str]) -> Daemon {
        self.operator_with(&self.account(flags).await, flags).await
    }

    pub async fn operator_with(&self, kubeconfig: &std::path::Path, flags: &[&str]) -> Daemon {
        let files = ["ca-cert", "certificate", "private-key"]
            .map(|file| format!("--rmd-{file}={}", self.tls.path().join(file).display()));
        let files = files.each_ref().map(String::as_str);
        let operator = Daemon::operator(kubeconfig, &[&["--controllers=rmd"], &files[..], flags].concat());
        operator.cap_memory(512);
        operator.ready().await;
        operator
    }

    /// A node with this label set to `true`, and a daemon on it.
    pub async fn rmd_node(&self, name: &str, label: &str, setup: Setup) -> Double {
        let double = Double::start(setup);
        self.create(&node(name), json!({"metadata": {"labels": {label: "true"}}})).await;
        self.run_daemon(name, double.address()).await;
        double
    }

    /// Starts the pod `default/daemon-NODE`.
    pub async fn run_daemon(&self, node: &str, address: SocketAddr) {
        self.run_pod(&pod("default", &format!("daemon-{node}")), daemon_pod(node, address.port()), address)
            .await;
    }

    pub async fn run_pod(&self, path: &str, pod: Value, address: SocketAddr) {
        self.create(path, pod).await;
        self.patch(&format!("{path}/status"), json!({"status": {"phase": "Running", "podIP": address.ip()}}))
            .await;
    }

    pub async fn create(&self, path: &str, mut object: Value) {
        let (collection, name) = path.rsplit_once('/').unwrap();
        let (version, kind) = match collection.rsplit_once('/').unwrap().1 {
            "nodes" => ("v1", "Node"),
            "pods" => ("v1", "Pod"),
            "configmaps" => ("v1", "ConfigMap"),
            "daemonsets" => ("apps/v1", "DaemonSet"),
            "rmdconfigs" => ("intel.com/v1alpha1", "RmdConfig"),
            "rmdnodestates" => ("intel.com/v1alpha1", "RmdNodeState"),
            _ => ("intel.com/v1alpha1", "RmdWorkload"),
        };
        (object["apiVersion"], object["kind"]) = (json!(version), json!(kind));
        object["metadata"]["name"] = json!(name);
        self.write(Request::post(collection), "application/json", &object).await;
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.write(Request::patch(path), "application/merge-patch+json", &patch).await;
    }

    pub async fn delete(&self, path: &str) {
        self.write(Request::delete(path), "application/json", &json!({"gracePeriodSeconds": 0})).await;
    }

    async fn write(&self, request: http::request::Builder, content_type: &str, body: &Value) {
        let request = request.header(CONTENT_TYPE, content_type).body(body.to_string().into_bytes());
        self.server.client().request_text(request.unwrap()).await.unwrap();
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        match self.server.client().request(Request::get(path).body(Vec::new()).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            answer => answer.unwrap(),
        }
    }

    pub async fn wait(&self, path: &str, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{path} {what}"), async || Some(self.get(path).await).filter(&holds)).await
    }

    /// Waits until the current generation's condition has this reason, and a message that contains `text`.
    pub async fn reports(&self, path: &str, reason: &str, text: &str) -> Value {
        self.wait(path, &format!("reports {reason} with {text:?}"), |object| {
            ready(object)["reason"] == reason
                && ready(object)["observedGeneration"] == object["metadata"]["generation"]
                && ready(object)["message"].as_str().unwrap().contains(text)
        })
        .await
    }

    pub async fn is_gone(&self, path: &str) {
        self.wait(path, "is gone", Value::is_null).await;
    }
}

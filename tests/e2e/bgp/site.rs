//! One installation of the operator: a namespace, and a topology label that no other test uses.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
};

use kubecast_actors::testing::{ApiServer, Proxy, Request, eventually, until};
use serde_json::{Value, json};

use super::rack::DESTINATIONS;
use crate::support::{Daemon, Kubectl, Shared};

pub const NODES: &str = "/api/v1/nodes";
pub const PEERS: &str = "/apis/projectcalico.org/v3/bgppeers";
pub const ENDPOINTS: &str = "/apis/projectcalico.org/v3/hostendpoints";
pub const PROBE_ACCOUNT: &str = "kubecast-bgp-discover";

pub fn in_repository(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join(path)
}

pub async fn install_calico(server: &ApiServer) {
    Kubectl::new(server).install_crds_from(&in_repository("tests/e2e/bgp/calico.yaml")).await;
}

pub fn managed(component: &str) -> Value {
    json!({"app.kubernetes.io/managed-by": "cni-nanny", "app.kubernetes.io/component": component})
}

pub struct Site {
    pub server: Arc<ApiServer>,
    pub namespace: String,
    pub label: String,
    /// The collections in this namespace, and the LabelDiscovery.
    pub jobs: String,
    pub discoveries: String,
    pub racks: String,
    client: kube::Client,
}

/// The real binary under its printed role, behind a proxy.
pub struct Operator {
    pub daemon: Daemon,
    pub proxy: Proxy,
}

impl Operator {
    pub fn take_writes(&self) -> Vec<Request> {
        self.proxy.take_requests().into_iter().filter(Request::is_write).collect()
    }

    pub async fn runs(&self, controller: &str) -> f64 {
        self.daemon
            .metric("controller_runtime_reconcile_total", &[&format!("controller=\"{controller}\"")])
            .await
    }

    /// Makes a change that should come to nothing, and waits until `controller` has run since.
    pub async fn notices<T>(&self, controller: &str, change: impl Future<Output = T>) {
        let before = self.runs(controller).await;
        change.await;
        until(&format!("{controller} has run"), async || self.runs(controller).await > before).await;
    }
}

impl Site {
    /// On the server that most tests share, which has our CRDs and the stand-ins for Calico's.
    pub async fn shared(namespace: &str) -> Self {
        static SERVER: Shared<ApiServer> = Shared::new();
        let start = async || {
            let server = ApiServer::start().await;
            Kubectl::new(&server).install_crds("bgp").await;
            install_calico(&server).await;
            server
        };
        Self::on(&SERVER.get(start).await, namespace).await
    }

    pub async fn on(server: &Arc<ApiServer>, namespace: &str) -> Self {
        server.namespace(namespace).await;
        let within = |group, rest| format!("/apis/{group}/namespaces/{namespace}/{rest}");
        Self {
            server: Arc::clone(server),
            namespace: namespace.to_owned(),
            label: format!("example.com/{namespace}"),
            jobs: within("batch/v1", "jobs"),
            discoveries: within("bgp.cninanny.sap.cc/v1alpha1", "bgppeerdiscoveries"),
            racks: within("topology.cninanny.sap.cc/v1alpha1", "labeldiscoveries/default"),
            client: server.client(),
        }
    }

    pub async fn operator(&self, flags: &[&str]) -> Operator {
        let ours = [
            format!("--namespace={}", self.namespace),
            format!("--node-topology-label={}", self.label),
            format!("--service-account-name={PROBE_ACCOUNT}"),
            format!("--bgp-probe-destinations={DESTINATIONS}"),
        ];
        let flags = [&["--controllers=bgp"], &ours.each_ref().map(String::as_str)[..], flags].concat();
        let account = Daemon::account(&self.server, &format!("{}-operator", self.namespace), &flags).await;
        let proxy = Proxy::for_kubeconfig(&account).await;
        let daemon = Daemon::operator(&proxy.kubeconfig(), &flags);
        daemon.ready().await;
        Operator { daemon, proxy }
    }

    /// A kubeconfig for the account in the sample, which has the documented rules and no others.
    pub async fn probe_account(&self) -> PathBuf {
        let sample = in_repository("deploy/samples/bgp.yaml");
        self.kubectl(&format!("apply -f {}", sample.display())).await;
        let mut kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(self.server.kubeconfig()).unwrap()).unwrap();
        kubeconfig["users"][0]["user"]["token"] =
            self.kubectl(&format!("create token {PROBE_ACCOUNT}")).await.trim().into();
        let file = self.server.kubeconfig().with_file_name(format!("{}-probe", self.namespace));
        std::fs::write(&file, kubeconfig.to_string()).unwrap();
        file
    }

    pub async fn kubectl(&self, line: &str) -> String {
        let arguments = Vec::from_iter(["-n", &self.namespace].into_iter().chain(line.split(' ')));
        Kubectl::new(&self.server).run(&arguments).await.ok()
    }

    async fn send(&self, method: &str, path: &str, body: &Value) -> kube::Result<Value> {
        let content_type =
            if method == "PATCH" { "application/merge-patch+json" } else { "application/json" };
        let request = http::Request::builder().method(method).uri(path).header("content-type", content_type);
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        self.client.request(request.body(body).unwrap()).await
    }

    /// Null if there is no such object.
    pub async fn get(&self, path: &str) -> Value {
        match self.send("GET", path, &Value::Null).await {
            Err(kube::Error::Api(status)) if status.code == 404 => Value::Null,
            found => found.unwrap(),
        }
    }

    pub async fn create(&self, collection: &str, kind: &str, mut object: Value) -> Value {
        let api_version =
            Vec::from_iter(collection.split('/').skip(2).take(if kind == "Node" { 1 } else { 2 }));
        (object["apiVersion"], object["kind"]) = (api_version.join("/").into(), kind.into());
        self.send("POST", collection, &object).await.unwrap()
    }

    pub async fn patch(&self, path: &str, patch: Value) {
        self.send("PATCH", path, &patch).await.unwrap();
    }

    pub async fn delete(&self, path: &str) {
        self.send("DELETE", path, &json!({"propagationPolicy": "Background"})).await.unwrap();
    }

    /// The objects whose names start with `prefix`, by name.
    pub async fn list(&self, collection: &str, prefix: &str) -> BTreeMap<String, Value> {
        let items = self.get(collection).await["items"].as_array().cloned().unwrap_or_default();
        let named =
            items.into_iter().map(|item| (item["metadata"]["name"].as_str().unwrap().to_owned(), item));
        named.filter(|(name, _)| name.starts_with(prefix)).collect()
    }

    /// Waits until the value at `pointer` in an object is `wanted`, and returns the object.
    pub async fn sees(&self, path: &str, pointer: &str, wanted: Value) -> Value {
        let matches = |object: &Value| *object.pointer(pointer).unwrap_or(&Value::Null) == wanted;
        eventually(&format!("{path} has {wanted} at {pointer}"), async || {
            Some(self.get(path).await).filter(matches)
        })
        .await
    }

    /// Waits until the objects whose names start with `prefix` are exactly those with these endings.
    pub async fn sees_named(
        &self,
        collection: &str,
        prefix: &str,
        endings: &[&str],
    ) -> BTreeMap<String, Value> {
        let mut wanted = Vec::from_iter(endings.iter().map(|ending| format!("{prefix}{ending}")));
        wanted.sort();
        let listed =
            async || Some(self.list(collection, prefix).await).filter(|found| found.keys().eq(&wanted));
        eventually(&format!("{collection} holds {wanted:?}"), listed).await
    }

    /// Waits until the LabelDiscovery lists exactly these racks, finalized or not.
    pub async fn sees_racks(&self, racks: &[(&str, bool)]) {
        self.sees(&self.racks, "/status/discovered_topology_values", progress(racks)).await;
    }

    pub async fn sees_warning(&self, reason: &str, text: &str) {
        self.sees_warning_in(&self.namespace, reason, text).await;
    }

    pub async fn sees_warning_in(&self, namespace: &str, reason: &str, text: &str) {
        let path = format!("/apis/events.k8s.io/v1/namespaces/{namespace}/events");
        let matches = |event: &Value| {
            event["type"] == "Warning"
                && event["reason"] == reason
                && event["note"].as_str().unwrap().contains(text)
        };
        until(&format!("a {reason} Event says {text}"), async || {
            self.list(&path, "").await.values().any(matches)
        })
        .await;
    }

    pub async fn node(&self, name: &str, rack: &str) -> Value {
        self.create(NODES, "Node", json!({"metadata": {"name": name, "labels": {&self.label: rack}}})).await
    }

    /// Writes a rack's routers as cni-nanny's probe would.
    pub async fn record(&self, rack: &str, routers: &[&str]) {
        let path = format!("{}/{rack}", self.discoveries);
        if self.get(&path).await.is_null() {
            let object =
                json!({"metadata": {"name": rack, "labels": managed("BgpPeerDiscovery")}, "spec": {}});
            self.create(&self.discoveries, "BgpPeerDiscovery", object).await;
        }
        self.patch(&format!("{path}/status"), json!({"status": {"discovered_peers": routers}})).await;
    }

    pub async fn label_discovery(&self, object: Value, racks: &[(&str, bool)]) {
        let (collection, name) = (self.racks.rsplit_once('/').unwrap().0, object["metadata"]["name"].clone());
        self.create(collection, "LabelDiscovery", object).await;
        let status = json!({"status": {"discovered_topology_values": progress(racks)}});
        self.patch(&format!("{collection}/{}/status", name.as_str().unwrap()), status).await;
    }

    /// A peer as cni-nanny makes it.
    pub fn peer(&self, rack: &str, router: &str, remote_as: u32) -> Value {
        json!({
            "metadata": {"name": format!("bgp-peer-{rack}-{router}"), "labels": managed("BgpPeer")},
            "spec": {"peerIP": router, "asNumber": remote_as, "nodeSelector": format!("{} == \"{rack}\"", self.label)},
        })
    }

    /// Ends a Job as the Job controller would.
    pub async fn end_job(&self, name: &str, failure: Option<&str>) {
        let now = k8s_openapi::jiff::Timestamp::now().to_string();
        let types =
            if failure.is_some() { ["FailureTarget", "Failed"] } else { ["SuccessCriteriaMet", "Complete"] };
        let conditions = types.map(|it| json!({"type": it, "status": "True", "message": failure}));
        let status = json!({"startTime": now, "completionTime": failure.is_none().then_some(&now), "conditions": conditions});
        self.patch(&format!("{}/{name}/status", self.jobs), json!({"status": status})).await;
    }
}

fn progress(racks: &[(&str, bool)]) -> Value {
    racks.iter().map(|(rack, finalized)| (*rack, json!({"finalized": finalized}))).collect()
}

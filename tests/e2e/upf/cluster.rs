//! An API server with the operator behind a proxy, and a handle on one UPF in it.

use kube::{
    Api,
    api::{ApiResource, DynamicObject, GroupVersionKind, Patch, PatchParams},
};
use kubecast_actors::testing::{ApiServer, Proxy, eventually, until};
use serde_json::{Value, json};
use tokio::sync::Mutex;

use crate::support::{Daemon, Shared, Turn, unshared_server};

/// A group, version, kind and plural.
#[derive(Clone, Copy)]
pub struct Kind(&'static str, &'static str, pub &'static str, &'static str);

pub const NF: Kind = Kind("workload.nephio.org", "v1alpha1", "NFDeployment", "nfdeployments");
pub const UPF: Kind = Kind("workload.nephio.org", "v1alpha1", "UPFDeployment", "upfdeployments");
pub const DEPLOYMENT: Kind = Kind("apps", "v1", "Deployment", "deployments");
pub const CONFIG_MAP: Kind = Kind("", "v1", "ConfigMap", "configmaps");
pub const ATTACHMENT: Kind =
    Kind("k8s.cni.cncf.io", "v1", "NetworkAttachmentDefinition", "network-attachment-definitions");

pub const VERSION: &str = "workload.nephio.org/configMapVersion";
const CONTROLLERS: &str = "--controllers=upf";

/// The sample's spec.
pub fn sample() -> Value {
    serde_saphyr::from_str::<Value>(include_str!("../../../deploy/samples/upf.yaml")).unwrap()["spec"].take()
}

pub async fn install_attachment_crd(server: &ApiServer) {
    let Kind(group, version, kind, plural) = ATTACHMENT;
    let schema = json!({"openAPIV3Schema": {"type": "object", "x-kubernetes-preserve-unknown-fields": true}});
    let crd = json!({
        "metadata": {"name": format!("{plural}.{group}")},
        "spec": {
            "group": group, "scope": "Namespaced", "names": {"kind": kind, "plural": plural},
            "versions": [{"name": version, "served": true, "storage": true, "schema": schema}],
        },
    });
    server.install_crds([serde_json::from_value(crd).unwrap()]).await;
}

pub struct Cluster {
    operator: Option<Daemon>,
    pub proxy: Proxy,
    pub server: Turn,
}

impl Cluster {
    pub async fn shared() -> Self {
        static SERVER: Shared<Mutex<ApiServer>> = Shared::new();
        let install = async |server: &ApiServer| {
            server.install_crds(kubecast::upf::crds()).await;
            install_attachment_crd(server).await;
        };
        let left_over = [
            "/apis/workload.nephio.org/v1alpha1/nfdeployments",
            "/apis/workload.nephio.org/v1alpha1/upfdeployments",
            "/api/v1/namespaces/bystanders/configmaps",
        ];
        Self::on(SERVER.turn(install, &left_over).await).await
    }

    pub async fn without_crds() -> Self {
        Self::on(unshared_server().await).await
    }

    async fn on(server: Turn) -> Self {
        let proxy = Proxy::for_kubeconfig(
            &Daemon::account(&server, "upf", &[CONTROLLERS, "--leader-elect", "--namespace=default"]).await,
        )
        .await;
        let mut cluster = Self { operator: None, proxy, server };
        cluster.start_operator(&[]);
        cluster
    }

    pub fn start_operator(&mut self, arguments: &[&str]) {
        self.operator =
            Some(Daemon::operator(&self.proxy.kubeconfig(), &[&[CONTROLLERS], arguments].concat()));
    }

    /// The operator's resident memory, less what is mapped from files.
    pub fn heap_bytes(&self) -> usize {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.operator().pid())).unwrap();
        let kibibytes = status.split_once("RssAnon:").unwrap().1.split_whitespace().next().unwrap();
        kibibytes.parse::<usize>().unwrap() * 1024
    }

    pub async fn stop_operator(&mut self) {
        // Until then, SIGTERM would kill it.
        self.operator().ready().await;
        self.operator.take().unwrap().terminate().await;
    }

    pub fn operator(&self) -> &Daemon {
        self.operator.as_ref().unwrap()
    }

    /// The NFDeployment `edge` in a namespace of its own, not yet created.
    pub async fn site(&self, namespace: &'static str) -> Site {
        self.server.namespace(namespace).await;
        Site { client: self.server.client(), namespace, name: "edge".into(), kind: NF }
    }

    /// The sample, once its Deployment is there.
    pub async fn running_site(&self, namespace: &'static str) -> Site {
        let site = self.site(namespace).await;
        site.attach(&["n3", "n4", "n6"]).await;
        site.create(NF, json!({"spec": sample()})).await;
        site.reports("Reconciling", "MinimumReplicasNotAvailable").await;
        site
    }

    /// Returns after a whole run that began after the call.
    pub async fn rerun(&self, site: &Site) {
        let runs = async || self.operator().metric("controller_runtime_reconcile_total", &[]).await;
        // The first to end may have been under way already.
        for _ in 0..2 {
            let before = runs().await;
            let unique = site.get(site.kind).await["metadata"]["resourceVersion"].take();
            site.patch(site.kind, json!({"metadata": {"annotations": {"example.com/poke": unique}}})).await;
            until("the operator has run again", async || runs().await > before).await;
        }
    }

    /// The operator's requests inside a namespace since the last call, as `METHOD plural/name`.
    pub fn requests(&self, site: &Site) -> Vec<String> {
        let inside = format!("/namespaces/{}/", site.namespace);
        let requests = self.proxy.take_requests().into_iter();
        requests.filter_map(|it| Some(format!("{} {}", it.method, it.path.split_once(&inside)?.1))).collect()
    }
}

/// The objects of one name.
#[derive(Clone)]
pub struct Site {
    client: kube::Client,
    namespace: &'static str,
    pub name: String,
    pub kind: Kind,
}

impl Site {
    pub fn with(&self, kind: Kind, name: &str) -> Self {
        Self { kind, name: name.into(), ..self.clone() }
    }

    pub fn api(&self, Kind(group, version, kind, plural): Kind) -> Api<DynamicObject> {
        let resource =
            ApiResource::from_gvk_with_plural(&GroupVersionKind::gvk(group, version, kind), plural);
        Api::namespaced_with(self.client.clone(), self.namespace, &resource)
    }

    pub async fn create(&self, kind: Kind, mut object: Value) -> Value {
        object["apiVersion"] = json!(GroupVersionKind::gvk(kind.0, kind.1, kind.2).api_version());
        object["kind"] = json!(kind.2);
        object["metadata"]["name"] = json!(self.name);
        let object = serde_json::from_value(object).unwrap();
        json!(self.api(kind).create(&Default::default(), &object).await.unwrap())
    }

    pub async fn attach(&self, interfaces: &[&str]) {
        for interface in interfaces {
            self.with(ATTACHMENT, &format!("{}-{interface}", self.name)).create(ATTACHMENT, json!({})).await;
        }
    }

    /// Null if it is absent.
    pub async fn get(&self, kind: Kind) -> Value {
        json!(self.api(kind).get_opt(&self.name).await.unwrap())
    }

    pub async fn once(&self, kind: Kind, what: &str, holds: impl Fn(&Value) -> bool) -> Value {
        eventually(&format!("{}: {what}", self.namespace), async || Some(self.get(kind).await).filter(&holds))
            .await
    }

    pub async fn patch(&self, kind: Kind, patch: Value) {
        self.api(kind).patch(&self.name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn patch_status(&self, kind: Kind, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api(kind).patch_status(&self.name, &PatchParams::default(), &patch).await.unwrap();
    }

    pub async fn delete(&self, kind: Kind) {
        self.api(kind).delete(&self.name, &Default::default()).await.unwrap();
    }

    /// Makes the spec the sample's, with an edit.
    pub async fn edit(&self, edit: impl FnOnce(&mut Value)) {
        let mut spec = sample();
        edit(&mut spec);
        self.patch(self.kind, json!({"spec": spec})).await;
    }

    /// Says what the Deployment controller would about the current generation.
    pub async fn observe(&self, conditions: Value) {
        let generation = self.get(DEPLOYMENT).await["metadata"]["generation"].take();
        self.patch_status(DEPLOYMENT, json!({"observedGeneration": generation, "conditions": conditions}))
            .await;
    }

    pub async fn become_available(&self) {
        self.observe(json!([{"type": "Available", "status": "True"}])).await;
        self.reports("Available", "MinimumReplicasAvailable").await;
    }

    /// Waits until a condition is true for the current generation, and returns its message.
    pub async fn reports(&self, type_: &str, reason: &str) -> String {
        let holds = |object: &Value| {
            let found = condition(object, type_);
            object["status"]["observedGeneration"] == object["metadata"]["generation"]
                && found["status"] == "True"
                && found["reason"] == reason
        };
        let object = self.once(self.kind, &format!("{type_} because of {reason}"), holds).await;
        condition(&object, type_)["message"].as_str().unwrap().to_owned()
    }

    /// Waits until the pod template names the stored ConfigMap, checks that the Deployment's spec has then been
    /// written `generation` times in all, and returns the ConfigMap's files.
    pub async fn rolled_to(&self, generation: u64) -> Value {
        let (deployment, mut config_map) = eventually("the pod has the current files", async || {
            let (deployment, config_map) = (self.get(DEPLOYMENT).await, self.get(CONFIG_MAP).await);
            let mounted = &deployment["spec"]["template"]["metadata"]["annotations"][VERSION];
            (deployment["metadata"]["generation"].as_u64() >= Some(generation)
                && *mounted == config_map["metadata"]["resourceVersion"])
                .then_some((deployment, config_map))
        })
        .await;
        assert_eq!(deployment["metadata"]["generation"], generation);
        config_map["data"].take()
    }

    pub async fn children(&self) -> [Value; 2] {
        [self.get(CONFIG_MAP).await, self.get(DEPLOYMENT).await]
    }

    pub async fn owner_references(&self) -> Value {
        let owner = self.get(self.kind).await;
        json!([{
            "apiVersion": owner["apiVersion"], "kind": owner["kind"], "name": self.name,
            "uid": owner["metadata"]["uid"], "controller": true, "blockOwnerDeletion": true,
        }])
    }
}

pub fn conditions(object: &Value) -> impl Iterator<Item = &Value> {
    object["status"]["conditions"].as_array().into_iter().flatten()
}

pub fn condition<'a>(object: &'a Value, type_: &str) -> &'a Value {
    conditions(object).find(|it| it["type"] == type_).unwrap_or(&Value::Null)
}

/// The conditions as `Type=Status` words.
pub fn summary(object: &Value) -> String {
    let word = |it: &Value| format!("{}={}", it["type"].as_str().unwrap(), it["status"].as_str().unwrap());
    conditions(object).map(word).collect::<Vec<_>>().join(" ")
}

pub fn config(files: &Value) -> Value {
    serde_saphyr::from_str(files["upfcfg.yaml"].as_str().unwrap()).unwrap()
}

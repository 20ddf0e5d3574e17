//! A test's namespace, a custom resource to work on, and a reconciler made from a closure.

use std::{
    any::TypeId,
    cell::RefCell,
    io,
    net::SocketAddr,
    sync::{Arc, Mutex},
    time::Duration,
};

use futures::future::BoxFuture;
use k8s_openapi::{
    api::{core::v1::ConfigMap, events::v1::Event},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
    apimachinery::pkg::apis::meta::v1::Condition,
};
use kube::{
    Api, Client, CustomResource, CustomResourceExt, Resource, ResourceExt,
    api::{DynamicObject, Patch, PatchParams},
    core::{ApiResource, NamespaceResourceScope},
};
use kubecast_actors::{
    Cache, Context, Controller, Key, Manager, Next, Object, Reconciler, Result,
    testing::{ApiServer, Proxy, Request, Running, eventually, until},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    sync::{OnceCell, Semaphore},
};

/// Longer than any test.
pub const HOUR: Duration = Duration::from_hours(1);
pub const TIMEOUT: Duration = Duration::from_secs(90);

#[derive(CustomResource, Clone, Debug, Default, Deserialize, Serialize)]
#[kube(
    group = "test.example.com",
    version = "v1",
    kind = "Widget",
    namespaced,
    status = "WidgetStatus",
    schema = "disabled"
)]
pub struct WidgetSpec {
    #[serde(default)]
    pub size: u32,
    #[serde(default)]
    pub wants: String,
}

#[derive(Clone, Debug, Default, Deserialize, Serialize)]
#[serde(default)]
pub struct WidgetStatus {
    pub size: Option<u32>,
    pub conditions: Vec<Condition>,
    /// Not in the schema, so the server drops it.
    pub pruned: Option<u32>,
}

/// Takes any spec, so that a test can store one that does not decode.
pub fn lenient(mut crd: CustomResourceDefinition) -> CustomResourceDefinition {
    let anything = json!({"type": "object", "x-kubernetes-preserve-unknown-fields": true});
    let status = json!({"type": "object", "properties": {"size": {"type": "integer"}, "conditions": {"type": "array", "items": anything}}});
    let schema =
        json!({"openAPIV3Schema": {"type": "object", "properties": {"spec": anything, "status": status}}});
    crd.spec.versions[0].schema = Some(serde_json::from_value(schema).unwrap());
    crd
}

pub async fn start_server() -> ApiServer {
    let server = ApiServer::start().await;
    server.install_crds([lenient(Widget::crd())]).await;
    server
}

/// The server that most tests share.
pub async fn server() -> &'static ApiServer {
    static SERVER: OnceCell<ApiServer> = OnceCell::const_new();
    SERVER.get_or_init(start_server).await
}

thread_local! {
    /// A test's manager runs on the test's own thread.
    static LOG: RefCell<String> = RefCell::default();
}

/// What this test's managers have logged.
pub fn log() -> String {
    LOG.with_borrow(String::clone)
}

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let text = String::from_utf8_lossy(bytes);
        print!("{text}");
        LOG.with_borrow_mut(|log| log.push_str(&text));
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// What a test and its reconciler share.
pub struct Probe {
    notes: Mutex<Vec<String>>,
    gate: Semaphore,
}

impl Probe {
    pub fn new() -> Arc<Self> {
        Arc::new(Self { notes: Mutex::default(), gate: Semaphore::new(0) })
    }

    pub fn note(&self, note: impl ToString) {
        self.notes.lock().unwrap().push(note.to_string());
    }

    pub fn notes(&self) -> Vec<String> {
        self.notes.lock().unwrap().clone()
    }

    /// The notes so far, sorted, which are then forgotten.
    pub fn take(&self) -> Vec<String> {
        let mut notes = std::mem::take(&mut *self.notes.lock().unwrap());
        notes.sort();
        notes
    }

    pub fn count(&self, note: &str) -> usize {
        self.notes.lock().unwrap().iter().filter(|other| *other == note).count()
    }

    pub async fn saw(&self, note: &str, times: usize) {
        until(&format!("{note:?} was noted {times} time(s)"), async || self.count(note) >= times).await;
    }

    /// Holds a run until the test lets one through.
    pub async fn wait(&self) {
        self.gate.acquire().await.unwrap().forget();
    }

    pub fn release(&self, runs: usize) {
        self.gate.add_permits(runs);
    }
}

pub type Body = for<'a> fn(&'a Widget, &'a mut Context, &'a Probe) -> BoxFuture<'a, Result<Next>>;

pub struct Script(pub Arc<Probe>, pub Body);

impl Reconciler for Script {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        (self.1)(widget, cx, &self.0).await
    }

    async fn gone(&self, key: &Key, last: Option<&Widget>, _: &mut Context) -> Result<Next> {
        self.0.note(format!("gone {} {:?}", key.name(), last.map(|last| last.spec.size)));
        Ok(Next::Idle)
    }
}

/// A [`Body`] that ends idle unless it returns early.
macro_rules! body {
    (|$widget:pat_param, $cx:pat_param, $probe:pat_param| $block:block) => {
        |$widget, $cx, $probe| {
            #[allow(unreachable_code, reason = "a body may always return early")]
            Box::pin(async move {
                $block;
                Ok(kubecast_actors::Next::Idle)
            })
        }
    };
}
pub(crate) use body;

/// Notes each run as the widget's name and size.
pub const NOTE_RUNS: Body =
    body!(|widget, _, probe| { probe.note(format!("{}{}", widget.name_any(), widget.spec.size)) });

pub struct World {
    /// Of the namespace and of the controller.
    pub name: &'static str,
    pub client: Client,
    /// Between the controller and the server; the test's own requests go direct.
    pub proxy: Proxy,
    pub probe: Arc<Probe>,
}

impl World {
    pub async fn new(name: &'static str) -> Self {
        Self::on(server().await, name).await
    }

    pub async fn on(server: &ApiServer, name: &'static str) -> Self {
        let _ = tracing_subscriber::fmt()
            .with_writer(|| LogWriter)
            .with_env_filter("kubecast_actors=debug")
            .try_init();
        LOG.take();
        server.namespace(name).await;
        Self { name, client: server.client(), proxy: Proxy::start(server.config()), probe: Probe::new() }
    }

    pub fn here<K: Object>(&self) -> Cache<K> {
        Cache::new().namespaces([self.name])
    }

    pub fn key(&self, name: &str) -> Key {
        Key::namespaced(self.name, name)
    }

    pub fn controller(&self, body: Body) -> Controller<Script> {
        Controller::new(self.name, Script(Arc::clone(&self.probe), body)).cache(self.here::<Widget>())
    }

    pub fn manager(&self) -> Manager {
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        Manager::new()
            .config(self.proxy.config())
            .metrics_address(any_port)
            .health_address(any_port)
            .debug_port(0)
    }

    pub async fn start<R: Reconciler>(&self, controller: Controller<R>) -> Running {
        Running::start(self.manager().controller(controller)).await
    }

    pub fn api<K: Resource<DynamicType = (), Scope = NamespaceResourceScope>>(&self) -> Api<K> {
        Api::namespaced(self.client.clone(), self.name)
    }

    /// Creates or replaces the test's fields of an object.
    pub async fn put<K: Object>(&self, name: &str, mut object: Value) {
        let kind = ApiResource::erase::<K>(&());
        (object["apiVersion"], object["kind"]) = (json!(kind.api_version), json!(kind.kind));
        object["metadata"]["name"] = json!(name);
        let api: Api<DynamicObject> = Api::namespaced_with(self.client.clone(), self.name, &kind);
        api.patch(name, &PatchParams::apply("test").force(), &Patch::Apply(object)).await.unwrap();
    }

    pub async fn widget(&self, name: &str, size: u32) {
        self.put::<Widget>(name, json!({"spec": {"size": size}})).await;
    }

    /// Sends a merge patch to a widget.
    pub async fn patch(&self, name: &str, patch: Value) {
        self.api::<Widget>().patch(name, &PatchParams::default(), &Patch::Merge(patch)).await.unwrap();
    }

    pub async fn patch_status(&self, name: &str, status: Value) {
        let patch = Patch::Merge(json!({"status": status}));
        self.api::<Widget>().patch_status(name, &PatchParams::default(), &patch).await.unwrap();
    }

    /// A widget's status as it is stored, or null.
    pub async fn status(&self, name: &str) -> Value {
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), self.name, &ApiResource::erase::<Widget>(&()));
        api.get(name).await.unwrap().data["status"].clone()
    }

    /// Waits until an object's `Ready` condition has this status and reason, and returns it.
    pub async fn ready<K: Object>(&self, name: &str, status: &str, reason: &str) -> Value {
        let kind = ApiResource::erase::<K>(&());
        let api: Api<DynamicObject> = match TypeId::of::<K::Scope>() == TypeId::of::<NamespaceResourceScope>()
        {
            true => Api::namespaced_with(self.client.clone(), self.name, &kind),
            false => Api::all_with(self.client.clone(), &kind),
        };
        eventually(&format!("{name} has Ready={status} because of {reason}"), async || {
            let conditions = api.get(name).await.unwrap().data["status"]["conditions"].as_array()?.clone();
            conditions
                .into_iter()
                .find(|it| it["type"] == "Ready" && it["status"] == status && it["reason"] == reason)
        })
        .await
    }

    /// The type and reason of each Event, sorted.
    pub async fn event_reasons(&self) -> Vec<String> {
        let describe = |event: Event| format!("{} {}", event.type_.unwrap(), event.reason.unwrap());
        let mut reasons: Vec<_> = self.events().await.into_iter().map(describe).collect();
        reasons.sort();
        reasons
    }

    pub async fn delete<K: Object>(&self, name: &str) {
        let api: Api<DynamicObject> =
            Api::namespaced_with(self.client.clone(), self.name, &ApiResource::erase::<K>(&()));
        api.delete(name, &Default::default()).await.unwrap();
    }

    /// The data of a ConfigMap, or null.
    pub async fn data(&self, name: &str) -> Value {
        json!(self.api::<ConfigMap>().get_opt(name).await.unwrap().and_then(|map| map.data))
    }

    pub async fn events(&self) -> Vec<Event> {
        self.api().list(&Default::default()).await.unwrap().items
    }

    /// The controller's writes since the last call, as `METHOD resource/name`.
    pub fn writes(&self) -> Vec<String> {
        let describe = |request: &Request| {
            format!(
                "{} {}",
                request.method,
                request.path.splitn(2, &format!("/{}/", self.name)).last().unwrap()
            )
        };
        self.proxy.take_requests().iter().filter(|request| request.is_write()).map(describe).collect()
    }

    /// The sum of this test's controller's series called `name` that have `label`. There must be one.
    pub async fn metric(&self, running: &Running, name: &str, label: &str) -> f64 {
        let (_, text) = get(running, "metrics", "/metrics").await;
        let ours = format!("controller=\"{}\"", self.name);
        let lines = text.lines().filter(|line| {
            line.starts_with(&format!("{name}{{")) && line.contains(&ours) && line.contains(label)
        });
        lines
            .map(|line| line.rsplit_once(' ').unwrap().1.parse::<f64>().unwrap())
            .reduce(|sum, value| sum + value)
            .unwrap_or_else(|| panic!("no series {name} has {ours} and {label:?}"))
    }
}

pub fn config_map(name: &str, data: Value) -> ConfigMap {
    serde_json::from_value(json!({"metadata": {"name": name}, "data": data})).unwrap()
}

/// The status and body of a page on one of the manager's servers.
pub async fn get(running: &Running, server: &str, path: &str) -> (u16, String) {
    let mut stream = tokio::net::TcpStream::connect(running.address(server)).await.unwrap();
    stream.write_all(format!("GET {path} HTTP/1.0\r\n\r\n").as_bytes()).await.unwrap();
    let mut response = String::new();
    stream.read_to_string(&mut response).await.unwrap();
    (response[9..12].parse().unwrap(), response.split_once("\r\n\r\n").unwrap().1.to_owned())
}

pub async fn why(running: &Running, name: &str) -> Value {
    let (_, text) = get(running, "debug", &format!("/debug/why?kind=widget&name={name}&output=json")).await;
    serde_json::from_str::<Value>(&text).unwrap_or_default()[0].clone()
}

/// How many of the supervisor's children have `name` in their line of the tree.
pub async fn in_tree(running: &Running, name: &str) -> usize {
    get(running, "debug", "/debug/tree").await.1.lines().filter(|line| line.contains(name)).count()
}

/// A namespaced kind in `test.example.com` that takes any spec.
pub fn crd_of(kind: &str, plural: &str) -> CustomResourceDefinition {
    let mut crd = lenient(Widget::crd());
    crd.metadata.name = Some(format!("{plural}.test.example.com"));
    crd.spec.names = serde_json::from_value(json!({"kind": kind, "plural": plural})).unwrap();
    crd
}

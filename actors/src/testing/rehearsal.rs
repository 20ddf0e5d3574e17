//! One reconcile with no server.

use std::{collections::HashSet, convert::Infallible, sync::Arc, time::Instant};

use http_body_util::BodyExt;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::proxy::Request;
use crate::{
    cache::Via,
    client::{JSON_PATCH, Recorder, Rest},
    context::Context,
    controller::{Controller, Erased, Reconciler},
    core::{ApiKind, Key, Object, Result, Version},
    lease::Term,
    manager::{Manager, build},
    queue::{Next, Priority, RunResult},
};

/// Runs a controller once, on the objects you give it, and reports what it would write.
///
/// This is for unit tests of a reconciler's logic. Writes succeed and show in the run's later reads, but nothing
/// defaults, validates or prunes them as a server would, and a JSON patch is recorded without being applied.
/// Backends do not run.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kubecast_actors::{*, testing::Rehearsal};
/// # use serde_json::json;
/// struct Stamp;
///
/// impl Reconciler for Stamp {
///     type Resource = ConfigMap;
///
///     async fn reconcile(&self, map: &ConfigMap, cx: &mut Context) -> Result<Next> {
///         cx.merge_patch(map, &json!({"data": {"seen": "yes"}})).await?;
///         Ok(Next::Idle)
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let map: ConfigMap = serde_json::from_value(json!({"metadata": {"namespace": "a", "name": "b"}})).unwrap();
/// let run = Rehearsal::new(Controller::new("stamp", Stamp)).given(&map).run(&Key::of(&map)).await;
/// assert_eq!(run.writes[0].body["data"], json!({"seen": "yes"}));
/// # }
/// ```
#[must_use]
pub struct Rehearsal {
    controller: Erased,
    objects: Vec<(ApiKind, Key, Value)>,
}

/// What a [`Rehearsal`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rehearsed {
    /// How the run ended.
    pub result: Result<Next>,
    /// Its writes, in order.
    pub writes: Vec<Request>,
    /// The reason and note of each Event.
    pub events: Vec<(String, String)>,
}

/// By path.
#[derive(Default)]
struct FakeServer {
    objects: serde_json::Map<String, Value>,
    writes: Vec<Request>,
}

const GIVEN_VERSION: u64 = 100;

impl Rehearsal {
    /// A rehearsal of `controller` in an empty cluster.
    pub fn new<R: Reconciler>(controller: Controller<R>) -> Self {
        Self { controller: controller.erase(), objects: Vec::new() }
    }

    /// Adds an object to the cluster. It gets a UID if it has none.
    pub fn given<K: Object>(mut self, object: &K) -> Self {
        let mut value = json!(object);
        value["metadata"]["resourceVersion"] = json!(GIVEN_VERSION.to_string());
        value["metadata"]["uid"] =
            json!(object.meta().uid.clone().unwrap_or_else(|| format!("given-{}", self.objects.len())));
        self.objects.push((ApiKind::of::<K>(), Key::of(object), value));
        self
    }

    /// Runs the object at `key`: `reconcile`, `finalize` or `gone`, as its state calls for.
    pub async fn run(self, key: &Key) -> Rehearsed {
        let by_path = |(kind, key, object): &(ApiKind, Key, Value)| {
            (kind.path(key).expect("a named object"), object.clone())
        };
        let server = Arc::new(Mutex::new(FakeServer {
            objects: self.objects.iter().map(by_path).collect(),
            writes: Vec::new(),
        }));
        let rest = Rest::over(client(Arc::clone(&server)), "rehearsal");
        let (recorder, mut queue) = Recorder::new(rest.registry.clone());
        let mut manager = Manager { controllers: vec![self.controller], ..Manager::new() };
        let parts = build(&mut manager, &rest, &recorder).expect("a valid controller");
        for store in &parts.stores {
            let mut listed = HashSet::new();
            for (kind, key, object) in &self.objects {
                let text = object.to_string().into_bytes();
                if kind.id == store.scope.kind.id && store.scope.covers(key) && store.scope.selects(&text) {
                    store.upsert(store.projection.entry(&text).expect("a named object"), Via::List);
                    listed.insert(key.clone());
                }
            }
            store.finish_list(&listed, &Version::Ordered(GIVEN_VERSION), Instant::now());
        }

        let router = &parts.controllers[0].router;
        let permit = Term::uncontested().permit().expect("a term without a deadline holds");
        let mut cx = Context::new(
            Arc::clone(&router.env),
            key.clone(),
            Arc::default(),
            permit,
            Priority::Live,
            Default::default(),
        );
        let result = match router.runner.run(&mut cx).await {
            RunResult::Done(next) => Ok(next),
            RunResult::Dismissed => Ok(Next::Idle),
            RunResult::Failed(error) => Err(error),
        };
        let events =
            std::iter::from_fn(|| queue.try_recv().ok()).map(|(pending, ..)| (pending.reason, pending.note));
        Rehearsed { result, writes: std::mem::take(&mut server.lock().writes), events: events.collect() }
    }
}

fn client(server: Arc<Mutex<FakeServer>>) -> Client {
    let answer = move |request: http::Request<Body>| {
        let server = Arc::clone(&server);
        async move {
            let (head, body) = request.into_parts();
            let body = body.collect().await.map(|body| body.to_bytes()).unwrap_or_default();
            let is_json_patch =
                head.headers.get(http::header::CONTENT_TYPE).is_some_and(|it| it == JSON_PATCH);
            let object = server.lock().answer(Request::new(&head, &body), is_json_patch);
            let mut response = http::Response::new(Body::from(json!(object).to_string().into_bytes()));
            *response.status_mut() =
                if object.is_some() { http::StatusCode::OK } else { http::StatusCode::NOT_FOUND };
            Ok::<_, Infallible>(response)
        }
    };
    Client::new(tower::service_fn(answer), "default")
}

impl FakeServer {
    fn answer(&mut self, request: Request, is_json_patch: bool) -> Option<Value> {
        let path = match (request.method.as_str(), request.body["metadata"]["name"].as_str()) {
            ("POST", Some(name)) => format!("{}/{name}", request.path),
            _ if self.objects.contains_key(&request.path) => request.path.clone(),
            _ => request.path.strip_suffix("/status").unwrap_or(&request.path).to_owned(),
        };
        if request.query.contains("limit=") {
            // The search for an object that has left the cache's selector.
            return Some(json!({"metadata": {"resourceVersion": GIVEN_VERSION.to_string()}, "items": []}));
        }
        if !request.is_write() {
            return self.objects.get(&path).cloned();
        }
        self.writes.push(request.clone());
        if request.method == "DELETE" {
            return self.objects.remove(&path);
        }
        let serial = self.writes.len() as u64;
        let made = json!({"metadata": {"uid": format!("made-{serial}")}});
        let object = self.objects.entry(path).or_insert(made);
        if !is_json_patch {
            merge(object, &request.body);
        }
        object["metadata"]["resourceVersion"] = json!((GIVEN_VERSION + serial).to_string());
        Some(object.clone())
    }
}

fn merge(target: &mut Value, patch: &Value) {
    match (target, patch) {
        (Value::Object(target), Value::Object(patch)) => {
            patch.iter().for_each(|(name, patch)| merge(target.entry(name).or_insert(Value::Null), patch));
            target.retain(|_, value| !value.is_null());
        }
        (target, patch) => *target = patch.clone(),
    }
}

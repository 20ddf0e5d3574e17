//! What stands in for the API server in a rehearsal.

use std::{convert::Infallible, sync::Arc};

use http_body_util::BodyExt;
use kube::{Client, client::Body};
use parking_lot::Mutex;
use serde_json::{Value, json};

use super::proxy::Request;
use crate::{client::JSON_PATCH, core::ApiKind};

pub(super) const GIVEN_VERSION: u64 = 100;

#[derive(Default)]
pub(super) struct FakeServer {
    /// By path.
    pub(super) objects: serde_json::Map<String, Value>,
    /// What discovery reports.
    pub(super) kinds: Vec<ApiKind>,
    pub(super) writes: Vec<Request>,
}

pub(super) fn client(server: Arc<Mutex<FakeServer>>) -> Client {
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
        if !request.is_write() {
            return self.read(&request);
        }
        self.writes.push(request.clone());
        let (serial, mut body) = (self.writes.len() as u64, request.body.clone());
        let is_dry_run = request.query.contains("dryRun=") || body.get("dryRun").is_some();
        let path = if request.method == "POST" {
            let text = |name| body["metadata"][name].as_str().map(str::to_owned);
            let generated = text("generateName").map(|prefix| format!("{prefix}{serial:05}"));
            // What has no name, such as an access review, is not stored.
            let Some(name) = text("name").or(generated) else { return Some(body) };
            body["metadata"]["name"] = json!(name);
            format!("{}/{name}", request.path)
        } else if self.objects.contains_key(&request.path) {
            request.path.clone()
        } else {
            request.path.strip_suffix("/status").unwrap_or(&request.path).to_owned()
        };
        if request.method == "DELETE" {
            return if is_dry_run { self.objects.get(&path).cloned() } else { self.objects.remove(&path) };
        }
        let made = || json!({"metadata": {"uid": format!("made-{serial}")}});
        let mut object = self.objects.get(&path).cloned().unwrap_or_else(made);
        if !is_json_patch {
            merge(&mut object, &body);
        }
        object["metadata"]["resourceVersion"] = json!((GIVEN_VERSION + serial).to_string());
        if !is_dry_run {
            self.objects.insert(path, object.clone());
        }
        Some(object)
    }

    fn read(&self, request: &Request) -> Option<Value> {
        if request.query.contains("limit=") {
            // The search for an object that has left the cache's selector.
            return Some(json!({"metadata": {"resourceVersion": GIVEN_VERSION.to_string()}, "items": []}));
        }
        let served = self.kinds.iter().filter(|kind| kind.group_path() == request.path);
        let describe =
            |it: &ApiKind| json!({"name": it.plural, "kind": it.kind, "namespaced": it.namespaced});
        let resources: Vec<_> = served.map(describe).collect();
        if resources.is_empty() {
            self.objects.get(&request.path).cloned()
        } else {
            Some(json!({"resources": resources}))
        }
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

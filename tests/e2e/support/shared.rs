//! One fixture for several tests, because starting an API server costs more than most tests do.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use http::{Request, header::CONTENT_TYPE};
use kubecast_actors::testing::ApiServer;
use serde_json::{Value, json};
use tokio::sync::{Mutex, OwnedMutexGuard, oneshot};

/// How long an unused fixture is kept for the next test.
const LINGER: Duration = Duration::from_secs(4);

/// A fixture that the first test starts, and that ends soon after the last one has let go of it.
///
/// Keep it in a `static`, and give each test its own namespace and names. The fixture has a thread and a tokio
/// runtime of its own, so it may hold proxies and daemons, which would otherwise end with the test that made them.
pub struct Shared<T>(Mutex<Weak<T>>);

impl<T: Send + Sync + 'static> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::const_new(Weak::new()))
    }

    pub async fn get(&self, start: impl AsyncFnOnce() -> T + Send + 'static) -> Arc<T> {
        let mut current = self.0.lock().await;
        if let Some(fixture) = current.upgrade() {
            return fixture;
        }
        let (started, fixture) = oneshot::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let fixture = Arc::new(start().await);
                let _ = started.send(Arc::clone(&fixture));
                keep_while_used(fixture).await;
            });
        });
        let fixture = fixture.await.expect("the shared fixture did not start");
        *current = Arc::downgrade(&fixture);
        fixture
    }
}

/// An API server that one test has to itself, as it must if its operator serves the whole cluster.
pub type Turn = OwnedMutexGuard<ApiServer>;

impl Shared<Mutex<ApiServer>> {
    /// Waits until no other test uses the server, and empties `collections`, such as `/api/v1/pods`.
    pub async fn turn(
        &self,
        prepare: impl AsyncFnOnce(&ApiServer) + Send + 'static,
        collections: &[&str],
    ) -> Turn {
        let start = async || {
            let server = ApiServer::start().await;
            prepare(&server).await;
            Mutex::new(server)
        };
        let server = self.get(start).await.lock_owned().await;
        let client = server.client();
        for collection in collections {
            empty(&client, collection).await;
        }
        server
    }
}

/// For a test that breaks its server, or needs one with other CRDs.
pub async fn unshared_server() -> Turn {
    Arc::new(Mutex::new(ApiServer::start().await)).lock_owned().await
}

async fn empty(client: &kube::Client, collection: &str) {
    let send = async |request: http::request::Builder, body: Value| {
        let body = if body.is_null() { Vec::new() } else { body.to_string().into_bytes() };
        match client.request::<Value>(request.body(body).unwrap()).await {
            Err(kube::Error::Api(status)) if status.code == 404 && status.details.is_some() => Value::Null,
            answer => answer.unwrap(),
        }
    };
    let (group, plural) = collection.rsplit_once('/').unwrap();
    let group = group.split("/namespaces/").next().unwrap();
    for item in send(Request::get(collection), Value::Null).await["items"].as_array().unwrap() {
        let metadata = &item["metadata"];
        let scope = metadata["namespace"].as_str().map(|it| format!("namespaces/{it}/")).unwrap_or_default();
        let path = format!("{group}/{scope}{plural}/{}", metadata["name"].as_str().unwrap());
        if !metadata["finalizers"].is_null() {
            let patch = Request::patch(&path).header(CONTENT_TYPE, "application/merge-patch+json");
            send(patch, json!({"metadata": {"finalizers": null}})).await;
        }
        let delete = Request::delete(&path).header(CONTENT_TYPE, "application/json");
        send(delete, json!({"gracePeriodSeconds": 0})).await;
    }
}

async fn keep_while_used<T>(mut fixture: Arc<T>) {
    loop {
        let was_unused = Arc::strong_count(&fixture) == 1;
        tokio::time::sleep(LINGER).await;
        if was_unused {
            let Err(in_use) = Arc::try_unwrap(fixture) else { return };
            fixture = in_use;
        }
    }
}

#[tokio::test]
async fn a_fixture_is_shared_while_it_is_used_and_then_ends() {
    let shared = Shared::new();
    let (first, second) = (shared.get(async || 1).await, shared.get(async || 2).await);
    assert_eq!([*first, *second], [1, 1]);

    let fixture = Arc::downgrade(&first);
    drop((first, second));
    kubecast_actors::testing::until("the fixture ends", async || fixture.strong_count() == 0).await;
    assert_eq!(*shared.get(async || 3).await, 3);
}

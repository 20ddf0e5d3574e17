//! A stand-in API server that hands every client the same pre-rendered list and watch events, for workloads in
//! which a real one would be the bottleneck.

use std::{convert::Infallible, path::Path, sync::Arc};

use axum::{
    Router,
    body::{Body, Bytes},
    extract::RawQuery,
    http::StatusCode,
};
use futures::{StreamExt, stream};
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{net::TcpListener, sync::Mutex, sync::mpsc};
use tokio_util::task::AbortOnDropHandle;

use crate::objects::stored;

const CHUNK_BYTES: usize = 64 << 10;

/// A list of `count` objects at versions 1 to `count`. It ignores `limit`, as the API server's own cache may.
pub fn list(count: usize, object: impl Fn(usize) -> Value) -> Bytes {
    let (sample, version) = (object(0), count.to_string());
    let kind = format!("{}List", sample["kind"].as_str().unwrap());
    let head =
        json!({"apiVersion": sample["apiVersion"], "kind": kind, "metadata": {"resourceVersion": version}})
            .to_string();
    let items: Vec<String> =
        (0..count).map(|index| stored(object(index), index, index + 1).to_string()).collect();
    format!(r#"{},"items":[{}]}}"#, &head[..head.len() - 1], items.join(",")).into()
}

pub fn event(object: Value, index: usize, version: usize) -> String {
    format!("{{\"type\":\"MODIFIED\",\"object\":{}}}\n", stored(object, index, version))
}

/// Serves one client.
pub struct Replay {
    kubeconfig: NamedTempFile,
    events: mpsc::UnboundedSender<Bytes>,
    _server: AbortOnDropHandle<std::io::Result<()>>,
}

fn chunks(bytes: Bytes) -> impl futures::Stream<Item = Result<Bytes, Infallible>> {
    stream::iter(
        (0..bytes.len())
            .step_by(CHUNK_BYTES)
            .map(move |at| Ok(bytes.slice(at..bytes.len().min(at + CHUNK_BYTES)))),
    )
}

impl Replay {
    pub async fn start(list: Bytes) -> Self {
        let (events, queue) = mpsc::unbounded_channel();
        let queue = Arc::new(Mutex::new(queue));
        let answer = move |RawQuery(query): RawQuery| async move {
            let asks_for = |parameter| query.as_ref().is_some_and(|query| query.contains(parameter));
            if asks_for("sendInitialEvents=true") {
                return Err(StatusCode::UNPROCESSABLE_ENTITY);
            }
            let body = if asks_for("watch=true") {
                let mut queue = queue.lock_owned().await;
                Body::from_stream(stream::poll_fn(move |task| queue.poll_recv(task)).flat_map(chunks))
            } else {
                Body::from_stream(chunks(list))
            };
            Ok(([("content-type", "application/json")], body))
        };
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let config = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "replay",
            "clusters": [{"name": "replay", "cluster": {"server": format!("http://{}", listener.local_addr().unwrap())}}],
            "contexts": [{"name": "replay", "context": {"cluster": "replay"}}],
        });
        let kubeconfig = NamedTempFile::new().unwrap();
        std::fs::write(&kubeconfig, config.to_string()).unwrap();
        let listener = axum::serve::ListenerExt::tap_io(listener, |stream| stream.set_nodelay(true).unwrap());
        let server = tokio::spawn(axum::serve(listener, Router::new().fallback(answer)).into_future());
        Self { kubeconfig, events, _server: AbortOnDropHandle::new(server) }
    }

    pub fn kubeconfig(&self) -> &Path {
        self.kubeconfig.path()
    }

    /// Sends these lines down the watch, as fast as the client takes them.
    pub fn send(&self, events: impl Into<Bytes>) {
        self.events.send(events.into()).unwrap();
    }
}

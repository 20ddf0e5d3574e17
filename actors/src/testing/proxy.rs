//! A proxy in front of the API server that logs requests and injects faults.

use std::{
    collections::HashSet,
    net::SocketAddr,
    path::{Path, PathBuf},
    sync::Arc,
    time::{Duration, SystemTime},
};

use axum::{Router, body::Body, extract::State, response::Response};
use bytes::Bytes;
use futures::{FutureExt, StreamExt};
use http::{StatusCode, header};
use http_body_util::BodyExt;
use kube::{Client, Config};
use parking_lot::Mutex;
use serde_json::{Value, json};
use tempfile::NamedTempFile;
use tokio::{
    net::{TcpListener, TcpStream},
    sync::watch,
    task::JoinSet,
};
use tokio_util::task::AbortOnDropHandle;

use super::api_server::load;
use crate::{
    client::MAX_OBJECT_BYTES,
    core::{
        Task,
        protobuf::{PROTOBUF, wire},
    },
    serve::{Server, TakenPort},
};

/// Marks the lists of [`Running::idle`](super::Running::idle), which are not the controller's own.
pub(super) const UNLOGGED: &str = "&kubecast-idle-check";

/// How Calico's aggregated server says that a version has expired: with no code.
const ERROR_EVENT: &str = concat!(
    r#"{"type":"ERROR","object":{"kind":"Status","apiVersion":"v1","metadata":{},"status":"Failure","#,
    r#""message":"too old resource version","reason":"InternalError"}}"#,
    "\n"
);

/// One request to the API server.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct Request {
    /// `GET`, `PATCH` and so on.
    pub method: String,
    /// Without the query.
    pub path: String,
    /// Without the `?`.
    pub query: String,
    /// Null if there is none, or it is not JSON.
    pub body: Value,
    /// The status of the answer, once there is one. That of a lost answer is the server's.
    pub code: Option<u16>,
    /// When it arrived.
    pub at: SystemTime,
}

impl Request {
    pub(super) fn new(head: &http::request::Parts, body: &[u8]) -> Self {
        Self {
            method: head.method.to_string(),
            path: head.uri.path().to_owned(),
            query: head.uri.query().unwrap_or_default().to_owned(),
            body: serde_json::from_slice(body).unwrap_or_default(),
            code: None,
            at: SystemTime::now(),
        }
    }

    /// Whether it could change anything.
    pub fn is_write(&self) -> bool {
        self.method != "GET"
    }

    /// Whether it opens a watch.
    pub fn is_watch(&self) -> bool {
        self.query.split('&').any(|parameter| parameter == "watch=true")
    }
}

/// What happens to a request.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Fault {
    /// It is answered with this status, such as 410, 429 or 500, and never reaches the server.
    Status(u16),
    /// Its answer breaks off with no data, as does a watch that is already open.
    Cut,
    /// It reaches the server at once, and its answer waits this long.
    Delay(Duration),
    /// It reaches the server, and its answer waits until the fault is lifted. An open watch falls silent.
    Stall,
    /// It takes effect, and is answered with 500 all the same.
    LoseAnswer,
}

struct Rule {
    id: u64,
    fault: Fault,
    applies: Box<dyn Fn(&Request) -> bool + Send + Sync>,
}

struct Shared {
    upstream: Client,
    log: Mutex<Vec<Arc<Mutex<Request>>>>,
    rules: watch::Sender<Vec<Rule>>,
    cuts: watch::Sender<()>,
    silences: watch::Sender<()>,
    failures: watch::Sender<()>,
    /// The paths whose watches fail until they are listed.
    expired: Mutex<HashSet<String>>,
    dead_connections: watch::Sender<()>,
}

/// Plain HTTP on loopback, forwarding with the credentials it was started with.
///
/// It turns streamed lists down, and leaves them out of its log. So a list is always a request of its own, whatever
/// the server can do.
pub struct Proxy {
    shared: Arc<Shared>,
    port: u16,
    kubeconfig: NamedTempFile,
    _server: AbortOnDropHandle<()>,
}

/// A fault in force. Dropping it lifts the fault.
#[must_use = "dropping this lifts the fault"]
pub struct Injection {
    shared: Arc<Shared>,
    id: u64,
}

impl Proxy {
    /// Starts a proxy to the server in `config`.
    pub fn start(mut config: Config) -> Self {
        config.default_retry = false;
        let upstream = Client::try_from(config).expect("a usable configuration");
        let shared = Arc::new(Shared {
            upstream,
            log: Mutex::default(),
            rules: watch::Sender::default(),
            cuts: watch::Sender::default(),
            silences: watch::Sender::default(),
            failures: watch::Sender::default(),
            expired: Mutex::default(),
            dead_connections: watch::Sender::default(),
        });
        let routes = Router::new().fallback(forward).with_state(Arc::clone(&shared));
        let any_port = SocketAddr::from(([127, 0, 0, 1], 0));
        let server = Server::bind("proxy", any_port, routes, None, TakenPort::Fail).expect("a free port");
        let socket = tokio::net::TcpSocket::new_v4().expect("a socket");
        let front = socket.bind(any_port).and_then(|()| socket.listen(1024)).expect("a free port");
        let port = front.local_addr().expect("a bound address").port();
        let url = format!("http://127.0.0.1:{port}");
        let kubeconfig = NamedTempFile::new().expect("a temporary file");
        let contents = json!({
            "apiVersion": "v1", "kind": "Config", "current-context": "proxy",
            "clusters": [{"name": "proxy", "cluster": {"server": url}}],
            "contexts": [{"name": "proxy", "context": {"cluster": "proxy", "user": "proxy"}}],
            "users": [{"name": "proxy", "user": {}}],
        });
        std::fs::write(&kubeconfig, contents.to_string()).expect("a writable temporary file");
        let relay = relay(front, server.address().expect("a bound address"), Arc::clone(&shared));
        let server = tokio::spawn(async move { drop(tokio::join!(server.run(), relay)) });
        Self { shared, port, kubeconfig, _server: AbortOnDropHandle::new(server) }
    }

    /// Starts a proxy to the server in a kubeconfig file, such as an [account](super::ApiServer::account)'s.
    pub async fn for_kubeconfig(file: &Path) -> Self {
        Self::start(load(file).await)
    }

    /// How to reach the API server through this proxy.
    pub fn config(&self) -> Config {
        Config::new(format!("http://127.0.0.1:{}", self.port).parse().expect("a valid URL"))
    }

    /// The same as a kubeconfig file, for another process.
    pub fn kubeconfig(&self) -> PathBuf {
        self.kubeconfig.path().to_owned()
    }

    /// The loopback port that it listens on.
    pub fn port(&self) -> u16 {
        self.port
    }

    /// The requests since the last call, in order of arrival.
    pub fn take_requests(&self) -> Vec<Request> {
        std::mem::take(&mut *self.shared.log.lock()).iter().map(|request| request.lock().clone()).collect()
    }

    /// Like [`take_requests`](Self::take_requests), but leaves them all for a later call.
    pub fn requests(&self) -> Vec<Request> {
        self.shared.log.lock().iter().map(|request| request.lock().clone()).collect()
    }

    /// Like [`take_requests`](Self::take_requests), but leaves those that await their answer for a later call.
    pub fn take_finished_requests(&self) -> Vec<Request> {
        let mut log = self.shared.log.lock();
        log.extract_if(.., |request| Arc::strong_count(request) == 1).map(|it| it.lock().clone()).collect()
    }

    /// Makes `fault` happen to every request for which `applies` holds, until the result is dropped. Where
    /// several apply, the earliest wins.
    pub fn inject(
        &self,
        fault: Fault,
        applies: impl Fn(&Request) -> bool + Send + Sync + 'static,
    ) -> Injection {
        let id = fastrand::u64(..);
        self.shared.rules.send_modify(|rules| rules.push(Rule { id, fault, applies: Box::new(applies) }));
        Injection { shared: Arc::clone(&self.shared), id }
    }

    /// Breaks every open watch, once.
    pub fn cut_watches(&self) {
        self.shared.cuts.send_replace(());
    }

    /// Makes every open watch silent for good, as when a firewall forgets its connection. New ones work.
    pub fn silence_watches(&self) {
        self.shared.silences.send_replace(());
    }

    /// Makes every open connection silent for good, idle ones included. New connections work.
    pub fn silence_connections(&self) {
        self.shared.dead_connections.send_replace(());
    }

    /// Ends every open watch with an error event that has no code, as Calico's API server reports an expired
    /// version. Later watches of the same path get the same answer until that path has been listed.
    pub fn fail_watches(&self) {
        self.shared.failures.send_replace(());
    }
}

/// Passes each connection on to the proxy's HTTP server, so that it can be silenced below HTTP.
async fn relay(front: TcpListener, server: SocketAddr, shared: Arc<Shared>) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = front.accept().await {
        while connections.try_join_next().is_some() {}
        let mut silenced = shared.dead_connections.subscribe();
        connections.spawn(async move {
            let mut server = TcpStream::connect(server).await?;
            client.set_nodelay(true)?;
            server.set_nodelay(true)?;
            tokio::select! {
                biased;
                _ = silenced.changed() => drop(server),
                copied = tokio::io::copy_bidirectional(&mut client, &mut server) => return copied.map(drop),
            }
            tokio::io::copy(&mut client, &mut tokio::io::sink()).await.map(drop)
        });
    }
}

impl Drop for Injection {
    fn drop(&mut self) {
        self.shared.rules.send_modify(|rules| rules.retain(|rule| rule.id != self.id));
    }
}

fn fault_for(rules: &[Rule], request: &Request) -> Option<Fault> {
    rules.iter().find(|rule| (rule.applies)(request)).map(|rule| rule.fault)
}

impl Shared {
    async fn wait_until(&self, request: &Request, done: impl Fn(Option<Fault>) -> bool) {
        let _ = self.rules.subscribe().wait_for(|rules| done(fault_for(rules, request))).await;
    }

    async fn while_stalled(&self, request: &Request) {
        self.wait_until(request, |fault| !matches!(fault, Some(Fault::Stall))).await;
    }
}

async fn forward(State(shared): State<Arc<Shared>>, request: axum::extract::Request) -> Response {
    let (mut head, body) = request.into_parts();
    let body = axum::body::to_bytes(body, MAX_OBJECT_BYTES).await.unwrap_or_default();
    let request = Request::new(&head, &body);
    if request.query.contains("sendInitialEvents=true") {
        return refusal(422);
    }
    let logged = Arc::new(Mutex::new(request.clone()));
    if !request.query.ends_with(UNLOGGED) {
        shared.log.lock().push(Arc::clone(&logged));
    }
    let (cuts, silences) = (shared.cuts.subscribe(), shared.silences.subscribe());
    let mut failures = shared.failures.subscribe();
    if !request.is_watch() {
        shared
            .expired
            .lock()
            .retain(|path| *path != request.path || request.is_write() || request.query.ends_with(UNLOGGED));
    } else if shared.expired.lock().contains(&request.path) {
        logged.lock().code = Some(200);
        return Response::new(ERROR_EVENT.into());
    }
    let fault = fault_for(&shared.rules.borrow(), &request);
    head.headers.remove(header::HOST);
    let answer = match fault {
        Some(Fault::Cut) => {
            return Response::new(Body::from_stream(futures::stream::iter([cut::<Vec<u8>>()])));
        }
        Some(Fault::Status(code)) => Err(code),
        _ => shared.upstream.send(http::Request::from_parts(head, body.into())).await.map_err(|_| 502),
    };
    logged.lock().code = Some(answer.as_ref().map_or_else(|code| *code, |answer| answer.status().as_u16()));
    let (head, body) = match answer {
        Ok(_) if matches!(fault, Some(Fault::LoseAnswer)) => return refusal(500),
        Ok(answer) => answer.into_parts(),
        Err(code) => return refusal(code),
    };
    if let Some(Fault::Delay(delay)) = fault {
        tokio::time::sleep(delay).await;
    }
    shared.while_stalled(&request).await;

    let is_watch = request.is_watch();
    let (expiry, path) = (Arc::clone(&shared), request.path.clone());
    let failed = async move {
        if !is_watch || failures.changed().await.is_err() {
            std::future::pending::<()>().await;
        }
        expiry.expired.lock().insert(path);
    };
    let failed = failed.boxed().shared();
    let chunks = futures::stream::unfold((body.into_data_stream(), cuts), move |(mut chunks, mut cuts)| {
        let (shared, request, mut silences) = (Arc::clone(&shared), request.clone(), silences.clone());
        async move {
            let next = async {
                let chunk = chunks.next().await?;
                shared.while_stalled(&request).await;
                Some(chunk.map_err(std::io::Error::other))
            };
            let chunk = tokio::select! {
                biased;
                _ = silences.changed(), if is_watch => std::future::pending().await,
                () = shared.wait_until(&request, |fault| matches!(fault, Some(Fault::Cut))) => cut(),
                _ = cuts.changed(), if is_watch => cut(),
                chunk = next => chunk?,
            };
            Some((chunk, (chunks, cuts)))
        }
    });
    let chunks = chunks.take_until(failed.clone());
    let is_protobuf = head
        .headers
        .get(header::CONTENT_TYPE)
        .is_some_and(|it| it.as_bytes().starts_with(PROTOBUF.as_bytes()));
    let error_event = async move { failed.peek().map(|()| Ok(error_event(is_protobuf))) };
    let last = futures::stream::once(error_event).filter_map(std::future::ready);
    Response::from_parts(head, Body::from_stream(chunks.chain(last)))
}

fn error_event(as_protobuf: bool) -> Bytes {
    let status = wire::encode(&[(2, b"Failure"), (3, b"too old resource version"), (4, b"InternalError")]);
    if as_protobuf {
        wire::frame("ERROR", &wire::envelope("v1", "Status", &status)).into()
    } else {
        ERROR_EVENT.into()
    }
}

fn cut<T>() -> std::io::Result<T> {
    Err(std::io::ErrorKind::ConnectionReset.into())
}

/// In plain text, as the API server refuses when it is overloaded.
fn refusal(code: u16) -> Response {
    let mut response = Response::new("injected by the proxy".into());
    *response.status_mut() = StatusCode::from_u16(code).expect("a valid status code");
    response.headers_mut().extend((code == 429).then(|| (header::RETRY_AFTER, 1.into())));
    response
}

//! A fake of `pods/exec`, since these nodes have no kubelet. It runs the real command in the node's namespaces, and
//! hands every other request to the real API server. `tests/cluster/cases/45-laptop.sh` has real kubelets.

use std::{
    collections::HashMap,
    io::Read,
    process::{Command, Stdio},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering},
    },
};

use axum::{
    Router,
    body::Body,
    extract::{Path, Request, State},
    response::Response,
    routing::get,
};
use futures::{SinkExt, StreamExt};
use http::{StatusCode, header};
use hyper_util::rt::TokioIo;
use kube::Client;
use serde_json::json;
use tokio::{net::TcpListener, sync::mpsc};
use tokio_tungstenite::{
    WebSocketStream,
    tungstenite::{Message, handshake::derive_accept_key, protocol::Role},
};

/// How to run a program in each pod. The kubelet of any other pod never answers.
pub type Pods = HashMap<String, Box<dyn Fn() -> Command + Send + Sync>>;

pub struct Exec {
    client: Client,
    pods: Pods,
    running: AtomicUsize,
}

impl Exec {
    /// Also returns its URL. It lasts as long as the test's runtime.
    pub async fn serve(client: Client, pods: Pods) -> (Arc<Self>, String) {
        let exec = Arc::new(Self { client, pods, running: 0.into() });
        let routes = Router::new().route("/api/v1/namespaces/{namespace}/pods/{pod}/exec", get(upgrade));
        let routes = routes.fallback(forward).with_state(exec.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let url = format!("http://{}", listener.local_addr().unwrap());
        tokio::spawn(axum::serve(listener, routes).into_future());
        (exec, url)
    }

    /// How many commands have not ended.
    pub fn running(&self) -> usize {
        self.running.load(Ordering::SeqCst)
    }
}

async fn forward(State(exec): State<Arc<Exec>>, request: Request) -> Response {
    let request = http::Request::get(request.uri()).body(kube::client::Body::empty()).unwrap();
    exec.client.send(request).await.unwrap().map(Body::new)
}

async fn upgrade(
    State(exec): State<Arc<Exec>>,
    Path((_, pod)): Path<(String, String)>,
    request: Request,
) -> Response {
    let Some(mut command) = exec.pods.get(&pod).map(|make| make()) else {
        return std::future::pending().await;
    };
    let query =
        Vec::from_iter(form_urlencoded::parse(request.uri().query().unwrap().as_bytes()).into_owned());
    let values = |key: &'static str| query.iter().filter(move |it| it.0 == key).map(|it| &*it.1);
    assert_eq!([values("container").next(), values("command").next()], [Some("agent"), Some("kubecast")]);
    command.args(values("command").skip(1));
    command.stdin(if values("stdin").eq(["true"]) { Stdio::piped() } else { Stdio::null() });

    let key = derive_accept_key(request.headers()[header::SEC_WEBSOCKET_KEY].as_bytes());
    tokio::spawn(run(exec, command, request));
    let response = Response::builder()
        .status(StatusCode::SWITCHING_PROTOCOLS)
        .header(header::CONNECTION, "Upgrade")
        .header(header::UPGRADE, "websocket")
        .header(header::SEC_WEBSOCKET_ACCEPT, key)
        .header(header::SEC_WEBSOCKET_PROTOCOL, "v5.channel.k8s.io");
    response.body(Body::empty()).unwrap()
}

/// When the client goes, the command loses its standard input and nothing else: its output is still read.
async fn run(exec: Arc<Exec>, mut command: Command, request: Request) {
    let connection = TokioIo::new(hyper::upgrade::on(request).await.unwrap());
    let mut socket = WebSocketStream::from_raw_socket(connection, Role::Server, None).await;
    let mut child = command.stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    exec.running.fetch_add(1, Ordering::SeqCst);
    let (_stdin, (sender, mut frames)) = (child.stdin.take(), mpsc::unbounded_channel());
    std::thread::spawn(move || {
        let copy = |channel: u8, from: &mut dyn Read| {
            let mut bytes = [0; 4096];
            while let Ok(length @ 1..) = from.read(&mut bytes) {
                let _ = sender.send([&[channel], &bytes[..length]].concat());
            }
        };
        let (mut stdout, mut stderr) = child.stdout.take().zip(child.stderr.take()).unwrap();
        std::thread::scope(|scope| {
            scope.spawn(|| copy(2, &mut stderr));
            copy(1, &mut stdout);
        });
        let status = json!({"status": if child.wait().unwrap().success() { "Success" } else { "Failure" }});
        exec.running.fetch_sub(1, Ordering::SeqCst);
        copy(3, &mut status.to_string().as_bytes());
    });
    loop {
        tokio::select! {
            Some(frame) = frames.recv() => drop(socket.send(Message::binary(frame)).await),
            heard = socket.next() => if !matches!(heard, Some(Ok(_))) {
                return;
            },
        }
    }
}

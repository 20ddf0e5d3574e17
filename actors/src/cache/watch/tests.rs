//! Which list and which encoding a watch settles on, against servers that can do more or less.

use std::sync::atomic::AtomicUsize;

use axum::{
    Router,
    body::Body,
    extract::Request,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use http::{StatusCode, header};
use k8s_openapi::api::core::v1::ConfigMap;
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::*;
use crate::{
    cache::{Projection, Scope},
    core::{
        ApiKind, Key,
        protobuf::{
            PROTOBUF,
            wire::{encode, envelope, frame},
        },
    },
    testing::{ApiServer, until},
};

const JSON_PAGE: &str =
    r#"{"metadata":{"resourceVersion":"5"},"items":[{"metadata":{"name":"paged","resourceVersion":"4"}}]}"#;

const NEVER_ANSWERED: StatusCode = StatusCode::PROCESSING;

fn event(type_: &str, metadata: &[(u8, &[u8])]) -> Vec<u8> {
    frame(type_, &envelope("v1", "ConfigMap", &encode(&[(1, &encode(metadata))])))
}

fn end_of_stream() -> Vec<u8> {
    event("BOOKMARK", &[(6, b"5"), (12, &encode(&[(1, b"k8s.io/initial-events-end"), (2, b"true")]))])
}

/// These bytes, and then silence.
fn open(content_type: &'static str, bytes: Vec<u8>) -> Response {
    let body = stream::iter([Ok::<_, std::io::Error>(bytes)]).chain(stream::pending());
    ([(header::CONTENT_TYPE, content_type)], Body::from_stream(body)).into_response()
}

fn watch(rest: Rest) -> (Arc<Watch>, AbortOnDropHandle<Result<()>>) {
    let store = Store::new(Scope::all(ApiKind::of::<ConfigMap>()), Projection::whole());
    let watch = Arc::new(Watch::new(store.into(), rest, Duration::from_mins(1)));
    let running = Arc::clone(&watch);
    (watch, AbortOnDropHandle::new(tokio::spawn(async move { running.run().await })))
}

/// The first `count` requests, and what the store then holds.
async fn settle(count: usize, answer: fn(&str) -> Option<Response>) -> (Vec<String>, Vec<String>) {
    let (requests, watch) = after_requests(count, answer).await;
    assert_eq!(watch.store.availability(), Availability::Synced);
    (requests, watch.store.all().iter().map(|entry| entry.key.to_string()).collect())
}

/// Runs a watch until it has made `count` requests, such as `stream protobuf`. What `answer` declines is a page of JSON
/// or a quiet watch.
async fn after_requests(count: usize, answer: fn(&str) -> Option<Response>) -> (Vec<String>, Arc<Watch>) {
    let log = Arc::new(Mutex::new(Vec::new()));
    let requests = Arc::clone(&log);
    let serve = async move |request: Request| {
        let query = request.uri().query().unwrap();
        let what = match query.rsplit_once("resourceVersion=") {
            _ if query.contains("sendInitialEvents") => "stream".to_owned(),
            Some((_, version)) => format!("watch from {version}"),
            None => "page".to_owned(),
        };
        let is_protobuf = request.headers()[header::ACCEPT].as_bytes().starts_with(PROTOBUF.as_bytes());
        let line = format!("{what} {}", if is_protobuf { "protobuf" } else { "json" });
        requests.lock().push(line.clone());
        match answer(&line) {
            Some(answer) if answer.status() == NEVER_ANSWERED => std::future::pending().await,
            Some(answer) => answer,
            None if what == "page" => JSON_PAGE.into_response(),
            None => open("", Vec::new()),
        }
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let config = kube::Config::new(format!("http://{}", listener.local_addr().unwrap()).parse().unwrap());
    let _server = AbortOnDropHandle::new(tokio::spawn(
        axum::serve(listener, Router::new().fallback(serve)).into_future(),
    ));
    let (watch, _task) = watch(Rest::connect(config).await.unwrap());
    until("the requests have come", async || log.lock().len() >= count).await;
    (log.lock().clone(), watch)
}

#[tokio::test]
async fn a_list_that_keeps_expiring_is_reported() {
    let (_, watch) = after_requests(2, |_| Some(StatusCode::GONE.into_response())).await;
    assert!(matches!(watch.store.availability(), Availability::Failing(_)));
}

#[tokio::test]
async fn a_streamed_list_ends_at_its_own_bookmark() {
    let (requests, stored) = settle(2, |request| {
        let early = event("BOOKMARK", &[(6, b"3")]);
        let (listed, later) =
            (event("ADDED", &[(1, b"streamed"), (6, b"4")]), event("ADDED", &[(1, b"later"), (6, b"6")]));
        (request == "stream protobuf")
            .then(|| open(PROTOBUF, [early, listed, end_of_stream(), later].concat()))
    })
    .await;
    assert_eq!(requests, ["stream protobuf", "watch from 5 protobuf"]);
    assert_eq!(stored, ["streamed"]);
}

#[tokio::test]
async fn a_server_with_neither_gets_pages_and_may_answer_in_json() {
    let refuse = |request: &str| {
        request.starts_with("stream").then(|| StatusCode::UNPROCESSABLE_ENTITY.into_response())
    };
    let (requests, stored) = settle(3, refuse).await;
    assert_eq!(requests, ["stream protobuf", "page protobuf", "watch from 5 protobuf"]);
    assert_eq!(stored, ["paged"]);
}

#[tokio::test]
async fn a_stream_that_is_cut_short_counts_for_nothing() {
    let cut = |request: &str| {
        let body = ([(header::CONTENT_TYPE, PROTOBUF)], event("ADDED", &[(1, b"gone"), (6, b"2")]));
        request.starts_with("stream").then(|| body.into_response())
    };
    assert_eq!(settle(3, cut).await.1, ["paged"]);
}

#[tokio::test]
async fn a_list_on_a_dead_connection_is_sent_again_before_the_stall_timeout() {
    static COUNT: AtomicUsize = AtomicUsize::new(0);
    let (requests, stored) = settle(4, |_| match COUNT.fetch_add(1, Ordering::Relaxed) {
        0 => Some(StatusCode::SERVICE_UNAVAILABLE.into_response()),
        1 => Some(NEVER_ANSWERED.into_response()),
        2 => Some(open(PROTOBUF, [event("ADDED", &[(1, b"streamed"), (6, b"4")]), end_of_stream()].concat())),
        _ => None,
    })
    .await;
    assert_eq!(requests[1..], ["stream protobuf", "stream protobuf", "watch from 5 protobuf"]);
    assert_eq!(stored, ["streamed"]);
}

#[tokio::test]
async fn an_unknown_field_is_read_again_as_json_from_where_the_watch_was() {
    let (requests, stored) = settle(3, |request| match request {
        "stream protobuf" => Some(open(PROTOBUF, end_of_stream())),
        "watch from 5 protobuf" => {
            let events = [
                event("ADDED", &[(1, b"known"), (6, b"6")]),
                event("ADDED", &[(1, b"new"), (6, b"7"), (99, b"")]),
            ];
            Some(open(PROTOBUF, events.concat()))
        }
        _ => None,
    })
    .await;
    assert_eq!(requests, ["stream protobuf", "watch from 5 protobuf", "watch from 6 json"]);
    assert_eq!(stored, ["known"]);
}

/// `make release-check` also runs this on an etcd with which the server can stream.
#[tokio::test]
async fn a_real_server_is_read_in_protobuf_and_streamed_if_it_can() {
    let server = ApiServer::start().await;
    let create = async |name: &str| {
        let map = serde_json::from_value(serde_json::json!({"metadata": {"name": name}})).unwrap();
        kube::Api::<ConfigMap>::namespaced(server.client(), "default")
            .create(&Default::default(), &map)
            .await
            .unwrap();
    };
    create("before").await;
    let (watch, _task) = watch(Rest::connect(server.config()).await.unwrap());
    let has = |name| watch.store.get(&Key::namespaced("default", name)).is_some();
    until("it is synced", async || watch.store.availability() == Availability::Synced).await;
    assert!(has("before"));
    create("after").await;
    until("the watch brings the next", async || has("after")).await;

    let version =
        std::process::Command::new("etcd").arg("--version").output().map(|it| it.stdout).unwrap_or_default();
    let must_stream = version.starts_with(b"etcd Version: 3.6");
    assert!(watch.tries_protobuf.load(Ordering::Relaxed));
    assert!(watch.tries_streams.load(Ordering::Relaxed) || !must_stream);
}

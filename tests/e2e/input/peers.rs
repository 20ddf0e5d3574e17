//! Servers that never stop talking, and annotations past their limits, with the operator's memory capped.

use std::{
    convert::Infallible,
    net::SocketAddr,
    sync::{Arc, Mutex},
};

use axum::{
    body::{Body, Bytes},
    extract::Request,
    http::StatusCode,
    response::{IntoResponse, Response},
};
use futures::{StreamExt, stream};
use kube::Client;
use kubecast_actors::testing::until;
use serde_json::json;
use tokio::{io::AsyncWriteExt, net::TcpListener};
use tokio_util::task::AbortOnDropHandle;

use super::{OPERATOR_MIB, Scratch, kubeconfig, logs, nested};
use crate::{
    ovn::world::{REQUEST, World, asking_for, network, pod},
    support::{Daemon, kubecast},
};

async fn serve<F>(work: impl FnOnce(TcpListener) -> F) -> (SocketAddr, AbortOnDropHandle<()>)
where
    F: Future<Output = ()> + Send + 'static,
{
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    (listener.local_addr().unwrap(), AbortOnDropHandle::new(tokio::spawn(work(listener))))
}

/// Passes requests on to the API server, but answers the first list and the first watch of pods without end. It streams no list.
async fn rambling_proxy(listener: TcpListener, server: Client) {
    let deep =
        format!(r#"{{"metadata":{{"name":"deep","resourceVersion":"1"}},"spec":{}}}"#, nested(1_000_000));
    let openings = Arc::new(Mutex::new([
        Some(format!(r#"{{"items":[{deep},{{"spec":""#)),
        Some(r#"{"type":"DELETED","object":{"spec":""#.to_owned()),
    ]));
    let forward = async move |request: Request| {
        let query = request.uri().query().unwrap_or_default();
        if query.contains("sendInitialEvents=true") {
            return StatusCode::UNPROCESSABLE_ENTITY.into_response();
        }
        let is_watch = query.contains("watch=true");
        let is_pods = request.uri().path() == "/api/v1/pods";
        if let Some(opening) =
            is_pods.then(|| openings.lock().unwrap()[usize::from(is_watch)].take()).flatten()
        {
            let chunks =
                stream::iter([opening.into()]).chain(stream::repeat(Bytes::from(vec![b'x'; 1 << 16])));
            return Response::new(Body::from_stream(chunks.map(Ok::<_, Infallible>)));
        }
        let (head, body) = request.into_parts();
        let body = axum::body::to_bytes(body, usize::MAX).await.unwrap();
        server.send(Request::from_parts(head, body.into())).await.unwrap().map(Body::new)
    };
    axum::serve(listener, axum::Router::new().fallback(forward)).await.unwrap();
}

/// Asks for echoes that it never reads, and then starts an answer without end.
async fn rambling_database(listener: TcpListener) {
    let (mut client, _) = listener.accept().await.unwrap();
    let echo = json!({"id": "echo", "method": "echo", "params": ["x".repeat(500_000)]}).to_string();
    for _ in 0..20 {
        client.write_all(echo.as_bytes()).await.unwrap();
    }
    client.write_all(br#"{"id":1,"result":""#).await.unwrap();
    while client.write_all(&[b'x'; 1 << 16]).await.is_ok() {}
}

#[tokio::test(flavor = "multi_thread")]
async fn an_endless_debug_page_fails_the_command() {
    let endless =
        async || Body::from_stream(stream::repeat(Ok::<_, Infallible>(Bytes::from(vec![b'x'; 1 << 16]))));
    let (address, _server) = serve(async move |listener| {
        axum::serve(listener, axum::Router::new().fallback(endless)).await.unwrap()
    })
    .await;
    let refusal = kubecast(&["tree", "--debug-port", &address.port().to_string()]).await.err();
    assert!(refusal.contains("of at most 32 MiB"), "{refusal}");
}

#[tokio::test(flavor = "multi_thread")]
async fn endless_answers_and_huge_annotations_harm_no_other_pod() {
    let Some(world) = World::start("ovn").await else { return };
    let flags = ["--controllers=ovn"];
    world.apply(&network("blue", "10.1.0.0/24")).await;
    world.create(&pod("old", asking_for(&["blue"]), json!({}))).await;
    let operator = world.operator(&world.server.kubeconfig(), &flags);
    let (reply, ports) = (world.reply("old").await, world.ovn.rows("Logical_Switch_Port"));
    operator.terminate().await;

    let scratch = Scratch::new();
    let (proxy, _proxy) = serve(|listener| rambling_proxy(listener, world.client.clone())).await;
    let kubeconfig = scratch.write("kubeconfig", kubeconfig(&format!("http://{proxy}"), json!({})));
    let (database, _database) = serve(rambling_database).await;
    let databases = format!("--ovn-nb=tcp:{database},{}", world.ovn.address());
    let operator = Daemon::operator(&kubeconfig, &[flags[0], &databases]);
    operator.cap_memory(OPERATOR_MIB);
    logs(&operator, "cannot be listed: the API server sent an object over 32 MiB").await;
    logs(&operator, "will be retried: the API server sent an object over 32 MiB").await;
    logs(&operator, "a message is longer than 268435456 bytes").await;

    for (name, request, cause) in [
        ("long", format!("[{}0]", "0,".repeat(100_000)), "is longer than 16384 bytes"),
        ("deep", nested(8000), "is not JSON: recursion limit exceeded"),
    ] {
        world.create(&pod(name, json!({REQUEST: request}), json!({}))).await;
        let note = world.warning(name, "InvalidNetworkRequest").await;
        assert!(note.contains(cause), "{note}");
    }
    world.create(&pod("new", asking_for(&["blue"]), json!({}))).await;
    world.reply("new").await;
    world.delete("new").await;
    until("the ports are as they were", async || world.ovn.rows("Logical_Switch_Port") == ports).await;
    assert_eq!(world.reply("old").await, reply);
    operator.terminate().await;
}

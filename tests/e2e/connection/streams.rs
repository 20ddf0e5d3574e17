//! Connections that die without a word, fill up or are closed by the server.

use std::time::{Duration, Instant};

use futures::StreamExt;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::{Api, Client};
use serde_json::json;
use tokio::time::timeout;

use super::{Home, MAX_STREAMS, relay::Relay, user, user_info};

/// Far less than the watch would last by itself.
const DEADLINE: Duration = Duration::from_secs(90);

async fn administrator() -> (Home, Relay, Client) {
    let home = Home::new().await;
    let relay = Relay::start(&home).await;
    let proxy_url = format!("http://127.0.0.1:{}", relay.port);
    home.configure(json!({ "proxy-url": proxy_url }), json!({ "token": home.administrators_token() }));
    let client = home.client().await;
    (home, relay, client)
}

async fn watch(
    client: &Client,
) -> impl futures::Stream<Item = kube::Result<kube::api::WatchEvent<ConfigMap>>> {
    let nothing = Api::namespaced(client.clone(), "empty");
    nothing.watch(&kube::api::WatchParams::default().disable_bookmarks(), "0").await.unwrap().boxed()
}

#[tokio::test]
async fn a_watch_on_a_silent_connection_fails() {
    let (_home, relay, client) = administrator().await;
    let mut events = std::pin::pin!(watch(&client).await);
    relay.silence();
    let silenced = Instant::now();
    assert!(matches!(timeout(DEADLINE, events.next()).await, Ok(Some(Err(_)))));
    println!("the watch failed {:?} after its connection fell silent", silenced.elapsed());
}

#[tokio::test]
async fn the_request_after_an_unanswered_one_gets_a_new_connection() {
    let (_home, relay, client) = administrator().await;
    assert_eq!(user(&client).await.unwrap(), "admin");
    relay.silence();
    timeout(Duration::from_secs(1), user(&client)).await.unwrap_err();
    assert_eq!(user(&client).await.unwrap(), "admin");
}

/// The server closes a connection after a 401, as it does at random with `--goaway-chance`.
#[tokio::test]
async fn a_request_that_meets_a_closing_connection_is_sent_again() {
    let home = Home::new().await;
    home.configure(json!({}), json!({ "token": "stale" }));
    let client = home.client().await;
    let mut answers = futures::stream::iter(0..100).map(|_| user_info(&client)).buffer_unordered(MAX_STREAMS);
    while let Some(answer) = answers.next().await {
        assert!(matches!(&answer, Err(kube::Error::Api(status)) if status.code == 401), "{answer:?}");
    }
}

#[tokio::test]
async fn watches_do_not_use_up_the_servers_streams() {
    let (_home, _relay, client) = administrator().await;
    let crowd = async {
        user(&client).await.unwrap();
        let _watches = futures::future::join_all((0..=MAX_STREAMS).map(|_| watch(&client))).await;
        user(&client).await
    };
    assert_eq!(timeout(DEADLINE, crowd).await.unwrap().unwrap(), "admin");
}

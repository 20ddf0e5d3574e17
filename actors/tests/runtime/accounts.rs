//! The service accounts that the test server hands out.

use std::fs;

use k8s_openapi::{ByteString, jiff::Timestamp};
use kubecast_actors::Manager;
use serde_json::{Value, json};

use crate::fixture::server;

#[tokio::test]
async fn a_token_outlasts_any_soak() {
    let file = server().await.account("lasting", &Manager::new().rbac()).await;
    let kubeconfig: Value = fs::read_to_string(file).unwrap().parse().unwrap();
    let expiry = claims(kubeconfig["users"][0]["user"]["token"].as_str().unwrap())["exp"].as_i64().unwrap();
    let days = (expiry - Timestamp::now().as_second()) / (24 * 3600);
    assert!((364..=365).contains(&days), "it is good for {days} days");
}

/// A JWT's middle part is base64 in the alphabet for URLs, without padding.
fn claims(token: &str) -> Value {
    let text = token.split('.').nth(1).unwrap().replace('-', "+").replace('_', "/");
    let padded = format!("{text:=<width$}", width = text.len().next_multiple_of(4));
    let ByteString(bytes) = serde_json::from_value(json!(padded)).unwrap();
    serde_json::from_slice(&bytes).unwrap()
}

//! The way to the server.

use std::process::Stdio;

use serde_json::{Value, json};
use tokio::io::{AsyncBufReadExt, BufReader};

use super::{CA_NAME, Home, relay::Relay};

/// Linux takes this address for loopback, but the rule that exempts loopback from proxies does not.
const NOT_EXEMPT: &str = "0.0.0.0";

async fn with_relay() -> (Home, Relay) {
    let home = Home::new().await;
    let relay = Relay::start(&home).await;
    (home, relay)
}

fn server_at(home: &Home, host: &str, proxy_url: &str) -> Value {
    json!({ "server": home.url(host), "certificate-authority": "ca.crt", "tls-server-name": CA_NAME, "proxy-url": proxy_url })
}

/// Both get through, and ask this of the proxy.
async fn assert_both_ask(home: &Home, relay: &Relay, requests: &[&str]) {
    home.kubectl().await.ok();
    assert_eq!(relay.take_requests(), requests, "kubectl");
    let refusal = home.kubecast().await;
    assert!(refusal.contains("alice\" cannot"), "{refusal}");
    assert_eq!(relay.take_requests(), requests, "kubecast");
}

#[tokio::test]
async fn proxy_url_takes_each_protocol_with_or_without_a_password() {
    let (home, relay) = with_relay().await;
    for protocol in ["http", "https", "socks5"] {
        for (login, decoded) in [("", ""), ("me:p%40ss:word@", " me:p@ss:word")] {
            let url = format!("{protocol}://{login}127.0.0.1:{}", relay.port);
            home.configure_alice(server_at(&home, "api.test", &url)).await;
            assert_both_ask(&home, &relay, &[&format!("{protocol} api.test{decoded}")]).await;
        }
    }
}

#[tokio::test]
async fn proxy_url_outranks_the_environment() {
    let (mut home, relay) = with_relay().await;
    home.configure_alice(server_at(&home, "localhost", &format!("socks5://127.0.0.1:{}", relay.port))).await;
    home.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", relay.port));
    home.set("NO_PROXY", "*");
    assert_both_ask(&home, &relay, &["socks5 localhost"]).await;
}

#[tokio::test]
async fn https_proxy_is_used_in_either_case_and_needs_no_scheme() {
    let (mut home, relay) = with_relay().await;
    home.configure_alice(server_at(&home, "api.test", "")).await;
    home.set("https_proxy", format!("127.0.0.1:{}", relay.port));
    assert_both_ask(&home, &relay, &["http api.test"]).await;
    home.set("HTTPS_PROXY", format!("socks5h://127.0.0.1:{}", relay.port));
    assert_both_ask(&home, &relay, &["socks5 api.test"]).await;
}

#[tokio::test]
async fn no_proxy_exempts_the_server_and_its_odd_entries_do_no_harm() {
    let (mut home, relay) = with_relay().await;
    home.configure_alice(server_at(&home, NOT_EXEMPT, "")).await;
    home.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", relay.port));
    let with_port = format!("{NOT_EXEMPT}:{}", home.cluster.server.port());
    for list in ["*", "<local>,, .svc, 0.0.0.0/8", &with_port] {
        home.set("NO_PROXY", list);
        assert_both_ask(&home, &relay, &[]).await;
    }
    for list in [",", "10.0.0.0/8,10.0.0.0/99", "0.0.0.0:1"] {
        home.set("NO_PROXY", list);
        assert_both_ask(&home, &relay, &["http 0.0.0.0"]).await;
    }
}

#[tokio::test]
async fn loopback_is_reached_directly() {
    let (mut home, relay) = with_relay().await;
    home.configure_alice(json!({})).await;
    home.set("HTTPS_PROXY", format!("http://127.0.0.1:{}", relay.port));
    assert_both_ask(&home, &relay, &[]).await;
}

#[tokio::test]
async fn a_proxy_that_is_down_is_named_without_its_password() {
    let home = Home::new().await;
    let (_reserved, address) = crate::support::closed_port();
    for protocol in ["http", "socks5"] {
        home.configure_alice(server_at(&home, "api.test", &format!("{protocol}://me:hunter2@{address}")))
            .await;
        let failure = home.kubecast().await;
        assert!(failure.contains(&format!("through the proxy {address}")), "{failure}");
        assert!(failure.contains("Connection refused") && !failure.contains("hunter2"), "{failure}");
    }
}

#[tokio::test]
async fn a_bare_host_is_plain_http_and_gets_no_credentials() {
    let home = Home::new().await;
    let refuse = async |headers: http::HeaderMap| {
        let message = format!("credentials: {}", headers.contains_key(http::header::AUTHORIZATION));
        let status = json!({ "apiVersion": "v1", "kind": "Status", "status": "Failure", "code": 400, "message": message });
        (http::StatusCode::BAD_REQUEST, axum::Json(status))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    home.configure_alice(json!({ "server": listener.local_addr().unwrap().to_string() })).await;
    tokio::spawn(axum::serve(listener, axum::Router::new().fallback(refuse)).into_future());
    for failure in [home.kubectl().await.err(), home.kubecast().await] {
        assert!(failure.contains("credentials: false"), "{failure}");
    }
}

#[tokio::test]
async fn a_servers_url_may_have_a_path() {
    let home = Home::new().await;
    home.configure_alice(json!({})).await;
    let mut gateway =
        tokio::process::Command::from(home.command("kubectl", "proxy --port=0 --api-prefix=/k8s/one/"));
    let mut gateway = gateway.stdout(Stdio::piped()).kill_on_drop(true).spawn().unwrap();
    let greeting =
        BufReader::new(gateway.stdout.as_mut().unwrap()).lines().next_line().await.unwrap().unwrap();
    let address = greeting.rsplit(' ').next().unwrap();
    for server in [format!("http://{address}/k8s/one"), format!("http://{address}/k8s/one/")] {
        home.configure(json!({ "server": server }), json!({}));
        home.assert_both_are("alice").await;
    }
}

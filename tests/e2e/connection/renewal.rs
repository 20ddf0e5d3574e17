//! Credentials that change under a running client.

use k8s_openapi::jiff::{SignedDuration, Timestamp};
use kube::Client;
use kubecast_actors::testing::until;
use serde_json::json;

use super::{Home, user};
use crate::support::Daemon;

async fn becomes(client: &Client, name: &str) {
    until(&format!("the client is {name}"), async || user(client).await.as_deref() == Some(name)).await;
}

async fn logs(daemon: &Daemon, text: &str) {
    until(&format!("the log says {text:?}"), async || daemon.log().contains(text)).await;
}

#[tokio::test]
async fn a_renewed_token_file_is_used() {
    let home = Home::new().await;
    home.write("token", home.token("alice").await);
    home.configure(json!({}), json!({ "tokenFile": "token" }));
    let client = home.client().await;
    becomes(&client, "alice").await;
    home.write("token", home.token("bob").await);
    becomes(&client, "bob").await;
}

#[tokio::test]
async fn a_daemon_keeps_its_certificate_until_the_new_one_has_its_key() {
    let home = Home::new().await;
    home.issue("alice").await;
    home.issue("bob").await;
    home.configure(json!({}), json!({ "client-certificate": "alice.crt", "client-key": "alice.key" }));
    let operator = Daemon::operator(&home.path("kubeconfig"), &[]);
    logs(&operator, "User \"alice\" cannot").await;

    home.write("alice.crt", home.read("bob.crt"));
    logs(&operator, "the last ones stay: the client certificate is not for the client key").await;
    home.write("alice.key", home.read("bob.key"));
    logs(&operator, "User \"bob\" cannot").await;
    assert!(!operator.log().contains("trying again until it works"));
}

#[tokio::test]
async fn a_daemon_logs_each_cause_of_an_outage_once_and_recovers_as_its_files_are_mended() {
    let home = Home::new().await;
    home.write("trusted.crt", home.read("ca.crt"));
    home.write("token", "stale");
    home.configure(json!({ "certificate-authority": "trusted.crt" }), json!({ "tokenFile": "token" }));
    let operator = Daemon::operator(&home.path("kubeconfig"), &[]);
    logs(&operator, "invalid peer certificate").await;
    home.write("trusted.crt", home.read("server.crt"));
    logs(&operator, "refuses our credentials").await;
    home.write("token", home.token("alice").await);
    logs(&operator, "answers again").await;
    assert_eq!(operator.log().matches("trying again until it works").count(), 2);
}

#[tokio::test]
async fn a_plugin_runs_again_when_its_certificate_expires() {
    let home = Home::new().await;
    let answer = async |name: &str, seconds| {
        home.issue(name).await;
        home.plugin_answers(json!({
            "clientCertificateData": home.read(&format!("{name}.crt")), "clientKeyData": home.read(&format!("{name}.key")),
            "expirationTimestamp": Timestamp::now() + SignedDuration::from_secs(seconds),
        }));
    };
    home.configure(json!({}), home.plugin_user());
    answer("alice", 2).await;
    let client = home.client().await;
    becomes(&client, "alice").await;
    answer("bob", 3600).await;
    becomes(&client, "bob").await;
}

#[tokio::test]
async fn a_plugin_runs_again_when_its_token_is_refused() {
    let home = Home::new().await;
    home.configure(json!({}), home.plugin_user());
    home.plugin_answers(json!({ "token": "revoked" }));
    let client = home.client().await;
    home.plugin_answers(json!({ "token": home.token("alice").await }));
    becomes(&client, "alice").await;
    assert_eq!(home.read("runs").lines().count(), 2);
}

#[tokio::test]
async fn a_slow_plugin_holds_up_no_request_while_its_last_token_is_good() {
    let home = Home::new().await;
    let token = home.token("alice").await;
    let expiry = Timestamp::now() + SignedDuration::from_secs(10);
    home.configure(json!({}), home.plugin_user());
    home.plugin_answers(json!({ "token": token, "expirationTimestamp": expiry }));
    let client = home.client().await;
    // The next run waits at this pipe for as long as the test holds it open.
    std::fs::remove_file(home.path("answer")).unwrap();
    rustix::fs::mkfifoat(rustix::fs::CWD, home.path("answer"), rustix::fs::Mode::RWXU).unwrap();
    let _pipe = std::fs::File::options().read(true).write(true).open(home.path("answer")).unwrap();
    until("requests are answered while the plugin runs", async || {
        let is_running = home.read("runs").lines().count() == 2;
        user(&client).await.is_some() && is_running
    })
    .await;
}

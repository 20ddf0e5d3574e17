//! The ways to say who we are.

use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{Home, NEW_KEY, openssl, user_info};

#[tokio::test]
async fn a_token_file_may_end_in_a_newline_and_outranks_a_token() {
    let home = Home::new().await;
    home.write("token", home.token("alice").await + "\n");
    home.configure(json!({}), json!({ "tokenFile": "token", "token": home.token("bob").await }));
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_client_certificate_may_be_embedded() {
    let home = Home::new().await;
    home.issue("alice").await;
    let [certificate, key] = ["alice.crt", "alice.key"].map(|name| ByteString(home.read(name).into()));
    home.configure(json!({}), json!({ "client-certificate-data": certificate, "client-key-data": key }));
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_certificate_and_its_key_may_share_a_file_as_a_kubelets_do() {
    let home = Home::new().await;
    home.issue("alice").await;
    home.write("both.pem", home.read("alice.crt") + &home.read("alice.key"));
    home.configure(json!({}), json!({ "client-certificate": "both.pem", "client-key": "both.pem" }));
    home.assert_both_are("alice").await;
}

/// OpenSSL before 3.2 makes this one of version 1.
#[tokio::test]
async fn a_client_certificate_may_have_no_extensions() {
    let home = Home::new().await;
    openssl(home.folder.path(), &format!("req {NEW_KEY} -subj /CN=alice -keyout alice.key -out alice.csr"))
        .await;
    openssl(home.folder.path(), "x509 -req -in alice.csr -CA ca.crt -CAkey ca.key -out alice.crt").await;
    home.configure(json!({}), json!({ "client-certificate": "alice.crt", "client-key": "alice.key" }));
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn anothers_key_is_refused() {
    let home = Home::new().await;
    home.issue("alice").await;
    home.issue("bob").await;
    home.configure(json!({}), json!({ "client-certificate": "alice.crt", "client-key": "bob.key" }));
    home.assert_both_fail("the client certificate is not for the client key").await;
}

#[tokio::test]
async fn impersonation_has_a_user_a_uid_groups_and_extras() {
    let home = Home::new().await;
    let user = json!({
        "token": home.administrators_token(), "as": "carol", "as-uid": "7", "as-groups": ["night", "day"],
        "as-user-extra": { "example.com/reason": ["a", "b"] },
    });
    home.configure(json!({}), user);
    home.assert_both_are("carol").await;
    let ours = user_info(&home.client().await).await.unwrap();
    assert_eq!(ours["extra"], json!({ "example.com/reason": ["a", "b"] }));
    assert_eq!(ours, home.kubectl().await.json()["status"]["userInfo"]);
}

#[tokio::test]
async fn the_oidc_provider_sends_an_id_token_that_is_still_good() {
    let home = Home::new().await;
    let config = json!({ "id-token": home.token("alice").await, "client-id": "test", "idp-issuer-url": home.url("127.0.0.1") });
    home.configure(json!({}), json!({ "auth-provider": { "name": "oidc", "config": config } }));
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_plugin_runs_once_and_is_told_what_kubectl_tells_it() {
    let home = Home::new().await;
    let extension =
        json!({ "name": "client.authentication.k8s.io/exec", "extension": { "audience": "edge" } });
    home.configure(json!({ "extensions": [extension] }), home.plugin_user());
    home.plugin_answers(json!({ "token": home.token("alice").await }));
    home.assert_both_are("alice").await;
    let runs: Vec<Value> = home.read("runs").lines().map(|line| line.parse().unwrap()).collect();
    let [kubectls, ours] = &runs[..] else { panic!("{runs:?}") };
    assert_eq!(ours, kubectls);
    assert_eq!(ours["spec"]["cluster"]["config"], json!({ "audience": "edge" }));
}

#[tokio::test]
async fn a_plugin_may_give_a_certificate() {
    let home = Home::new().await;
    home.issue("alice").await;
    home.configure(json!({}), home.plugin_user());
    home.plugin_answers(
        json!({ "clientCertificateData": home.read("alice.crt"), "clientKeyData": home.read("alice.key") }),
    );
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_plugin_is_not_run_for_a_user_who_has_a_certificate() {
    let home = Home::new().await;
    home.issue("alice").await;
    let mut user = home.plugin_user();
    user["client-certificate"] = "alice.crt".into();
    user["client-key"] = "alice.key".into();
    home.configure(json!({}), user);
    home.assert_both_are("alice").await;
    assert!(!home.path("runs").exists());
}

#[tokio::test]
async fn a_missing_plugin_shows_its_install_hint() {
    let home = Home::new().await;
    let mut user = home.plugin_user();
    user["exec"]["command"] = "no-such-plugin".into();
    user["exec"]["installHint"] = "Ask the\nplatform team.".into();
    home.configure(json!({}), user);
    home.assert_both_fail(
        "no-such-plugin does not start: No such file or directory (os error 2). Ask the platform team.",
    )
    .await;
}

#[tokio::test]
async fn a_plugin_that_never_stops_printing_is_named() {
    let home = Home::new().await;
    let mut user = home.plugin_user();
    user["exec"]["args"] = json!(["-c", "yes"]);
    home.configure(json!({}), user);
    let failure = home.kubecast().await;
    assert!(failure.contains("credential plugin printed 1 MiB or more"), "{failure}");
}

#[tokio::test]
async fn an_oversized_token_file_is_named() {
    let home = Home::new().await;
    home.write("token", "x".repeat((1 << 20) + 1));
    home.configure(json!({}), json!({ "tokenFile": "token" }));
    let failure = home.kubecast().await;
    assert!(failure.contains("token: it is larger than 1 MiB"), "{failure}");
}

//! Which kubeconfig counts, and how the server is recognised.

use serde_json::json;

use super::{CA_NAME, Home};
use crate::support::netns::Netns;

#[tokio::test]
async fn the_files_in_kubeconfig_are_merged_and_the_first_value_wins() {
    let mut home = Home::new().await;
    let user = async |name| home.kubeconfig(json!({}), json!({ "token": home.token(name).await }));
    // As `kubectl config set-credentials` leaves a new file.
    let first = json!({ "kind": "Config", "current-context": "", "clusters": null, "users": user("alice").await["users"] });
    home.write("first", first.to_string());
    home.write("second", user("bob").await.to_string());
    home.write("empty", "");
    let list = ["missing", "empty", "first", "second"].map(|name| home.path(name).display().to_string());
    home.set("KUBECONFIG", list.join("::"));
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn an_empty_kubeconfig_variable_means_the_file_at_home() {
    let mut home = Home::new().await;
    std::fs::create_dir(home.path(".kube")).unwrap();
    let (cluster, user) =
        (json!({ "certificate-authority": "../server.crt" }), json!({ "token": home.token("alice").await }));
    home.write(".kube/config", home.kubeconfig(cluster, user).to_string());
    home.set("KUBECONFIG", "");
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_broken_file_among_good_ones_is_named() {
    let mut home = Home::new().await;
    home.configure_alice(json!({})).await;
    home.write("broken", "users: [");
    home.set(
        "KUBECONFIG",
        format!("{}:{}", home.path("kubeconfig").display(), home.path("broken").display()),
    );
    home.assert_both_fail("broken: the kubeconfig does not parse").await;
}

#[tokio::test]
async fn an_empty_field_is_an_absent_one() {
    let home = Home::new().await;
    home.issue("alice").await;
    home.configure(
        json!({ "certificate-authority-data": "", "tls-server-name": "", "proxy-url": "" }),
        json!({
            "client-certificate": "alice.crt", "client-key": "alice.key", "client-certificate-data": "",
            "client-key-data": "", "token": "", "tokenFile": "", "username": "", "password": "", "as": "", "as-uid": "",
        }),
    );
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn the_server_must_have_the_name_and_the_authority() {
    let home = Home::new().await;
    for wrong in [json!({ "tls-server-name": "other.test" }), json!({ "certificate-authority": "ca.crt" })] {
        home.configure_alice(wrong).await;
        home.assert_both_fail("invalid peer certificate").await;
    }
}

#[tokio::test]
async fn tls_server_name_picks_the_certificate_which_may_be_the_authoritys_own() {
    let home = Home::new().await;
    let authority = k8s_openapi::ByteString(home.read("ca.crt").into());
    home.configure_alice(json!({ "tls-server-name": CA_NAME, "certificate-authority": "", "certificate-authority-data": authority })).await;
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn with_no_authority_the_systems_are_trusted() {
    let mut home = Home::new().await;
    home.configure_alice(json!({ "certificate-authority": null })).await;
    home.set("SSL_CERT_FILE", home.path("ca.crt").display());
    home.assert_both_fail("invalid peer certificate").await;
    home.set("SSL_CERT_FILE", home.path("server.crt").display());
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn insecure_skip_tls_verify_needs_no_authority_at_all() {
    let mut home = Home::new().await;
    home.configure_alice(json!({ "certificate-authority": null, "insecure-skip-tls-verify": true })).await;
    home.set("SSL_CERT_FILE", "/dev/null");
    home.assert_both_are("alice").await;
}

/// Programs see a service account where a pod has it, in a mount namespace of their own. `None` without root.
async fn pod() -> Option<Home> {
    const MOUNT: &str = r#"mount -t tmpfs none /var/run && mkdir -p /var/run/secrets/kubernetes.io &&
        ln -s "$HOME" /var/run/secrets/kubernetes.io/serviceaccount && exec "$@""#;
    Netns::new()?;
    let mut home = Home::new().await;
    home.launcher = vec!["unshare", "--mount", "--propagation=private", "sh", "-c", MOUNT, "sh"];
    home.write("token", home.token("pod").await);
    home.write("ca.crt", home.read("server.crt"));
    home.write("namespace", "default");
    home.set("KUBERNETES_SERVICE_HOST", "127.0.0.1");
    home.set("KUBERNETES_SERVICE_PORT", home.cluster.server.port());
    Some(home)
}

#[tokio::test]
async fn a_pods_account_counts_only_while_there_is_no_kubeconfig() {
    let Some(home) = pod().await else { return };
    home.assert_both_are("pod").await;
    home.configure_alice(json!({})).await;
    home.assert_both_are("alice").await;
}

#[tokio::test]
async fn a_pods_account_does_not_stand_in_for_a_broken_kubeconfig() {
    let Some(home) = pod().await else { return };
    home.write("kubeconfig", "users: [");
    home.assert_both_fail("the kubeconfig does not parse").await;
}

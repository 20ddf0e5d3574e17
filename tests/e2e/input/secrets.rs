//! No token or private key shows in a log or on an endpoint, whatever `RUST_LOG` asks for.

use std::{path::Path, process::Command};

use k8s_openapi::{ByteString, api::core::v1::Secret};
use kube::Api;
use kubecast_actors::testing::{eventually, until};
use serde_json::{Value, json};

use super::{Scratch, closed_port, kubeconfig, logs};
use crate::{
    rmd::{
        cluster::{Cluster, config, state},
        double::{Authority, Setup},
    },
    support::{Daemon, KUBECAST, Kubectl, http_get, run},
};

const TOKEN: &str = "made-up-token-6d2e91c47b05a8f3";

fn talkative(kubeconfig: &Path, line: &str) -> Command {
    let mut command = Command::new(KUBECAST);
    command.env_clear().env("RUST_LOG", "trace,kube_client=trace,kube_client::config=trace,ractor=trace");
    command.env("KUBECONFIG", kubeconfig).args(line.split(' '));
    command
}

fn operator(kubeconfig: &Path, flags: &str) -> Daemon {
    Daemon::spawn(talkative(kubeconfig, &format!("operator {} {flags}", Daemon::FREE_PORTS.join(" "))))
}

/// Looks for any stretch of a token or of a key's lines: as it is, in base64, and as `Debug` prints bytes.
#[track_caller]
fn assert_hidden(secret: &str, output: &str) {
    let encoded = json!(ByteString(secret.into()));
    let lines = secret.lines().filter(|line| !line.starts_with("-----"));
    // The first 48 letters of an encoded key are its BEGIN line, which a certificate's resembles.
    let forms = lines.chain(encoded.as_str().unwrap().get(48..));
    for stretch in forms.flat_map(|form| form.as_bytes().as_chunks::<24>().0) {
        for form in [str::from_utf8(stretch).unwrap(), format!("{stretch:?}").trim_matches(['[', ']'])] {
            assert_eq!(output.lines().find(|line| line.contains(form)), None, "a secret shows");
        }
    }
}

/// The log and every page.
async fn all_it_says(daemon: &Daemon, objects: &[&str]) -> String {
    let debug = daemon.address("debug").await;
    let mut text = daemon.metrics().await + &http_get(daemon.address("health").await, "/readyz").await.1;
    for page in objects.iter().map(|query| format!("why?{query}")).chain(["tree?".into()]) {
        for output in ["text", "json"] {
            let (code, body) = http_get(debug, &format!("/debug/{page}&output={output}")).await;
            assert_eq!(code, 200, "{body}");
            text += &body;
        }
    }
    text + &daemon.stdout() + &daemon.log()
}

/// As after a paste that joined the key's lines.
fn flattened(key: &str) -> String {
    key.replace('\n', " ").replace(" -----END", "\n-----END")
}

#[tokio::test]
async fn a_broken_kubeconfig_does_not_give_its_credentials_away() {
    let scratch = Scratch::new();
    let (_reserved, address) = closed_port();
    let with = |user| kubeconfig(&format!("http://{address}"), user);
    let plugin = |script: &str| {
        let version = "client.authentication.k8s.io/v1";
        with(json!({"exec": {"apiVersion": version, "command": "/bin/sh", "args": ["-c", script, TOKEN]}}))
    };
    let (certificate, key) = Authority::new("ours").client();
    let data = |text: String| ByteString(text.into());
    let pasted =
        json!({"client-certificate-data": data(certificate), "client-key-data": data(flattened(&key))});
    for (contents, cause) in [
        (with(json!({"token": TOKEN})).replace(r#""token":"#, r#""token": ["#), "does not parse at line"),
        (with(json!(TOKEN)), "does not parse at line"),
        (plugin("echo $0; exit 3"), "credential plugin failed (exit status: 3)"),
        (plugin("echo status: $0"), "credential plugin printed no credential"),
        (with(pasted).replace("http:", "https:"), "a certificate or key is not PEM"),
    ] {
        let file = scratch.write("kubeconfig", contents);
        let daemon = format!("operator {}", Daemon::FREE_PORTS.join(" "));
        for line in [&daemon, "firewall explain --node=a --src=192.0.2.1 --port=1", "firewall uninstall"] {
            let output = run(talkative(&file, line), "").await.err();
            [TOKEN, &key].iter().for_each(|secret| assert_hidden(secret, &output));
            assert!(output.contains(cause), "{output}");
        }
    }

    let in_url =
        scratch.write("kubeconfig", kubeconfig(&format!("http://user:{TOKEN}@{address}"), json!({})));
    let operator = operator(&in_url, "--log-format=text");
    logs(&operator, "cannot reach").await;
    assert_hidden(TOKEN, &all_it_says(&operator, &[]).await);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_working_operator_shows_neither_its_token_nor_its_keys() {
    let (cluster, scratch, authority) = (Cluster::unshared().await, Scratch::new(), Authority::new("ours"));
    let kubectl = Kubectl::new(&cluster.server);
    kubectl.install_crds("firewall,ovn").await;
    let tls = Some(authority.server("rmd-nameserver", 2999));
    let daemon = cluster.rmd_node("a", "rdt", Setup { tls, ..Setup::default() }).await;
    cluster.create(&config("rmdconfig"), json!({})).await;
    let (certificate, key) = authority.client();
    scratch.write("ca-cert", authority.pem());
    scratch.write("certificate", certificate);
    scratch.write("private-key", flattened(&key));

    // The RMD double is no database, but it does for a handshake.
    let mut flags = "--controllers=firewall,ovn,rmd --namespace=default --enable-webhook".to_owned();
    flags += &format!(" --webhook-bind-address=127.0.0.1:0 --ovn-nb=ssl:{}", daemon.address());
    for file in ["ca-cert", "certificate", "private-key"] {
        flags += &format!(" --rmd-{file}={0} --ovn-{file}={0}", scratch.path(file));
    }
    let account = Daemon::account(&cluster.server, "a", &flags.split(' ').collect::<Vec<_>>()).await;
    let operator = operator(&account, &flags);
    let url = format!("https://{}/", operator.address("webhook").await);
    let registration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": "kubecast"},
        "webhooks": [{"name": "vingressnodefirewall.kb.io", "admissionReviewVersions": ["v1"], "sideEffects": "None",
            "clientConfig": {"url": url}}],
    });
    kubectl.apply(&registration.to_string()).await.ok();
    let secrets = Api::<Secret>::namespaced(cluster.server.client(), "default");
    let keys = async || -> Option<Vec<String>> {
        let data = secrets.get_opt("kubecast-webhook-tls").await.unwrap()?.data?;
        let texts = data.into_values().map(|bytes| String::from_utf8(bytes.0).unwrap());
        Some(texts.filter(|text| text.contains("PRIVATE KEY")).collect())
    };
    let mut hidden = eventually("the webhook has keys", keys).await;
    assert!(!hidden.is_empty());

    // A damaged key, in the files and in the Secret, is what tempts an error to quote it.
    let status = cluster.reports(&state("a"), "TLSFailed", "").await.to_string();
    logs(&operator, "private-key: it holds no unencrypted PEM private key").await;
    let objects =
        ["kind=rmdnodestate&name=rmd-node-state-a", "kind=validatingwebhookconfiguration&name=kubecast"];
    let mut said = status + &all_it_says(&operator, &objects).await;
    let damage = json!({"data": {"tls.key": ByteString(flattened(&hidden[0]).into())}});
    kubectl.run(&["patch", "secret/kubecast-webhook-tls", "-p", &damage.to_string()]).await.ok();
    until("they are replaced", async || operator.log().matches("renewed the webhook's").count() == 2).await;
    hidden.extend(keys().await.unwrap());
    scratch.write("private-key", &key);
    cluster.reports(&state("a"), "Polled", "").await;

    said += &all_it_says(&operator, &objects).await;
    said += &kubectl.run(&["get", "events", "--all-namespaces", "-o", "json"]).await.ok();
    assert!(said.contains(" TRACE "), "the log is not at its fullest");
    let account: Value = std::fs::read_to_string(account).unwrap().parse().unwrap();
    hidden.extend([key, account["users"][0]["user"]["token"].as_str().unwrap().to_owned()]);
    hidden.iter().for_each(|secret| assert_hidden(secret, &said));
}

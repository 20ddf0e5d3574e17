//! Has a test's API server call a manager's webhook.

use http::Method;
use k8s_openapi::ByteString;
use serde_json::{Value, json};

use super::{
    api_server::{ApiServer, apply},
    running::Running,
    until,
};
use crate::client::JSON;

const ADMISSION: &str = "/apis/admissionregistration.k8s.io/v1";

impl ApiServer {
    /// Installs a `List` of webhook configurations and CRDs, such as [`Webhook::manifests`](crate::Webhook::manifests)
    /// gives, and waits until the configurations are in force. Each Service in them is replaced by the address of
    /// `running`'s first webhook.
    ///
    /// If that has an [`Issuer`](crate::Issuer)'s certificate, the issuer must fill in the CA bundles, as it does in a
    /// cluster. Otherwise the webhook is given a certificate here. The configurations apply to the whole server, so on one
    /// that tests share, narrow them or use kinds of the test's own.
    pub async fn install_webhooks(&self, running: &Running, manifests: &Value) {
        let url = format!("https://127.0.0.1:{}", running.address("webhook").port());
        let certificate = &running.0.certificates[0];
        let bundle = (!certificate.is_from_issuer()).then(|| {
            let pair = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).expect("a certificate");
            let (chain, key) = (pair.cert.pem(), pair.signing_key.serialize_pem());
            certificate.set(chain.as_bytes(), key.as_bytes()).expect("a matching pair");
            ByteString(chain.into_bytes())
        });
        let (rest, mut items) = (self.rest(), manifests["items"].as_array().expect("a List").clone());
        for item in &mut items {
            for client in clients_in(item) {
                let path = client["service"]["path"].as_str().unwrap_or_default();
                let mut local =
                    json!({"url": client["url"].as_str().map_or(format!("{url}{path}"), Into::into)});
                bundle.iter().for_each(|bundle| local["caBundle"] = json!(bundle));
                *client = local;
            }
            apply(&rest, &path_of(item), item).await;
        }
        for path in items.iter().map(path_of) {
            until(&format!("{path} has its CA bundles"), async || {
                let mut stored =
                    serde_json::from_slice(&rest.get(&path).await.unwrap_or_default()).unwrap_or_default();
                clients_in(&mut stored).iter().all(|client| client["caBundle"].is_string())
            })
            .await;
        }
        until("the webhook has its certificate", async || certificate.check_issued().is_ok()).await;
        let is_crd = |item: &&Value| item["kind"] == "CustomResourceDefinition";
        let crds = items.iter().filter(is_crd).map(|crd| serde_json::from_value(crd.clone()).expect("a CRD"));
        self.await_served(&Vec::from_iter(crds)).await;
        for kind in ["MutatingWebhookConfiguration", "ValidatingWebhookConfiguration"] {
            self.await_configurations(kind, &url).await;
        }
    }

    /// The server takes configurations up in order and does not say when. So this adds one more, which refuses a marked
    /// request because its webhook is not trusted, and waits for that refusal.
    async fn await_configurations(&self, kind: &str, url: &str) {
        let (rest, name) = (self.rest(), format!("marker-{:016x}.example.com", fastrand::u64(..)));
        let rule = json!({"apiGroups": [""], "apiVersions": ["v1"], "resources": ["podtemplates"], "operations": ["CREATE"]});
        let marker = json!({
            "apiVersion": "admissionregistration.k8s.io/v1", "kind": kind, "metadata": {"name": name},
            "webhooks": [{
                "name": name, "clientConfig": {"url": url}, "rules": [rule], "objectSelector": {"matchLabels": {&name: ""}},
                "admissionReviewVersions": ["v1"], "sideEffects": "None",
            }],
        });
        apply(&rest, &path_of(&marker), &marker).await;
        let pod = json!({"spec": {"containers": [{"name": "none", "image": "none"}]}});
        let marked = json!({"metadata": {"name": "marker", "labels": {&name: ""}}, "template": pod});
        until("the webhooks are in force", async || {
            let answer = rest
                .send(Method::POST, "/api/v1/namespaces/default/podtemplates?dryRun=All", JSON, &marked)
                .await;
            answer.is_err_and(|error| error.to_string().contains(&name))
        })
        .await;
        rest.send(Method::DELETE, &path_of(&marker), JSON, &json!({}))
            .await
            .expect("the marker can be deleted");
    }
}

fn path_of(item: &Value) -> String {
    let name = item["metadata"]["name"].as_str().expect("a name");
    match item["kind"].as_str().unwrap_or_default() {
        "CustomResourceDefinition" => {
            format!("/apis/apiextensions.k8s.io/v1/customresourcedefinitions/{name}")
        }
        "MutatingWebhookConfiguration" => format!("{ADMISSION}/mutatingwebhookconfigurations/{name}"),
        "ValidatingWebhookConfiguration" => format!("{ADMISSION}/validatingwebhookconfigurations/{name}"),
        other => panic!("{other} {name} is neither a webhook configuration nor a CRD"),
    }
}

fn clients_in(item: &mut Value) -> Vec<&mut Value> {
    if item["kind"] == "CustomResourceDefinition" {
        return Vec::from_iter(item.pointer_mut("/spec/conversion/webhook/clientConfig"));
    }
    let hooks = item.get_mut("webhooks").and_then(Value::as_array_mut).into_iter().flatten();
    hooks.map(|hook| &mut hook["clientConfig"]).collect()
}

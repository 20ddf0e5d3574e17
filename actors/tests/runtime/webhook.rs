//! The admission server, called by the real API server.

use std::path::Path;

use k8s_openapi::{ByteString, api::admissionregistration::v1::ValidatingWebhookConfiguration};
use kube::{
    Api,
    api::{DynamicObject, Patch, PatchParams},
    core::{ApiResource, Status},
};
use kubecast_actors::{
    Certificate, Issuer, Review, Verdict, Webhook,
    testing::{Proxy, Running, until},
};
use rustls::pki_types::{CertificateDer, pem::PemObject};
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::fixture::*;

/// Writes a new certificate into `folder`, and tells the API server to trust that one alone.
async fn rotate(world: &World, folder: &Path, running: &Running) {
    let identity = rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap();
    std::fs::write(folder.join("tls.crt"), identity.cert.pem()).unwrap();
    std::fs::write(folder.join("tls.key"), identity.signing_key.serialize_pem()).unwrap();
    let mut hook = hook(world, running, "widgets.example.com");
    hook["clientConfig"]["caBundle"] = json!(ByteString(identity.cert.pem().into()));
    configure(world, json!([hook])).await;
}

fn hook(world: &World, running: &Running, name: &str) -> Value {
    json!({
        "name": name, "admissionReviewVersions": ["v1"], "sideEffects": "None",
        "namespaceSelector": {"matchLabels": {"kubernetes.io/metadata.name": world.name}},
        "rules": [{"apiGroups": ["test.example.com"], "apiVersions": ["v1"], "resources": ["widgets"], "operations": ["CREATE", "UPDATE"]}],
        "clientConfig": {"url": format!("https://{}/widgets", running.address("webhook"))},
    })
}

async fn configure(world: &World, hooks: Value) {
    let configuration = json!({
        "apiVersion": "admissionregistration.k8s.io/v1", "kind": "ValidatingWebhookConfiguration",
        "metadata": {"name": world.name}, "webhooks": hooks,
    });
    let api = Api::<ValidatingWebhookConfiguration>::all(world.client.clone());
    api.patch(world.name, &PatchParams::apply("test"), &Patch::Apply(configuration)).await.unwrap();
}

async fn refusal(world: &World, size: Value) -> Option<Box<Status>> {
    let api: Api<DynamicObject> =
        Api::namespaced_with(world.client.clone(), world.name, &ApiResource::erase::<Widget>(&()));
    match api
        .patch("a", &PatchParams::default().dry_run(), &Patch::Merge(json!({"spec": {"size": size}})))
        .await
    {
        Err(kube::Error::Api(status)) => Some(status),
        result => result.map(|_| None).unwrap(),
    }
}

/// A webhook that the API server calls for the widget `a`, of size 5. It refuses to let that shrink.
async fn start(name: &'static str) -> (World, TempDir, Running) {
    let (world, folder) = (World::new(name).await, tempfile::tempdir().unwrap());
    let webhook = Webhook::new(([127, 0, 0, 1], 0).into(), Certificate::from_directory(folder.path()));
    let webhook = webhook.validate("/widgets", async |review: Review<Widget>| {
        assert_ne!(review.object.spec.size, 13, "unlucky");
        let shrinks = review.old.is_some_and(|old| old.spec.size > review.object.spec.size);
        Ok(if shrinks {
            Verdict::allow().forbidden("spec.size", "must not shrink")
        } else {
            Verdict::allow().warn("careful\nnow")
        })
    });
    let running = Running::start(world.manager().webhook(webhook)).await;
    world.widget("a", 5).await;
    rotate(&world, folder.path(), &running).await;

    until("the webhook is called", async || refusal(&world, json!(4)).await.is_some()).await;
    (world, folder, running)
}

#[tokio::test]
async fn a_refusal_names_its_field() {
    let (world, _folder, _running) = start("webhook-refusal").await;
    let shrunk = refusal(&world, json!(4)).await.unwrap();
    assert_eq!((shrunk.code, shrunk.details.unwrap().causes[0].field.as_str()), (422, "spec.size"));
}

#[tokio::test]
async fn an_object_that_does_not_decode_is_refused() {
    let (world, _folder, _running) = start("webhook-decode").await;
    assert!(refusal(&world, json!("big")).await.unwrap().message.ends_with("spec.size: expected u32"));
}

#[tokio::test]
async fn a_validator_that_panics_refuses() {
    let (world, _folder, _running) = start("webhook-panic").await;
    assert!(refusal(&world, json!(13)).await.unwrap().message.contains("could not be checked: panicked"));
}

#[tokio::test]
async fn a_warning_reaches_the_client() {
    let (world, _folder, _running) = start("webhook").await;
    let request = http::Request::patch("/apis/test.example.com/v1/namespaces/webhook/widgets/a")
        .header("content-type", "application/merge-patch+json")
        .body(br#"{"spec":{"size":6}}"#.to_vec().into());
    let answer = world.client.send(request.unwrap()).await.unwrap();
    assert_eq!(
        (answer.status().as_u16(), answer.headers()["warning"].to_str().unwrap()),
        (200, r#"299 - "careful now""#)
    );
}

#[tokio::test]
async fn a_new_certificate_needs_no_restart() {
    let (world, folder, running) = start("webhook-renewal").await;
    // The API server keeps using its old connection until it learns of the new authority.
    let served = std::fs::read(folder.path().join("tls.crt")).unwrap();
    rotate(&world, folder.path(), &running).await;
    let trusts = async |authority: &[u8]| {
        let mut config =
            kube::Config::new(format!("https://{}", running.address("webhook")).parse().unwrap());
        config.root_cert = Some(vec![CertificateDer::from_pem_slice(authority).unwrap().to_vec()]);
        kube::Client::try_from(config).unwrap().send(http::Request::new(Vec::new().into())).await.is_ok()
    };
    let renewed = std::fs::read(folder.path().join("tls.crt")).unwrap();
    until("the new certificate is served", async || trusts(&renewed).await).await;
    assert!(!trusts(&served).await);
    until("reviews go on", async || refusal(&world, json!(1)).await.is_some_and(|status| status.code == 422))
        .await;
}

#[tokio::test]
async fn reviews_are_counted() {
    let (_world, _folder, running) = start("webhook-metrics").await;
    assert!(
        get(&running, "metrics", "/metrics")
            .await
            .1
            .contains(r#"controller_runtime_webhook_requests_total{webhook="/widgets",code="200"}"#)
    );
}

#[tokio::test]
async fn an_issuer_makes_every_webhook_of_its_configuration_trusted() {
    let world = World::new("issuer").await;
    let issuer = Issuer::new(world.name, "keys");
    let refuses = async |_: Review<Widget>| Ok(Verdict::allow().forbidden("spec", "never"));
    let webhook =
        Webhook::new(([127, 0, 0, 1], 0).into(), issuer.certificate()).validate("/widgets", refuses);
    let manager = world.manager().webhook(webhook).controller(issuer.controller(world.name, world.name));
    let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager.rbac()).await).await;
    let running = Running::start(manager.config(proxy.config())).await;
    world.widget("a", 1).await;
    let hooks = json!([hook(&world, &running, "one.example.com"), hook(&world, &running, "two.example.com")]);
    configure(&world, hooks).await;

    until("a review is answered", async || refusal(&world, json!(2)).await.is_some_and(|it| it.code == 422))
        .await;
    let stored =
        Api::<ValidatingWebhookConfiguration>::all(world.client.clone()).get(world.name).await.unwrap();
    let bundles: Vec<_> =
        stored.webhooks.unwrap().into_iter().map(|it| it.client_config.ca_bundle.unwrap()).collect();
    assert_eq!(bundles[0], bundles[1]);
}

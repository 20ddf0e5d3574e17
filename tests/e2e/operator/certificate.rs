//! The webhook's certificate is issued, shared and rotated with no outside help.

use std::collections::BTreeSet;

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kubecast_actors::testing::{Fault, eventually, until};
use serde_json::json;

use super::world::{NAMESPACE, World, policy, serves};

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_a_certificate_and_rotate_it_without_failing_a_request() {
    let mut world = World::start().await;
    let secrets = Api::<Secret>::namespaced(world.client.clone(), NAMESPACE);
    let current =
        async || Some(secrets.get_opt("kubecast-webhook-tls").await.unwrap()?.data?.remove("tls.crt")?.0);
    let bundle = |world: &World| {
        world.kubectl(
            "get validatingwebhookconfiguration/kubecast -o jsonpath={.webhooks[0].clientConfig.caBundle}",
        )
    };

    let replicas =
        [world.start_webhook(&["--leader-elect"]).await, world.start_webhook(&["--leader-elect"]).await];
    world.register_webhook(replicas[0]).await;
    let (first, first_bundle) = (current().await.unwrap(), bundle(&world));
    world.register_webhook(replicas[1]).await;
    assert_eq!((current().await.unwrap(), bundle(&world)), (first.clone(), first_bundle.clone()));
    for replica in replicas {
        until("each replica serves it", async || serves(replica, &first)).await;
    }

    // Each replica finds the Secret missing, and tries to write it before it can see the other's.
    let issued = |world: &World| {
        world.operators.iter().map(|operator| operator.log().matches("renewed").count()).sum::<usize>()
    };
    let refusal = world
        .proxy
        .inject(Fault::Status(500), |request| request.is_write() && request.path.contains("/secrets"));
    world.kubectl("delete secret kubecast-webhook-tls");
    for operator in &world.operators {
        until("it finds the Secret missing", async || {
            operator.log().contains("Secret firewall/kubecast-webhook-tls")
        })
        .await;
    }
    let blindness =
        world.proxy.inject(Fault::Stall, |request| request.is_watch() && request.path.contains("/secrets"));
    world.proxy.take_requests();
    drop(refusal);
    let mut writes = 0;
    until("both have tried", async || {
        writes += world.take_writes().iter().filter(|write| write.contains("/secrets")).count();
        writes >= 2
    })
    .await;
    drop(blindness);
    let replaced = eventually("a new certificate", current).await;
    until("both serve it", async || replicas.iter().all(|replica| serves(*replica, &replaced))).await;
    assert_eq!(issued(&world), 2);
    assert!(replaced != first && bundle(&world) != first_bundle);

    world.stop_operators();
    let rotating = ["--leader-elect", "--webhook-cert-rotation=4"];
    let replicas = [world.start_webhook(&rotating).await, world.start_webhook(&rotating).await];
    world.register_webhook(replicas[0]).await;
    let mut seen = BTreeSet::new();
    until("three rotations", async || {
        // Each new bundle makes the API server connect, and verify, afresh.
        assert_eq!(world.probe_webhook().await, Some(422));
        let certificate = current().await.unwrap();
        if replicas.iter().all(|replica| serves(*replica, &certificate)) {
            seen.insert(certificate);
        }
        seen.len() > 3
    })
    .await;
    world.node("a", json!({}));
    world.apply(&policy("fine", &["10.0.0.0/8"]));
    world.await_rules("a", &["eth0 10.0.0.0/8: "]).await;
    world.assert_no_errors();

    world.stop_operators();
    let (folder, supplied) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    std::fs::write(folder.path().join("tls.crt"), supplied.cert.pem()).unwrap();
    std::fs::write(folder.path().join("tls.key"), supplied.signing_key.serialize_pem()).unwrap();
    let address = world.start_webhook(&["--webhook-cert-dir", folder.path().to_str().unwrap()]).await;
    assert!(serves(address, supplied.cert.pem().as_bytes()) && !serves(address, &current().await.unwrap()));
}

//! The webhook's certificate is issued, shared and rotated with no outside help.

use std::{collections::BTreeSet, net::SocketAddr};

use k8s_openapi::api::core::v1::Secret;
use kube::Api;
use kubecast_actors::testing::{Fault, eventually, until};
use serde_json::json;

use super::world::{NAMESPACE, World, policy, serves};

/// The certificate in the Secret.
async fn stored(world: &World) -> Option<Vec<u8>> {
    let secrets = Api::<Secret>::namespaced(world.client.clone(), NAMESPACE);
    Some(secrets.get_opt("kubecast-webhook-tls").await.unwrap()?.data?.remove("tls.crt")?.0)
}

fn bundle(world: &World) -> String {
    world.kubectl(
        "get validatingwebhookconfiguration/kubecast -o jsonpath={.webhooks[0].clientConfig.caBundle}",
    )
}

/// Two replicas, of which the API server calls the first.
async fn with_replicas(flags: &[&str]) -> (World, [SocketAddr; 2]) {
    let mut world = World::for_webhooks().await;
    let flags = [&["--leader-elect"], flags].concat();
    let replicas = [world.start_webhook(&flags).await, world.start_webhook(&flags).await];
    world.register_webhook(replicas[0]).await;
    (world, replicas)
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_share_a_certificate() {
    let (world, replicas) = with_replicas(&[]).await;
    let (first, first_bundle) = (stored(&world).await.unwrap(), bundle(&world));
    world.register_webhook(replicas[1]).await;
    assert_eq!((stored(&world).await.unwrap(), bundle(&world)), (first.clone(), first_bundle));
    for replica in replicas {
        until("each replica serves it", async || serves(replica, &first)).await;
    }
}

#[tokio::test(flavor = "multi_thread")]
async fn replicas_that_race_to_replace_a_lost_secret_agree_on_one() {
    let (world, replicas) = with_replicas(&[]).await;
    let (first, first_bundle) = (stored(&world).await.unwrap(), bundle(&world));
    until("both serve it", async || replicas.iter().all(|replica| serves(*replica, &first))).await;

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
    let replaced = eventually("a new certificate", async || stored(&world).await).await;
    until("both serve it", async || replicas.iter().all(|replica| serves(*replica, &replaced))).await;
    assert_eq!(issued(&world), 2);
    assert!(replaced != first && bundle(&world) != first_bundle);
}

#[tokio::test(flavor = "multi_thread")]
async fn a_rotation_fails_no_request() {
    let (world, replicas) = with_replicas(&["--webhook-cert-rotation=4"]).await;
    let mut seen = BTreeSet::new();
    until("three rotations", async || {
        // Each new bundle makes the API server connect, and verify, afresh.
        assert_eq!(world.probe_webhook().await, Some(422));
        let certificate = stored(&world).await.unwrap();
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
}

#[tokio::test(flavor = "multi_thread")]
async fn a_supplied_certificate_is_served_in_place_of_the_issued_one() {
    let (mut world, _) = with_replicas(&[]).await;
    world.stop_operators();
    let (folder, supplied) =
        (tempfile::tempdir().unwrap(), rcgen::generate_simple_self_signed(["127.0.0.1".to_owned()]).unwrap());
    std::fs::write(folder.path().join("tls.crt"), supplied.cert.pem()).unwrap();
    std::fs::write(folder.path().join("tls.key"), supplied.signing_key.serialize_pem()).unwrap();
    let address = world.start_webhook(&["--webhook-cert-dir", folder.path().to_str().unwrap()]).await;
    assert!(
        serves(address, supplied.cert.pem().as_bytes()) && !serves(address, &stored(&world).await.unwrap())
    );
}

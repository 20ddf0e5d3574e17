//! A manager whose caches wait on its own conversion webhook.

use std::sync::Arc;

use k8s_openapi::apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition;
use kube::{CustomResource, CustomResourceExt, api::Patch, core::crd::merge_crds};
use kubecast_actors::{
    Context, Controller, Conversion, Issuer, Next, Reconciler, Result, Webhook,
    testing::{Running, until},
};
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use serde_json::json;
use tokio::{
    net::{TcpListener, TcpStream},
    task::JoinSet,
};

use crate::fixture::*;

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v1", kind = "Rope", root = "OldRope", namespaced)]
struct InMetres {
    metres: u16,
}

#[derive(CustomResource, Clone, Debug, Deserialize, Serialize, JsonSchema)]
#[kube(group = "test.example.com", version = "v2", kind = "Rope", namespaced)]
struct InCentimetres {
    centimetres: u16,
}

struct Measure(Arc<Probe>);

impl Reconciler for Measure {
    type Resource = Rope;

    async fn reconcile(&self, rope: &Rope, _: &mut Context) -> Result<Next> {
        self.0.note(rope.spec.centimetres);
        Ok(Next::Idle)
    }
}

/// Stands in for a Service, which has no endpoint while its pod is not ready.
async fn service(listener: TcpListener, pod: &Running) {
    let mut connections = JoinSet::new();
    while let Ok((mut client, _)) = listener.accept().await {
        if get(pod, "health", "/readyz").await.0 == 200 {
            let mut webhook = TcpStream::connect(pod.address("webhook")).await.unwrap();
            connections.spawn(async move { tokio::io::copy_bidirectional(&mut client, &mut webhook).await });
        }
    }
}

#[tokio::test]
async fn a_pod_is_ready_while_its_caches_wait_on_its_own_conversion() {
    let world = World::new("conversion").await;
    let mut crd = merge_crds(vec![OldRope::crd(), Rope::crd()], "v1").unwrap();
    server().await.install_crds([crd.clone()]).await;
    world.put::<OldRope>("a", json!({"spec": {"metres": 2}})).await;
    let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = json!({"url": format!("https://{}/convert", listener.local_addr().unwrap())});
    let conversion = json!({"strategy": "Webhook", "webhook": {"clientConfig": client, "conversionReviewVersions": ["v1"]}});
    crd.spec.conversion = serde_json::from_value(conversion).unwrap();
    let (crds, patch) =
        (kube::Api::<CustomResourceDefinition>::all(world.client.clone()), Patch::Merge(&crd));
    crds.patch(Rope::crd_name(), &Default::default(), &patch).await.unwrap();

    // There is no admission webhook, so the CRD alone gets the certificate.
    let issuer = Issuer::new(world.name, "keys").conversion(Rope::crd_name());
    let conversion = Conversion::new().version(
        |old: OldRope| Ok(Rope::new("", InCentimetres { centimetres: old.spec.metres * 100 })),
        |new: Rope| Ok(OldRope::new("", InMetres { metres: new.spec.centimetres / 100 })),
    );
    let webhook =
        Webhook::new(([127, 0, 0, 1], 0).into(), issuer.certificate()).convert("/convert", conversion);
    let manager = world.manager().webhook(webhook).controller(issuer.controller("certificate", world.name));
    let running =
        Running::start(manager.controller(Controller::new(world.name, Measure(world.probe.clone())))).await;

    until("it is ready", async || get(&running, "health", "/readyz").await.0 == 200).await;
    assert_eq!(in_tree(&running, "controller conversion: parked").await, 1);
    tokio::select! {
        () = service(listener, &running) => panic!("the Service has ended"),
        () = world.probe.saw("200", 1) => {}
    }
}

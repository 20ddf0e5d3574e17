//! The applier example.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/applier.rs"]
mod example;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{
    Api, CustomResourceExt,
    api::{Patch, PatchParams},
};
use kubecast_actors::testing::{Request, until};
use serde_json::{Value, json};

use self::example::Bundle;
use super::start;
use crate::fixture::*;

#[tokio::test]
async fn a_bundle_is_applied_repaired_and_pruned_across_a_restart() {
    let world = World::new("applier").await;
    server().await.install_crds([Bundle::crd()]).await;
    let (running, proxy) = start("applier", example::manager()).await;
    let manifest = |api_version: &str, kind: &str, name: &str| json!({"apiVersion": api_version, "kind": kind, "metadata": {"namespace": world.name, "name": name}});
    let put = async |manifests: &[&Value]| {
        let bundle = json!({
            "apiVersion": "example.com/v1", "kind": "Bundle", "metadata": {"name": "shop"},
            "spec": {"manifests": manifests},
        });
        let api = Api::<Bundle>::all(world.client.clone());
        api.patch("shop", &PatchParams::apply("test"), &Patch::Apply(bundle)).await.unwrap();
    };
    let (mut map, secret) = (manifest("v1", "ConfigMap", "settings"), manifest("v1", "Secret", "token"));
    map["data"] = json!({"colour": "red"});
    let late = manifest("test.example.com/v1", "Latecomer", "one");
    world.put::<Secret>("foreign", json!({"metadata": {"labels": {"example.com/applied": "true"}}})).await;

    // The slip is a terminal error. It must not hide the other, nor outlast its correction.
    put(&[&manifest("apps/V1", "Deployment", "slip"), &late, &map, &secret]).await;
    world.ready::<Bundle>("shop", "False", "KindMissing").await;
    put(&[&late, &map, &secret]).await;
    assert_eq!(world.data("settings").await, map["data"]);
    server().await.install_crds([crd_of("Latecomer", "latecomers")]).await;
    world.ready::<Bundle>("shop", "True", "Reconciled").await;

    world.put::<ConfigMap>("settings", json!({"data": {"colour": "blue"}})).await;
    until("the edit is undone", async || world.data("settings").await == map["data"]).await;
    running.stop().await;
    drop(proxy);

    put(&[&late, &map]).await;
    let (running, proxy) = start("applier", example::manager()).await;
    until("the Secret is pruned", async || world.api::<Secret>().get_opt("token").await.unwrap().is_none())
        .await;
    running.idle().await;
    let mut writes = proxy.take_requests();
    writes.retain(|it: &Request| it.is_write() && it.path.contains("/namespaces/applier/"));
    let writes: Vec<_> = writes.iter().map(|it| format!("{} {}", it.method, it.path)).collect();
    assert_eq!(writes, ["DELETE /api/v1/namespaces/applier/secrets/token"]);
}

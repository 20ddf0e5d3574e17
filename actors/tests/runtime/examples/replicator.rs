//! The replicator example, across two API servers.

#[expect(dead_code, reason = "its main")]
#[path = "../../../examples/replicator.rs"]
mod example;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::CustomResourceExt;
use kubecast_actors::testing::{ApiServer, Fault, until};
use serde_json::json;

use self::example::Replica;
use super::start;
use crate::fixture::*;

#[tokio::test]
async fn a_copy_follows_its_original_through_an_outage_and_goes_with_its_replica() {
    let (other, home) = tokio::join!(ApiServer::start(), World::new("replicator"));
    let (east, members) = (World::on(&other, "replicator").await, World::new("clusters").await);
    server().await.install_crds([Replica::crd()]).await;
    let _started = start("replicator", example::manager()).await;
    let is_copied = async |colour: &str| east.data("settings").await == json!({"colour": colour});

    home.put::<ConfigMap>("settings", json!({"data": {"colour": "red"}})).await;
    home.put::<Replica>("settings", json!({"spec": {"cluster": "east"}})).await;
    home.ready::<Replica>("settings", "False", "ClusterUnavailable").await;
    let kubeconfig = std::fs::read_to_string(east.proxy.kubeconfig()).unwrap();
    members.put::<Secret>("east", json!({"stringData": {"kubeconfig": kubeconfig}})).await;
    home.ready::<Replica>("settings", "True", "Reconciled").await;
    assert!(is_copied("red").await);

    east.delete::<ConfigMap>("settings").await;
    until("the copy is made again", async || is_copied("red").await).await;

    let outage = east.proxy.inject(Fault::Status(503), |_| true);
    home.put::<ConfigMap>("settings", json!({"data": {"colour": "blue"}})).await;
    home.ready::<Replica>("settings", "False", "ClusterUnavailable").await;
    drop(outage);
    until("the copy catches up", async || is_copied("blue").await).await;

    home.delete::<Replica>("settings").await;
    until("it is gone", async || home.api::<Replica>().get_opt("settings").await.unwrap().is_none()).await;
    assert_eq!(
        (east.data("settings").await, home.data("settings").await),
        (json!(null), json!({"colour": "blue"}))
    );
}

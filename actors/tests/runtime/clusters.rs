//! Other clusters. Here each is the shared server behind a proxy of its own; the replicator example has a second server.

use std::sync::Arc;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubecast_actors::{
    Clusters, Context, Controller, Next, Reconciler, Result,
    testing::{Fault, Proxy, Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Writes a widget's size into the cluster that it wants. From 100 on, it claims to own what it writes.
struct Exporter(Clusters, Arc<Probe>);

impl Reconciler for Exporter {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        let (name, size) = (widget.name_any(), widget.spec.size);
        let cluster = cx.cluster(&self.0, &widget.spec.wants).await?;
        let maps = cluster.objects::<ConfigMap>().namespace(&widget.namespace().unwrap());
        let map = config_map(&name, json!({"size": size.to_string()}));
        if size < 100 {
            maps.apply(&map).await?
        } else {
            maps.apply_owned(&map).await?
        };
        self.1.note(format!("{name}{size}"));
        Ok(Next::Idle)
    }
}

/// With one worker, and with no retry, so that only a subscription runs an object again.
async fn start(name: &'static str) -> (World, Running, Clusters, Proxy) {
    let (world, clusters) = (World::new(name).await, Clusters::new());
    let controller = Controller::new(name, Exporter(clusters.clone(), world.probe.clone()));
    let running =
        world.start(controller.cache(world.here::<Widget>()).concurrency(1).backoff(HOUR, HOUR)).await;
    let east = Proxy::start(server().await.config());
    clusters.insert("east", east.config());
    (world, running, clusters, east)
}

async fn export(world: &World, name: &str, cluster: &str, size: u32) {
    world.put::<Widget>(name, json!({"spec": {"wants": cluster, "size": size}})).await;
}

#[tokio::test]
async fn a_cluster_that_is_added_later_wakes_those_who_asked_for_it() {
    let (world, running, clusters, east) = start("cluster-added").await;
    export(&world, "a", "west", 1).await;
    running.idle().await;
    assert_eq!(why(&running, "a").await["lastError"], r#"there is no cluster "west""#);
    assert!(east.requests().is_empty(), "a cluster that nobody uses was connected to");

    clusters.insert("west", east.config());
    world.probe.saw("a1", 1).await;
    running.idle().await;
    assert_eq!((east.requests().iter().filter(|it| it.is_write()).count(), world.writes().len()), (1, 0));
}

#[tokio::test]
async fn a_silent_cluster_parks_only_its_own_objects() {
    let (world, running, clusters, east) = start("cluster-silent").await;
    let west = Proxy::start(server().await.config());
    clusters.insert("west", west.config());
    export(&world, "a", "east", 1).await;
    world.probe.saw("a1", 1).await;

    let silence = east.inject(Fault::Stall, |_| true);
    for name in ["a", "b", "c"] {
        export(&world, name, "east", 2).await;
    }
    export(&world, "other", "west", 1).await;
    world.probe.saw("other1", 1).await;
    assert!(why(&running, "c").await["lastError"].as_str().unwrap().starts_with("cluster east is down"));
    let (code, health) = get(&running, "health", "/readyz").await;
    assert!(
        code == 200 && health.contains("cluster east: down") && health.contains("cluster west: up"),
        "{health}"
    );
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_timeouts_total", "").await, 0.0);

    drop(silence);
    for done in ["a2", "b2", "c2"] {
        world.probe.saw(done, 1).await;
    }
    assert_eq!(world.probe.count("other1"), 1);
}

#[tokio::test]
async fn a_removed_cluster_is_left_at_once_although_its_object_keeps_failing() {
    let (world, running, clusters, _east) = start("cluster-removed").await;
    export(&world, "a", "east", 1).await;
    running.idle().await;
    assert_eq!(in_tree(&running, "of cluster east: 1 cached").await, 1);
    clusters.remove("east");
    until("it fails", async || why(&running, "a").await["failures"].as_u64() > Some(0)).await;
    assert_eq!(in_tree(&running, "of cluster east: ended with its cluster").await, 1);
    world.delete::<Widget>("a").await;
    until("nothing is left of it", async || in_tree(&running, "east").await == 0).await;
}

#[tokio::test]
async fn a_replaced_cluster_is_reached_the_new_way() {
    let (world, running, clusters, east) = start("cluster-replaced").await;
    export(&world, "a", "east", 1).await;
    running.idle().await;
    let renewed = Proxy::start(server().await.config());
    clusters.insert("east", renewed.config());
    drop(east);
    world.probe.saw("a1", 2).await;
    world.delete::<ConfigMap>("a").await;
    until("it is repaired", async || world.data("a").await == json!({"size": "1"})).await;
    assert_eq!(renewed.requests().iter().filter(|it| it.is_write()).count(), 1);
}

#[tokio::test]
async fn nothing_in_another_cluster_gets_an_owner() {
    let (world, running, _clusters, _east) = start("cluster-owner").await;
    export(&world, "a", "east", 100).await;
    running.idle().await;
    let refusal = "ConfigMap cluster-owner/a of cluster east cannot have an owner in another cluster";
    assert_eq!(
        (&why(&running, "a").await["lastError"], world.data("a").await),
        (&json!(refusal), json!(null))
    );
}

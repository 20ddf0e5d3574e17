//! Caches that follow namespaces by label.

use k8s_openapi::api::core::v1::{ConfigMap, Namespace};
use kube::{
    Api, ResourceExt,
    api::{Patch, PatchParams},
};
use kubecast_actors::{
    Cache, Controller, Object, Reader,
    testing::{Fault, Proxy, Running, until},
};
use serde_json::json;

use crate::fixture::*;

fn following<K: Object>(world: &World) -> Cache<K> {
    Cache::new().namespaces_matching([("followed-by", world.name)].into_iter().collect())
}

fn controller(world: &World, body: Body) -> Controller<Script> {
    world.controller(body).cache(following::<Widget>(world)).backoff(HOUR, HOUR)
}

async fn label(namespace: &World, follower: Option<&World>) {
    let patch = Patch::Merge(json!({"metadata": {"labels": {"followed-by": follower.map(|it| it.name)}}}));
    Api::<Namespace>::all(namespace.client.clone())
        .patch(namespace.name, &PatchParams::default(), &patch)
        .await
        .unwrap();
}

#[tokio::test]
async fn objects_run_while_their_namespace_matches_and_are_not_gone_when_it_stops() {
    let world = World::new("follow").await;
    world.widget("a", 1).await;
    let manager = world.manager().controller(controller(&world, NOTE_RUNS));
    let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager.rbac()).await).await;
    let running = Running::start(manager.config(proxy.config())).await;
    until("it runs", async || in_tree(&running, "controller follow: running").await == 1).await;
    assert_eq!(in_tree(&running, "watch widgets").await, 0);

    label(&world, Some(&world)).await;
    world.probe.saw("a1", 1).await;
    running.idle().await;
    world.probe.take();
    label(&world, None).await;
    running.idle().await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!((in_tree(&running, "watch widgets").await, why(&running, "a").await), (0, json!(null)));
    assert_eq!(world.probe.take(), [""; 0]);

    label(&world, Some(&world)).await;
    world.probe.saw("a2", 1).await;
}

#[tokio::test]
async fn a_forbidden_namespace_holds_back_only_its_own_objects() {
    let body: Body = body!(|widget, cx, probe| {
        probe.note(format!("{} {}", widget.name_any(), cx.owned::<ConfigMap>().complete()?.len()))
    });
    let (closed, world) = (World::new("follow-closed").await, World::new("follow-open").await);
    for (namespace, name) in [(&world, "open"), (&closed, "closed")] {
        namespace.widget(name, 1).await;
        label(namespace, Some(&world)).await;
    }
    let refusal = world.proxy.inject(Fault::Status(403), |it| it.path.ends_with("follow-closed/configmaps"));
    let running =
        world.start(controller(&world, body).owns::<ConfigMap>().cache(following::<ConfigMap>(&world))).await;
    world.probe.saw("open 0", 1).await;
    running.idle().await;
    assert!(why(&running, "closed").await["lastError"].as_str().unwrap().contains("forbidden"));
    assert_eq!(
        (get(&running, "health", "/readyz").await.0, world.probe.take()),
        (200, vec!["open 0".into()])
    );

    drop(refusal);
    world.probe.saw("closed 0", 1).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["closed 0"]);
}

#[tokio::test]
async fn a_read_of_a_namespace_that_does_not_match_is_unknown_and_subscribes() {
    let body: Body = body!(|_, cx, probe| {
        let found = cx.get::<ConfigMap>("settings");
        probe.note(found.map_or("unknown", |found| found.map_or("absent", |_| "present")))
    });
    let world = World::new("follow-read").await;
    world.widget("a", 1).await;
    let running = world.start(world.controller(body).cache(following::<ConfigMap>(&world))).await;
    for (follower, answer) in [(None, "unknown"), (Some(&world), "absent"), (None, "unknown")] {
        label(&world, follower).await;
        until(answer, async || world.probe.notes().last().is_some_and(|last| last == answer)).await;
        running.idle().await;
    }
}

#[tokio::test]
async fn a_namespace_that_another_cache_has_loaded_already_still_wakes_its_objects() {
    let world = World::new("follow-shared").await;
    world.widget("a", 1).await;
    let reader = Reader::new(world.here::<Widget>());
    let running =
        Running::start(world.manager().reader(&reader).controller(controller(&world, NOTE_RUNS))).await;
    running.idle().await;
    label(&world, Some(&world)).await;
    world.probe.saw("a1", 1).await;
    assert_eq!(in_tree(&running, "watch widgets").await, 1);

    label(&world, None).await;
    running.idle().await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!((reader.get(&world.key("a")).unwrap().unwrap().spec.size, world.probe.count("a2")), (2, 0));
}

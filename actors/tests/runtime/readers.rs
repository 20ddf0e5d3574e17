//! Caches that are read outside runs.

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubecast_actors::{
    Index, Reader,
    testing::{Fault, Proxy, Running, until},
};
use serde_json::json;

use crate::fixture::*;

const BY_SIZE: Index<Widget> = Index::new("size", |widget| vec![widget.spec.size.to_string()]);

#[tokio::test]
async fn a_reader_follows_its_kind_under_the_role_that_it_declares() {
    let world = World::new("reader").await;
    let widgets = Reader::new(world.here().index(&BY_SIZE));
    let manager = world.manager().reader(&widgets);
    let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager.rbac()).await).await;
    world.widget("a", 1).await;
    let running = Running::start(manager.config(proxy.config())).await;
    widgets.synced().await;
    assert_eq!(widgets.get(&world.key("a")).unwrap().unwrap().spec.size, 1);

    world.widget("b", 2).await;
    running.idle().await;
    assert_eq!(widgets.list().complete().unwrap().len(), 2);
    let found = widgets.lookup(&BY_SIZE, "2").complete().unwrap();
    assert_eq!(found.iter().map(|widget| widget.name_any()).collect::<Vec<_>>(), ["b"]);
}

#[tokio::test]
async fn a_reader_shares_a_controllers_watch() {
    let world = World::new("shared-reader").await;
    let widgets = Reader::new(world.here::<Widget>());
    let running =
        Running::start(world.manager().reader(&widgets).controller(world.controller(NOTE_RUNS))).await;
    running.idle().await;
    assert_eq!(world.proxy.take_requests().iter().filter(|request| !request.is_watch()).count(), 1);
}

#[tokio::test]
async fn an_unlisted_reader_is_unknown_and_the_manager_unready() {
    let world = World::new("unlisted-reader").await;
    let maps = Reader::new(world.here::<ConfigMap>());
    assert!(maps.list().complete().unwrap_err().to_string().starts_with("no manager has started"));
    world.put::<ConfigMap>("x", json!({})).await;
    let _forbidden = world.proxy.inject(Fault::Status(403), |_| true);
    let running = Running::start(world.manager().reader(&maps)).await;
    let is_forbidden = || maps.get(&world.key("x")).unwrap_err().to_string().contains("forbidden");
    until("the reader says why", async || is_forbidden()).await;
    assert_eq!(get(&running, "health", "/readyz").await.0, 503);
}

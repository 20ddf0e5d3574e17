//! Kinds that are known only at run time.

use k8s_openapi::{
    api::{coordination::v1::Lease, core::v1::ConfigMap, rbac::v1::PolicyRule},
    apiextensions_apiserver::pkg::apis::apiextensions::v1::CustomResourceDefinition,
};
use kube::{
    ResourceExt,
    core::{DynamicObject, GroupVersionKind},
};
use kubecast_actors::{
    Context, Controller, Election, Objects, Result,
    testing::{Fault, Proxy, Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// The kind that a widget wants, as `GROUP/VERSION/KIND`, in the widget's namespace.
async fn wanted<'a>(widget: &Widget, cx: &'a Context) -> Result<Option<Objects<'a, DynamicObject>>> {
    let [kind, version, group] = widget.spec.wants.rsplitn(3, '/').collect::<Vec<_>>()[..] else {
        return Ok(None);
    };
    let objects = cx.kind(&GroupVersionKind::gvk(group, version, kind)).await?;
    Ok(objects.map(|objects| objects.namespace(&widget.namespace().unwrap())))
}

const LISTS: Body = body!(|widget, cx, probe| {
    let found = match wanted(widget, cx).await? {
        Some(objects) => objects.list().await?.complete()?,
        None => return Ok(kubecast_actors::Next::Idle),
    };
    let describe =
        |it: &std::sync::Arc<DynamicObject>| format!("{} {}", it.types.as_ref().unwrap().kind, it.name_any());
    probe.note(format!(
        "{}: {}",
        widget.name_any(),
        found.iter().map(describe).collect::<Vec<_>>().join(", ")
    ));
});

async fn want(world: &World, name: &str, kind: &str) {
    world.put::<Widget>(name, json!({"spec": {"wants": kind}})).await;
}

#[tokio::test]
async fn a_read_subscribes_and_costs_one_run() {
    let world = World::new("dynamic-read").await;
    world.put::<ConfigMap>("one", json!({})).await;
    let running = world.start(world.controller(LISTS)).await;
    want(&world, "a", "/v1/ConfigMap").await;
    running.idle().await;
    world.put::<ConfigMap>("two", json!({})).await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["a: ConfigMap one", "a: ConfigMap one, ConfigMap two"]);
}

#[tokio::test]
async fn a_watch_is_shared_and_ends_with_its_last_subscriber() {
    let world = World::new("dynamic-end").await;
    let running = world.start(world.controller(LISTS)).await;
    for name in ["a", "b"] {
        want(&world, name, "/v1/ConfigMap").await;
    }
    running.idle().await;
    want(&world, "a", "").await;
    running.idle().await;
    assert_eq!(in_tree(&running, "watch configmaps in dynamic-end: 0 cached").await, 1);

    world.delete::<Widget>("b").await;
    running.idle().await;
    assert_eq!((in_tree(&running, "configmaps").await, in_tree(&running, "discovery").await), (0, 0));
    // A watch that was only unlisted would come back after this, as that of the widgets does.
    world.proxy.take_requests();
    world.proxy.cut_watches();
    until("widgets are watched again", async || world.proxy.requests().iter().any(|it| it.is_watch())).await;
    running.idle().await;
    assert!(world.proxy.requests().iter().all(|it| it.path.ends_with("/widgets")));
}

#[tokio::test]
async fn a_crd_that_comes_later_wakes_those_who_asked_for_it() {
    let world = World::new("dynamic-late").await;
    let running = world.start(world.controller(LISTS).backoff(HOUR, HOUR)).await;
    want(&world, "a", "test.example.com/v1/Cactus").await;
    running.idle().await;
    assert_eq!((world.probe.take().len(), &why(&running, "a").await["failures"]), (0, &json!(0)));
    server().await.install_crds([crd_of("Cactus", "cacti")]).await;
    world.probe.saw("a: ", 1).await;
}

#[tokio::test]
async fn the_objects_of_a_removed_crd_read_as_absent() {
    let (world, crd) = (World::new("dynamic-removed").await, crd_of("Mayfly", "mayflies"));
    server().await.install_crds([crd.clone()]).await;
    let running = world.start(world.controller(LISTS)).await;
    want(&world, "a", "test.example.com/v1/Mayfly").await;
    running.idle().await;
    let crds = kube::Api::<CustomResourceDefinition>::all(world.client.clone());
    crds.delete(&crd.name_any(), &Default::default()).await.unwrap();
    until("it is missed", async || {
        in_tree(&running, "mayflies.test.example.com in dynamic-removed: not served").await == 1
    })
    .await;
    running.idle().await;
    assert_eq!(
        (world.probe.take(), &why(&running, "a").await["failures"]),
        (vec!["a: ".into(); 2], &json!(0))
    );
}

#[tokio::test]
async fn writes_are_seen_at_once_skipped_when_unneeded_and_cause_no_run() {
    let body: Body = body!(|widget, cx, probe| {
        let maps = wanted(widget, cx).await?.unwrap();
        let map = json!({"metadata": {"name": "made"}, "data": {"k": "v"}});
        maps.apply(&serde_json::from_value(map)?).await?;
        let made = maps.get("made").await?.unwrap();
        if widget.spec.size == 2 {
            maps.delete(&made).await?;
        }
        probe.note(maps.list().await?.complete()?.len());
    });
    let world = World::new("dynamic-write").await;
    let running = world.start(world.controller(body)).await;
    for size in [0, 1] {
        world.put::<Widget>("a", json!({"spec": {"wants": "/v1/ConfigMap", "size": size}})).await;
        running.idle().await;
    }
    assert_eq!(
        (world.probe.take(), world.writes()),
        (vec!["1".into(); 2], vec!["PATCH configmaps/made".into()])
    );

    let _silent = world.proxy.inject(Fault::Stall, |it| it.is_watch() && it.path.ends_with("configmaps"));
    world.patch("a", json!({"spec": {"size": 2}})).await;
    world.probe.saw("0", 1).await;
    assert_eq!(world.data("made").await, json!(null));
}

#[tokio::test]
async fn a_status_written_without_a_type_shows_in_the_declared_cache_and_causes_no_run() {
    let body: Body = body!(|widget, cx, probe| {
        let widgets = wanted(widget, cx).await?.unwrap();
        widgets.set_status_of(&*widgets.get("a").await?.unwrap(), &json!({"size": 4})).await?;
        probe.note(json!(cx.get::<Widget>("a")?.unwrap().status.as_ref().unwrap().size));
    });
    let world = World::new("dynamic-status").await;
    want(&world, "a", "test.example.com/v1/Widget").await;
    world.start(world.controller(body)).await.idle().await;
    assert_eq!((world.probe.take(), world.status("a").await), (vec!["4".into()], json!({"size": 4})));
}

#[tokio::test]
async fn a_new_lease_holder_lists_a_watch_that_is_older_than_its_term() {
    let world = World::new("dynamic-lease").await;
    world
        .put::<Lease>("late", json!({"spec": {"holderIdentity": "other", "leaseDurationSeconds": 3600}}))
        .await;
    want(&world, "a", "/v1/ConfigMap").await;
    let late = Probe::new();
    let second = Controller::new("late", Script(late.clone(), LISTS)).cache(world.here::<Widget>());
    let manager = world.manager().controller(world.controller(LISTS).on_every_replica()).controller(second);
    let running = Running::start(manager.election(Election::new(world.name))).await;
    running.idle().await;

    let _silent = world.proxy.inject(Fault::Stall, |it| it.is_watch() && it.path.ends_with("configmaps"));
    world.put::<ConfigMap>("by-the-last-holder", json!({})).await;
    world.delete::<Lease>("late").await;
    until("the new holder has read", async || !late.notes().is_empty()).await;
    assert_eq!(late.notes()[0], "a: ConfigMap by-the-last-holder");
}

#[tokio::test]
async fn a_forbidden_kind_is_unknown_until_a_rule_by_hand_allows_it() {
    let world = World::new("dynamic-rbac").await;
    let manager = || world.manager().controller(world.controller(LISTS).backoff(HOUR, HOUR));
    let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager().rbac()).await).await;
    let running = Running::start(manager().config(proxy.config())).await;
    want(&world, "a", "/v1/ConfigMap").await;
    until("it fails", async || why(&running, "a").await["lastError"].to_string().contains("forbidden")).await;
    assert_eq!((get(&running, "health", "/readyz").await.0, world.probe.take().len()), (200, 0));

    let rule = json!({"apiGroups": [""], "resources": ["configmaps"], "verbs": ["list", "watch"]});
    let rule: PolicyRule = serde_json::from_value(rule).unwrap();
    server().await.account(world.name, &manager().rule_in(world.name, rule).rbac()).await;
    world.probe.saw("a: ", 1).await;
}

#[tokio::test]
async fn a_users_text_cannot_leave_its_place_in_the_path() {
    let world = World::new("dynamic-path").await;
    let running = world.start(world.controller(LISTS)).await;
    for (name, kind) in
        [("a", "../api/v1/Secret"), ("b", "apps/v1?watch=1/Deployment"), ("c", "apps//Deployment")]
    {
        want(&world, name, kind).await;
        running.idle().await;
        assert!(why(&running, name).await["lastError"].as_str().unwrap().ends_with("cannot be a kind"));
    }
    assert!(world.proxy.requests().iter().all(|it| it.path.ends_with("/widgets")));
}

#[tokio::test]
async fn an_object_that_keeps_failing_lets_go_of_watches_that_it_no_longer_reaches() {
    let body: Body = body!(|widget, cx, _| {
        if let Some(objects) = wanted(widget, cx).await? {
            objects.get("any").await?;
        }
        return Err(kubecast_actors::Error::terminal("always"));
    });
    let world = World::new("dynamic-failing").await;
    let running = world.start(world.controller(body)).await;
    want(&world, "a", "/v1/ConfigMap").await;
    for size in 1..=8 {
        running.idle().await;
        assert_eq!(in_tree(&running, "watch configmaps").await, 1);
        world.widget("a", size).await;
    }
    running.idle().await;
    assert_eq!(in_tree(&running, "watch configmaps").await, 0);
}

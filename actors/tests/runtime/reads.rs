//! What wakes an object, and what does not.

use std::time::Duration;

use k8s_openapi::api::core::v1::{ConfigMap, Secret};
use kube::{Resource, ResourceExt, api::ObjectMeta};
use kubecast_actors::{Controller, Error, Index, Key, Trigger};
use serde::{Deserialize, Serialize};
use serde_json::json;

use crate::fixture::*;

const NONE: [&str; 0] = [];

async fn wanting(world: &World, name: &str, wants: &str) {
    world.put::<Widget>(name, json!({"spec": {"wants": wants}})).await;
}

#[tokio::test]
async fn a_read_subscribes_even_to_a_missing_object_until_a_run_no_longer_makes_it() {
    let world = World::new("subscribe").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(format!("{} {}", widget.name_any(), cx.get::<ConfigMap>(&widget.spec.wants)?.is_some()));
    }));
    // One actor for both objects: subscriptions must outlive an actor's service.
    let running = world.start(controller.cache(world.here::<ConfigMap>()).residents(1).concurrency(1)).await;
    wanting(&world, "a", "x").await;
    wanting(&world, "b", "y").await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["a false", "b false"]);

    world.put::<ConfigMap>("x", json!({})).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["a true"]);
    assert_eq!(why(&running, "a").await["lastRun"]["origin"], "ConfigMap subscribe/x");

    wanting(&world, "a", "z").await;
    running.idle().await;
    world.probe.take();
    world.delete::<ConfigMap>("x").await;
    running.idle().await;
    assert_eq!(world.probe.take(), NONE);
}

#[tokio::test]
async fn a_change_between_a_read_and_the_end_of_the_run_is_not_lost() {
    let world = World::new("mid-run").await;
    let controller = world.controller(body!(|_, cx, probe| {
        probe.note(cx.get::<ConfigMap>("x")?.is_some());
        probe.wait().await;
    }));
    let running = world.start(controller.cache(world.here::<ConfigMap>())).await;
    world.widget("a", 1).await;
    world.probe.saw("false", 1).await;
    world.put::<ConfigMap>("x", json!({})).await;
    let cached =
        async || get(&running, "health", "/readyz").await.1.contains("configmaps in mid-run: 1 cached");
    kubecast_actors::testing::until("the cache has it", cached).await;
    world.probe.release(2);
    running.idle().await;
    assert_eq!(world.probe.notes(), ["false", "true"]);
}

#[tokio::test]
async fn a_failed_run_keeps_the_subscriptions_of_the_run_before() {
    let world = World::new("keep-reads").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(widget.spec.size);
        if widget.spec.size == 2 {
            return Err(Error::terminal("stops before the read"));
        }
        cx.get::<ConfigMap>("x")?;
    }));
    let running = world.start(controller.cache(world.here::<ConfigMap>())).await;
    for size in [1, 2] {
        world.widget("a", size).await;
        running.idle().await;
    }
    world.put::<ConfigMap>("x", json!({})).await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["1", "2", "2"]);
}

const BY_TEAM: Index<ConfigMap> =
    Index::new("team", |map| map.labels().get("team").cloned().into_iter().collect());

/// The notes of the runs that follow when a ConfigMap moves from team `a` to team `b`.
async fn after_a_move(world: &World, controller: Controller<Script>) -> Vec<String> {
    let running = world.start(controller.cache(world.here().index(&BY_TEAM))).await;
    for widget in ["a", "b", "c"] {
        world.widget(widget, 0).await;
    }
    world.put::<ConfigMap>("x", json!({"metadata": {"labels": {"team": "a"}}})).await;
    running.idle().await;
    world.probe.take();
    world.put::<ConfigMap>("x", json!({"metadata": {"labels": {"team": "b"}}})).await;
    running.idle().await;
    world.probe.take()
}

#[tokio::test]
async fn an_index_wakes_the_readers_of_the_old_and_the_new_value() {
    let world = World::new("by-index").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        let found = cx.lookup(&BY_TEAM, &widget.name_any()).complete()?;
        probe.note(format!("{}{}", widget.name_any(), found.len()));
    }));
    assert_eq!(after_a_move(&world, controller).await, ["a0", "b1"]);
}

#[tokio::test]
async fn a_selector_wakes_the_readers_of_the_old_and_the_new_labels() {
    let world = World::new("by-selector").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        let selector = [("team".to_owned(), widget.name_any())].into_iter().collect();
        probe.note(format!("{}{}", widget.name_any(), cx.select::<ConfigMap>(&selector).complete()?.len()));
    }));
    assert_eq!(after_a_move(&world, controller).await, ["a0", "b1"]);
}

#[tokio::test]
async fn a_mapper_wakes_the_old_and_the_new_target() {
    let world = World::new("by-mapper").await;
    let team = |map: &ConfigMap| map.labels().get("team").map(|team| Key::namespaced("by-mapper", team));
    assert_eq!(after_a_move(&world, world.controller(NOTE_RUNS).watches(team)).await, ["a0", "b0"]);
}

#[derive(Resource, Deserialize, Serialize)]
#[resource(inherit = ConfigMap)]
struct Immutability {
    metadata: ObjectMeta,
    immutable: Option<bool>,
}

#[tokio::test]
async fn a_change_outside_a_trimmed_view_wakes_nobody() {
    let world = World::new("trimmed").await;
    let controller = world.controller(body!(|_, cx, probe| {
        let view = cx.get::<Immutability>("x")?.unwrap();
        probe.note(format!("{:?} {}", view.immutable, view.annotations().len()));
    }));
    world.put::<ConfigMap>("x", json!({})).await;
    world.widget("a", 1).await;
    let running = world
        .start(controller.cache(world.here::<Immutability>().trim(|view| view.metadata.annotations = None)))
        .await;
    let unseen = json!({"metadata": {"annotations": {"a": "b"}}, "data": {"k": "v"}});
    let mut seen = unseen.clone();
    seen["immutable"] = json!(true);
    for edit in [json!({}), unseen, seen] {
        world.put::<ConfigMap>("x", edit).await;
        running.idle().await;
    }
    assert_eq!(world.probe.notes(), ["None 0", "Some(true) 0"]);
}

#[tokio::test]
async fn a_filter_sees_both_sides_and_cannot_swallow_a_deletion() {
    let world = World::new("filter").await;
    let grows = world.here::<Widget>().filter(|old, new| new.spec.size > old.spec.size);
    let running = world.start(world.controller(NOTE_RUNS).cache(grows)).await;
    for size in [5, 3, 4, 1] {
        world.widget("a", size).await;
        running.idle().await;
    }
    world.delete::<Widget>("a").await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["a5", "a4", "gone a Some(1)"]);
}

#[tokio::test]
async fn a_filter_cannot_swallow_a_resync() {
    let world = World::new("filtered-resync").await;
    let never = world.here::<Widget>().filter(|_, _| false);
    world.widget("b", 1).await;
    let running =
        world.start(world.controller(NOTE_RUNS).cache(never).resync(Duration::from_millis(50))).await;
    world.probe.saw("b1", 3).await;
    assert_eq!(why(&running, "b").await["lastRun"]["causes"], json!(["resync"]));
}

#[tokio::test]
async fn objects_that_do_not_concern_a_controller_get_no_actor() {
    let world = World::new("only").await;
    let trigger = Trigger::new();
    world.widget("old", 1).await;
    let running = world
        .start(world.controller(NOTE_RUNS).only(|widget| widget.spec.size > 1).triggered_by(&trigger))
        .await;
    running.idle().await;
    world.widget("new", 1).await;
    world.widget("ours", 2).await;
    running.idle().await;
    trigger.wake(&world.key("ours"));
    running.idle().await;
    assert_eq!(world.probe.take(), ["ours2", "ours2"]);
    assert_eq!(world.metric(&running, "kubecast_object_actors", "").await, 1.0);
}

#[tokio::test]
async fn what_a_cache_does_not_cover_is_unknown_rather_than_absent() {
    let (world, other) = (World::new("covered").await, World::new("covered-too").await);
    let controller = world.controller(body!(|_, cx, probe| {
        probe.note(
            cx.list::<ConfigMap>()
                .complete()?
                .iter()
                .map(|map| Key::of(&**map).to_string())
                .collect::<Vec<_>>()
                .join(" "),
        );
        probe.note(cx.get_in::<ConfigMap>("default", "x").unwrap_err());
        probe.note(cx.get::<Secret>("x").unwrap_err().to_string().contains("declare it"));
    }));
    for (world, name) in [(&world, "x"), (&world, "y"), (&other, "x")] {
        world.put::<ConfigMap>(name, json!({})).await;
    }
    world.widget("a", 1).await;
    let maps = world.here::<ConfigMap>().namespaces([other.name, world.name]).field("metadata.name", "x");
    world.start(controller.cache(maps)).await.idle().await;
    assert_eq!(
        world.probe.notes(),
        ["covered/x covered-too/x", "ConfigMap default/x is outside the cached namespaces", "true"]
    );
}

#[tokio::test]
async fn a_filter_does_not_hide_that_an_object_now_concerns_the_controller() {
    let world = World::new("concerned").await;
    let controller = world.controller(NOTE_RUNS).only(|widget| widget.spec.size > 1);
    let running = world.start(controller.cache(world.here::<Widget>().filter(|_, _| false))).await;
    for size in [1, 2, 3] {
        world.widget("a", size).await;
        running.idle().await;
    }
    assert_eq!(world.probe.notes(), ["a2"]);
}

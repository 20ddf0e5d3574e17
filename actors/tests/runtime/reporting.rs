//! Whatever keeps failing shows in the log, a metric and the object.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubecast_actors::{
    Cache, Trigger,
    testing::{Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Waits for all three signs of `error`.
async fn is_reported(world: &World, running: &Running, reason: &str, error: &str) {
    until("the object has an Event", async || {
        let events = world.events().await;
        events
            .iter()
            .any(|it| it.reason.as_deref() == Some(reason) && it.note.as_ref().unwrap().contains(error))
    })
    .await;
    assert!(log().lines().any(|line| line.contains("ERROR") && line.contains(error)));
    assert!(world.metric(running, "controller_runtime_reconcile_errors_total", "").await >= 1.0);
}

#[tokio::test]
async fn a_create_that_always_meets_a_taken_name_is_reported() {
    let world = World::new("taken").await;
    world.put::<ConfigMap>("x", json!({})).await;
    world.widget("a", 1).await;
    let creates: Body = body!(|_, cx, _| { cx.create(&config_map("x", json!({}))).await? });
    let running = world.start(world.controller(creates)).await;
    is_reported(&world, &running, "ReconcileFailed", "already exists").await;
}

#[tokio::test]
async fn a_read_of_an_uncached_namespace_is_reported() {
    let world = World::new("uncached").await;
    world.widget("a", 1).await;
    let reads: Body = body!(|_, cx, _| { cx.get_in::<ConfigMap>("default", "x")? });
    let running = world.start(world.controller(reads).cache(world.here::<ConfigMap>())).await;
    is_reported(&world, &running, "ReconcileFailed", "outside the cached namespaces").await;
}

#[tokio::test]
async fn two_objects_that_overwrite_each_other_are_reported_and_paused() {
    let world = World::new("fight").await;
    let applies: Body =
        body!(|widget, cx, _| { cx.apply(&config_map("x", json!({"k": widget.name_any()}))).await? });
    world.widget("a", 1).await;
    world.widget("b", 1).await;
    let running = world.start(world.controller(applies).cache(world.here::<ConfigMap>())).await;
    is_reported(&world, &running, "WriteUndone", "keeps undoing the same write to ConfigMap fight/x").await;
    let is_paused = async |name| why(&running, name).await["state"] == "debouncing";
    until("one of them waits", async || is_paused("a").await || is_paused("b").await).await;
}

#[tokio::test]
async fn a_run_that_undoes_its_own_write_is_in_no_fight() {
    let (world, trigger) = (World::new("no-fight").await, Trigger::new());
    let controller = world.controller(body!(|_, cx, _| {
        cx.set_status(&json!({"size": 0})).await?;
        cx.set_status(&json!({"size": 1})).await?;
    }));
    world.widget("a", 1).await;
    let running = world.start(controller.triggered_by(&trigger)).await;
    for _ in 0..12 {
        running.idle().await;
        trigger.wake_all();
    }
    running.idle().await;
    assert_eq!(world.writes(), ["PATCH widgets/a/status"; 26]);
}

#[tokio::test]
async fn a_pruned_field_is_logged_once_and_counted_each_time() {
    let world = World::new("pruned").await;
    world.widget("a", 1).await;
    world.widget("b", 1).await;
    let writes: Body = body!(|_, cx, _| { cx.set_status(&json!({"size": 1, "pruned": 1})).await? });
    let running = world.start(world.controller(writes)).await;
    running.idle().await;
    assert_eq!(log().matches(r#"unknown field "status.pruned""#).count(), 1);
    assert!(get(&running, "metrics", "/metrics").await.1.contains("\nkubecast_api_warnings_total 2\n"));
}

#[tokio::test]
async fn a_run_that_a_stop_cuts_off_is_logged() {
    let world = World::new("cut-off-run").await;
    world.widget("a", 1).await;
    let hangs: Body = body!(|_, _, probe| {
        probe.note("started");
        probe.wait().await;
    });
    let running =
        Running::start(world.manager().shutdown_grace(Duration::ZERO).controller(world.controller(hangs)))
            .await;
    world.probe.saw("started", 1).await;
    running.stop().await;
    assert!(log().lines().any(|line| line.contains("a run was cut off") && line.contains("cut-off-run/a")));
}

#[tokio::test]
async fn the_empty_namespace_is_every_namespace() {
    let world = World::new("any-namespace").await;
    world
        .put::<Widget>("a", json!({"metadata": {"labels": {"test": world.name}}, "spec": {"size": 1}}))
        .await;
    let everywhere =
        Cache::<Widget>::new().namespaces([""]).labels([("test", world.name)].into_iter().collect());
    world.start(world.controller(NOTE_RUNS).cache(everywhere)).await.idle().await;
    assert_eq!(world.probe.notes(), ["a1"]);
}

#[tokio::test]
async fn a_zero_timeout_and_a_zero_resync_mean_none() {
    let world = World::new("zero-limits").await;
    world.widget("a", 1).await;
    let writes: Body = body!(|_, cx, _| { cx.set_status(&json!({"size": 1})).await? });
    let running = world.start(world.controller(writes).timeout(Duration::ZERO).resync(Duration::ZERO)).await;
    running.idle().await;
    let why = why(&running, "a").await;
    assert_eq!(json!([why["runs"], why["failures"]]), json!([1, 0]));
    assert!(why["nextTimer"]["inSeconds"].as_f64().unwrap() > 300.0 * 86_400.0);
}

#[tokio::test]
async fn a_zero_backoff_still_grows() {
    let world = World::new("zero-backoff").await;
    world.widget("a", 1).await;
    let fails: Body = body!(|_, _, _| { return Err(kubecast_actors::Error::msg("no")) });
    let running = world.start(world.controller(fails).backoff(Duration::ZERO, Duration::ZERO)).await;
    let wait = async || why(&running, "a").await["nextTimer"]["inSeconds"].as_f64();
    until("a retry has to wait", async || wait().await.is_some_and(|seconds| seconds > 0.2)).await;
}

//! Changes that wait for their run.

use std::time::Duration;

use k8s_openapi::api::core::v1::ConfigMap;
use kubecast_actors::testing::until;
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_change_waits_out_the_controllers_debounce_and_start_up_does_not() {
    let world = World::new("debounce").await;
    world.widget("a", 1).await;
    let running = world.start(world.controller(NOTE_RUNS).debounce(HOUR)).await;
    running.idle().await;
    world.widget("a", 2).await;
    until("the change waits", async || why(&running, "a").await["nextTimer"]["cause"] == "debounce").await;
    assert_eq!(world.probe.notes(), ["a1"]);
}

#[tokio::test]
async fn a_debounced_change_is_not_lost() {
    let world = World::new("debounced").await;
    let running = world.start(world.controller(NOTE_RUNS).debounce(Duration::from_millis(200))).await;
    running.idle().await;
    world.widget("a", 1).await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["a1"]);
}

#[tokio::test]
async fn a_runs_debounce_holds_back_other_objects_changes_and_not_its_own() {
    let world = World::new("run-debounce").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(format!("{} {}", widget.spec.size, cx.list::<ConfigMap>().complete()?.len()));
        cx.debounce(HOUR);
    }));
    world.widget("a", 1).await;
    let running = world.start(controller.cache(world.here::<ConfigMap>())).await;
    running.idle().await;
    world.put::<ConfigMap>("x", json!({})).await;
    until("the change waits", async || why(&running, "a").await["state"] == "debouncing").await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["1 0", "2 1"]);
}

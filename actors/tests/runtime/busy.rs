//! Status and records, on objects that change while they run.

use k8s_openapi::{api::core::v1::Service, apimachinery::pkg::apis::meta::v1::Condition};
use kube::api::Patch;
use kubecast_actors::{
    Error, Trigger,
    testing::{Fault, Request, until},
};
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};

use crate::fixture::*;

#[derive(Deserialize, Serialize)]
struct Size {
    size: u32,
}

/// Lets the run of `body` on a widget with `status` go on only after `edit`. Returns its note, and the status then.
async fn after_edit(
    name: &'static str,
    status: Value,
    body: Body,
    edit: impl AsyncFn(&World),
) -> (String, Value) {
    let world = World::new(name).await;
    world.widget("a", 1).await;
    if !status.is_null() {
        world.patch_status("a", status).await;
    }
    let _running = world.start(world.controller(body).backoff(HOUR, HOUR)).await;
    world.probe.saw("started", 1).await;
    edit(&world).await;
    world.probe.release(1);
    until("the run ends", async || world.probe.notes().len() > 1).await;
    (world.probe.notes().remove(1), world.status("a").await)
}

async fn annotate(world: &World) {
    world.patch("a", json!({"metadata": {"annotations": {"touched": "yes"}}})).await;
}

fn describe<T>(result: Result<T, Error>) -> String {
    result.map_or_else(
        |error| if error.is_conflict() { "conflict".into() } else { error.to_string() },
        |_| "ok".into(),
    )
}

fn condition(type_: &str, message: &str) -> Value {
    json!({"type": type_, "status": "True", "reason": "Fine", "message": message, "lastTransitionTime": "2020-01-01T00:00:00Z"})
}

const SET_SIZE: Body = body!(|_, cx, probe| {
    probe.note("started");
    probe.wait().await;
    probe.note(describe(cx.set_status(&Size { size: 5 }).await));
});

#[tokio::test]
async fn a_first_status_survives_an_annotation() {
    assert_eq!(
        after_edit("busy-first", Value::Null, SET_SIZE, annotate).await,
        ("ok".into(), json!({"size": 5}))
    );
}

#[tokio::test]
async fn a_status_survives_another_writers_field() {
    let theirs = json!([condition("Theirs", "")]);
    let edit = async |world: &World| world.patch_status("a", json!({"conditions": theirs})).await;
    let found = after_edit("busy-shared", json!({"size": 1}), SET_SIZE, edit).await;
    assert_eq!(found, ("ok".into(), json!({"size": 5, "conditions": theirs})));
}

#[tokio::test]
async fn a_status_conflicts_with_a_new_generation() {
    let found =
        after_edit("busy-spec", json!({"size": 1}), SET_SIZE, async |it| it.widget("a", 2).await).await;
    assert_eq!(found, ("conflict".into(), json!({"size": 1})));
}

#[tokio::test]
async fn a_status_conflicts_with_a_change_to_its_own_field() {
    let edit = async |world: &World| world.patch_status("a", json!({"size": 2})).await;
    let found = after_edit("busy-field", json!({"size": 1}), SET_SIZE, edit).await;
    assert_eq!(found, ("conflict".into(), json!({"size": 2})));
}

async fn replace(world: &World) {
    world.delete::<Widget>("a").await;
    world.widget("a", 1).await;
}

#[tokio::test]
async fn a_status_conflicts_with_a_new_uid() {
    assert_eq!(
        after_edit("busy-uid", Value::Null, SET_SIZE, replace).await,
        ("conflict".into(), Value::Null)
    );
}

#[tokio::test]
async fn a_condition_survives_a_change_to_another_writers_condition() {
    let body: Body = body!(|_, cx, probe| {
        probe.note("started");
        probe.wait().await;
        cx.set_condition(cx.condition("Ours", true, "Fine", "first")).await?;
        probe.note(describe(cx.set_condition(cx.condition("Ours", true, "Fine", "second")).await));
    });
    let with_theirs =
        |message| json!({"conditions": [condition("Ours", "a < b & \"é\"\n"), condition("Theirs", message)]});
    let edit = async |world: &World| world.patch_status("a", with_theirs("new")).await;
    let (note, status) = after_edit("busy-condition", with_theirs("old"), body, edit).await;
    let messages = [0, 1].map(|index| status["conditions"][index]["message"].clone());
    assert_eq!((note.as_str(), json!(messages)), ("ok", json!(["second", "new"])));
}

#[tokio::test]
async fn a_new_condition_survives_a_change_to_another_writers_condition() {
    let body: Body = body!(|_, cx, probe| {
        probe.note("started");
        probe.wait().await;
        probe.note(describe(cx.set_condition(cx.condition("Ours", true, "Fine", "added")).await));
    });
    let theirs = |message| json!({"conditions": [condition("Theirs", message)]});
    let edit = async |world: &World| world.patch_status("a", theirs("new")).await;
    let (note, status) = after_edit("busy-append", theirs("old"), body, edit).await;
    let messages = [0, 1].map(|index| status["conditions"][index]["message"].clone());
    assert_eq!((note.as_str(), json!(messages)), ("ok", json!(["new", "added"])));
}

#[tokio::test]
async fn a_change_that_a_surviving_status_did_not_see_is_undone_by_the_next_run() {
    let world = World::new("busy-unseen").await;
    world.widget("a", 1).await;
    world.patch_status("a", json!({"size": 1, "conditions": []})).await;
    let running = world
        .start(world.controller(body!(|_, cx, probe| {
            probe.note("started");
            probe.wait().await;
            cx.set_status(&json!({"size": 2, "conditions": []})).await?;
        })))
        .await;
    world.probe.saw("started", 1).await;
    world.patch_status("a", json!({"conditions": null})).await;
    world.probe.release(100);
    running.idle().await;
    assert_eq!(world.status("a").await, json!({"size": 2, "conditions": []}));
}

/// Services have no generation. Returns how a status write ends that follows `edit`.
async fn service_status_after(name: &'static str, edit: Value) -> String {
    let world = World::new(name).await;
    world.put::<Service>("s", json!({"spec": {"clusterIP": "None"}})).await;
    world.widget("a", 1).await;
    let controller = world.controller(body!(|_, cx, probe| {
        let service = cx.get::<Service>("s")?.unwrap();
        probe.note("started");
        probe.wait().await;
        probe.note(describe(
            cx.set_status_of(&*service, &json!({"conditions": [condition("Ours", "")]})).await,
        ));
    }));
    let _running = world.start(controller.cache(world.here::<Service>())).await;
    world.probe.saw("started", 1).await;
    world.api::<Service>().patch("s", &Default::default(), &Patch::Merge(edit)).await.unwrap();
    world.probe.release(1);
    until("the run ends", async || world.probe.notes().len() > 1).await;
    world.probe.notes().remove(1)
}

#[tokio::test]
async fn without_a_generation_a_status_survives_an_annotation() {
    assert_eq!(
        service_status_after("busy-service", json!({"metadata": {"annotations": {"a": "b"}}})).await,
        "ok"
    );
}

#[tokio::test]
async fn without_a_generation_a_status_conflicts_with_a_new_spec() {
    assert_eq!(
        service_status_after("edited-service", json!({"spec": {"publishNotReadyAddresses": true}})).await,
        "conflict"
    );
}

#[tokio::test]
async fn a_status_that_survived_is_no_base_for_a_patch() {
    let body: Body = body!(|widget, cx, probe| {
        probe.note("started");
        probe.wait().await;
        cx.set_status(&Size { size: 5 }).await?;
        probe.note(describe(cx.merge_patch(widget, &json!({"metadata": {"annotations": null}})).await));
    });
    assert_eq!(
        after_edit("busy-patch", Value::Null, body, annotate).await,
        ("conflict".into(), json!({"size": 5}))
    );
}

#[tokio::test]
async fn an_invalid_status_on_a_busy_object_is_not_taken_for_a_conflict() {
    let body: Body = body!(|_, cx, probe| {
        probe.note("started");
        probe.wait().await;
        probe.note(describe(cx.set_status(&json!({"size": "big"})).await));
    });
    let (note, _) = after_edit("busy-invalid", Value::Null, body, annotate).await;
    assert!(note.contains("must be of type integer"), "{note}");
}

const RECORD_SIZE: Body = body!(|_, cx, probe| {
    probe.note("started");
    probe.wait().await;
    probe.note(describe(cx.record_status(&Size { size: 5 }).await));
});

#[tokio::test]
async fn a_record_survives_a_new_generation() {
    let found = after_edit("record-spec", Value::Null, RECORD_SIZE, async |it| it.widget("a", 2).await).await;
    assert_eq!(found, ("ok".into(), json!({"size": 5})));
}

#[tokio::test]
async fn a_record_joins_a_status_that_was_created_meanwhile() {
    let theirs = json!([condition("Theirs", "")]);
    let edit = async |world: &World| world.patch_status("a", json!({"conditions": theirs})).await;
    let found = after_edit("record-joins", Value::Null, RECORD_SIZE, edit).await;
    assert_eq!(found, ("ok".into(), json!({"size": 5, "conditions": theirs})));
}

#[tokio::test]
async fn a_record_never_lands_on_a_new_uid() {
    assert_eq!(
        after_edit("record-uid", Value::Null, RECORD_SIZE, replace).await,
        ("conflict".into(), Value::Null)
    );
}

#[tokio::test]
async fn a_record_outlasts_an_outage_within_its_run() {
    let world = World::new("record-outage").await;
    let outage = world.proxy.inject(Fault::Status(503), Request::is_write);
    world.widget("a", 1).await;
    world.probe.release(1);
    let running = world.start(world.controller(RECORD_SIZE)).await;
    until("a write has failed", async || log().contains("so that the record is not lost")).await;
    drop(outage);
    running.idle().await;
    assert_eq!(
        (world.probe.notes(), world.status("a").await),
        (vec!["started".into(), "ok".into()], json!({"size": 5}))
    );
}

#[tokio::test]
async fn a_record_that_the_crd_prunes_fails() {
    let body: Body = body!(|_, cx, probe| {
        probe.note("started");
        probe.wait().await;
        probe.note(describe(cx.record_status(&json!({"pruned": 1})).await));
    });
    let (note, _) = after_edit("record-pruned", Value::Null, body, async |_| {}).await;
    assert_eq!(note, "the API server does not keep status.pruned; add it to the CRD");
}

/// Sets the whole status, and then a condition unless the widget wants none.
const STATUS_THEN_CONDITION: Body = body!(|widget, cx, _| {
    cx.set_status(&WidgetStatus { size: Some(widget.spec.size), ..Default::default() }).await?;
    if widget.spec.wants != "none" {
        cx.set_condition(cx.condition("Ready", true, "Fine", "")).await?;
    }
});

async fn with_old_condition(name: &'static str) -> World {
    let world = World::new(name).await;
    world.widget("a", 1).await;
    let mut ready = condition("Ready", "");
    ready["observedGeneration"] = json!(1);
    world.patch_status("a", json!({"size": 1, "conditions": [ready]})).await;
    world
}

#[tokio::test]
async fn a_status_followed_by_a_condition_writes_nothing_once_converged() {
    let (world, trigger) = (with_old_condition("status-condition").await, Trigger::new());
    let running = world.start(world.controller(STATUS_THEN_CONDITION).triggered_by(&trigger)).await;
    running.idle().await;
    trigger.wake_all();
    running.idle().await;
    assert_eq!((why(&running, "a").await["runs"].as_u64(), world.writes()), (Some(2), vec![]));
}

#[tokio::test]
async fn a_status_followed_by_a_condition_keeps_the_transition_time() {
    let world = with_old_condition("status-time").await;
    world.widget("a", 2).await;
    world.start(world.controller(STATUS_THEN_CONDITION)).await.idle().await;
    let status = world.status("a").await;
    let ready: Condition = serde_json::from_value(status["conditions"][0].clone()).unwrap();
    assert_eq!(
        json!([status["size"], ready.observed_generation, ready.last_transition_time]),
        json!([2, 2, "2020-01-01T00:00:00Z"])
    );
}

#[tokio::test]
async fn a_condition_that_is_no_longer_set_goes_in_one_write() {
    let world = with_old_condition("status-removal").await;
    let running = world.start(world.controller(STATUS_THEN_CONDITION)).await;
    running.idle().await;
    world.patch("a", json!({"spec": {"wants": "none"}})).await;
    running.idle().await;
    assert_eq!(world.status("a").await, json!({"size": 1, "conditions": []}));
    assert_eq!(world.writes(), ["PATCH widgets/a/status"]);
}

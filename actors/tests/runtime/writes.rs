//! Apply, status, patches and Events.

use std::time::Duration;

use k8s_openapi::api::{
    apps::v1::Deployment,
    core::v1::{ConfigMap, Secret, Service},
    events::v1::Event,
};
use kube::{
    ResourceExt,
    api::{Patch, PatchParams},
    core::PartialObjectMeta,
};
use kubecast_actors::{
    Error, Next, Trigger,
    testing::{Fault, Request, until},
};
use serde_json::{Value, json};

use crate::fixture::*;

const CHILD_AND_STATUS: Body = body!(|widget, cx, probe| {
    probe.note(widget.name_any());
    let data = Value::from_iter((0..widget.spec.size).map(|index| (format!("k{index}"), "v")));
    cx.apply_owned(&config_map(&widget.name_any(), data)).await?;
    cx.set_status(&WidgetStatus { size: Some(widget.spec.size), ..Default::default() }).await?;
});

/// Runs the controller until it is idle, and stops it.
async fn converge(world: &World) {
    let running = world
        .start(world.controller(CHILD_AND_STATUS).owns::<ConfigMap>().cache(world.here::<ConfigMap>()))
        .await;
    running.idle().await;
    running.stop().await;
}

#[tokio::test]
async fn a_new_object_costs_one_run_and_two_writes() {
    let world = World::new("converge").await;
    let running = world
        .start(world.controller(CHILD_AND_STATUS).owns::<ConfigMap>().cache(world.here::<ConfigMap>()))
        .await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["a"]);
    assert_eq!(world.writes(), ["PATCH configmaps/a", "PATCH widgets/a/status"]);
    assert_eq!(world.api::<ConfigMap>().get("a").await.unwrap().owner_references()[0].kind, "Widget");
}

#[tokio::test]
async fn a_restart_costs_one_run_and_no_write() {
    let world = World::new("restart").await;
    world.widget("a", 2).await;
    converge(&world).await;
    world.probe.take();
    world.writes();
    converge(&world).await;
    assert_eq!((world.probe.take(), world.writes()), (vec!["a".into()], vec![]));
}

#[tokio::test]
async fn a_field_that_is_no_longer_wanted_goes_after_a_restart() {
    let world = World::new("unwanted").await;
    for size in [2, 1] {
        world.widget("a", size).await;
        converge(&world).await;
    }
    assert_eq!(world.data("a").await, json!({"k0": "v"}));
}

#[tokio::test]
async fn a_child_is_repaired_and_other_managers_fields_stay() {
    let world = World::new("drift").await;
    let running = world
        .start(world.controller(CHILD_AND_STATUS).owns::<ConfigMap>().cache(world.here::<ConfigMap>()))
        .await;
    world.widget("a", 1).await;
    running.idle().await;
    world.writes();

    world.put::<ConfigMap>("a", json!({"data": {"theirs": "x"}})).await;
    running.idle().await;
    assert_eq!(world.writes(), [""; 0]);
    world.put::<ConfigMap>("a", json!({"data": {"theirs": "x", "k0": "edited"}})).await;
    running.idle().await;
    assert_eq!(world.data("a").await, json!({"k0": "v", "theirs": "x"}));
    world.delete::<ConfigMap>("a").await;
    running.idle().await;
    assert_eq!(world.data("a").await, json!({"k0": "v"}));
}

#[tokio::test]
async fn defaults_and_pruning_cause_no_repeated_write() {
    let world = World::new("defaults").await;
    let trigger = Trigger::new();
    let controller = world.controller(body!(|_, cx, probe| {
        let container = json!({"name": "c", "image": "i", "resources": {"limits": {"cpu": "1000m"}}, "ports": [{"containerPort": 1}]});
        let pod = json!({"metadata": {"labels": {"a": "b"}}, "spec": {"containers": [container]}});
        let spec = json!({"selector": {"matchLabels": {"a": "b"}}, "template": pod});
        cx.apply_owned(&serde_json::from_value::<Deployment>(json!({"metadata": {"name": "a"}, "spec": spec}))?).await?;
        cx.set_status(&WidgetStatus { size: Some(1), pruned: Some(1), ..Default::default() }).await?;
        probe.note("run");
    }));
    let running = world
        .start(controller.owns::<Deployment>().cache(world.here::<Deployment>()).triggered_by(&trigger))
        .await;
    world.widget("a", 1).await;
    running.idle().await;
    world.writes();

    let status = Patch::Merge(json!({"status": {"replicas": 1}}));
    world.api::<Deployment>().patch_status("a", &PatchParams::default(), &status).await.unwrap();
    running.idle().await;
    trigger.wake_all();
    running.idle().await;
    assert_eq!((world.probe.count("run"), world.writes()), (3, vec![]));
}

#[tokio::test]
async fn a_write_only_field_is_repaired() {
    let world = World::new("write-only").await;
    let controller = world.controller(body!(|_, cx, _| {
        cx.apply_owned(&serde_json::from_value::<Secret>(
            json!({"metadata": {"name": "a"}, "stringData": {"k": "v"}}),
        )?)
        .await?;
    }));
    let running = world.start(controller.owns::<Secret>().cache(world.here::<Secret>())).await;
    world.widget("a", 1).await;
    running.idle().await;
    world.put::<Secret>("a", json!({"data": {"k": "eA=="}})).await;
    running.idle().await;
    assert_eq!(world.api::<Secret>().get("a").await.unwrap().data.unwrap()["k"].0, b"v");
}

#[tokio::test]
async fn a_metadata_cache_is_enough_to_own_children() {
    type Metadata = PartialObjectMeta<ConfigMap>;
    let world = World::new("partial").await;
    world.widget("a", 1).await;
    world
        .start(world.controller(CHILD_AND_STATUS).owns::<Metadata>().cache(world.here::<Metadata>()))
        .await
        .idle()
        .await;
    assert_eq!(world.data("a").await, json!({"k0": "v"}));
}

#[tokio::test]
async fn a_child_that_the_selector_hides_is_still_updated() {
    type Metadata = PartialObjectMeta<ConfigMap>;
    let world = World::new("hidden").await;
    world.widget("a", 1).await;
    converge(&world).await;
    world.widget("a", 2).await;
    let unmatched = world.here::<Metadata>().labels([("never", "set")].into_iter().collect());
    world.start(world.controller(CHILD_AND_STATUS).owns::<Metadata>().cache(unmatched)).await.idle().await;
    assert_eq!(world.data("a").await, json!({"k0": "v", "k1": "v"}));
}

#[tokio::test]
async fn a_metadata_cache_notices_an_edit_of_the_contents() {
    type Metadata = PartialObjectMeta<ConfigMap>;
    let world = World::new("metadata").await;
    let running = world
        .start(world.controller(CHILD_AND_STATUS).owns::<Metadata>().cache(world.here::<Metadata>()))
        .await;
    world.widget("a", 1).await;
    running.idle().await;
    world.put::<ConfigMap>("a", json!({"data": {"k0": "edited"}})).await;
    running.idle().await;
    assert_eq!((world.data("a").await, world.probe.count("a")), (json!({"k0": "v"}), 2));
}

#[tokio::test]
async fn another_owners_object_is_left_alone_even_if_the_cache_has_not_seen_it() {
    let world = World::new("clash").await;
    let running = world
        .start(world.controller(CHILD_AND_STATUS).owns::<ConfigMap>().cache(world.here::<ConfigMap>()))
        .await;
    running.idle().await;
    let blind = world
        .proxy
        .inject(Fault::Stall, |request| request.is_watch() && request.path.ends_with("configmaps"));
    let owner = json!({"apiVersion": "v1", "kind": "Pod", "name": "p", "uid": "1", "controller": true});
    world
        .put::<ConfigMap>("a", json!({"metadata": {"ownerReferences": [owner]}, "data": {"theirs": "x"}}))
        .await;
    world.widget("a", 1).await;
    world.probe.saw("a", 2).await;
    assert_eq!(
        world.proxy.take_requests().iter().find(|request| request.is_write()).unwrap().code,
        Some(409)
    );
    drop(blind);
    let expected = "ConfigMap clash/a is controlled by another owner, Pod p";
    until("the clash is reported", async || why(&running, "a").await["lastError"] == expected).await;
    assert_eq!(world.data("a").await, json!({"theirs": "x"}));
}

#[tokio::test]
async fn a_run_sees_its_own_writes_while_the_watch_is_behind() {
    let world = World::new("own-writes").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        let step = widget.status.as_ref().and_then(|status| status.size).unwrap_or(0);
        let owned: Vec<_> = cx.owned::<ConfigMap>().complete()?.iter().map(|map| map.name_any()).collect();
        probe.note(format!("{step} {owned:?}"));
        match step {
            0 | 1 => {
                let mut child = config_map(&format!("c{step}"), json!({}));
                child.labels_mut().insert("seen".into(), "yes".into());
                cx.apply_owned(&child).await?;
            }
            2 => cx.delete(&*cx.get::<ConfigMap>("c0")?.unwrap()).await?,
            3 => drop(
                cx.merge_patch(&*cx.get::<ConfigMap>("c1")?.unwrap(), &json!({"metadata": {"labels": null}}))
                    .await?,
            ),
            _ => return Ok(Next::Idle),
        }
        cx.set_status(&json!({"size": step + 1})).await?;
        return Ok(Next::Again);
    }));
    world.widget("a", 0).await;
    let behind = world.proxy.inject(Fault::Stall, Request::is_watch);
    let children = world.here::<ConfigMap>().labels([("seen", "yes")].into_iter().collect());
    let running = world.start(controller.owns::<ConfigMap>().cache(children)).await;
    world.probe.saw("4 []", 1).await;
    assert_eq!(world.probe.take(), ["0 []", r#"1 ["c0"]"#, r#"2 ["c0", "c1"]"#, r#"3 ["c1"]"#, "4 []"]);
    drop(behind);
    running.idle().await;
    assert!(
        world.probe.take().iter().all(|note| note == "4 []"),
        "the late events took the cache back in time"
    );
}

/// A part of the status, which leaves the conditions alone.
#[derive(serde::Deserialize, serde::Serialize)]
struct Size {
    size: usize,
}

#[tokio::test]
async fn a_changing_status_does_not_loop_even_when_the_echo_beats_the_answer() {
    let world = World::new("echo").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note("run");
        cx.set_status(&Size { size: probe.count("run") }).await?;
        cx.set_condition(cx.condition("Ready", true, "Fine", probe.count("run"))).await?;
        if widget.spec.size == 2 {
            return Err(Error::msg("fails after writing"));
        }
    }));
    let _slow_answers = world.proxy.inject(Fault::Delay(Duration::from_millis(200)), Request::is_write);
    let running = world.start(controller.backoff(HOUR, HOUR)).await;
    world.widget("a", 1).await;
    running.idle().await;
    assert_eq!(world.probe.count("run"), 1);

    let long_ago = json!({"type": "Ready", "status": "True", "reason": "Fine", "message": "", "lastTransitionTime": "2020-01-01T00:00:00Z"});
    let patch = Patch::Merge(json!({"status": {"conditions": [long_ago]}}));
    world.api::<Widget>().patch_status("a", &PatchParams::default(), &patch).await.unwrap();
    running.idle().await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.probe.count("run"), 3, "one run for each foreign change, and the backoff holds");
    let mut expected = long_ago;
    (expected["message"], expected["observedGeneration"]) = (json!("3"), json!(2));
    assert_eq!(
        json!(world.api::<Widget>().get("a").await.unwrap().status.unwrap().conditions),
        json!([expected])
    );
}

#[tokio::test]
async fn a_write_on_a_stale_read_conflicts_and_is_no_error() {
    let world = World::new("stale").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(widget.spec.size);
        probe.wait().await;
        let operations = json!([{"op": "add", "path": "/spec/wants", "value": widget.spec.size.to_string()}]);
        cx.json_patch(widget, &operations).await?;
        cx.set_status(&json!({"size": widget.spec.size})).await?;
    }));
    let running = world.start(controller).await;
    world.widget("a", 1).await;
    world.probe.saw("1", 1).await;
    world.widget("a", 2).await;
    world.probe.release(100);
    until("the second version is done", async || {
        world.api::<Widget>().get("a").await.unwrap().status.is_some()
    })
    .await;
    let widget = world.api::<Widget>().get("a").await.unwrap();
    assert_eq!((widget.spec.wants.as_str(), widget.status.unwrap().size), ("2", Some(2)));
    assert_eq!(
        world.proxy.take_requests().iter().find(|request| request.is_write()).unwrap().code,
        Some(409)
    );
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_errors_total", "").await, 0.0);
}

/// The Events that are stored after one run of `body`.
async fn events_of(name: &'static str, body: Body) -> Vec<Event> {
    let world = World::new(name).await;
    world.widget("a", 1).await;
    world.start(world.controller(body)).await.idle().await;
    world.events().await
}

#[tokio::test]
async fn repeated_events_become_one_series() {
    let repeats: Body = body!(|_, cx, _| { (0..3).for_each(|_| cx.warn("Trouble", "é".repeat(2000))) });
    let events = events_of("series", repeats).await;
    assert_eq!(events.iter().map(|event| event.series.as_ref().unwrap().count).collect::<Vec<_>>(), [3]);
}

#[tokio::test]
async fn a_flood_of_events_is_cut_off() {
    let floods: Body = body!(|_, cx, _| { (0..200).for_each(|index| cx.warn("Trouble", index)) });
    assert_eq!(events_of("flood", floods).await.len(), 25);
}

#[tokio::test]
async fn a_field_applied_by_a_run_that_then_panicked_is_removed_again() {
    let world = World::new("reverted").await;
    let controller = world.controller(|widget, cx, probe| {
        Box::pin(async move {
            let next = CHILD_AND_STATUS(widget, cx, probe).await;
            assert_ne!(widget.spec.size, 2, "after the apply");
            next
        })
    });
    let controller = controller.backoff(HOUR, HOUR);
    let running = world.start(controller.owns::<ConfigMap>().cache(world.here::<ConfigMap>())).await;
    for size in [1, 2, 1] {
        world.widget("a", size).await;
        running.idle().await;
        assert_eq!(world.data("a").await.as_object().unwrap().len(), size as usize);
    }
}

#[tokio::test]
async fn an_addition_to_an_atomic_map_is_undone() {
    let world = World::new("atomic").await;
    let controller = world.controller(body!(|_, cx, _| {
        let service =
            json!({"metadata": {"name": "a"}, "spec": {"clusterIP": "None", "selector": {"app": "a"}}});
        cx.apply_owned(&serde_json::from_value::<Service>(service)?).await?;
    }));
    let running = world.start(controller.owns::<Service>().cache(world.here::<Service>())).await;
    world.widget("a", 1).await;
    running.idle().await;
    world.put::<Service>("a", json!({"spec": {"selector": {"app": "a", "added": "b"}}})).await;
    running.idle().await;
    assert_eq!(
        json!(world.api::<Service>().get("a").await.unwrap().spec.unwrap().selector),
        json!({"app": "a"})
    );
}

#[tokio::test]
async fn a_refused_patch_does_not_quote_the_secret() {
    let world = World::new("refused").await;
    let controller = world.controller(body!(|_, cx, _| {
        cx.merge_patch(&*cx.get::<Secret>("s")?.unwrap(), &json!({"metadata": {"labels": {"a": 1}}})).await?;
    }));
    world.put::<Secret>("s", json!({"data": {"password": "aHVudGVyMg=="}})).await;
    world.widget("a", 1).await;
    let controller = controller.backoff(HOUR, HOUR);
    let running = world.start(controller.cache(world.here::<Secret>())).await;
    running.idle().await;
    let error = why(&running, "a").await["lastError"].to_string();
    assert!(error.contains("metadata.labels") && !error.contains("aHVudGVyMg"), "{error}");
}

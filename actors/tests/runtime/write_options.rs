//! What writes return, their options, and pruning.

use k8s_openapi::api::{authorization::v1::SubjectAccessReview, core::v1::ConfigMap};
use kube::{ResourceExt, core::PartialObjectMeta};
use kubecast_actors::{
    WriteOptions,
    testing::{Fault, Running},
};
use serde_json::json;

use crate::fixture::*;

/// Runs `body` for the widget `a`, with ConfigMaps as its children.
async fn run(world: &World, body: Body) -> Running {
    let controller = world.controller(body).owns::<ConfigMap>().cache(world.here::<ConfigMap>());
    let running = world.start(controller.backoff(HOUR, HOUR)).await;
    world.widget("a", 1).await;
    running.idle().await;
    running
}

async fn names(world: &World) -> Vec<String> {
    world
        .api::<ConfigMap>()
        .list(&Default::default())
        .await
        .unwrap()
        .iter()
        .map(ResourceExt::name_any)
        .collect()
}

#[tokio::test]
async fn a_create_returns_the_generated_name_and_the_owner() {
    let body: Body = body!(|widget, cx, probe| {
        let mut child = ConfigMap::default();
        child.metadata.generate_name = Some("child-".into());
        let written = cx.create_owned(&child).await?;
        let stored: ConfigMap = written.object()?;
        assert_eq!(Some(&stored.owner_references()[0].uid), widget.metadata.uid.as_ref());
        assert_eq!(cx.prune::<ConfigMap>().await?, []);
        probe.note(stored.name_any());
        probe.note(written.key().name());
    });
    let world = World::new("generated").await;
    run(&world, body).await;
    assert_eq!(world.probe.take(), [names(&world).await, names(&world).await].concat());
    assert_eq!(names(&world).await.len(), 1);
}

#[tokio::test]
async fn a_skipped_write_returns_the_object_too() {
    let body: Body = body!(|_, cx, probe| {
        for _ in 0..2 {
            let written = cx.apply_owned(&config_map("child", json!({"secret": "hunter2"}))).await?;
            let child: ConfigMap = written.object()?;
            assert!(child.uid().is_some() && !format!("{written:?}").contains("hunter2"));
            let patched = cx.merge_patch(&child, &json!({"data": {"more": "yes"}})).await?;
            let widget: Widget = cx.set_status(&json!({"size": 3})).await?.object()?;
            let keys = patched.object::<ConfigMap>()?.data.unwrap().len();
            probe.note(format!("{} {keys} {:?}", written.changed(), widget.status.unwrap().size));
        }
    });
    let world = World::new("returned").await;
    run(&world, body).await;
    assert_eq!(world.probe.notes(), ["true 2 Some(3)", "false 2 Some(3)"]);
    assert_eq!(world.writes().len(), 3);
}

#[tokio::test]
async fn a_skipped_write_does_not_pass_a_partial_view_off_as_the_object() {
    let body: Body = body!(|_, cx, probe| {
        let map = config_map("child", json!({"k": "v"}));
        cx.apply(&map).await?;
        let skipped = cx.apply(&map).await?;
        probe.note(skipped.object::<ConfigMap>().unwrap_err());
        probe.note(skipped.object::<PartialObjectMeta<ConfigMap>>()?.name_any());
    });
    let world = World::new("partial").await;
    let _running =
        world.start(world.controller(body).cache(world.here::<PartialObjectMeta<ConfigMap>>())).await;
    world.widget("a", 1).await;
    world.probe.saw("child", 1).await;
    assert_eq!(world.probe.notes()[0], "partial/child was not written, and is known only as another type");
}

#[tokio::test]
async fn an_access_review_is_answered() {
    let body: Body = body!(|_, cx, probe| {
        for group in ["system:masters", "strangers"] {
            let question = json!({"spec": {"groups": [group], "resourceAttributes": {"verb": "get", "resource": "pods"}}});
            let written = cx.create(&serde_json::from_value::<SubjectAccessReview>(question)?).await?;
            probe.note(written.object::<SubjectAccessReview>()?.status.unwrap().allowed);
        }
    });
    let world = World::new("access-review").await;
    run(&world, body).await;
    assert_eq!(world.probe.notes(), ["true", "false"]);
}

#[tokio::test]
async fn a_dry_run_shows_the_result_and_changes_nothing() {
    let body: Body = body!(|widget, cx, probe| {
        let (dry, old) = (cx.with(WriteOptions::new().dry_run()), cx.get::<ConfigMap>("old")?.unwrap());
        let edit = json!({"data": {"k": "new"}});
        for written in [
            dry.create(&config_map("created", edit["data"].clone())).await?,
            dry.apply_owned(&config_map("applied", edit["data"].clone())).await?,
            dry.apply(&config_map("old", edit["data"].clone())).await?,
            dry.merge_patch(&*old, &edit).await?,
        ] {
            probe.note(format!(
                "{} {}",
                written.changed(),
                written.object::<ConfigMap>()?.data.unwrap()["k"]
            ));
        }
        let checked: Widget = dry.set_status_of(widget, &json!({"size": 5})).await?.object()?;
        assert_eq!(checked.status.unwrap().size, Some(5));
        dry.delete(&*old).await?;
        assert_eq!(cx.list::<ConfigMap>().complete()?, [old]);
    });
    let world = World::new("dry-run").await;
    world.put::<ConfigMap>("old", json!({"data": {"k": "old"}})).await;
    let running = run(&world, body).await;
    assert_eq!(
        (world.probe.take(), &why(&running, "a").await["failures"]),
        (vec!["false new".into(); 4], &json!(0))
    );
    assert_eq!(world.status("a").await, json!(null));
    assert_eq!((names(&world).await, world.data("old").await), (vec!["old".into()], json!({"k": "old"})));
}

#[tokio::test]
async fn an_unforced_apply_leaves_another_managers_field_and_fails_aloud() {
    let body: Body = body!(|_, cx, _| {
        cx.with(WriteOptions::new().force(false)).apply(&config_map("theirs", json!({"k": "ours"}))).await?
    });
    let world = World::new("unforced").await;
    world.put::<ConfigMap>("theirs", json!({"data": {"k": "theirs"}})).await;
    let running = run(&world, body).await;
    assert!(why(&running, "a").await["lastError"].as_str().unwrap().contains(r#"conflict with "test""#));
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_errors_total", "").await, 1.0);
    assert_eq!(world.data("theirs").await, json!({"k": "theirs"}));
}

#[tokio::test]
async fn a_field_manager_keeps_its_fields_apart_and_its_repeats_are_skipped() {
    let body: Body = body!(|widget, cx, _| {
        let manager = &format!("team &{}", widget.name_any());
        let map = config_map("shared", json!({widget.name_any(): "yes"}));
        cx.with(WriteOptions::new().field_manager(manager)).apply(&map).await?
    });
    let world = World::new("field-manager").await;
    let running = run(&world, body).await;
    world.widget("b", 1).await;
    running.idle().await;
    let stored = world.api::<ConfigMap>().get("shared").await.unwrap();
    let managers: Vec<_> = stored.managed_fields().iter().filter_map(|it| it.manager.as_deref()).collect();
    assert_eq!((managers, json!(stored.data)), (vec!["team &a", "team &b"], json!({"a": "yes", "b": "yes"})));

    world.writes();
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.writes(), [""; 0]);
}

/// Wants as many children as the widget's size, goes on if one fails, and keeps the one that it `wants`.
const PRUNES: Body = body!(|widget, cx, probe| {
    for index in 0..widget.spec.size {
        let name = format!("{}{index}", widget.name_any());
        let _ = cx.apply_owned(&config_map(&name, json!({"of": widget.spec.size.to_string()}))).await;
    }
    cx.get::<ConfigMap>(&widget.spec.wants)?.inspect(|kept| cx.keep(&**kept));
    cx.prune::<ConfigMap>().await?.iter().for_each(|key| probe.note(key.name()));
});

#[tokio::test]
async fn only_the_unwanted_children_of_this_object_are_pruned() {
    let world = World::new("prune").await;
    world.put::<ConfigMap>("foreign", json!({})).await;
    let running = run(&world, PRUNES).await;
    world.widget("b", 4).await;
    running.idle().await;
    world.put::<Widget>("b", json!({"spec": {"size": 1, "wants": "b2"}})).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["b1", "b3"]);
    assert_eq!(names(&world).await, ["a0", "b0", "b2", "foreign"]);
}

#[tokio::test]
async fn a_child_whose_write_failed_stays_and_one_failed_deletion_stops_no_other() {
    let world = World::new("prune-failing").await;
    let running = run(&world, PRUNES).await;
    world.widget("a", 3).await;
    running.idle().await;
    let _apply = world.proxy.inject(Fault::Status(500), |it| it.method == "PATCH");
    let _delete =
        world.proxy.inject(Fault::Status(500), |it| it.method == "DELETE" && it.path.ends_with("a1"));
    world.widget("a", 1).await;
    running.idle().await;
    assert_eq!(names(&world).await, ["a0", "a1"]);
    assert!(
        why(&running, "a").await["lastError"]
            .as_str()
            .unwrap()
            .starts_with("deleting ConfigMap prune-failing/a1")
    );
}

#[tokio::test]
async fn a_kept_child_that_names_no_namespace_is_not_pruned() {
    let body: Body = body!(|widget, cx, _| {
        let [declared, on_demand, unwanted] =
            ["declared", "on-demand", "unwanted"].map(|name| config_map(name, json!({})));
        if widget.spec.size == 1 {
            for child in [&declared, &on_demand, &unwanted] {
                cx.apply_owned(child).await?;
            }
        } else {
            cx.keep(&declared);
            cx.objects().keep(&on_demand);
        }
        cx.prune::<ConfigMap>().await?;
    });
    let world = World::new("keep").await;
    let running = run(&world, body).await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(names(&world).await, ["declared", "on-demand"]);
}

//! Scheduling, finalizers, absence and shutdown.

use std::{sync::Arc, time::Duration};

use futures::future::join_all;
use k8s_openapi::api::core::v1::ConfigMap;
use kube::ResourceExt;
use kubecast_actors::{
    Cleanup, Context, Controller, Error, Key, Next, Reconciler, Result,
    testing::{Running, until},
};
use serde_json::json;

use crate::fixture::*;

const GATED: Body = body!(|widget, _, probe| {
    probe.note(format!("{}={}", widget.name_any(), widget.spec.size));
    probe.wait().await;
});

#[tokio::test]
async fn changes_during_a_run_collapse_into_one_more() {
    let world = World::new("coalesce").await;
    let running = world.start(world.controller(GATED)).await;
    world.widget("a", 0).await;
    world.probe.saw("a=0", 1).await;
    for size in 1..=20 {
        world.widget("a", size).await;
    }
    // Events arrive in order, so this one's run means that the cache has all the others.
    world.widget("b", 0).await;
    world.probe.saw("b=0", 1).await;
    world.probe.release(100);
    running.idle().await;
    assert_eq!(world.probe.notes(), ["a=0", "b=0", "a=20"]);
}

#[tokio::test]
async fn a_live_change_overtakes_the_start_up_backlog_and_actors_stay_bounded() {
    let world = World::new("herd").await;
    let names: Vec<_> = (0..60).map(|index| format!("old{index}")).collect();
    join_all(names.iter().map(|name| world.widget(name, 0))).await;
    let running = world.start(world.controller(GATED).concurrency(2).residents(8)).await;
    until("both slots are taken", async || world.probe.notes().len() == 2).await;
    world.widget("urgent", 1).await;
    until("it is queued", async || why(&running, "urgent").await["state"] == "queued").await;
    assert_eq!(world.metric(&running, "workqueue_depth", r#"priority="-100""#).await, 58.0);
    world.probe.release(1);
    until("a third run starts", async || world.probe.notes().len() == 3).await;
    assert_eq!(world.probe.notes()[2], "urgent=1");
    world.probe.release(100);
    running.idle().await;
    assert_eq!(
        (world.probe.notes().len(), world.metric(&running, "kubecast_object_actors", "").await),
        (61, 8.0)
    );
}

#[tokio::test]
async fn private_state_never_passes_to_another_object_or_a_new_uid() {
    let world = World::new("state").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        cx.state::<String>().push_str(&widget.name_any());
        probe.note(cx.state::<String>());
    }));
    let running = world.start(controller.residents(1).concurrency(1)).await;
    for (name, size) in [("a", 1), ("a", 2), ("b", 1), ("b", 2)] {
        world.widget(name, size).await;
        running.idle().await;
    }
    world.delete::<Widget>("b").await;
    world.widget("b", 3).await;
    running.idle().await;
    assert_eq!(world.probe.notes(), ["a", "aa", "b", "bb", "gone b Some(2)", "b"]);
}

#[tokio::test]
async fn objects_without_private_state_evict_nobodys() {
    let world = World::new("stateless").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        if widget.name_any() == "a" {
            cx.state::<String>().push('a');
            probe.note(cx.state::<String>());
        }
    }));
    let running = world.start(controller.residents(2).concurrency(1)).await;
    for (name, size) in [("a", 1), ("b", 1), ("c", 1), ("d", 1), ("a", 2)] {
        world.widget(name, size).await;
        running.idle().await;
    }
    assert_eq!(world.probe.notes(), ["a", "aa"]);
}

#[tokio::test]
async fn only_private_state_keeps_more_than_a_few_hundred_actors() {
    let world = World::new("plenty").await;
    let names: Vec<_> = (0..300).map(|index| format!("w{index}")).collect();
    let controller = world.controller(body!(|widget, cx, _| {
        if widget.spec.size > 0 {
            *cx.state::<bool>() = true;
        }
    }));
    let running = world.start(controller).await;
    for (size, actors) in [(0, 256.0), (1, 300.0)] {
        for some in names.chunks(20) {
            join_all(some.iter().map(|name| world.widget(name, size))).await;
        }
        running.idle().await;
        assert_eq!(world.metric(&running, "kubecast_object_actors", "").await, actors);
    }
}

/// Will not let a widget go while the ConfigMap `in-use` exists, and fails its first attempt after that.
struct Careful(Arc<Probe>);

impl Reconciler for Careful {
    type Resource = Widget;
    const FINALIZER: Option<&str> = Some("example.com/careful");

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        self.0.note(format!("{:?}", widget.finalizers()));
        cx.set_status(&json!({"size": 1})).await?;
        Ok(Next::Idle)
    }

    async fn finalize(&self, _: &Widget, cx: &mut Context) -> Result<Cleanup> {
        if cx.get::<ConfigMap>("in-use")?.is_some() {
            return Ok(Cleanup::Pending(Next::Idle));
        }
        self.0.note("cleaning");
        cx.set_status(&json!({"size": 0})).await?;
        if self.0.count("cleaning") == 1 { Err(Error::msg("not this time")) } else { Ok(Cleanup::Done) }
    }
}

#[tokio::test]
async fn a_finalizer_costs_no_extra_run_and_stays_until_the_clean_up_is_done() {
    let world = World::new("finalizer").await;
    let controller = Controller::new(world.name, Careful(Arc::clone(&world.probe)));
    let running =
        world.start(controller.cache(world.here::<Widget>()).cache(world.here::<ConfigMap>())).await;
    let finalizers = async || world.api::<Widget>().get("a").await.unwrap().finalizers().join(" ");
    world.put::<ConfigMap>("in-use", json!({})).await;
    world.put::<Widget>("a", json!({"metadata": {"finalizers": ["example.com/theirs"]}, "spec": {}})).await;
    running.idle().await;
    assert_eq!(world.probe.take(), [r#"["example.com/theirs", "example.com/careful"]"#]);

    world.delete::<Widget>("a").await;
    running.idle().await;
    assert_eq!(finalizers().await, "example.com/theirs example.com/careful");
    world.delete::<ConfigMap>("in-use").await;
    until("ours is removed", async || finalizers().await == "example.com/theirs").await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["cleaning", "cleaning"]);
}

/// Creates its one object if that is missing.
struct Singleton(Arc<Probe>);

impl Reconciler for Singleton {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, _: &mut Context) -> Result<Next> {
        self.0.note(widget.name_any());
        Ok(Next::Idle)
    }

    async fn gone(&self, key: &Key, _: Option<&Widget>, cx: &mut Context) -> Result<Next> {
        self.0.note(format!("gone {}", key.name()));
        if key.name() == "one" {
            cx.create(&Widget::new("one", WidgetSpec::default())).await?;
        }
        Ok(Next::Idle)
    }
}

#[tokio::test]
async fn expected_keys_and_the_owners_of_orphans_are_gone_at_start_up() {
    let world = World::new("absent").await;
    let owner = json!({"apiVersion": "test.example.com/v2", "kind": "Widget", "name": "parent", "uid": "1", "controller": true});
    world.put::<ConfigMap>("orphan", json!({"metadata": {"ownerReferences": [owner]}})).await;
    let controller =
        Controller::new(world.name, Singleton(Arc::clone(&world.probe))).expects([world.key("one")]);
    let running = world
        .start(controller.cache(world.here::<Widget>()).owns::<ConfigMap>().cache(world.here::<ConfigMap>()))
        .await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["gone one", "gone parent", "one"]);
    assert_eq!(
        get(&running, "debug", "/debug/why?kind=widgets&name=parent").await.0,
        404,
        "nothing is kept for it"
    );
}

const WRITES_LATE: Body = body!(|_, cx, probe| {
    probe.note("started");
    probe.wait().await;
    cx.set_status(&json!({"size": 1})).await?;
});

#[tokio::test]
async fn shutdown_lets_runs_finish_and_starts_no_more() {
    let world = World::new("shutdown").await;
    world.widget("a", 1).await;
    world.widget("b", 1).await;
    let running = world.start(world.controller(WRITES_LATE).concurrency(1)).await;
    world.probe.saw("started", 1).await;
    tokio::join!(running.stop(), async { world.probe.release(1) });
    assert_eq!((world.probe.take().len(), world.writes().len()), (1, 1));
}

#[tokio::test]
async fn shutdown_drops_runs_after_its_grace_and_frees_its_ports() {
    let world = World::new("grace").await;
    world.widget("a", 1).await;
    let manager = world.manager().shutdown_grace(Duration::from_millis(50));
    let running = Running::start(manager.controller(world.controller(WRITES_LATE))).await;
    world.probe.saw("started", 1).await;
    let health = running.address("health");
    running.stop().await;
    assert!(world.writes().is_empty() && tokio::net::TcpStream::connect(health).await.is_err());
}

#[tokio::test]
async fn the_debug_endpoint_is_on_loopback_and_shows_no_contents() {
    let world = World::new("debug").await;
    world.put::<Widget>("a", json!({"spec": {"wants": "hunter2"}})).await;
    let running = world.start(world.controller(NOTE_RUNS)).await;
    running.idle().await;
    assert!(running.address("debug").ip().is_loopback());
    let (_, tree) = get(&running, "debug", "/debug/tree").await;
    assert!(
        tree.contains("├── controller debug: running (Widget: 1 known, 1 with an actor, 0 queued)\n"),
        "{tree}"
    );
    let (_, why) = get(&running, "debug", "/debug/why?kind=Widget&name=a&namespace=debug").await;
    assert!(why.contains("ago, cause: startup\n") && why.contains("next timer:  resync in "), "{why}");
    assert!(!(tree + &why + &get(&running, "debug", "/debug/tree?output=json").await.1).contains("hunter2"));
}

#[tokio::test]
async fn the_debug_endpoint_names_the_kinds_that_it_knows() {
    let world = World::new("debug-kinds").await;
    let running = world.start(world.controller(NOTE_RUNS)).await;
    let unknown = (404, "no controller here serves \"pod\"; the kinds are Widget\n".to_owned());
    assert_eq!(get(&running, "debug", "/debug/why?kind=pod&name=a").await, unknown);
}

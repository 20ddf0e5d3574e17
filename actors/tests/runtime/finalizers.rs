//! Finalizers on objects that are busy, or that leave their controller.

use std::sync::Arc;

use kube::ResourceExt;
use kubecast_actors::{
    Cleanup, Context, Controller, Key, Manager, Next, Reconciler, Result,
    testing::{Fault, Proxy, Request, Running, until},
};
use serde_json::json;

use crate::fixture::*;

const OURS: &str = "example.com/cleaner";

/// Its clean-up waits for the test if the widget wants that.
struct Cleaner(Arc<Probe>);

impl Reconciler for Cleaner {
    type Resource = Widget;
    const FINALIZER: Option<&str> = Some(OURS);

    async fn reconcile(&self, widget: &Widget, _: &mut Context) -> Result<Next> {
        self.0.note(format!("reconcile {}", widget.name_any()));
        Ok(Next::Idle)
    }

    async fn finalize(&self, widget: &Widget, _: &mut Context) -> Result<Cleanup> {
        self.0.note(format!("finalize {}", widget.name_any()));
        if widget.spec.wants == "to wait" {
            self.0.wait().await;
        }
        Ok(Cleanup::Done)
    }

    async fn gone(&self, key: &Key, _: Option<&Widget>, _: &mut Context) -> Result<Next> {
        self.0.note(format!("gone {}", key.name()));
        Ok(Next::Idle)
    }
}

fn cleaner(world: &World) -> Controller<Cleaner> {
    Controller::new(world.name, Cleaner(world.probe.clone()))
        .cache(world.here::<Widget>())
        .backoff(HOUR, HOUR)
}

async fn finalizers(world: &World, name: &str) -> Vec<String> {
    world.api::<Widget>().get(name).await.unwrap().finalizers().to_vec()
}

#[tokio::test]
async fn a_finalizer_goes_on_although_the_object_has_changed() {
    let world = World::new("busy-add").await;
    world.widget("a", 1).await;
    let _behind = world.proxy.inject(Fault::Stall, Request::is_watch);
    let listed = world.proxy.inject(Fault::Stall, |request| !request.is_write());
    let _running = world.start(cleaner(&world)).await;
    let has_answer = |request: &Request| request.code == Some(200);
    until("the list has been read", async || world.proxy.requests().iter().any(has_answer)).await;
    world.patch("a", json!({"metadata": {"annotations": {"touched": "yes"}}})).await;
    drop(listed);
    world.probe.saw("reconcile a", 1).await;
    assert_eq!(finalizers(&world, "a").await, [OURS]);
    assert!(world.proxy.take_requests().iter().any(|request| request.code == Some(409)));
}

#[tokio::test]
async fn a_finalizer_comes_off_although_the_object_changed_during_the_clean_up() {
    let world = World::new("busy-remove").await;
    let theirs = json!({"finalizers": ["example.com/theirs"]});
    world.put::<Widget>("a", json!({"metadata": theirs, "spec": {"wants": "to wait"}})).await;
    let _running = world.start(cleaner(&world)).await;
    world.probe.saw("reconcile a", 1).await;
    world.delete::<Widget>("a").await;
    world.probe.saw("finalize a", 1).await;
    world.patch("a", json!({"metadata": {"annotations": {"touched": "yes"}}})).await;
    world.probe.release(1);
    until("ours is removed", async || finalizers(&world, "a").await == ["example.com/theirs"]).await;
}

#[tokio::test]
async fn an_object_that_leaves_only_is_cleaned_up_when_it_is_deleted() {
    let world = World::new("leaves-only").await;
    world.widget("a", 1).await;
    let running = world.start(cleaner(&world).only(|widget| widget.spec.size == 1)).await;
    running.idle().await;
    world.widget("a", 2).await;
    running.idle().await;
    assert_eq!(world.probe.count("finalize a"), 0);
    world.delete::<Widget>("a").await;
    until("it is gone", async || world.api::<Widget>().get_opt("a").await.unwrap().is_none()).await;
    assert_eq!(world.probe.count("finalize a"), 1);
}

/// Runs the widgets of `team`, with exactly the permissions that it declares.
async fn start_team(world: &World, team: &'static str) -> (Running, Proxy) {
    let widgets = world.here::<Widget>().labels([("team", team)].into_iter().collect());
    let manager = Manager::new().controller(cleaner(world).cache(widgets));
    let proxy = Proxy::for_kubeconfig(&server().await.account(world.name, &manager.rbac()).await).await;
    let running = Running::start(manager.config(proxy.config())).await;
    (running, proxy)
}

async fn join_team(world: &World, name: &str, team: &str) {
    world.put::<Widget>(name, json!({"metadata": {"labels": {"team": team}}, "spec": {}})).await;
}

#[tokio::test]
async fn an_object_that_leaves_the_selector_is_cleaned_up_when_it_is_deleted() {
    let world = World::new("leaves-selector").await;
    join_team(&world, "a", "red").await;
    let _red = start_team(&world, "red").await;
    world.probe.saw("reconcile a", 1).await;
    world.patch("a", json!({"metadata": {"labels": null}})).await;
    world.probe.saw("gone a", 1).await;
    assert_eq!((world.probe.count("finalize a"), finalizers(&world, "a").await), (0, vec![OURS.into()]));
    world.delete::<Widget>("a").await;
    until("it is gone", async || world.api::<Widget>().get_opt("a").await.unwrap().is_none()).await;
    assert_eq!(world.probe.count("finalize a"), 1);
}

#[tokio::test]
async fn an_object_that_left_while_nothing_ran_is_released_and_another_copys_is_not() {
    let world = World::new("left-unseen").await;
    for (name, team) in [("ours", "red"), ("theirs", "blue")] {
        join_team(&world, name, team).await;
        let _team = start_team(&world, team).await;
        world.probe.saw(&format!("reconcile {name}"), 1).await;
    }
    join_team(&world, "ours", "none").await;
    world.delete::<Widget>("ours").await;
    world.probe.take();

    let (red, _proxy) = start_team(&world, "red").await;
    until("it is gone", async || world.api::<Widget>().get_opt("ours").await.unwrap().is_none()).await;
    red.idle().await;
    assert_eq!((world.probe.count("finalize ours"), world.probe.count("finalize theirs")), (1, 0));
    assert_eq!(finalizers(&world, "theirs").await, [OURS]);
}

//! Controllers with no kind of their own.

use std::{sync::Arc, time::Duration};

use k8s_openapi::api::core::v1::ConfigMap;
use kubecast_actors::{
    Context, Controller, Key, Manager, Next, Result, Singleton, Trigger,
    testing::{Fault, Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Notes how many widgets there are, and how often it has run.
struct Census(Arc<Probe>);

impl Singleton for Census {
    async fn reconcile(&self, cx: &mut Context) -> Result<Next> {
        *cx.state::<u32>() += 1;
        let widgets = cx.list::<Widget>().complete()?.len();
        self.0.note(format!("run {} found {widgets}", cx.state::<u32>()));
        Ok(Next::Idle)
    }
}

#[tokio::test]
async fn a_singleton_runs_at_start_up_on_what_it_read_and_on_any_trigger() {
    let (world, trigger) = (World::new("singleton").await, Trigger::new());
    let census = Controller::singleton(world.name, Census(world.probe.clone()));
    let running = world.start(census.cache(world.here::<Widget>()).triggered_by(&trigger)).await;
    running.idle().await;
    world.widget("a", 1).await;
    running.idle().await;
    trigger.wake(&Key::new("anything"));
    running.idle().await;
    assert_eq!(world.probe.notes(), ["run 1 found 0", "run 2 found 1", "run 3 found 1"]);
}

#[test]
fn a_singleton_needs_no_permission_of_its_own() {
    let manager = Manager::new().controller(Controller::singleton("census", Census(Probe::new())));
    assert!(manager.rbac().rules().is_empty());
}

struct Sweeper(Trigger, Key);

impl Singleton for Sweeper {
    async fn reconcile(&self, _: &mut Context) -> Result<Next> {
        self.0.wake(&self.1);
        Ok(Next::After(Duration::from_hours(1)))
    }
}

#[tokio::test]
async fn a_trigger_waits_for_a_controller_that_is_still_loading() {
    let (world, trigger) = (World::new("early-trigger").await, Trigger::new());
    world.put::<ConfigMap>("x", json!({})).await;
    let loading = world.proxy.inject(Fault::Stall, |request| request.path.ends_with("configmaps"));
    let swept = world.controller(NOTE_RUNS).cache(world.here::<ConfigMap>()).triggered_by(&trigger);
    let sweeper = Controller::singleton("sweeper", Sweeper(trigger, world.key("orphan")));
    let running = Running::start(world.manager().controller(swept).controller(sweeper)).await;
    let sweeper = async || get(&running, "debug", "/debug/why?kind=singleton&name=sweeper").await.1;
    until("the sweep is over", async || sweeper().await.contains("next timer:  requeue")).await;
    drop(loading);
    running.idle().await;
    assert_eq!(world.probe.notes(), ["gone orphan None"]);
}

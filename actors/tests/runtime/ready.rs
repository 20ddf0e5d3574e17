//! The `Ready` condition and its Events.

use std::time::Duration;

use k8s_openapi::api::core::v1::Secret;
use kubecast_actors::{
    Cleanup, Context, Controller, Error, Manager, Next, Reconciler, Result,
    testing::{Fault, Request, Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Ends as the widget wants.
const OBEYS: Body = body!(|widget, cx, probe| {
    probe.note("run");
    match &*widget.spec.wants {
        "terminal" => return Err(Error::terminal("no such colour")),
        "retry" => return Err(Error::msg("out of paint").reason("NoPaint")),
        "unknown" => drop(cx.get::<Secret>("undeclared")?),
        "panic" => panic!("spilt it"),
        "hang" => std::future::pending().await,
        "own" => drop(cx.set_condition(cx.condition("Ready", false, "Drying", "")).await?),
        "own-failing" => {
            cx.set_condition(cx.condition("Ready", false, "Drying", "")).await?;
            return Err(Error::terminal("it rains").reason("Rain"));
        }
        "edit" => drop(cx.merge_patch(widget, &json!({"spec": {"size": 9}})).await?),
        "status" => {
            let status =
                WidgetStatus { size: Some(widget.spec.size), ..widget.status.clone().unwrap_or_default() };
            cx.set_status(&status).await?;
        }
        _ => {}
    }
});

async fn start(name: &'static str) -> (World, Running) {
    let world = World::new(name).await;
    let running = world.start(world.controller(OBEYS).reports_ready().backoff(HOUR, HOUR)).await;
    want(&world, "").await;
    world.ready::<Widget>("a", "True", "Reconciled").await;
    running.idle().await;
    (world, running)
}

async fn want(world: &World, ending: &str) {
    world.put::<Widget>("a", json!({"spec": {"wants": ending}})).await;
}

#[tokio::test]
async fn a_terminal_error_and_its_cure_reach_the_object() {
    let (world, running) = start("ready-terminal").await;
    want(&world, "terminal").await;
    let ready = world.ready::<Widget>("a", "False", "TerminalError").await;
    assert_eq!((&ready["message"], &ready["observedGeneration"]), (&json!("no such colour"), &json!(2)));
    want(&world, "").await;
    world.ready::<Widget>("a", "True", "Reconciled").await;
    running.idle().await;
    assert_eq!(world.event_reasons().await, ["Normal Reconciled", "Warning TerminalError"]);
    assert_eq!(world.probe.count("run"), 3);
}

#[tokio::test]
async fn the_same_result_again_writes_nothing() {
    let (world, running) = start("ready-same").await;
    for (ending, status, reason) in
        [("retry", "False", "NoPaint"), ("status", "True", "Reconciled"), ("own", "False", "Drying")]
    {
        want(&world, ending).await;
        world.ready::<Widget>("a", status, reason).await;
        running.idle().await;
        let (_, runs) = (world.writes(), world.probe.count("run"));
        world.patch("a", json!({"metadata": {"labels": {"again": ending}}})).await;
        running.idle().await;
        assert_eq!((world.writes(), world.probe.count("run")), (vec![], runs + 1), "{ending}");
    }
}

#[tokio::test]
async fn ready_has_observed_a_generation_that_the_run_made_itself() {
    let (world, running) = start("ready-edit").await;
    want(&world, "edit").await;
    running.idle().await;
    assert_eq!(world.status("a").await["conditions"][0]["observedGeneration"], 3);
}

#[tokio::test]
async fn a_failure_behind_the_runs_own_condition_gets_an_event() {
    let (world, running) = start("ready-own").await;
    want(&world, "own-failing").await;
    running.idle().await;
    assert_eq!(world.status("a").await["conditions"][0]["reason"], "Drying");
    assert_eq!(world.event_reasons().await, ["Warning Rain"]);
}

struct Lingers;

impl Reconciler for Lingers {
    type Resource = Widget;
    const FINALIZER: Option<&str> = Some("example.com/lingers");

    async fn reconcile(&self, _: &Widget, _: &mut Context) -> Result<Next> {
        Ok(Next::Idle)
    }

    async fn finalize(&self, _: &Widget, _: &mut Context) -> Result<Cleanup> {
        Ok(Cleanup::Pending(Next::Idle))
    }
}

#[tokio::test]
async fn an_object_whose_clean_up_is_pending_is_not_ready() {
    let world = World::new("ready-finalizing").await;
    let _running =
        world.start(Controller::new(world.name, Lingers).cache(world.here::<Widget>()).reports_ready()).await;
    world.widget("a", 1).await;
    world.ready::<Widget>("a", "True", "Reconciled").await;
    world.delete::<Widget>("a").await;
    world.ready::<Widget>("a", "False", "Finalizing").await;
}

#[tokio::test]
async fn a_panic_reaches_the_object_and_still_counts_as_one() {
    let (world, running) = start("ready-panic").await;
    want(&world, "panic").await;
    assert_eq!(world.ready::<Widget>("a", "False", "ReconcileFailed").await["message"], "panicked: spilt it");
    running.idle().await;
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_panics_total", "").await, 1.0);
}

#[tokio::test]
async fn a_timeout_reaches_the_object() {
    let world = World::new("ready-timeout").await;
    let _running =
        world.start(world.controller(OBEYS).reports_ready().timeout(Duration::from_millis(50))).await;
    want(&world, "hang").await;
    assert_eq!(
        world.ready::<Widget>("a", "False", "ReconcileFailed").await["message"],
        "timed out after 50ms"
    );
}

#[tokio::test]
async fn a_quiet_error_shows_only_from_the_fifth_in_a_row() {
    let (world, running) = start("ready-quiet").await;
    for size in 1..=5 {
        assert_eq!(world.status("a").await["conditions"][0]["status"], "True");
        world.put::<Widget>("a", json!({"spec": {"wants": "unknown", "size": size}})).await;
        running.idle().await;
    }
    assert_eq!(world.status("a").await["conditions"][0]["status"], "False");
}

#[tokio::test]
async fn a_terminal_error_is_retried_until_it_has_been_reported() {
    let world = World::new("ready-refused").await;
    let _running = world.start(world.controller(OBEYS).reports_ready()).await;
    let outage = world.proxy.inject(Fault::Status(500), Request::is_write);
    want(&world, "terminal").await;
    until("it has run twice", async || world.probe.count("run") > 1).await;
    drop(outage);
    world.ready::<Widget>("a", "False", "TerminalError").await;
}

#[tokio::test]
async fn a_trimmed_cache_fails_the_start() {
    let world = World::new("ready-trimmed").await;
    let controller = world.controller(OBEYS).reports_ready().cache(world.here::<Widget>().trimmed());
    let run = async || -> anyhow::Result<()> {
        Ok(Manager::new().config(world.proxy.config()).controller(controller).run().await?)
    };
    let error = run().await.unwrap_err();
    assert!(
        error.downcast_ref().is_some_and(Error::is_terminal) && error.to_string().contains("neither trimmed")
    );
}

//! Runs that fail, panic or hang.

use std::time::Duration;

use kube::ResourceExt;
use kubecast_actors::{
    Error, Next,
    testing::{Fault, Request, Running, eventually, until},
};
use serde_json::json;

use crate::fixture::*;

#[tokio::test]
async fn a_panic_costs_its_own_object_its_private_state_and_nothing_else() {
    let world = World::new("panic").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        *cx.state::<u32>() += 1;
        probe.note(format!("{}{}", widget.name_any(), cx.state::<u32>()));
        assert_ne!(widget.spec.size, 13, "unlucky");
    }));
    // With one slot and an hour's backoff, anything that the panic held on to would stop the other object.
    let running = world.start(controller.concurrency(1).backoff(HOUR, HOUR)).await;
    for (name, size) in [("a", 1), ("b", 1), ("a", 13), ("b", 2), ("a", 2)] {
        world.widget(name, size).await;
        running.idle().await;
        assert_eq!(
            why(&running, name).await["lastError"].as_str().is_some_and(|it| it.contains("unlucky")),
            size == 13
        );
    }
    assert_eq!(world.probe.notes(), ["a1", "b1", "a2", "b2", "a1"]);
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_panics_total", "").await, 1.0);
}

const HANGS: Body = body!(|widget, _, probe| {
    probe.note(widget.name_any());
    if widget.spec.size == 0 {
        probe.wait().await;
    }
});

#[tokio::test]
async fn a_hanging_run_holds_one_worker_and_no_more() {
    let world = World::new("hang").await;
    let running = world.start(world.controller(HANGS).concurrency(2).timeout(HOUR)).await;
    world.widget("hangs", 0).await;
    world.probe.saw("hangs", 1).await;
    for name in ["a", "b", "c"] {
        world.widget(name, 1).await;
        world.probe.saw(name, 1).await;
    }
    until("only it runs", async || {
        world.metric(&running, "controller_runtime_active_workers", "").await == 1.0
    })
    .await;
    assert!(get(&running, "debug", "/debug/tree").await.1.contains("└── hang/hangs: running for "));
}

#[tokio::test]
async fn a_hanging_run_is_dropped_at_its_timeout() {
    let world = World::new("timeout").await;
    for (name, size) in [("hangs", 0), ("a", 1), ("b", 1), ("c", 1)] {
        world.widget(name, size).await;
    }
    let controller =
        world.controller(HANGS).concurrency(1).timeout(Duration::from_millis(300)).backoff(HOUR, HOUR);
    let running = world.start(controller).await;
    running.idle().await;
    assert_eq!(world.probe.take(), ["a", "b", "c", "hangs"]);
    assert_eq!(why(&running, "hangs").await["lastError"], "timed out after 300ms");
    assert_eq!(world.metric(&running, "controller_runtime_reconcile_timeouts_total", "").await, 1.0);
}

/// Runs a widget that fails three times, and one that fails for good.
async fn flaky_and_doomed(name: &'static str) -> (World, Running) {
    let world = World::new(name).await;
    let controller = world.controller(body!(|widget, _, probe| {
        probe.note(widget.name_any());
        match widget.spec.size {
            1 if probe.count("flaky") < 4 => return Err(Error::msg("not yet")),
            2 => return Err(Error::terminal("never").context("checking the size")),
            _ => {}
        }
    }));
    let running = world.start(controller.backoff(Duration::from_millis(5), HOUR)).await;
    world.widget("doomed", 2).await;
    world.widget("flaky", 1).await;
    world.probe.saw("flaky", 4).await;
    running.idle().await;
    (world, running)
}

#[tokio::test]
async fn an_error_is_retried_until_a_run_succeeds() {
    let (_world, running) = flaky_and_doomed("retried").await;
    let flaky = why(&running, "flaky").await;
    assert_eq!(
        json!([flaky["failures"], flaky["lastRun"]["causes"], flaky["nextTimer"]["cause"]]),
        json!([0, ["retry"], "resync"])
    );
}

#[tokio::test]
async fn a_terminal_error_waits_for_a_change() {
    let (world, running) = flaky_and_doomed("terminal").await;
    let doomed = why(&running, "doomed").await;
    assert_eq!(
        json!([doomed["runs"], doomed["lastError"], doomed["nextTimer"]]),
        json!([1, "checking the size: never", null])
    );
    world.widget("doomed", 3).await;
    world.probe.saw("doomed", 2).await;
}

#[tokio::test]
async fn errors_and_retries_are_counted() {
    let (world, running) = flaky_and_doomed("backoff").await;
    for (name, label, value) in [
        ("controller_runtime_reconcile_total", r#"result="error""#, 4.0),
        ("controller_runtime_reconcile_total", r#"result="success""#, 1.0),
        ("controller_runtime_terminal_reconcile_errors_total", "", 1.0),
        ("controller_runtime_reconcile_time_seconds_bucket", r#"le="+Inf""#, 5.0),
        ("workqueue_retries_total", r#"name="backoff""#, 3.0),
        ("workqueue_adds_total", "", 5.0),
        ("kubecast_wakes_total", r#"cause="retry""#, 3.0),
    ] {
        assert_eq!(world.metric(&running, name, label).await, value, "{name} {label}");
    }
}

#[tokio::test]
async fn an_overloaded_server_is_left_alone_for_as_long_as_it_asks() {
    let world = World::new("overload").await;
    let controller = world.controller(body!(|_, cx, _| {
        cx.set_status(&json!({"size": 1})).await?;
        return Ok(Next::After(HOUR));
    }));
    let overload = world.proxy.inject(Fault::Status(429), Request::is_write);
    let running = world.start(controller.backoff(Duration::ZERO, Duration::ZERO)).await;
    world.widget("a", 1).await;
    let timer = async || Some(why(&running, "a").await["nextTimer"].clone());
    eventually("a retry waits", async || {
        timer().await?["inSeconds"].as_f64().filter(|seconds| *seconds > 0.1)
    })
    .await;
    drop(overload);
    until("the requeue is set", async || timer().await.unwrap()["cause"] == "requeue").await;
}

//! Watches that lose their place: restores, errors without a code, and dead connections.

use std::time::Duration;

use k8s_openapi::api::{coordination::v1::Lease, core::v1::ConfigMap};
use kubecast_actors::{
    Election, Next,
    testing::{ApiServer, Fault, Request, Running, Snapshot, until},
};
use serde_json::json;
use tokio::sync::{Mutex, MutexGuard, OnceCell};

use crate::fixture::*;

/// A server for one test at a time, since a restore takes every namespace back.
async fn restorable() -> MutexGuard<'static, ApiServer> {
    static SERVER: OnceCell<Mutex<ApiServer>> = OnceCell::const_new();
    SERVER.get_or_init(async || Mutex::new(start_server().await)).await.lock().await
}

const COPY_SIZE: Body = body!(|widget, cx, _| {
    cx.apply_owned(&config_map("copy", json!({"size": widget.spec.size.to_string()}))).await?;
    cx.set_status(&json!({"size": widget.spec.size})).await?;
});

/// Backs up a widget of size 1 that has never run, and then runs it at size 2.
async fn ahead_of_a_backup(world: &World, server: &ApiServer) -> (Running, Snapshot) {
    world.widget("a", 1).await;
    let backup = server.snapshot().await;
    let running =
        world.start(world.controller(COPY_SIZE).owns::<ConfigMap>().cache(world.here::<ConfigMap>())).await;
    world.widget("a", 2).await;
    has_size(world, 2).await;
    running.idle().await;
    (running, backup)
}

async fn has_size(world: &World, size: u32) {
    until(&format!("the child and the status have size {size}"), async || {
        let Ok(widget) = world.api::<Widget>().get("a").await else { return false };
        json!(widget)["status"]["size"] == size && world.data("copy").await["size"] == json!(size.to_string())
    })
    .await;
}

#[tokio::test]
async fn a_restore_is_followed_and_so_are_later_edits() {
    let server = restorable().await;
    let world = World::on(&server, "restore").await;
    let (_running, backup) = ahead_of_a_backup(&world, &server).await;
    server.restore(&backup).await;
    has_size(&world, 1).await;
    world.widget("a", 3).await;
    has_size(&world, 3).await;
    assert!(log().contains("went back to an earlier state"));
}

#[tokio::test]
async fn a_restore_is_followed_when_the_revision_has_passed_the_old_one() {
    let server = restorable().await;
    let world = World::on(&server, "restore-ahead").await;
    let (_running, backup) = ahead_of_a_backup(&world, &server).await;
    server.restore_ahead(&backup).await;
    has_size(&world, 1).await;
}

#[tokio::test]
async fn a_write_that_the_watch_never_confirmed_is_made_again_after_a_restore() {
    let server = restorable().await;
    let world = World::on(&server, "restore-overlay").await;
    world.widget("a", 1).await;
    let backup = server.snapshot().await;
    let unconfirmed = world.proxy.inject(Fault::Stall, Request::is_watch);
    let _running =
        world.start(world.controller(COPY_SIZE).owns::<ConfigMap>().cache(world.here::<ConfigMap>())).await;
    has_size(&world, 1).await;
    server.restore(&backup).await;
    drop(unconfirmed);
    has_size(&world, 1).await;
}

#[tokio::test]
async fn an_error_event_without_a_code_leads_to_a_list() {
    let world = World::new("codeless").await;
    world.widget("a", 1).await;
    let running =
        world.start(world.controller(COPY_SIZE).owns::<ConfigMap>().cache(world.here::<ConfigMap>())).await;
    running.idle().await;
    let unheard = world.proxy.inject(Fault::Stall, Request::is_watch);
    world.delete::<ConfigMap>("copy").await;
    world.proxy.take_requests();
    world.proxy.fail_watches();
    has_size(&world, 1).await;
    drop(unheard);
    assert!(world.proxy.take_requests().iter().any(|it| it.path.ends_with("configmaps") && !it.is_watch()));
}

/// The seconds that each of the test's watches has asked for.
fn watch_lengths() -> Vec<u32> {
    let seconds =
        |line: &str| line.split_once(" watching ")?.1.split_once(" for ")?.1.strip_suffix(" s")?.parse().ok();
    log().lines().filter_map(seconds).collect()
}

#[tokio::test]
async fn a_quiet_watch_is_resumed_without_a_list_or_a_warning() {
    let world = World::new("resumed").await;
    let manager = world.manager().config(server().await.config()).stall_timeout(Duration::from_secs(10));
    let running = Running::start(manager.controller(world.controller(NOTE_RUNS))).await;
    until("two watches have ended", async || watch_lengths().len() >= 3).await;
    let lists = r#"kubecast_cache_lists_total{resource="widgets.test.example.com"} 1"#;
    assert!(get(&running, "metrics", "/metrics").await.1.lines().any(|line| line == lists));
    assert!(!log().contains("WARN"));
}

#[tokio::test]
async fn watches_are_longer_once_the_server_is_known_to_speak_http2() {
    let world = World::new("long-watch").await;
    let manager = world.manager().config(server().await.config());
    let _running = Running::start(manager.controller(world.controller(NOTE_RUNS))).await;
    until("the first watch has ended", async || watch_lengths().len() >= 2).await;
    assert!(matches!(watch_lengths()[..2], [15..20, 63..85]), "{:?}", watch_lengths());
}

#[tokio::test]
async fn silent_connections_are_replaced_and_the_lease_is_kept() {
    let world = World::new("silence").await;
    let controller = world.controller(body!(|widget, cx, probe| {
        probe.note(widget.spec.size);
        cx.set_status(&json!({"size": widget.spec.size})).await?;
        return Ok(Next::Idle);
    }));
    world.widget("a", 1).await;
    world.widget("bystander", 7).await;
    // With these limits, only the watch's own end can show in time that it is dead.
    let manager = world.manager().stall_timeout(HOUR).election(Election::new(world.name).lease_seconds(30));
    let running = Running::start(manager.controller(controller.timeout(HOUR))).await;
    world.probe.saw("7", 1).await;
    running.idle().await;
    let renewed = async || world.api::<Lease>().get(world.name).await.unwrap().spec.unwrap().renew_time;

    world.proxy.silence_connections();
    let (silenced, before) = (std::time::Instant::now(), renewed().await);
    world.widget("a", 2).await;
    until("the edit lands", async || world.status("a").await["size"] == 2).await;
    println!("the edit landed {:?} after the connections fell silent", silenced.elapsed());
    until("the Lease is renewed", async || renewed().await != before).await;
    assert_eq!(world.probe.count("7"), 1, "a new term would have run every object");
}

#[tokio::test]
async fn a_write_on_a_silent_connection_does_not_wait_for_its_runs_timeout() {
    write_as_connections_fall_silent(&World::new("silent-write").await).await;
}

#[tokio::test]
async fn a_watch_that_is_never_answered_shows_that_connections_are_silent() {
    let world = World::new("silent-watch").await;
    let _stall = world.proxy.inject(Fault::Stall, Request::is_watch);
    write_as_connections_fall_silent(&world).await;
}

async fn write_as_connections_fall_silent(world: &World) {
    let controller = world.controller(body!(|_, cx, probe| {
        probe.note("run");
        probe.wait().await;
        cx.set_status(&json!({"size": 1})).await?;
    }));
    world.widget("a", 1).await;
    let manager = world.manager().stall_timeout(Duration::from_secs(6));
    let _running = Running::start(manager.controller(controller.timeout(HOUR))).await;
    world.probe.saw("run", 1).await;
    until("the watch is sent", async || world.proxy.requests().iter().any(Request::is_watch)).await;
    world.proxy.silence_connections();
    world.probe.release(100);
    until("the status is written", async || world.status("a").await["size"] == 1).await;
}

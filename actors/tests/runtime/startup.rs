//! The gate, taken ports, readiness checks, and declarations that are refused.

use std::{
    net::TcpListener,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use k8s_openapi::api::core::v1::ConfigMap;
use kubecast_actors::{
    Cache, Certificate, Error, Manager, Webhook,
    testing::{Running, until},
};
use tokio::net::TcpStream;

use crate::fixture::*;

async fn refusal(manager: Manager) -> String {
    manager.run_until(async {}).await.unwrap_err().to_string()
}

#[tokio::test]
async fn two_controllers_of_one_name_are_refused() {
    let world = World::new("mistakes").await;
    let twice =
        world.manager().controller(world.controller(NOTE_RUNS)).controller(world.controller(NOTE_RUNS));
    assert_eq!(refusal(twice).await, "two controllers are named mistakes");
}

#[tokio::test]
async fn a_name_that_no_lease_can_have_is_refused() {
    let world = World::new("bad-lease").await;
    let misnamed = world.manager().controller(world.controller(NOTE_RUNS).lease("My Lease"));
    assert!(refusal(misnamed).await.starts_with(r#"Lease name "My Lease" must be"#));
}

#[tokio::test]
async fn a_taken_port_is_refused() {
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let manager = World::new("no-port").await.manager().health_address(address);
    assert!(refusal(manager).await.starts_with(&format!("cannot serve health on {address}")));
}

#[tokio::test]
async fn an_empty_list_of_namespaces_is_refused() {
    let world = World::new("no-namespaces").await;
    let controller = world.controller(NOTE_RUNS).cache(Cache::<ConfigMap>::new().namespaces([""; 0]));
    assert_eq!(
        refusal(world.manager().controller(controller)).await,
        "the cache of configmaps has an empty list of namespaces"
    );
}

#[tokio::test]
async fn a_name_that_no_namespace_can_have_is_refused() {
    let world = World::new("bad-namespace").await;
    let controller = world.controller(NOTE_RUNS).cache(Cache::<ConfigMap>::new().namespaces(["a,b"]));
    assert!(
        refusal(world.manager().controller(controller))
            .await
            .ends_with(r#""a,b", which cannot be a namespace"#)
    );
}

#[tokio::test]
async fn a_zero_stall_timeout_is_refused() {
    let manager = World::new("zero-stall").await.manager().stall_timeout(Duration::ZERO);
    assert_eq!(refusal(manager).await, "the stall timeout must not be zero");
}

#[tokio::test]
async fn a_failing_readiness_check_fails_the_probe_with_its_message() {
    let (world, loaded) = (World::new("readiness").await, Arc::new(AtomicBool::new(false)));
    let seen = Arc::clone(&loaded);
    let check = move || if seen.load(Ordering::SeqCst) { Ok(()) } else { Err(Error::msg("cannot load")) };
    let running = Running::start(world.manager().readiness_check("programs", check)).await;
    assert_eq!(get(&running, "health", "/readyz").await, (503, "not ready: programs: cannot load\n".into()));
    assert_eq!(get(&running, "health", "/healthz").await.0, 200);
    loaded.store(true, Ordering::SeqCst);
    assert_eq!(get(&running, "health", "/readyz").await.0, 200);
}

#[tokio::test]
async fn only_tasks_and_backends_run_before_the_gate_opens() {
    let world = World::new("gate").await;
    let (task, gate, load) = (world.probe.clone(), world.probe.clone(), world.probe.clone());
    // If the manager bound this before the gate, it would fail with another error.
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let manager = world
        .manager()
        .health_address(taken.local_addr().unwrap())
        .task("restore", move || {
            task.note("restored");
            task.release(1);
            async { Ok(()) }
        })
        .start_after(async move { gate.wait().await })
        .config_from(move || {
            load.note("loading");
            async { Err(Error::msg("no kubeconfig")) }
        });
    assert_eq!(manager.run_until(std::future::pending()).await.unwrap_err().to_string(), "no kubeconfig");
    assert_eq!(world.probe.notes(), ["restored", "loading"]);
}

#[tokio::test]
async fn a_manager_can_be_stopped_while_its_gate_is_closed() {
    let world = World::new("closed-gate").await;
    let manager = world.manager().controller(world.controller(NOTE_RUNS)).start_after(std::future::pending());
    manager.run_until(async {}).await.unwrap();
    assert!(world.proxy.take_requests().is_empty());
}

#[tokio::test]
async fn a_taken_port_is_retried_while_the_controllers_run() {
    let world = World::new("taken-port").await;
    let taken = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = taken.local_addr().unwrap();
    let manager = world.manager().retry_taken_ports().webhook(Webhook::new(address, Certificate::new()));
    let running = Running::start(manager.controller(world.controller(NOTE_RUNS))).await;
    world.widget("a", 1).await;
    world.probe.saw("a1", 1).await;
    let (code, body) = get(&running, "health", "/readyz").await;
    assert!(code == 503 && body.starts_with(&format!("not ready: webhook: waiting for {address}")), "{body}");

    drop(taken);
    until("it is ready", async || get(&running, "health", "/readyz").await.0 == 200).await;
    TcpStream::connect(address).await.unwrap();
}

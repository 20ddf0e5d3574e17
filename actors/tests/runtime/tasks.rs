//! Supervised tasks.

use kubecast_actors::{
    Error,
    testing::{Running, until},
};

use crate::fixture::*;

#[tokio::test]
async fn a_task_is_restarted_after_an_error_or_a_panic_until_it_succeeds() {
    let world = World::new("task").await;
    let probe = world.probe.clone();
    let manager = world.manager().task("flaky", move || {
        probe.note("started");
        let attempt = probe.count("started");
        async move {
            assert_ne!(attempt, 2, "unlucky");
            if attempt == 1 { Err(Error::msg("not yet")) } else { Ok(()) }
        }
    });
    let running = Running::start(manager).await;
    let tree = async || get(&running, "debug", "/debug/tree").await.1;
    until("it is done", async || tree().await.contains("task flaky: done [restarts: 2]")).await;
    assert_eq!(world.probe.count("started"), 3);
}

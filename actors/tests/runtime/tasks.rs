//! Supervised tasks.

use std::sync::Arc;

use kubecast_actors::{
    Election, Error,
    testing::{Fault, Running, until},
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

/// Notes when the task that holds it is dropped.
struct Leading(Arc<Probe>, &'static str);

impl Drop for Leading {
    fn drop(&mut self) {
        self.0.note(format!("{} stops", self.1));
    }
}

async fn replica(world: &World, identity: &'static str, lease_seconds: u16) -> Running {
    let probe = world.probe.clone();
    let election = Election::new(world.name).identity(identity).lease_seconds(lease_seconds);
    let manager = world.manager().election(election).leader_task("lead", "lead", move || {
        probe.note(format!("{identity} starts"));
        let leading = Leading(probe.clone(), identity);
        async move {
            let _leading = leading;
            std::future::pending().await
        }
    });
    Running::start(manager).await
}

#[tokio::test]
async fn a_leader_task_stops_before_it_starts_on_the_next_leader() {
    let world = World::new("leader-task").await;
    let one = replica(&world, "one", 3000).await;
    world.probe.saw("one starts", 1).await;
    let two = replica(&world, "two", 3000).await;
    until("the other stands by", async || {
        get(&two, "debug", "/debug/tree").await.1.contains("task lead: standby")
    })
    .await;
    one.stop().await;
    world.probe.saw("two starts", 1).await;
    assert_eq!(world.probe.notes(), ["one starts", "one stops", "two starts"]);
}

#[tokio::test]
async fn a_leader_task_stops_when_its_lease_runs_out_and_starts_again_with_the_next_term() {
    let world = World::new("lapsed-task").await;
    let _running = replica(&world, "one", 6).await;
    world.probe.saw("one starts", 1).await;
    let cut_off = world.proxy.inject(Fault::Cut, |_| true);
    world.probe.saw("one stops", 1).await;
    world.probe.take();
    drop(cut_off);
    world.probe.saw("one starts", 1).await;
}

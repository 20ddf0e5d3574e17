//! Rate limits, and errors that carry their own delay. The arithmetic is tested without a clock, beside its code.

use std::time::Duration;

use kubecast_actors::{
    Backend, Error, Handle, Mailbox, Rate, Reply, Result,
    testing::{Running, until},
};

use crate::fixture::*;

#[tokio::test]
async fn runs_beyond_the_burst_wait_in_the_queue() {
    let world = World::new("paced").await;
    for name in ["a", "b", "c"] {
        world.widget(name, 1).await;
    }
    let running = world.start(world.controller(NOTE_RUNS).rate_limit(Rate::new(1, HOUR).burst(2))).await;
    until("two have run", async || world.probe.notes().len() >= 2).await;
    assert_eq!((in_tree(&running, "1 queued").await, world.probe.notes().len()), (1, 2));
}

#[tokio::test]
async fn runs_that_wait_start_when_their_turn_comes() {
    let world = World::new("paced-turns").await;
    for name in ["a", "b", "c"] {
        world.widget(name, 1).await;
    }
    let manager = kubecast_actors::Manager::new().config(world.proxy.config());
    let _running =
        Running::start(manager.controller(world.controller(NOTE_RUNS).rate_limit(Rate::per_second(20))))
            .await;
    until("all have run", async || world.probe.notes().len() == 3).await;
    assert_eq!(world.probe.take(), ["a1", "b1", "c1"]);
}

#[tokio::test]
async fn an_error_is_retried_after_its_own_delay() {
    let body: Body = body!(|_, _, probe| {
        probe.note("run");
        let delay = if probe.count("run") == 1 { Duration::from_millis(10) } else { 10 * HOUR };
        return Err(Error::msg("busy").retry_after(delay));
    });
    let world = World::new("own-delay").await;
    let running = world.start(world.controller(body).backoff(HOUR, HOUR)).await;
    world.widget("a", 1).await;
    world.probe.saw("run", 2).await;
    running.idle().await;
    assert!(why(&running, "a").await["nextTimer"]["inSeconds"].as_f64().unwrap() > 9.0 * 3600.0);
}

/// Answers, and then pauses for as long as it was told.
struct Pauses;

impl Backend for Pauses {
    type Message = (Duration, Reply<()>);

    async fn serve(&self, mut mailbox: Mailbox<Self::Message>) -> Result<()> {
        loop {
            let (length, reply) = mailbox.recv().await;
            if !length.is_zero() {
                mailbox.pause(length);
            }
            reply.send(());
        }
    }
}

async fn is_held_back(handle: &Handle<(Duration, Reply<()>)>) -> bool {
    let call =
        handle.clone().deadline(Duration::from_millis(100)).call(|reply| (Duration::ZERO, reply)).await;
    call.is_err_and(|error| error.to_string().contains("did not answer"))
}

#[tokio::test]
async fn a_backend_gets_no_call_beyond_its_burst_even_after_a_restart() {
    let world = World::new("paced-backend").await;
    let handle = Handle::new("paced", Pauses).rate_limit(Rate::new(1, HOUR).burst(2));
    let running = Running::start(world.manager().backend(&handle)).await;
    for _ in 0..2 {
        handle.call(|reply| (Duration::ZERO, reply)).await.unwrap();
    }
    assert!(is_held_back(&handle).await);
    handle.restart();
    until("it is back", async || in_tree(&running, "backend paced: up [restarts: 1]").await == 1).await;
    assert!(is_held_back(&handle).await);
}

#[tokio::test]
async fn a_pause_holds_calls_back_until_it_is_over() {
    let (world, handle) = (World::new("paused-backend").await, Handle::new("paused", Pauses));
    let _running = Running::start(world.manager().backend(&handle)).await;
    for length in [Duration::from_millis(10), HOUR] {
        handle.call(|reply| (length, reply)).await.unwrap();
    }
    assert!(is_held_back(&handle).await);
}

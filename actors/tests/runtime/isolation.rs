//! One controller, or one manager, does not get in another's way.

use std::sync::{Arc, Mutex, mpsc};

use kube::ResourceExt;
use kubecast_actors::{
    Backend, Context, Controller, Handle, Key, Mailbox, Next, Reconciler, Reply, Result,
    testing::{Running, until},
};

use crate::fixture::*;

/// Starts a controller with a function that blocks its thread, beside one on the same watch that must go on.
async fn blocks_only_itself(
    name: &'static str,
    add: impl FnOnce(&World, Controller<Script>, Block) -> Controller<Script>,
) {
    let (world, slow_runs, (unblock, blocked)) =
        (World::new(name).await, Probe::new(), mpsc::channel::<()>());
    let (probe, blocked) = (world.probe.clone(), Mutex::new(blocked));
    let block = Box::new(move |widget: &Widget| {
        if widget.spec.size == 2 {
            probe.note("blocked");
            blocked.lock().unwrap().recv_timeout(2 * TIMEOUT).unwrap_err();
        }
    });
    let slow =
        Controller::new("slow", Script(Arc::clone(&slow_runs), NOTE_RUNS)).cache(world.here::<Widget>());
    let manager =
        world.manager().controller(add(&world, slow, block)).controller(world.controller(NOTE_RUNS));
    world.widget("a", 1).await;
    let running = Running::start(manager).await;
    running.idle().await;

    world.widget("a", 2).await;
    world.probe.saw("blocked", 1).await;
    world.widget("b", 1).await;
    world.probe.saw("b1", 1).await;
    assert_eq!(slow_runs.count("b1"), 0);
    drop(unblock);
    running.idle().await;
    assert_eq!((slow_runs.count("a2").min(1), slow_runs.count("b1")), (1, 1));
}

type Block = Box<dyn Fn(&Widget) + Send + Sync>;

#[tokio::test]
async fn a_blocked_mapper_holds_up_no_other_controller() {
    blocks_only_itself("slow-mapper", |_, controller, block| {
        controller.watches(move |widget: &Widget| {
            block(widget);
            None::<Key>
        })
    })
    .await;
}

#[tokio::test]
async fn a_blocked_filter_holds_up_no_other_controller() {
    blocks_only_itself("slow-filter", |world, controller, block| {
        controller.cache(world.here().filter(move |_, new| {
            block(new);
            true
        }))
    })
    .await;
}

#[tokio::test]
async fn a_blocked_predicate_holds_up_no_other_controller() {
    blocks_only_itself("slow-only", |_, controller, block| {
        controller.only(move |widget| {
            block(widget);
            true
        })
    })
    .await;
}

/// Takes one call each time that the test lets it.
struct Turnstile(Arc<Probe>);

impl Backend for Turnstile {
    type Message = (String, Reply<()>);

    async fn serve(&self, mut mailbox: Mailbox<Self::Message>) -> Result<()> {
        loop {
            let (caller, reply) = mailbox.recv().await;
            self.0.note(caller);
            self.0.wait().await;
            reply.send(());
        }
    }
}

struct Caller(Handle<(String, Reply<()>)>, Arc<Probe>);

impl Reconciler for Caller {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        self.1.note("calling");
        cx.call(&self.0, |reply| (widget.name_any(), reply)).await?;
        Ok(Next::Idle)
    }
}

#[tokio::test]
async fn a_live_runs_call_overtakes_the_backlogs_calls() {
    let (world, served) = (World::new("call-priority").await, Probe::new());
    for index in 0..6 {
        world.widget(&format!("old{index}"), 1).await;
    }
    let backend = Handle::new("turnstile", Turnstile(served.clone())).deadline(HOUR);
    let controller = Controller::new(world.name, Caller(backend.clone(), world.probe.clone()));
    let manager = world.manager().backend(&backend).controller(controller.cache(world.here::<Widget>()));
    let running = Running::start(manager).await;
    world.probe.saw("calling", 6).await;
    until("the backend is busy", async || served.notes().len() == 1).await;
    world.widget("urgent", 1).await;
    world.probe.saw("calling", 7).await;
    served.release(7);
    running.idle().await;
    assert_eq!((served.notes()[1].as_str(), served.notes().len()), ("urgent", 7));
}

#[tokio::test]
async fn two_managers_keep_their_metrics_apart() {
    let world = World::new("two-managers").await;
    world.widget("a", 1).await;
    let (one, two) =
        (world.start(world.controller(NOTE_RUNS)).await, world.start(world.controller(NOTE_RUNS)).await);
    metrics::counter!("authors_own_total").increment(1);
    for running in [&one, &two] {
        running.idle().await;
    }
    for running in [&one, &two] {
        assert_eq!(world.metric(running, "controller_runtime_reconcile_total", "").await, 1.0);
        assert!(get(running, "metrics", "/metrics").await.1.contains("authors_own_total 1"));
    }
}

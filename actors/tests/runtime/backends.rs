//! Supervised backends.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicBool, Ordering},
    },
    time::Duration,
};

use kube::ResourceExt;
use kubecast_actors::{
    Backend, Context, Controller, Error, Handle, Mailbox, Next, Reconciler, Reply, Result,
    testing::{Running, until},
};
use serde_json::json;

use crate::fixture::*;

/// Doubles numbers. It panics on 13, and on 0 it waits for the test.
struct Doubler {
    reachable: Arc<AtomicBool>,
    probe: Arc<Probe>,
}

impl Backend for Doubler {
    type Message = (u32, Reply<u32>);

    async fn serve(&self, mut mailbox: Mailbox<Self::Message>) -> Result<()> {
        if !self.reachable.load(Ordering::SeqCst) {
            return Err(Error::msg("connection refused"));
        }
        loop {
            let (number, reply) = mailbox.recv().await;
            self.probe.note(format!("got {number}"));
            assert_ne!(number, 13, "unlucky");
            if number == 0 {
                self.probe.wait().await;
            }
            reply.send(number * 2);
        }
    }
}

struct Caller(Doubling, Arc<Probe>);

impl Reconciler for Caller {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        let doubled = match widget.spec.size {
            0 => 0,
            size => cx.call(&self.0, |reply| (size, reply)).await?,
        };
        self.1.note(format!("{}{doubled}", widget.name_any()));
        Ok(Next::Idle)
    }
}

type Doubling = Handle<(u32, Reply<u32>)>;

/// Runs one widget that calls the backend and one that does not.
async fn start_callers(world: &World, reachable: &Arc<AtomicBool>) -> (Running, Doubling) {
    let handle = Handle::new("doubler", Doubler { reachable: Arc::clone(reachable), probe: Probe::new() });
    let controller = Controller::new(world.name, Caller(handle.clone(), Arc::clone(&world.probe)));
    // With an hour's backoff, only the backend's recovery can run the object again.
    let controller = controller.cache(world.here::<Widget>()).backoff(HOUR, HOUR);
    let running = Running::start(world.manager().controller(controller).backend(&handle)).await;
    world.widget("caller", 4).await;
    world.widget("bystander", 0).await;
    running.idle().await;
    (running, handle)
}

#[tokio::test]
async fn callers_fail_fast_while_a_backend_is_down_and_run_again_when_it_is_back() {
    let (world, reachable) = (World::new("backend").await, Arc::new(AtomicBool::new(false)));
    let (running, _) = start_callers(&world, &reachable).await;
    assert_eq!(world.probe.take(), ["bystander0"]);
    assert_eq!(why(&running, "caller").await["lastError"], "doubler is down: connection refused");
    let (code, health) = get(&running, "health", "/readyz").await;
    assert!(code == 200 && health.contains("backend doubler: down: connection refused"), "{health}");

    reachable.store(true, Ordering::SeqCst);
    world.probe.saw("caller8", 1).await;
    assert_eq!(world.probe.count("bystander0"), 0);
}

#[tokio::test]
async fn a_killed_backend_is_restarted_and_only_its_callers_run_again() {
    let world = World::new("killed-backend").await;
    let (_running, handle) = start_callers(&world, &Arc::new(true.into())).await;
    world.probe.take();
    handle.restart();
    world.probe.saw("caller8", 1).await;
    assert_eq!(world.probe.count("bystander0"), 0);
}

#[tokio::test]
async fn a_backend_that_panics_fails_its_call_and_is_restarted() {
    let world = World::new("panicking-backend").await;
    let (_running, handle) = start_callers(&world, &Arc::new(true.into())).await;
    world.probe.take();
    let error = handle.call(|reply| (13, reply)).await.unwrap_err();
    assert_eq!(error.to_string(), "doubler stopped before it answered");
    world.probe.saw("caller8", 1).await;
    assert_eq!(world.probe.count("bystander0"), 0);
}

#[tokio::test]
async fn a_call_that_missed_its_deadline_is_never_carried_out() {
    let world = World::new("deadline").await;
    let handle =
        Handle::new("slow", Doubler { reachable: Arc::new(true.into()), probe: Arc::clone(&world.probe) });
    let _running = Running::start(world.manager().backend(&handle)).await;
    let hasty = handle.clone().deadline(Duration::from_millis(20));
    let late = async {
        until("the backend is busy", async || world.probe.count("got 0") == 1).await;
        let late = hasty.call(|reply| (1, reply)).await;
        world.probe.release(1);
        late.unwrap_err().to_string()
    };
    assert_eq!(tokio::join!(handle.call(|reply| (0, reply)), late).1, "slow did not answer within 20ms");
    assert_eq!(handle.call(|reply| (2, reply)).await.unwrap(), 4);
    assert_eq!(world.probe.notes(), ["got 0", "got 2"]);
}

/// A table of numbers by name, whose readers subscribe to their row.
struct Table;

enum Request {
    Read(String, Reply<u32>),
    /// Adds one to the row, and answers as a read would.
    Bump(String, Reply<u32>),
}

impl Backend for Table {
    type Message = Request;

    async fn serve(&self, mut mailbox: Mailbox<Request>) -> Result<()> {
        let mut rows = HashMap::<String, u32>::new();
        loop {
            let (row, reply) = match mailbox.recv().await {
                Request::Read(row, reply) => (row, reply),
                Request::Bump(row, reply) => {
                    *rows.entry(row.clone()).or_default() += 1;
                    mailbox.notify(&row);
                    (row, reply)
                }
            };
            reply.subscribe(&row);
            reply.send(rows.get(&row).copied().unwrap_or(0));
        }
    }
}

/// Reads the row that a widget wants, or bumps it if the widget has a size.
struct RowUser(Handle<Request>, Arc<Probe>);

impl Reconciler for RowUser {
    type Resource = Widget;

    async fn reconcile(&self, widget: &Widget, cx: &mut Context) -> Result<Next> {
        let request = if widget.spec.size == 0 { Request::Read } else { Request::Bump };
        let value = cx.call(&self.0, |reply| request(widget.spec.wants.clone(), reply)).await?;
        self.1.note(format!("{} {}{value}", widget.name_any(), widget.spec.wants));
        Ok(Next::Idle)
    }
}

async fn start_table(world: &World) -> (Running, Handle<Request>) {
    let table = Handle::new("table", Table);
    let controller = Controller::new(world.name, RowUser(table.clone(), world.probe.clone()));
    let manager = world.manager().backend(&table).controller(controller.cache(world.here::<Widget>()));
    (Running::start(manager).await, table)
}

#[tokio::test]
async fn a_topic_wakes_only_those_whose_last_call_subscribed_to_it() {
    let world = World::new("topics").await;
    let (running, table) = start_table(&world).await;
    for (name, row) in [("reader", "x"), ("moved", "x"), ("moved", "y")] {
        world.put::<Widget>(name, json!({"spec": {"wants": row}})).await;
        running.idle().await;
    }
    world.probe.take();
    table.call(|reply| Request::Bump("x".into(), reply)).await.unwrap();
    running.idle().await;
    assert_eq!(world.probe.take(), ["reader x1"]);
}

#[tokio::test]
async fn a_change_that_a_call_makes_does_not_wake_its_caller() {
    let world = World::new("own-topic").await;
    let (running, _) = start_table(&world).await;
    for size in [0, 1, 2] {
        world.put::<Widget>("a", json!({"spec": {"wants": "x", "size": size}})).await;
        running.idle().await;
    }
    assert_eq!(world.probe.notes(), ["a x0", "a x1", "a x2"]);
}

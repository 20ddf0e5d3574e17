//! The root of the actor tree. It restarts whichever child ends, alone and with backoff.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;
use ractor::{Actor, ActorId, ActorRef, SupervisionEvent};

use super::{
    kind::KindActor,
    message::{ActorResult, KindHandle},
};
use crate::core::{Backoff, Error, Registry, Result, Task};

const RESTART: Backoff = Backoff { first: Duration::from_millis(50), limit: Duration::from_secs(5) };
/// A child that lived this long starts its backoff over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum ChildBody {
    Kind(Arc<KindHandle>),
    Task(Arc<dyn Task>),
}

/// What a child does. The debug tree and `/readyz` list children in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Lease,
    Watch,
    Controller,
    Backend,
    Task,
    Runtime,
    Server,
}

impl Role {
    pub(crate) fn as_str(self) -> &'static str {
        match self {
            Self::Lease => "lease",
            Self::Watch => "watch",
            Self::Controller => "controller",
            Self::Backend => "backend",
            Self::Task => "task",
            Self::Runtime => "runtime",
            Self::Server => "server",
        }
    }
}

pub(crate) struct Child {
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(crate) body: ChildBody,
    pub(crate) restarts: AtomicU32,
    restart_counter: metrics::Counter,
}

pub(crate) type Children = Mutex<Vec<Arc<Child>>>;

/// The running tree. Dropping it kills every actor.
pub(crate) struct Supervisor {
    root: ActorRef<StartChild>,
    children: Arc<Children>,
    registry: Registry,
}

impl Supervisor {
    pub(crate) async fn start(registry: Registry) -> Result<Self> {
        let (root, _) = Actor::spawn(None, Root, ()).await.map_err(Error::msg)?;
        Ok(Self { root, children: Arc::default(), registry })
    }

    pub(crate) fn add(&self, role: Role, name: impl ToString, body: ChildBody) {
        let name = name.to_string();
        let labels = [("role", role.as_str().to_owned()), ("name", name.clone())];
        let restart_counter =
            self.registry.with(|| metrics::counter!("kubecast_actor_restarts_total", &labels));
        let child = Arc::new(Child { role, name, body, restarts: AtomicU32::new(0), restart_counter });
        let mut children = self.children.lock();
        let place = children.partition_point(|other| other.role <= role);
        children.insert(place, Arc::clone(&child));
        let _ = self.root.cast(StartChild { child, failures: 0, last_error: String::new() });
    }

    pub(crate) fn add_task(&self, role: Role, name: impl ToString, task: Arc<dyn Task>) {
        self.add(role, name, ChildBody::Task(task));
    }

    /// Weak, because the servers that list the children are among them.
    pub(crate) fn children(&self) -> Weak<Children> {
        Arc::downgrade(&self.children)
    }

    /// Returns once backends have released their resources, and servers their ports.
    pub(crate) async fn stop(&self) {
        let children = self.root.get_children();
        let _ = self.root.kill_and_wait(None).await;
        join_all(children.iter().map(|child| child.wait(Some(STOP_TIMEOUT)))).await;
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.root.kill();
    }
}

struct Root;

/// Asks the root to start a child.
struct StartChild {
    child: Arc<Child>,
    /// How often in a row it has ended early.
    failures: u32,
    last_error: String,
}

/// Each running child, and when it started.
type Running = HashMap<ActorId, (StartChild, Instant)>;

impl Actor for Root {
    type Msg = StartChild;
    type State = Running;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<StartChild>, (): ()) -> ActorResult<Running> {
        Ok(Running::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<StartChild>,
        start: StartChild,
        running: &mut Running,
    ) -> ActorResult {
        let root = myself.get_cell();
        let actor = match &start.child.body {
            ChildBody::Kind(handle) => {
                Actor::spawn_linked(None, KindActor, Arc::clone(handle), root).await?.0.get_id()
            }
            ChildBody::Task(task) => {
                Actor::spawn_linked(None, TaskActor(Arc::clone(task)), (), root).await?.0.get_id()
            }
        };
        running.insert(actor, (start, Instant::now()));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<StartChild>,
        event: SupervisionEvent,
        running: &mut Running,
    ) -> ActorResult {
        let (actor, error) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, error.to_string()),
            SupervisionEvent::ActorTerminated(actor, ..) => (actor, "it stopped".to_owned()),
            _ => return Ok(()),
        };
        let Some((StartChild { child, failures, last_error }, started)) = running.remove(&actor.get_id())
        else {
            return Ok(());
        };
        let failures = if started.elapsed() < STABLE_AFTER { failures.saturating_add(1) } else { 1 };
        if failures == 1 || error != last_error {
            let (role, name) = (child.role.as_str(), &child.name);
            tracing::warn!("{role} {name} failed and will be restarted until it works: {error}");
        }
        child.restarts.fetch_add(1, Ordering::Relaxed);
        child.restart_counter.increment(1);
        let delay = RESTART.delay(failures, &mut fastrand::Rng::new());
        myself.send_after(delay, move || StartChild { child, failures, last_error: error });
        Ok(())
    }
}

struct TaskActor(Arc<dyn Task>);

impl Actor for TaskActor {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> ActorResult {
        Ok(myself.cast(())?)
    }

    async fn handle(&self, _: ActorRef<()>, (): (), (): &mut ()) -> ActorResult {
        self.0.run().await?;
        Err("it returned".into())
    }
}

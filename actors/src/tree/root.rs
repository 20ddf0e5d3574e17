//! The root of the actor tree. It restarts whichever child ends, alone and with backoff.

use std::{
    collections::HashMap,
    sync::{
        Arc, Weak,
        atomic::{AtomicBool, AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::join_all;
use parking_lot::Mutex;
use ractor::{Actor, ActorCell, ActorId, ActorRef, SupervisionEvent};

use super::{
    kind::KindActor,
    message::{ActorResult, KindHandle},
};
use crate::core::{Backoff, Error, Registry, Result, Role, Spawn, Stop, Task};

const RESTART: Backoff = Backoff { first: Duration::from_millis(50), limit: Duration::from_secs(5) };
/// A child that lived this long starts its backoff over.
const STABLE_AFTER: Duration = Duration::from_secs(10);
const STOP_TIMEOUT: Duration = Duration::from_secs(2);

pub(crate) enum ChildBody {
    Kind(Arc<KindHandle>),
    Task(Arc<dyn Task>),
}

pub(crate) struct Child {
    pub(crate) role: Role,
    pub(crate) name: String,
    pub(crate) body: ChildBody,
    pub(crate) restarts: AtomicU32,
    restart_counter: metrics::Counter,
    is_removed: AtomicBool,
}

pub(crate) type Children = Mutex<Vec<Arc<Child>>>;

/// The running tree. Dropping it kills every actor.
pub(crate) struct Supervisor {
    pub(crate) spawner: Spawner,
    children: Arc<Children>,
}

/// Adds children to the tree, without keeping it alive.
#[derive(Clone)]
pub(crate) struct Spawner {
    root: ActorRef<Command>,
    children: Weak<Children>,
    registry: Registry,
    pub(crate) has_started: Arc<AtomicBool>,
}

impl Spawner {
    /// `label` names the child in the count of restarts.
    fn add(&self, role: Role, name: String, label: String, body: ChildBody) -> Arc<Child> {
        let labels = [("role", role.as_str().to_owned()), ("name", label)];
        let restart_counter =
            self.registry.with(|| metrics::counter!("kubecast_actor_restarts_total", &labels));
        let (restarts, is_removed) = Default::default();
        let child = Arc::new(Child { role, name, body, restarts, restart_counter, is_removed });
        if let Some(children) = self.children.upgrade() {
            let mut children = children.lock();
            let place = children.partition_point(|other| other.role <= role);
            children.insert(place, Arc::clone(&child));
        }
        let start = StartChild { child: Arc::clone(&child), failures: 0, last_error: String::new() };
        let _ = self.root.cast(Command::Start(start));
        child
    }

    /// Adds a controller that runs until the result is dropped.
    pub(crate) fn add_controller(&self, controller: &Arc<KindHandle>) -> Stop {
        let name = controller.env().name.to_string();
        let child = self.add(Role::Controller, name.clone(), name, ChildBody::Kind(Arc::clone(controller)));
        Box::new(Removal { spawner: self.clone(), child })
    }
}

impl Spawn for Spawner {
    fn spawn(&self, role: Role, name: String, task: Arc<dyn Task>) -> Result<Stop> {
        // What starts later comes and goes with users' objects, and a series stays for ever. So those share one.
        let label = if self.has_started.load(Ordering::Relaxed) { "on demand".into() } else { name.clone() };
        Ok(Box::new(Removal {
            spawner: self.clone(),
            child: self.add(role, name, label, ChildBody::Task(task)),
        }))
    }
}

/// Takes a child out of the tree when it is dropped.
struct Removal {
    spawner: Spawner,
    child: Arc<Child>,
}

impl Drop for Removal {
    fn drop(&mut self) {
        self.child.is_removed.store(true, Ordering::SeqCst);
        if let Some(children) = self.spawner.children.upgrade() {
            children.lock().retain(|other| !Arc::ptr_eq(other, &self.child));
        }
        let _ = self.spawner.root.cast(Command::Kill(Arc::clone(&self.child)));
    }
}

impl Supervisor {
    pub(crate) async fn start(registry: Registry) -> Result<Self> {
        let (root, _) = Actor::spawn(None, Root, ()).await.map_err(Error::msg)?;
        let children = Arc::default();
        Ok(Self {
            spawner: Spawner {
                root,
                children: Arc::downgrade(&children),
                registry,
                has_started: Arc::default(),
            },
            children,
        })
    }

    /// Adds a child that lasts as long as the tree.
    pub(crate) fn add(&self, role: Role, name: impl ToString, body: ChildBody) {
        self.spawner.add(role, name.to_string(), name.to_string(), body);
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
        let children = self.spawner.root.get_children();
        let _ = self.spawner.root.kill_and_wait(None).await;
        join_all(children.iter().map(|child| child.wait(Some(STOP_TIMEOUT)))).await;
    }
}

impl Drop for Supervisor {
    fn drop(&mut self) {
        self.spawner.root.kill();
    }
}

struct Root;

enum Command {
    Start(StartChild),
    Kill(Arc<Child>),
}

struct StartChild {
    child: Arc<Child>,
    /// How often in a row it has ended early.
    failures: u32,
    last_error: String,
}

/// Each running child, and when it started.
type Running = HashMap<ActorId, (StartChild, Instant, ActorCell)>;

impl Actor for Root {
    type Msg = Command;
    type State = Running;
    type Arguments = ();

    async fn pre_start(&self, _: ActorRef<Command>, (): ()) -> ActorResult<Running> {
        Ok(Running::new())
    }

    async fn handle(
        &self,
        myself: ActorRef<Command>,
        command: Command,
        running: &mut Running,
    ) -> ActorResult {
        let start = match command {
            Command::Start(start) if start.child.is_removed.load(Ordering::SeqCst) => return Ok(()),
            Command::Start(start) => start,
            Command::Kill(child) => {
                let removed = running.extract_if(|_, (start, ..)| Arc::ptr_eq(&start.child, &child));
                removed.for_each(|(_, (.., actor))| actor.kill());
                return Ok(());
            }
        };
        let root = myself.get_cell();
        let actor = match &start.child.body {
            ChildBody::Kind(handle) => {
                Actor::spawn_linked(None, KindActor, Arc::clone(handle), root).await?.0.get_cell()
            }
            ChildBody::Task(task) => {
                Actor::spawn_linked(None, TaskActor(Arc::clone(task)), (), root).await?.0.get_cell()
            }
        };
        running.insert(actor.get_id(), (start, Instant::now(), actor));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<Command>,
        event: SupervisionEvent,
        running: &mut Running,
    ) -> ActorResult {
        let (actor, error) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, error.to_string()),
            SupervisionEvent::ActorTerminated(actor, ..) => (actor, "it stopped".to_owned()),
            _ => return Ok(()),
        };
        let Some((StartChild { child, failures, last_error }, started, _)) = running.remove(&actor.get_id())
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
        myself.send_after(delay, move || Command::Start(StartChild { child, failures, last_error: error }));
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

//! The root of the actor tree. It restarts whichever child ends, alone and with backoff.

use std::{
    collections::HashMap,
    sync::{
        Arc,
        atomic::{AtomicU32, Ordering},
    },
    time::{Duration, Instant},
};

use futures::future::BoxFuture;
use ractor::{Actor, ActorId, ActorProcessingErr, ActorRef, SupervisionEvent};

use crate::{
    Result,
    backoff::Backoff,
    kind::{KindActor, Wiring},
};

const RESTART: Backoff = Backoff { first: Duration::from_millis(50), limit: Duration::from_secs(5) };
/// A child that lived this long starts its backoff over.
const STABLE_AFTER: Duration = Duration::from_secs(10);

/// An actor whose whole life is one loop over its own I/O.
pub(crate) trait Service: Send + Sync + 'static {
    fn serve(&self) -> BoxFuture<'_, Result<()>>;

    /// A few words for the actor tree.
    fn status(&self) -> String {
        "running".into()
    }
}

pub(crate) enum Body {
    Kind(Arc<Wiring>),
    Service(Arc<dyn Service>),
}

pub(crate) struct Child {
    /// `watch`, `controller`, `backend` and so on.
    pub(crate) role: &'static str,
    pub(crate) name: String,
    pub(crate) body: Body,
    pub(crate) restarts: AtomicU32,
}

impl Child {
    pub(crate) fn new(role: &'static str, name: impl ToString, body: Body) -> Self {
        Self { role, name: name.to_string(), body, restarts: AtomicU32::new(0) }
    }

    fn restart_counter(&self) -> metrics::Counter {
        metrics::counter!("kubecast_actor_restarts_total", "role" => self.role, "name" => self.name.clone())
    }
}

pub(crate) struct Root;

/// Starts the child at this index.
pub(crate) struct StartChild(usize);

pub(crate) struct Tree {
    children: Arc<[Child]>,
    living: HashMap<ActorId, (usize, Instant)>,
    /// By child: how often in a row it has ended early, and how it last did.
    failures: Vec<(u32, String)>,
}

impl Actor for Root {
    type Msg = StartChild;
    type State = Tree;
    type Arguments = Arc<[Child]>;

    async fn pre_start(
        &self,
        myself: ActorRef<StartChild>,
        children: Arc<[Child]>,
    ) -> Result<Tree, ActorProcessingErr> {
        for (index, child) in children.iter().enumerate() {
            child.restart_counter().increment(0);
            myself.cast(StartChild(index))?;
        }
        Ok(Tree { failures: vec![(0, String::new()); children.len()], living: HashMap::new(), children })
    }

    async fn handle(
        &self,
        myself: ActorRef<StartChild>,
        StartChild(index): StartChild,
        tree: &mut Tree,
    ) -> Result<(), ActorProcessingErr> {
        let root = myself.get_cell();
        let actor = match &tree.children[index].body {
            Body::Kind(wiring) => {
                Actor::spawn_linked(None, KindActor, Arc::clone(wiring), root).await?.0.get_id()
            }
            Body::Service(service) => {
                Actor::spawn_linked(None, ServiceActor(Arc::clone(service)), (), root).await?.0.get_id()
            }
        };
        tree.living.insert(actor, (index, Instant::now()));
        Ok(())
    }

    async fn handle_supervisor_evt(
        &self,
        myself: ActorRef<StartChild>,
        event: SupervisionEvent,
        tree: &mut Tree,
    ) -> Result<(), ActorProcessingErr> {
        let (actor, why) = match event {
            SupervisionEvent::ActorFailed(actor, error) => (actor, error.to_string()),
            SupervisionEvent::ActorTerminated(actor, ..) => (actor, "it stopped".to_owned()),
            _ => return Ok(()),
        };
        let Some((index, born)) = tree.living.remove(&actor.get_id()) else { return Ok(()) };
        let (child, (failures, last_why)) = (&tree.children[index], &mut tree.failures[index]);
        *failures = if born.elapsed() < STABLE_AFTER { failures.saturating_add(1) } else { 1 };
        if *failures == 1 || why != *last_why {
            tracing::warn!(
                "{} {} failed and will be restarted until it works: {why}",
                child.role,
                child.name
            );
        }
        *last_why = why;
        child.restarts.fetch_add(1, Ordering::Relaxed);
        child.restart_counter().increment(1);
        myself.send_after(RESTART.delay(*failures, &mut fastrand::Rng::new()), move || StartChild(index));
        Ok(())
    }
}

struct ServiceActor(Arc<dyn Service>);

impl Actor for ServiceActor {
    type Msg = ();
    type State = ();
    type Arguments = ();

    async fn pre_start(&self, myself: ActorRef<()>, (): ()) -> Result<(), ActorProcessingErr> {
        Ok(myself.cast(())?)
    }

    async fn handle(&self, _: ActorRef<()>, (): (), (): &mut ()) -> Result<(), ActorProcessingErr> {
        self.0.serve().await?;
        Err("it returned".into())
    }
}

//! One reconcile with no server.

use std::{any::Any, collections::HashSet, sync::Arc, time::Instant};

use parking_lot::Mutex;
use serde_json::{Value, json};
use tokio_util::task::AbortOnDropHandle;

use super::{
    fake_server::{FakeServer, GIVEN_VERSION, client},
    proxy::Request,
};
use crate::{
    cache::{Store, Via, Watch},
    client::{EventQueue, Recorder, Rest},
    context::{Context, PRIMARY},
    controller::{Controller, Erased, Reconciler, Router},
    core::{ApiKind, Error, Key, Object, Result, Role, Spawn, Stop, Task, Version},
    lease::Term,
    manager::{Manager, NO_FINALIZER, build},
    queue::{Next, Priority, RunResult},
    tree::{Handle, StandIns},
};

/// Runs a controller once, on the objects you give it, and reports what it would write.
///
/// This is for unit tests of a reconciler's logic. Writes succeed and show in the run's later reads, but nothing
/// defaults, validates or prunes them as a server would, and a JSON patch is recorded without being applied.
/// A `generateName` gets the write's number as its suffix, as in `job-00001`. A kind that stores nothing is answered with
/// the request itself. Backends do not run, so give each a [stand-in](Self::backend). There are no other clusters.
///
/// ```
/// # use k8s_openapi::api::core::v1::ConfigMap;
/// # use kubecast_actors::{*, testing::Rehearsal};
/// # use serde_json::json;
/// struct Stamp;
///
/// impl Reconciler for Stamp {
///     type Resource = ConfigMap;
///
///     async fn reconcile(&self, map: &ConfigMap, cx: &mut Context) -> Result<Next> {
///         cx.merge_patch(map, &json!({"data": {"seen": "yes"}})).await?;
///         Ok(Next::Idle)
///     }
/// }
///
/// # #[tokio::main] async fn main() {
/// let map: ConfigMap = serde_json::from_value(json!({"metadata": {"namespace": "a", "name": "b"}})).unwrap();
/// let run = Rehearsal::new(Controller::new("stamp", Stamp)).given(&map).run(&Key::of(&map)).await;
/// assert_eq!(run.writes[0].body["data"], json!({"seen": "yes"}));
/// # }
/// ```
#[must_use]
pub struct Rehearsal {
    controller: Erased,
    objects: Vec<Given>,
    kinds: Vec<ApiKind>,
    stand_ins: StandIns,
}

/// What a [`Rehearsal`] did.
#[derive(Debug)]
#[non_exhaustive]
pub struct Rehearsed {
    /// How the run ended.
    pub result: Result<Next>,
    /// Its writes, in order.
    pub writes: Vec<Request>,
    /// The reason and note of each Event.
    pub events: Vec<(String, String)>,
}

type Given = (ApiKind, Key, Value);

/// A controller with its caches filled.
pub(crate) struct Stage {
    pub(crate) router: Arc<Router>,
    server: Arc<Mutex<FakeServer>>,
    events: EventQueue,
}

impl Rehearsal {
    /// A rehearsal of `controller` in an empty cluster.
    pub fn new<R: Reconciler>(controller: Controller<R>) -> Self {
        Self {
            controller: controller.erase(),
            objects: Vec::new(),
            kinds: Vec::new(),
            stand_ins: StandIns::default(),
        }
    }

    /// Adds an object to the cluster. It gets a UID if it has none.
    pub fn given<K: Object>(mut self, object: &K) -> Self {
        let mut value = json!(object);
        value["metadata"]["resourceVersion"] = json!(GIVEN_VERSION.to_string());
        value["metadata"]["uid"] =
            json!(object.meta().uid.clone().unwrap_or_else(|| format!("given-{}", self.objects.len())));
        self.objects.push((self.kind_of::<K>(), Key::of(object), value));
        self.serves::<K>()
    }

    /// Lets [`Context::kind`] find `K`, although no object of it is given.
    pub fn serves<K: Object>(mut self) -> Self {
        self.kinds.push(self.kind_of::<K>());
        self
    }

    /// Has `stand_in` take the messages for `backend`. It answers through their [`Reply`](crate::Reply), as the backend
    /// would. A call to a backend that has no stand-in fails at once.
    pub fn backend<M: Send + 'static>(
        mut self,
        backend: &Handle<M>,
        stand_in: impl FnMut(M) + Send + Sync + 'static,
    ) -> Self {
        self.stand_ins.insert(backend.id(), Box::new(stand_in));
        self
    }

    /// Runs the object at `key`: `reconcile`, `finalize` or `gone`, as its state calls for.
    pub async fn run(mut self, key: &Key) -> Rehearsed {
        let (lacks_finalizer, stand_ins) =
            (self.controller.0.lacks_finalizer, std::mem::take(&mut self.stand_ins));
        let Stage { router, server, mut events } = self.stage();
        let permit = Term::uncontested().permit().expect("a term without a deadline holds");
        let mut cx = Context::new(
            Arc::clone(&router.env),
            key.clone(),
            Arc::default(),
            permit,
            Priority::Live,
            Default::default(),
        );
        let result = if lacks_finalizer && cx.cached_subject(|_, subject| subject.deleting).is_some() {
            Err(Error::terminal(NO_FINALIZER))
        } else {
            match stand_ins.during(router.runner.run(&mut cx)).await {
                RunResult::Done(next) => Ok(next),
                RunResult::Dismissed => Ok(Next::Idle),
                RunResult::Failed(error) => Err(error),
            }
        };
        let events =
            std::iter::from_fn(|| events.try_recv().ok()).map(|(pending, ..)| (pending.reason, pending.note));
        Rehearsed { result, writes: std::mem::take(&mut server.lock().writes), events: events.collect() }
    }

    pub(crate) fn stage(self) -> Stage {
        let by_path = |(kind, key, object): &Given| (kind.path(key).expect("a named object"), object.clone());
        let objects = self.objects.iter().map(by_path).collect();
        let server = Arc::new(Mutex::new(FakeServer { objects, kinds: self.kinds, writes: Vec::new() }));
        let rest = Rest::over(client(Arc::clone(&server)), "rehearsal");
        let (recorder, events) = Recorder::new(rest.registry.clone());
        let mut manager = Manager { controllers: vec![self.controller], ..Manager::new() };
        let parts = build(&mut manager, &rest, &recorder, Arc::new(Filler(self.objects)))
            .expect("a valid controller");
        Stage { router: Arc::clone(&parts.controllers[0].router), server, events }
    }

    fn kind_of<K: Object>(&self) -> ApiKind {
        let (kind, own) = (ApiKind::of::<K>(), &self.controller.0.sources[PRIMARY].cache.scope.kind);
        if kind.is_untyped() { own.clone() } else { kind }
    }
}

/// Fills each store with the given objects, in place of its watch.
struct Filler(Vec<Given>);

impl Filler {
    fn fill(&self, store: &Store) {
        let mut listed = HashSet::default();
        for (kind, key, object) in &self.0 {
            let text = object.to_string().into_bytes();
            if kind.id == store.scope.kind.id && store.scope.covers(key) && store.scope.selects(&text) {
                store.upsert(store.projection.entry(&text).expect("a named object"), Via::List);
                listed.insert(key.clone());
            }
        }
        store.finish_list(&listed, &Version::Ordered(GIVEN_VERSION), Instant::now());
    }
}

impl Spawn for Filler {
    fn spawn(&self, role: Role, _: String, task: Arc<dyn Task>) -> Result<Stop> {
        if role == Role::Cluster {
            return Err(Error::terminal("a rehearsal has no other clusters"));
        }
        if let Some(watch) = (&*task as &dyn Any).downcast_ref::<Watch>() {
            self.fill(&watch.store);
            return Ok(Box::new(()));
        }
        Ok(Box::new(AbortOnDropHandle::new(tokio::spawn(async move { task.run().await }))))
    }
}

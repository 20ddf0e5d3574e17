//! The HTTP endpoints, and the view of a running manager that they share.

mod debug;
mod health;
mod metrics;
mod server;

use std::{
    collections::BTreeSet,
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;
use parking_lot::Mutex;

pub(crate) use self::{
    debug::debug_routes,
    health::health_routes,
    metrics::{Sampler, metrics_routes},
    server::{Server, TakenPort},
};
use crate::{
    cache::{Remotes, Source},
    core::{KindId, Registry, Result},
    tree::{Child, ChildBody, Children, KindHandle},
};

pub(crate) type Collector = Box<dyn Fn() -> BoxFuture<'static, String> + Send + Sync>;
pub(crate) type ReadinessCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(crate) struct Overview {
    pub(crate) clusters: Arc<Remotes>,
    /// The kinds that the manager's own webhooks convert.
    pub(crate) converted: Vec<KindId>,
    /// The kinds that had a cache at the last sample of the gauges.
    pub(crate) sampled: Mutex<BTreeSet<String>>,
    /// Those that the manager started with.
    pub(crate) controllers: Vec<Arc<KindHandle>>,
    pub(crate) readers: Vec<Arc<Source>>,
    pub(crate) registry: Registry,
    pub(crate) children: Weak<Children>,
    pub(crate) readiness_checks: Vec<(String, ReadinessCheck)>,
    pub(crate) webhooks: Vec<Arc<Server>>,
    pub(crate) stall_timeout: Duration,
}

impl Overview {
    /// With those that have been added since the start.
    pub(crate) fn all_controllers(&self) -> Vec<Arc<KindHandle>> {
        let controller = |child: &Arc<Child>| match &child.body {
            ChildBody::Kind(controller) => Some(Arc::clone(controller)),
            ChildBody::Task(_) => None,
        };
        self.children().iter().filter_map(controller).collect()
    }

    fn children(&self) -> Vec<Arc<Child>> {
        self.children.upgrade().map(|children| children.lock().clone()).unwrap_or_default()
    }
}

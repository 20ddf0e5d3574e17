//! The HTTP endpoints, and the view of a running manager that they share.

mod debug;
mod health;
mod metrics;
mod server;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use futures::future::BoxFuture;

pub(crate) use self::{
    debug::debug_routes,
    health::health_routes,
    metrics::{Sampler, metrics_routes},
    server::{Server, TakenPort},
};
use crate::{
    cache::{Source, Store},
    core::{Registry, Result},
    tree::{Child, Children, KindHandle},
};

pub(crate) type Collector = Box<dyn Fn() -> BoxFuture<'static, String> + Send + Sync>;
pub(crate) type ReadinessCheck = Box<dyn Fn() -> Result<()> + Send + Sync>;

pub(crate) struct Overview {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<KindHandle>>,
    pub(crate) readers: Vec<Arc<Source>>,
    pub(crate) registry: Registry,
    pub(crate) children: Weak<Children>,
    pub(crate) readiness_checks: Vec<(String, ReadinessCheck)>,
    pub(crate) webhooks: Vec<Arc<Server>>,
    pub(crate) stall_timeout: Duration,
}

impl Overview {
    fn children(&self) -> Vec<Arc<Child>> {
        self.children.upgrade().map(|children| children.lock().clone()).unwrap_or_default()
    }
}

//! The HTTP endpoints, and the view of a running manager that they share.

mod debug;
mod health;
mod metrics;
mod server;

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

pub(crate) use self::{
    debug::routes as debug,
    health::routes as health,
    metrics::{Sampler, install_exporter, routes as metrics},
    server::{Server, TakenPort},
};
use crate::{
    cache::Store,
    kind::Wiring,
    manager::ReadinessCheck,
    supervisor::{Child, Children},
};

pub(crate) struct Overview {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<Wiring>>,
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

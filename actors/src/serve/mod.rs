//! The HTTP endpoints, and the view of a running manager that they share.

mod debug;
mod health;
mod metrics;
mod server;

use std::{
    sync::{Arc, OnceLock, Weak},
    time::Duration,
};

pub(crate) use self::{
    debug::routes as debug,
    health::routes as health,
    metrics::{Sampler, install_exporter, routes as metrics},
    server::Server,
};
use crate::{cache::Store, kind::Wiring, supervisor::Child};

pub(crate) struct Overview {
    pub(crate) stores: Vec<Arc<Store>>,
    pub(crate) controllers: Vec<Arc<Wiring>>,
    /// Weak and set late, because the servers are among the children.
    pub(crate) children: OnceLock<Weak<[Child]>>,
    pub(crate) stall_timeout: Duration,
}

impl Overview {
    fn children(&self) -> Arc<[Child]> {
        self.children.get().and_then(Weak::upgrade).unwrap_or_default()
    }
}

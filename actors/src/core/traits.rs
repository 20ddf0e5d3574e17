//! How a lower module is run by a higher one, and how it tells a higher one of news.

use std::{
    any::Any,
    sync::{Arc, Weak},
};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::error::Result;

/// A loop over its own I/O, which the supervisor starts again whenever it ends.
pub(crate) trait Task: Any + Send + Sync {
    fn run(&self) -> BoxFuture<'_, Result<()>>;

    /// A few words for the debug tree and `/readyz`.
    fn status(&self) -> String {
        "running".into()
    }
}

/// What a child of the supervisor does. The debug tree and `/readyz` list children in this order.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Role {
    Lease,
    Cluster,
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
            Self::Cluster => "cluster",
            Self::Watch => "watch",
            Self::Controller => "controller",
            Self::Backend => "backend",
            Self::Task => "task",
            Self::Runtime => "runtime",
            Self::Server => "server",
        }
    }
}

/// Starts tasks in a manager that is already running.
pub(crate) trait Spawn: Send + Sync {
    fn spawn(&self, role: Role, name: String, task: Arc<dyn Task>) -> Result<Stop>;
}

/// Ends a task when it is dropped.
pub(crate) type Stop = Box<dyn Send + Sync>;

/// Receives news of type `N`. It must not block.
pub(crate) trait Notify<N>: Send + Sync + 'static {
    fn notify(&self, news: &N);
}

/// Those who listen to something that may outlive them.
pub(crate) struct Subscribers<N>(Mutex<Vec<Weak<dyn Notify<N>>>>);

impl<N: 'static> Subscribers<N> {
    pub(crate) fn add<S: Notify<N>>(&self, subscriber: &Arc<S>) {
        let mut all = self.0.lock();
        all.retain(|other| other.strong_count() > 0);
        if !all.iter().any(|other| std::ptr::addr_eq(other.as_ptr(), Arc::as_ptr(subscriber))) {
            all.push(Arc::<S>::downgrade(subscriber));
        }
    }

    pub(crate) fn notify(&self, news: &N) {
        let alive: Vec<_> = self.0.lock().iter().filter_map(Weak::upgrade).collect();
        alive.iter().for_each(|subscriber| subscriber.notify(news));
    }
}

impl<N> Default for Subscribers<N> {
    fn default() -> Self {
        Self(Mutex::default())
    }
}

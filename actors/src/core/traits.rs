//! How a lower module is run by a higher one, and how it tells a higher one of news.

use std::sync::{Arc, Weak};

use futures::future::BoxFuture;
use parking_lot::Mutex;

use super::error::Result;

/// A loop over its own I/O, which the supervisor starts again whenever it ends.
pub(crate) trait Task: Send + Sync + 'static {
    fn run(&self) -> BoxFuture<'_, Result<()>>;

    /// A few words for the debug tree and `/readyz`.
    fn status(&self) -> String {
        "running".into()
    }
}

/// Receives news of type `N`. It must not block.
pub(crate) trait Notify<N>: Send + Sync + 'static {
    fn notify(&self, news: &N);
}

/// Those who listen to something that may outlive them.
pub(crate) struct Subscribers<N>(Mutex<Vec<Weak<dyn Notify<N>>>>);

impl<N: 'static> Subscribers<N> {
    pub(crate) fn add<S: Notify<N>>(&self, subscriber: &Arc<S>) {
        let mut all = self.0.lock();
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

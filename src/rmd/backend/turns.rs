//! One write at a time to each daemon. It keeps a request's cap in a global, so two at once can get each other's.

use std::{
    collections::HashMap,
    net::SocketAddr,
    sync::{Arc, Weak},
};

use tokio::sync::{Mutex, OwnedMutexGuard};

#[derive(Clone, Default)]
pub struct Turns(Arc<Mutex<HashMap<SocketAddr, Weak<Mutex<()>>>>>);

impl Turns {
    /// The turn lasts until the guard is dropped.
    pub async fn wait(&self, daemon: SocketAddr) -> OwnedMutexGuard<()> {
        let mut busy = self.0.lock().await;
        busy.retain(|_, queue| queue.strong_count() > 0);
        let queue = busy.get(&daemon).and_then(Weak::upgrade).unwrap_or_default();
        busy.insert(daemon, Arc::downgrade(&queue));
        drop(busy);
        queue.lock_owned().await
    }
}

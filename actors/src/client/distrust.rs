//! What one dead connection means for the others.
//!
//! Connections die together, as when a balancer fails over. A watch can tell that its own is dead, but a request
//! cannot tell that from a slow server.

use std::{
    sync::atomic::{AtomicBool, Ordering},
    time::Duration,
};

use http::Request;
use tokio::{
    sync::watch,
    time::{Instant, sleep_until},
};

/// A request that was sent before a watch was found dead gets this long, from when it was sent.
const LAST_CHANCE: Duration = Duration::from_secs(10);

/// On a request: neither it nor a later one may use a connection that is open now.
#[derive(Clone)]
pub(super) struct Reconnect;

#[derive(Default)]
pub(super) struct Distrust {
    must_reconnect: AtomicBool,
    raised: watch::Sender<()>,
}

impl Distrust {
    pub(super) fn raise(&self) {
        self.must_reconnect.store(true, Ordering::SeqCst);
        self.raised.send_replace(());
    }

    /// Call it as `request` is sent. The future completes when its answer is no longer worth waiting for.
    pub(super) fn apply<B>(&self, request: &mut Request<B>) -> impl Future<Output = ()> + use<B> {
        let (sent, mut raised) = (Instant::now(), self.raised.subscribe());
        if self.must_reconnect.swap(false, Ordering::SeqCst) {
            request.extensions_mut().insert(Reconnect);
        }
        async move {
            let _ = raised.changed().await;
            sleep_until(sent + LAST_CHANCE).await;
        }
    }
}

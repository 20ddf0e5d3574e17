//! Tools for testing controllers, behind the `testing` feature. They panic on failure, as a test should.
//!
//! - [`ApiServer`] is a real `etcd` and `kube-apiserver`, started in one line.
//! - [`Running`] runs a manager and waits until its controllers are idle.
//! - [`Proxy`] stands between the two, logs requests and injects faults.
//! - [`Rehearsal`] runs one reconcile on given objects with no server, and returns its writes.
//!
//! ```no_run
//! # use kubecast_actors::{Manager, testing::{ApiServer, Running}};
//! # async fn test(manager: Manager) {
//! let server = ApiServer::start().await;
//! let running = Running::start(manager.config(server.config())).await;
//! // create objects with `server.client()`
//! running.idle().await;
//! // check what the controllers made of them
//! # }
//! ```

mod api_server;
mod fake_server;
mod proxy;
mod rehearsal;
mod running;
mod webhooks;

use std::time::{Duration, Instant};

pub use self::{
    api_server::{ApiServer, Snapshot},
    proxy::{Fault, Injection, Proxy, Request},
    rehearsal::{Rehearsal, Rehearsed},
    running::Running,
};

/// Long enough for a loaded machine. It costs nothing unless the test is failing.
const TIMEOUT: Duration = Duration::from_secs(90);

/// Polls `probe` until it gives a value, and panics naming `what` if that takes 90 s.
pub async fn eventually<T>(what: &str, mut probe: impl AsyncFnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(value) = probe().await {
            return value;
        }
        assert!(began.elapsed() < TIMEOUT, "gave up waiting until {what}");
        tokio::time::sleep(
            (began.elapsed() / 10).clamp(Duration::from_millis(5), Duration::from_millis(200)),
        )
        .await;
    }
}

/// [`eventually`], for a condition.
pub async fn until(what: &str, mut holds: impl AsyncFnMut() -> bool) {
    eventually(what, async || holds().await.then_some(())).await;
}

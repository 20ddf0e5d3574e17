//! One fixture for several tests, because starting an API server costs more than most tests do.

use std::{
    sync::{Arc, Weak},
    time::Duration,
};

use tokio::sync::{Mutex, oneshot};

/// How long an unused fixture is kept for the next test.
const LINGER: Duration = Duration::from_secs(2);

/// A fixture that the first test starts, and that ends soon after the last one has let go of it.
///
/// Keep it in a `static`, and give each test its own namespace and names. The fixture has a thread and a tokio
/// runtime of its own, so it may hold proxies and daemons, which would otherwise end with the test that made them.
pub struct Shared<T>(Mutex<Weak<T>>);

impl<T: Send + Sync + 'static> Shared<T> {
    pub const fn new() -> Self {
        Self(Mutex::const_new(Weak::new()))
    }

    pub async fn get(&self, start: impl AsyncFnOnce() -> T + Send + 'static) -> Arc<T> {
        let mut current = self.0.lock().await;
        if let Some(fixture) = current.upgrade() {
            return fixture;
        }
        let (started, fixture) = oneshot::channel();
        std::thread::spawn(move || {
            let runtime = tokio::runtime::Builder::new_current_thread().enable_all().build().unwrap();
            runtime.block_on(async {
                let fixture = Arc::new(start().await);
                let _ = started.send(Arc::clone(&fixture));
                keep_while_used(fixture).await;
            });
        });
        let fixture = fixture.await.expect("the shared fixture did not start");
        *current = Arc::downgrade(&fixture);
        fixture
    }
}

async fn keep_while_used<T>(mut fixture: Arc<T>) {
    loop {
        let was_unused = Arc::strong_count(&fixture) == 1;
        tokio::time::sleep(LINGER).await;
        if was_unused {
            let Err(in_use) = Arc::try_unwrap(fixture) else { return };
            fixture = in_use;
        }
    }
}

#[tokio::test]
async fn a_fixture_is_shared_while_it_is_used_and_then_ends() {
    let shared = Shared::new();
    let (first, second) = (shared.get(async || 1).await, shared.get(async || 2).await);
    assert_eq!([*first, *second], [1, 1]);

    let fixture = Arc::downgrade(&first);
    drop((first, second));
    kubecast_actors::testing::until("the fixture ends", async || fixture.strong_count() == 0).await;
    assert_eq!(*shared.get(async || 3).await, 3);
}

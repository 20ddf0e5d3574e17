//! Authors' own long-running work, under the supervisor.

use std::panic::AssertUnwindSafe;

use futures::{FutureExt, future::BoxFuture};
use parking_lot::Mutex;

use crate::core::{Error, Result, Task, panic_message};

pub(crate) struct AuthorTask {
    start: Box<dyn Fn() -> BoxFuture<'static, Result<()>> + Send + Sync>,
    status: Mutex<String>,
}

impl AuthorTask {
    pub(crate) fn new<F>(start: impl Fn() -> F + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<()>> + Send + 'static,
    {
        Self { start: Box::new(move || Box::pin(start())), status: Mutex::new("starting".into()) }
    }

    async fn run_once(&self) -> Result<()> {
        *self.status.lock() = "running".into();
        let ended = AssertUnwindSafe(async { (self.start)().await }).catch_unwind().await;
        let result = ended.unwrap_or_else(|panic| Err(Error::msg(panic_message(&*panic))));
        *self.status.lock() =
            result.as_ref().map_or_else(|error| format!("down: {error}"), |()| "done".into());
        result
    }
}

impl Task for AuthorTask {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            self.run_once().await?;
            std::future::pending().await
        })
    }

    fn status(&self) -> String {
        self.status.lock().clone()
    }
}

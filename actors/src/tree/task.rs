//! Authors' own long-running work, under the supervisor.

use futures::future::BoxFuture;
use parking_lot::Mutex;

use crate::core::{Result, Task, contain_async};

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
}

impl Task for AuthorTask {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            *self.status.lock() = "running".into();
            let result = contain_async(async { (self.start)().await }).await;
            result.inspect_err(|error| *self.status.lock() = format!("down: {error}"))?;
            *self.status.lock() = "done".into();
            std::future::pending().await
        })
    }

    fn status(&self) -> String {
        self.status.lock().clone()
    }
}

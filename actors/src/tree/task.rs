//! Authors' own long-running work, under the supervisor.

use std::sync::Arc;

use futures::future::BoxFuture;
use parking_lot::Mutex;

use tokio::sync;

use crate::{
    core::{Notify, Result, Task, contain_async},
    lease::{Shards, TermChanged},
};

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

/// An author's task that runs once in each term of a Lease.
pub(crate) struct LeaderTask {
    task: AuthorTask,
    shards: Arc<Shards>,
    term_changed: sync::Notify,
}

impl LeaderTask {
    pub(crate) fn new(task: AuthorTask, shards: &Arc<Shards>) -> Arc<Self> {
        let task = Arc::new(Self { task, shards: Arc::clone(shards), term_changed: sync::Notify::new() });
        shards.subscribers.add(&task);
        task
    }
}

impl Notify<TermChanged> for LeaderTask {
    fn notify(&self, _: &TermChanged) {
        self.term_changed.notify_one();
    }
}

impl Task for LeaderTask {
    fn run(&self) -> BoxFuture<'_, Result<()>> {
        Box::pin(async {
            loop {
                if let Some(term) = self.shards.term(0) {
                    term.while_open(self.task.run()).await.transpose()?;
                }
                *self.task.status.lock() = "standby".into();
                self.term_changed.notified().await;
            }
        })
    }

    fn status(&self) -> String {
        self.task.status()
    }
}

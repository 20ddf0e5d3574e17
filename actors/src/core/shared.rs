//! Tasks that start with their first user and end with their last.

use std::{
    collections::HashMap,
    sync::{Arc, Weak},
    time::{Duration, Instant},
};

use parking_lot::Mutex;
use tokio::{sync::watch, time::timeout_at};

use super::{
    error::{Error, Result},
    traits::{Role, Spawn, Stop, Subscribers, Task},
};

/// How long after a task's start its users wait for its first answer. Later they fail at once, so a server that
/// never answers holds no worker.
const FIRST_ANSWER: Duration = Duration::from_secs(2);

/// A supervised task, which ends when this is dropped.
pub(crate) struct Started<T> {
    pub(crate) task: Arc<T>,
    since: Instant,
    _stop: Stop,
}

impl<T: Task> Started<T> {
    pub(crate) fn new(spawner: &dyn Spawn, role: Role, name: String, task: T) -> Result<Self> {
        let task = Arc::new(task);
        Ok(Self { _stop: spawner.spawn(role, name, task.clone())?, task, since: Instant::now() })
    }

    /// Waits for `answer`, but only while the task is new.
    pub(crate) async fn while_new(&self, answer: impl Future<Output = ()>) {
        let _ = timeout_at((self.since + FIRST_ANSWER).into(), answer).await;
    }
}

/// The running tasks of one sort, filed under a hash of what they are for.
pub(crate) struct SharedTasks<T> {
    running: Mutex<HashMap<u64, Vec<Weak<Started<T>>>>>,
    limit: usize,
}

impl<T> SharedTasks<T> {
    pub(crate) fn new(limit: usize) -> Self {
        Self { running: Mutex::default(), limit }
    }

    pub(crate) fn find_or_start(
        &self,
        hash: u64,
        suits: impl Fn(&T) -> bool,
        start: impl FnOnce() -> Result<Started<T>>,
    ) -> Result<Arc<Started<T>>> {
        let mut running = self.running.lock();
        let mut filed = running.get(&hash).into_iter().flatten().filter_map(Weak::upgrade);
        if let Some(found) = filed.find(|started| suits(&started.task)) {
            return Ok(found);
        }
        running.retain(|_, tasks| {
            tasks.retain(|task| task.strong_count() > 0);
            !tasks.is_empty()
        });
        if running.values().map(Vec::len).sum::<usize>() >= self.limit {
            return Err(Error::msg(format!("{} are in use, which is the limit", self.limit)));
        }
        let started = Arc::new(start()?);
        running.entry(hash).or_default().push(Arc::downgrade(&started));
        Ok(started)
    }

    pub(crate) fn filed_under(&self, hash: u64) -> Vec<Arc<Started<T>>> {
        self.running.lock().get(&hash).into_iter().flatten().filter_map(Weak::upgrade).collect()
    }

    pub(crate) fn all(&self) -> Vec<Arc<Started<T>>> {
        self.running.lock().values().flatten().filter_map(Weak::upgrade).collect()
    }
}

/// The thing with this ID has changed.
pub(crate) struct News(pub(crate) u64);

/// The latest answer to a question that a task keeps asking, or why there is none.
pub(crate) struct Polled<T> {
    pub(crate) id: u64,
    pub(crate) readers: Subscribers<News>,
    latest: watch::Sender<Option<Result<T, String>>>,
}

impl<T: Clone + PartialEq> Polled<T> {
    pub(crate) fn new() -> Self {
        Self { id: fastrand::u64(..), readers: Subscribers::default(), latest: watch::Sender::default() }
    }

    pub(crate) fn get(&self) -> Result<T, String> {
        self.latest.borrow().clone().unwrap_or_else(|| Err("no answer yet".into()))
    }

    /// Returns whether this is news. One failure after another is not.
    pub(crate) fn set(&self, answer: Result<T, String>) -> bool {
        let now = answer.clone().ok();
        let is_news = self.latest.send_replace(Some(answer)).is_none_or(|before| before.ok() != now);
        if is_news {
            self.readers.notify(&News(self.id));
        }
        is_news
    }

    pub(crate) async fn answered(&self) {
        let _ = self.latest.subscribe().wait_for(Option::is_some).await;
    }

    pub(crate) async fn failed(&self) {
        let _ = self.latest.subscribe().wait_for(|latest| matches!(latest, Some(Err(_)))).await;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_task_is_shared_and_counts_against_the_limit_until_its_last_user_goes() {
        let tasks = SharedTasks::new(1);
        let get = |name: &'static str| {
            let start = || Ok(Started { task: Arc::new(name), since: Instant::now(), _stop: Box::new(()) });
            tasks.find_or_start(0, |other| *other == name, start)
        };
        let (first, second) = (get("a").unwrap(), get("a").unwrap());
        assert!(Arc::ptr_eq(&first, &second));
        drop(first);
        assert_eq!(get("b").err().unwrap().to_string(), "1 are in use, which is the limit");
        drop(second);
        assert!(get("b").is_ok());
    }
}

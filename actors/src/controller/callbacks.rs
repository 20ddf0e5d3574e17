//! Runs a controller's mappers, filters and `only` on a thread of their own, in order.
//!
//! Controllers share watches. On the watch's task, one slow function would hold up all of them.

use std::{collections::VecDeque, sync::Arc};

use parking_lot::Mutex;

use crate::core::contain;

/// Each waiting change keeps two versions of an object alive, so their number is bounded.
const MAX_WAITING: usize = 16_384;

type Job = Box<dyn FnOnce() + Send>;

#[derive(Default)]
pub(super) struct CallbackQueue(Arc<Mutex<Jobs>>);

#[derive(Default)]
struct Jobs {
    waiting: VecDeque<Job>,
    has_thread: bool,
}

impl CallbackQueue {
    pub(super) fn is_full(&self) -> bool {
        self.0.lock().waiting.len() >= MAX_WAITING
    }

    #[cfg(feature = "testing")]
    pub(super) fn is_busy(&self) -> bool {
        self.0.lock().has_thread
    }

    /// `runtime` lends a thread for as long as there are jobs.
    pub(super) fn push(&self, runtime: &tokio::runtime::Handle, job: impl FnOnce() + Send + 'static) {
        let mut jobs = self.0.lock();
        jobs.waiting.push_back(Box::new(job));
        if !std::mem::replace(&mut jobs.has_thread, true) {
            let jobs = Arc::clone(&self.0);
            runtime.spawn_blocking(move || {
                while let Some(job) = next(&jobs) {
                    if let Err(panic) = contain(job) {
                        tracing::error!("routing a change {panic}");
                    }
                }
            });
        }
    }
}

fn next(jobs: &Mutex<Jobs>) -> Option<Job> {
    let mut jobs = jobs.lock();
    let job = jobs.waiting.pop_front();
    jobs.has_thread = job.is_some();
    job
}

//! One run: picks the reconciler's method from the object's state, and looks after the finalizer.

use std::{sync::Arc, time::Duration};

use futures::future::BoxFuture;
use kube::ResourceExt;

use super::reconciler::{Cleanup, Reconciler};
use crate::{
    cache::{Entry, Store},
    context::{Context, Outcome},
    core::{Error, Result, contain},
    queue::{Next, RunResult},
};

/// No watch reports the deletion of an object that has left the cache's selector, so it is looked up this often.
const OUTSIDE_POLL: Duration = Duration::from_secs(10);

/// A [`Reconciler`] with its type erased, so that the actors are compiled once.
pub(crate) trait Runner: Send + Sync {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, RunResult>;

    /// Whether `concerns` calls a function of the author's.
    fn has_predicate(&self) -> bool;

    /// Whether this object should get runs at all.
    fn concerns(&self, store: &Store, entry: &Entry) -> bool;
}

pub(crate) type Predicate<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

pub(crate) struct Typed<R: Reconciler> {
    pub(crate) reconciler: R,
    pub(crate) only: Option<Predicate<R::Resource>>,
}

impl<R: Reconciler> Runner for Typed<R> {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, RunResult> {
        Box::pin(async {
            let result = match self.steps(cx).await {
                Err(error) => match cx.report(Outcome::Failed(&error)).await {
                    // No retry would follow, and the object would go on looking ready.
                    Err(unreported) if error.is_terminal() => Err(unreported.context(error)),
                    _ => Err(error),
                },
                done => done,
            };
            let tidied = cx.remove_left_out_conditions(result.as_ref().map(drop)).await;
            let result = result.and_then(|done| match tidied {
                Err(error) if !error.has_code(404) => Err(error),
                _ => Ok(done),
            });
            cx.finish(result.as_ref().map(drop));
            result.unwrap_or_else(RunResult::Failed)
        })
    }

    fn has_predicate(&self) -> bool {
        self.only.is_some()
    }

    fn concerns(&self, store: &Store, entry: &Entry) -> bool {
        let Some(only) = &self.only else { return true };
        // When in doubt the run decides, and reports what is wrong.
        let wanted =
            |object: Arc<R::Resource>| contain(|| only(&object)) != Ok(false) || Self::has_finalizer(&object);
        store.decode(entry).map_or(true, wanted)
    }
}

impl<R: Reconciler> Typed<R> {
    fn has_finalizer(object: &R::Resource) -> bool {
        R::FINALIZER.is_some_and(|ours| object.finalizers().iter().any(|finalizer| finalizer == ours))
    }

    async fn steps(&self, cx: &mut Context) -> Result<RunResult> {
        if cx.has_left() {
            return Ok(RunResult::Dismissed);
        }
        cx.await_namespace()?;
        let key = cx.key().clone();
        let cached = cx.cached_subject(|store, entry| self.concerns(store, entry));
        let outside = if cached.is_none() { cx.held_outside_cache().await? } else { None };
        let is_outside = outside.is_some();
        let current = cached.or(outside.filter(|entry| entry.deleting));
        if current.as_ref().is_none_or(|current| cx.is_successor(current)) {
            let last = cx.departed::<R::Resource>();
            let next = self.reconciler.gone(&key, last.as_deref(), cx).await?;
            cx.forget_departed(current.as_deref());
            if current.is_none() {
                let next = match next {
                    Next::Idle if is_outside => Next::After(OUTSIDE_POLL),
                    Next::After(delay) if is_outside => Next::After(delay.min(OUTSIDE_POLL)),
                    next => next,
                };
                let stays = next != Next::Idle || cx.env.expected.contains(&key);
                return Ok(if stays { RunResult::Done(next) } else { RunResult::Dismissed });
            }
        }
        let Some(entry) = current else { return Ok(RunResult::Dismissed) };
        let mut object = cx.adopt_subject::<R::Resource>(&entry).map_err(Error::terminal)?;
        match (R::FINALIZER, entry.deleting, Self::has_finalizer(&object)) {
            (Some(finalizer), true, true) => {
                if let Cleanup::Pending(next) = self.reconciler.finalize(&object, cx).await? {
                    cx.report(Outcome::Finalizing).await?;
                    return Ok(RunResult::Done(next));
                }
                cx.remove_finalizer(&entry, finalizer).await?;
                // No event will say that an object outside the cache has gone, so it asks for its own `gone`.
                return Ok(RunResult::Done(if is_outside { Next::Again } else { Next::Idle }));
            }
            (Some(_), true, false) => return Ok(RunResult::Done(Next::Idle)),
            (Some(finalizer), false, false) => {
                cx.add_finalizer(&entry, finalizer).await?;
                // Carry on with what the write made, unless the object has already moved on.
                match cx.cached_subject(|_, now| now.uid == entry.uid && !now.deleting) {
                    Some(now) => object = cx.adopt_subject(&now).map_err(Error::terminal)?,
                    None => return Ok(RunResult::Done(Next::Again)),
                }
            }
            _ => {}
        }
        let next = self.reconciler.reconcile(&object, cx).await?;
        cx.report(Outcome::Reconciled).await?;
        Ok(RunResult::Done(next))
    }
}

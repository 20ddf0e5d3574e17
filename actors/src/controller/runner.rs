//! One run: picks the reconciler's method from the object's state, and looks after the finalizer.

use futures::future::BoxFuture;
use kube::ResourceExt;

use super::reconciler::{Cleanup, Reconciler};
use crate::{
    cache::{Entry, Store},
    context::Context,
    core::{Error, Result, contain},
    queue::{Next, RunResult},
};

/// A [`Reconciler`] with its type erased, so that the actors are compiled once.
pub(crate) trait Runner: Send + Sync {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, RunResult>;

    /// Whether `interest` calls a function of the author's.
    fn has_predicate(&self) -> bool;

    fn interest(&self, store: &Store, entry: &Entry) -> Interest;
}

/// What [`only`](super::Controller::only) makes of an object.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Interest {
    Wanted,
    /// It is no longer wanted, and still has the finalizer.
    Held,
    /// It gets no runs.
    Ignored,
}

pub(crate) type Predicate<K> = Box<dyn Fn(&K) -> bool + Send + Sync>;

pub(crate) struct Typed<R: Reconciler> {
    pub(crate) reconciler: R,
    pub(crate) only: Option<Predicate<R::Resource>>,
}

impl<R: Reconciler> Runner for Typed<R> {
    fn run<'a>(&'a self, cx: &'a mut Context) -> BoxFuture<'a, RunResult> {
        Box::pin(async {
            let result = self.steps(cx).await;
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

    fn interest(&self, store: &Store, entry: &Entry) -> Interest {
        let Some(only) = &self.only else { return Interest::Wanted };
        // When in doubt the run decides, and reports what is wrong.
        match store.decode(entry) {
            Ok(object) if contain(|| only(&object)) == Ok(false) => {
                if Self::has_finalizer(&object) {
                    Interest::Held
                } else {
                    Interest::Ignored
                }
            }
            _ => Interest::Wanted,
        }
    }
}

impl<R: Reconciler> Typed<R> {
    fn has_finalizer(object: &R::Resource) -> bool {
        R::FINALIZER.is_some_and(|ours| object.finalizers().iter().any(|finalizer| finalizer == ours))
    }

    async fn steps(&self, cx: &mut Context) -> Result<RunResult> {
        let key = cx.key().clone();
        // An object that is not in the cache can only be held, or gone.
        let mut interest = Interest::Held;
        let cached = cx.cached_subject(|store, entry| {
            interest = self.interest(store, entry);
            interest != Interest::Ignored
        });
        let current = if cached.is_none() && interest == Interest::Held {
            cx.held_outside_cache().await?
        } else {
            cached
        };
        if current.as_ref().is_none_or(|current| cx.is_successor(current)) {
            let last = cx.departed::<R::Resource>();
            let next = self.reconciler.gone(&key, last.as_deref(), cx).await?;
            cx.forget_departed(current.as_deref());
            if current.is_none() {
                let stays = next != Next::Idle || cx.env.expected.contains(&key);
                return Ok(if stays { RunResult::Done(next) } else { RunResult::Dismissed });
            }
        }
        let Some(entry) = current else { return Ok(RunResult::Dismissed) };
        let mut object = cx.adopt_subject::<R::Resource>(&entry).map_err(Error::terminal)?;
        match (R::FINALIZER, entry.deleting || interest == Interest::Held, Self::has_finalizer(&object)) {
            (Some(finalizer), true, true) => {
                if let Cleanup::Pending(next) = self.reconciler.finalize(&object, cx).await? {
                    return Ok(RunResult::Done(next));
                }
                cx.remove_finalizer(&entry, finalizer).await?;
                // No deletion will follow for an object that only left, so it asks for its own `gone`.
                return Ok(RunResult::Done(if interest == Interest::Held {
                    Next::Again
                } else {
                    Next::Idle
                }));
            }
            (Some(_), true, false) => return Ok(RunResult::Done(Next::Idle)),
            (Some(finalizer), false, false) => {
                cx.add_finalizer(&entry, finalizer).await?;
                // Carry on with what the write made, unless the object has already moved on.
                let is_wanted = |store: &Store, now: &Entry| self.interest(store, now) == Interest::Wanted;
                match cx.cached_subject(|store, now| {
                    now.uid == entry.uid && !now.deleting && is_wanted(store, now)
                }) {
                    Some(now) => object = cx.adopt_subject(&now).map_err(Error::terminal)?,
                    None => return Ok(RunResult::Done(Next::Again)),
                }
            }
            _ => {}
        }
        self.reconciler.reconcile(&object, cx).await.map(RunResult::Done)
    }
}

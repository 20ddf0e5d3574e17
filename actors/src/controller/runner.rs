//! One run: picks the reconciler's method from the object's state, and looks after the finalizer.

use std::sync::Arc;

use futures::future::BoxFuture;
use kube::ResourceExt;
use serde_json::json;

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
            let result = self.steps(cx).await;
            cx.finish(result.as_ref().map(drop));
            result.unwrap_or_else(RunResult::Failed)
        })
    }

    fn concerns(&self, store: &Store, entry: &Entry) -> bool {
        // When in doubt the run decides, and reports what is wrong.
        let wanted = |object: Arc<R::Resource>| contain(|| self.wants(&object)).unwrap_or(true);
        self.only.is_none() || store.decode(entry).map_or(true, wanted)
    }
}

impl<R: Reconciler> Typed<R> {
    fn wants(&self, object: &R::Resource) -> bool {
        self.only.as_ref().is_none_or(|only| only(object)) || Self::has_finalizer(object)
    }

    fn has_finalizer(object: &R::Resource) -> bool {
        R::FINALIZER.is_some_and(|ours| object.finalizers().iter().any(|finalizer| finalizer == ours))
    }

    async fn steps(&self, cx: &mut Context) -> Result<RunResult> {
        let key = cx.key().clone();
        let current = cx.cached_subject(|store, entry| self.concerns(store, entry));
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
        match (R::FINALIZER, entry.deleting, Self::has_finalizer(&object)) {
            (Some(finalizer), true, true) => return self.finalize(&object, &entry, finalizer, cx).await,
            (Some(_), true, false) => return Ok(RunResult::Done(Next::Idle)),
            (Some(finalizer), false, false) => {
                let finalizers = [entry.finalizers(), vec![finalizer.to_owned()]].concat();
                cx.merge_patch(&*object, &json!({"metadata": {"finalizers": finalizers}})).await?;
                // Carry on with what the write made, unless the object has already moved on.
                match cx.cached_subject(|_, now| now.uid == entry.uid && !now.deleting) {
                    Some(now) => object = cx.adopt_subject(&now).map_err(Error::terminal)?,
                    None => return Ok(RunResult::Done(Next::Again)),
                }
            }
            _ => {}
        }
        self.reconciler.reconcile(&object, cx).await.map(RunResult::Done)
    }

    async fn finalize(
        &self,
        object: &R::Resource,
        entry: &Entry,
        ours: &str,
        cx: &mut Context,
    ) -> Result<RunResult> {
        if let Cleanup::Pending(next) = self.reconciler.finalize(object, cx).await? {
            return Ok(RunResult::Done(next));
        }
        // `finalize` may itself have edited the list.
        let mut finalizers =
            cx.as_last_written(entry).map_or_else(|| entry.finalizers(), |now| now.finalizers());
        finalizers.retain(|finalizer| finalizer != ours);
        match cx.merge_patch(object, &json!({"metadata": {"finalizers": finalizers}})).await {
            Err(error) if !error.has_code(404) => Err(error),
            _ => Ok(RunResult::Done(Next::Idle)),
        }
    }
}

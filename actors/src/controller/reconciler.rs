//! The trait that controller authors implement.

use std::{
    any::TypeId,
    pin::Pin,
    task::{self, Poll},
};

use crate::{
    context::Context,
    core::{Key, Object, Result},
    queue::Next,
};

/// Makes the world match one kind of object.
///
/// Runs for one object never overlap, and any number of changes during a run collapse into one more. A run is
/// told what the object is now, not what happened to it. It can be dropped at any `await` (on its timeout, or
/// when the replica loses its lease), so each step must be safe to repeat. A panic fails that run alone.
pub trait Reconciler: Send + Sync + 'static {
    /// The kind that this reconciler serves.
    type Resource: Object;

    /// A finalizer such as `example.com/cleanup`, added to each object before its first
    /// [`reconcile`](Self::reconcile) and removed once [`finalize`](Self::finalize) is done.
    const FINALIZER: Option<&'static str> = None;

    /// Converges on `object`.
    ///
    /// With a [`FINALIZER`](Self::FINALIZER) this is never called for an object that is being deleted. Without
    /// one it is, for as long as other finalizers keep the object; check `metadata.deletion_timestamp`.
    fn reconcile(
        &self,
        object: &Self::Resource,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Next>> + Send;

    /// Cleans up after `object`, which is being deleted and still has the [`FINALIZER`](Self::FINALIZER). This is also
    /// called for one that has left the cache's selector, within 10 s of its deletion.
    ///
    /// Without a `FINALIZER` it is never called. That mistake is logged as an error when the controller starts, and it
    /// fails a rehearsal of a deletion.
    fn finalize(
        &self,
        object: &Self::Resource,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Cleanup>> + Send {
        let _ = (object, cx);
        NothingToClean
    }

    /// Called when `key` is woken and no such object exists: it was deleted or left the cache's selector, or
    /// an orphaned child, a mapper, a trigger or [`Controller::expects`](crate::Controller::expects) names it.
    /// It is retried like any run, and may be called more than once. `last` is the object as last seen, if
    /// this replica saw it go.
    ///
    /// It is also called when a new object took the name, just before that one's first run; the cache then
    /// already holds the successor. A deletion while no replica runs is never seen, so clean-up that must
    /// happen needs a [`FINALIZER`](Self::FINALIZER).
    fn gone(
        &self,
        key: &Key,
        last: Option<&Self::Resource>,
        cx: &mut Context,
    ) -> impl Future<Output = Result<Next>> + Send {
        let _ = (key, last, cx);
        async { Ok(Next::Idle) }
    }
}

/// What the default `finalize` returns. No other can, which tells the two apart.
struct NothingToClean;

impl Future for NothingToClean {
    type Output = Result<Cleanup>;

    fn poll(self: Pin<&mut Self>, _: &mut task::Context<'_>) -> Poll<Self::Output> {
        Poll::Ready(Ok(Cleanup::Done))
    }
}

pub(super) fn has_own_finalize<R: Reconciler>() -> bool {
    fn returned<R: Reconciler, F: 'static>(
        _: fn(&'static R, &'static R::Resource, &'static mut Context) -> F,
    ) -> TypeId {
        TypeId::of::<F>()
    }
    returned(R::finalize) != TypeId::of::<NothingToClean>()
}

/// How far [`Reconciler::finalize`] got.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Cleanup {
    /// Remove the finalizer.
    Done,
    /// Keep the finalizer, and try again then or when something that was read changes.
    Pending(Next),
}

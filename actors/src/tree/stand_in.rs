//! Functions that answer in backends' place during a rehearsal.
//!
//! They belong to the rehearsal's task and not to the handles, which other tests may share.

use std::{any::Any, cell::RefCell, collections::HashMap};

use crate::core::{Error, Result};

type StandIn<M> = Box<dyn FnMut(M) + Send + Sync>;

/// By the backend's ID.
#[derive(Default)]
pub(crate) struct StandIns(HashMap<usize, Box<dyn Any + Send + Sync>>);

tokio::task_local! {
    static CURRENT: RefCell<StandIns>;
}

impl StandIns {
    pub(crate) fn insert<M: 'static>(&mut self, backend: usize, stand_in: StandIn<M>) {
        self.0.insert(backend, Box::new(stand_in));
    }

    /// Runs `work` with these in place of every backend.
    pub(crate) async fn during<T>(self, work: impl Future<Output = T>) -> T {
        CURRENT.scope(RefCell::new(self), work).await
    }
}

pub(super) fn is_rehearsal() -> bool {
    CURRENT.try_with(|_| ()).is_ok()
}

pub(super) fn deliver<M: 'static>(backend: usize, name: &str, message: M) -> Result<()> {
    CURRENT.with(|current| {
        let mut current = current.borrow_mut();
        let stand_in = current.0.get_mut(&backend).and_then(|it| it.downcast_mut::<StandIn<M>>());
        let missing =
            || Error::terminal(format!("{name} has no stand-in; give it one with Rehearsal::backend"));
        stand_in.ok_or_else(missing).map(|answer| answer(message))
    })
}

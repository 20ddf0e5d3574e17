//! The actors: the root, one kind actor for each controller, its object actors, tasks and backends.

mod backend;
mod kind;
mod message;
mod meters;
mod object;
mod pool;
mod report;
mod root;
#[cfg(feature = "testing")]
mod stand_in;
mod task;

pub use self::backend::{Backend, Handle, Mailbox, Reply};
pub(crate) use self::{
    backend::BackendTask,
    message::{KindHandle, Message},
    report::{KindReport, ObjectReport},
    root::{Child, ChildBody, Children, Spawner, Supervisor},
    task::{AuthorTask, LeaderTask},
};
#[cfg(feature = "testing")]
pub(crate) use self::{kind::CATCHING_UP, stand_in::StandIns};

//! The actors: the root, one kind actor for each controller, its object actors, tasks and backends.

mod backend;
mod kind;
mod message;
mod meters;
mod object;
mod pool;
mod report;
mod root;
mod task;

pub use self::backend::{Backend, Handle, Mailbox, Reply};
#[cfg(feature = "testing")]
pub(crate) use self::kind::CATCHING_UP;
pub(crate) use self::{
    backend::BackendTask,
    message::{KindHandle, Message},
    report::{KindReport, ObjectReport},
    root::{Child, ChildBody, Children, Role, Supervisor},
    task::{AuthorTask, LeaderTask},
};

//! What every other module uses: keys, kinds, versions, errors, and the traits that keep imports one-way.

mod backoff;
mod error;
pub(crate) mod json;
mod key;
mod object;
pub(crate) mod protobuf;
mod rate;
mod registry;
mod shared;
mod traits;
mod untyped;

pub(crate) use self::{
    backoff::{Backoff, or_for_ever},
    error::{PERSISTENT_FAILURES, Severity, contain, contain_async, panic_message},
    key::{KeyHasher, KeyMap},
    object::{ApiKind, KindId, Version, digest, escape, is_label, stable_hash},
    rate::Pacer,
    registry::Registry,
    shared::{News, Polled, SharedTasks, Started},
    traits::{Notify, Role, Spawn, Stop, Subscribers, Task},
};
pub use self::{
    error::{Error, Result, Unknown},
    key::Key,
    object::Object,
    rate::Rate,
    untyped::Untyped,
};

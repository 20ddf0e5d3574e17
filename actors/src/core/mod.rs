//! What every other module uses: keys, kinds, versions, errors, and the two traits that keep imports one-way.

mod backoff;
mod error;
pub(crate) mod json;
mod key;
mod object;
mod registry;
mod traits;

pub(crate) use self::{
    backoff::{Backoff, or_for_ever},
    error::{Severity, contain, contain_async},
    key::{KeyHasher, KeyMap},
    object::{ApiKind, KindId, Version, digest, escape, stable_hash},
    registry::Registry,
    traits::{Notify, Subscribers, Task},
};
pub use self::{
    error::{Error, Result, Unknown},
    key::Key,
    object::Object,
};

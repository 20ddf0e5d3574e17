//! What every other module uses: keys, kinds, versions, errors, and the two traits that keep imports one-way.

mod backoff;
mod error;
pub(crate) mod json;
mod key;
mod object;
mod traits;

pub(crate) use self::{
    backoff::Backoff,
    error::{Severity, contain, contain_async},
    key::{KeyHasher, KeyMap},
    object::{ApiKind, KindId, Version, digest, escape},
    traits::{Notify, Subscribers, Task},
};
pub use self::{
    error::{Error, Result, Unknown},
    key::Key,
    object::Object,
};

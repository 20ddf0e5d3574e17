//! From rules to the kernel: the compiler, and the maps, programs and links that carry its output.
//!
//! [`Compiled`] is pure, and also answers for `explain`. [`Datapath`] changes the kernel, and [`Snapshot`]
//! reads it. All of it is synchronous and knows nothing of actors or the API server.

mod compile;
mod connections;
mod counters;
mod devices;
mod events;
mod explain;
mod flows;
mod host;
mod intent;
mod json;
mod links;
mod manifest;
mod netlink;
mod node;
mod numbers;
mod pins;
mod programs;
mod ranges;
mod routes;
mod snapshot;
pub mod sys;

pub use compile::{Bound, Compiled, TableFull, check_fit};
pub use devices::{Device, Medium};
pub use events::{DropEvent, Fate, TransportHeader};
pub use explain::{Traffic, Verdict};
pub use intent::Intent;
pub use links::Attachment;
pub use node::{Datapath, Settings};
pub use pins::Pins;
pub use programs::Programs;
pub use snapshot::{FlowCount, Snapshot};

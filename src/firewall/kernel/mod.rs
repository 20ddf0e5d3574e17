//! The maps, programs and links that carry the compiled rules.
//!
//! [`Datapath`] changes the kernel, and [`Snapshot`]
//! reads it. All of it is synchronous and knows nothing of actors or the API server.

mod connections;
mod counters;
mod devices;
mod events;
mod flows;
mod host;
mod intent;
mod json;
mod links;
mod manifest;
mod netlink;
mod node;
mod pins;
mod programs;
mod routes;
mod snapshot;
pub mod sys;

pub use devices::{Device, Medium};
pub use events::{DropEvent, Fate, TransportHeader};
pub use intent::Intent;
pub use links::Attachment;
pub use node::{Datapath, Settings};
pub use pins::Pins;
pub use programs::Programs;
pub use snapshot::{FlowCount, Snapshot};

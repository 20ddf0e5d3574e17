//! The maps, programs and hooks that carry the compiled rules.
//!
//! [`Datapath`] changes the kernel, and [`Snapshot`] reads it. All of it is synchronous and knows nothing of actors or
//! the API server.

mod attach;
pub mod connections;
mod counters;
mod datapath;
mod detach;
mod devices;
mod events;
mod flows;
mod followers;
mod host;
mod install;
mod json;
mod manifest;
pub mod netlink;
mod news;
pub mod owners;
mod pins;
mod placement;
mod programs;
mod routes;
mod snapshot;
mod survey;
pub mod sys;
mod upstream;
mod watch;

pub use attach::{Attachment, TcHook};
pub use datapath::{Adopted, Datapath, Refusal, SyncError, Synced};
pub use devices::{Device, Devices, Medium};
pub use events::{DropEvent, Fate, TransportHeader};
pub use flows::Flows;
pub use followers::EventFilter;
pub use install::{Retain, Settings};
pub use kubecast_ebpf::report::{MAX_FOLLOWERS, MAX_WATCHED};
pub use news::{LinkNews, NewsSocket};
pub use pins::Pins;
pub use programs::{Program, Programs};
pub use routes::Routes;
pub use snapshot::{FlowCount, Snapshot};
pub use survey::Addressing;
pub use watch::{Watched, WatchedDrop};

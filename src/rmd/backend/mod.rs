//! The calls to a node's daemon.

pub mod client;
pub mod sync;
mod tls;
mod turns;

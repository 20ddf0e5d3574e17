//! The stored formats.

mod node_state;
pub mod provenance;

pub use node_state::{Problem, Stored};

//! The stored formats, as types of their own, so that the model can grow while these stay as they were released.

mod checkpoint;
mod node_state;
pub mod provenance;
mod rules_v1;

pub use checkpoint::{Checkpoint, DroppedPacket, Hold, PolicyVersion};
pub use node_state::{Problem, Stored};

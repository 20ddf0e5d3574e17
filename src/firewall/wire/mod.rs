//! The stored formats, as types of their own, so that the model can grow while these stay as they were released.

mod checkpoint;
mod node_state;
mod objects;
mod ordered_v1;
pub mod provenance;
mod rules_v1;

pub use checkpoint::{Checkpoint, DroppedPacket, HeldPolicy, Hold, OrderedCheckpoint, PolicyVersion};
pub use node_state::{Problem, Stored};
pub use objects::{NodeView, StoredPolicy, StoredSet};

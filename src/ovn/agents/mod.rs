//! The gRPC service that each node's `nfn-agent` subscribes to.
//!
//! An agent exits when its stream ends, so every replica serves, whether or not it leads. A reconciler gives the
//! [`Hub`] a [`Briefing`] for each node that has a stream here, and the stream sends what its agent lacks.

mod briefing;
mod hub;
mod server;
mod wire;

pub use self::briefing::Briefing;
pub use self::hub::Hub;
pub use self::server::Server;

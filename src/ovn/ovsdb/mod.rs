//! A client for OVSDB's JSON-RPC protocol (RFC 7047). It knows nothing of OVN's schema.

mod connection;
mod datum;
mod endpoint;
mod framing;
mod tls;
mod transaction;

pub use connection::{Connection, Incoming};
pub use datum::{Column, Map, Uuid, map, set};
pub use endpoint::Endpoint;
pub use framing::Framer;
pub use transaction::{Rejection, Transaction};

pub use crate::support::pem::TlsFiles;

/// Why a connection cannot be made or used any longer.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Io(#[from] std::io::Error),
    #[error("the server closed the connection")]
    Closed,
    #[error("the server did not answer in time")]
    Silent,
    #[error("the server does not speak OVSDB: {0}")]
    Protocol(String),
    #[error("the server refused a request: {0}")]
    Refused(String),
    #[error("{0}")]
    Tls(String),
}

impl From<serde_json::Error> for Error {
    fn from(error: serde_json::Error) -> Self {
        Self::Protocol(error.to_string())
    }
}

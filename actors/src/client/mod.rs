//! The way to the API server, requests to it, and Events.

mod clusters;
mod connection;
mod credentials;
mod distrust;
mod events;
mod kubeconfig;
mod outage;
mod plugin;
mod proxy;
mod rest;
mod tls;
mod transport;
mod warnings;

#[cfg(feature = "testing")]
pub(crate) use self::events::EventQueue;
pub use self::{clusters::Clusters, connection::connect, kubeconfig::kubeconfig};
pub(crate) use self::{
    clusters::Member,
    events::{EventSender, EventType, PendingEvent, Recorder, host_name},
    rest::{APPLY_PATCH, JSON, JSON_PATCH, MAX_OBJECT_BYTES, MERGE_PATCH, Rest, next_chunk},
};

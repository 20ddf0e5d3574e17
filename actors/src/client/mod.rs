//! Requests to the API server, and Events.

mod events;
mod rest;

pub(crate) use self::{
    events::{EventSender, EventType, PendingEvent, Recorder, host_name},
    rest::{APPLY_PATCH, JSON, JSON_PATCH, MAX_OBJECT_BYTES, MERGE_PATCH, Rest, next_chunk},
};

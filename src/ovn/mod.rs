//! OVN pod networking.

pub mod api;
mod invalid;
mod mac;
pub mod names;
pub mod northbound;
pub mod ovsdb;
pub mod plan;
pub mod reply;
pub mod request;
pub mod subnet;

//! The OVN controller, against private copies of ovsdb-server and ovn-northd.

pub mod central;
mod default_network;
mod driver;
mod on_request;
mod ports;
mod restart;
mod topology;
mod transport;
pub mod world;

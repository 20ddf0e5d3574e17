//! The OVN controller, against private copies of ovsdb-server and ovn-northd.

mod agents;
pub mod central;
mod default_network;
mod driver;
pub mod nfn;
mod on_request;
mod ports;
mod restart;
mod topology;
mod transport;
pub mod world;

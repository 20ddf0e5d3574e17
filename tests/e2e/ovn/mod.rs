//! The OVN controller, against private copies of ovsdb-server and ovn-northd.

mod central;
mod driver;
mod ports;
mod topology;
mod transport;

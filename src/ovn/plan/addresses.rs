//! The addresses that rows have been given.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;

use super::rows::Switch;
use super::{Planned, Progress, Reason, View};
use crate::ovn::api::mac::Mac;

pub(super) fn gateway_of(switch: &Switch) -> Planned<Ipv4Net> {
    let note = || format!("switch {} has no valid external_ids:gateway_ip", switch.name);
    switch.gateway().ok_or_else(|| Reason::NetworkUnavailable.because(note()))
}

/// The addresses of a port, once it has both.
pub(super) fn addresses(view: &View, name: &str, network: &str) -> Planned<(Mac, Ipv4Addr)> {
    let port =
        view.port(name)?.ok_or_else(|| Progress::Pending(format!("port {name} does not exist yet")))?;
    match port.macs().zip(port.ips()).next() {
        Some(addresses) => Ok(addresses),
        // With no IP address left, ovn-northd writes the MAC address alone.
        None if port.dynamic_addresses.is_some() => {
            Err(Reason::SubnetFull.because(format!("network {network} has no free address for port {name}")))
        }
        None => Err(view.await_address(port)),
    }
}

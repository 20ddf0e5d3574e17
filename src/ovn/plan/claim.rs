//! Checks that a fixed address is free.
//!
//! The server checks nothing here. It accepts two ports with one address, and ovn-northd resolves a clash with a
//! dynamic port by renumbering that port under its running pod.

use std::fmt::Display;
use std::net::Ipv4Addr;

use serde_json::json;

use super::rows::{Port, Row, Switch};
use super::{Planned, Progress, Reason, View};
use crate::ovn::api::mac::Mac;
use crate::ovn::api::subnet::address_part;
use crate::ovn::ovsdb::{Transaction, map, set};

/// Commit only if the switch has the ports and settings that the plan saw.
pub(super) fn expect_unchanged(transaction: &mut Transaction, switch: &Switch) {
    let values = json!({
        "ports": set(&switch.ports),
        "other_config": map(&switch.other_config),
        "external_ids": map(&switch.external_ids),
    });
    transaction.expect(Switch::TABLE, switch.uuid, values);
}

/// Whether the port named `claimant` can have `ip`.
pub(super) fn check_ip<'a>(view: &View<'a>, switch: &'a Switch, claimant: &str, ip: Ipv4Addr) -> Planned<()> {
    let others = || view.ports_on(switch).filter(|port| port.name != claimant);
    for port in others() {
        let router_port =
            port.options.get("router-port").map(|name| view.router_port(name)).transpose()?.flatten();
        let routed =
            router_port.into_iter().flat_map(|port| &port.networks).filter_map(|text| address_part(text));
        if port.ips().chain(routed).any(|held| held == ip) {
            return Err(taken(view, ip, port));
        }
    }
    // ovn-northd may be giving this very address to a port that has none yet.
    match others().find(|port| port.awaits_ip()) {
        Some(port) if switch.pool().is_some_and(|pool| pool.contains(ip)) => Err(view.await_address(port)),
        _ => Ok(()),
    }
}

/// Whether the port named `claimant` can have `mac`. ovn-northd keeps its own choices unique across all switches.
pub(super) fn check_mac<'a>(view: &View<'a>, switch: &'a Switch, claimant: &str, mac: Mac) -> Planned<()> {
    let clashes =
        |port: &&Port| port.name != claimant && (switch.ports.contains(&port.uuid) || port.has_dynamic_mac());
    view.ports_with(mac).find(clashes).map_or(Ok(()), |port| Err(taken(view, mac, port)))
}

fn taken<'a>(view: &View<'a>, address: impl Display, holder: &'a Port) -> Progress {
    Reason::AddressConflict.because(format!("{address} is in use by port {}", view.depend_on(holder)))
}

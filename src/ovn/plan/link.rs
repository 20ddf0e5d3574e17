//! The ports that join a switch to the router or to a physical network.

use serde_json::{Value, json};

use super::rows::{Port, Router, RouterPort, Row, Switch};
use super::{Planned, Reason, View};
use crate::ovn::ovsdb::{Transaction, map};

/// A switch or a router: one that exists, or one that the transaction being built inserts.
pub(super) struct Parent<'a, R> {
    row: Option<&'a R>,
    reference: Value,
}

impl<'a, R: Row> Parent<'a, R> {
    pub fn existing(row: &'a R) -> Self {
        Self { row: Some(row), reference: json!(row.uuid()) }
    }

    pub fn insert(transaction: &mut Transaction, name: &str, mut values: Value) -> Self {
        transaction.expect_unused(R::TABLE, name);
        values["name"] = name.into();
        Self { row: None, reference: transaction.insert(R::TABLE, values) }
    }

    /// A port lives for as long as its parent lists it.
    pub fn add_port<P: Row>(&self, transaction: &mut Transaction, values: Value) {
        if let Some(row) = self.row {
            // If the parent were gone, the server would drop the port and report success.
            transaction.expect(R::TABLE, row.uuid(), json!({"name": row.name()}));
        }
        let port = transaction.insert(P::TABLE, values);
        transaction.add_member(R::TABLE, &self.reference, "ports", port);
    }
}

/// A switch port that is not a pod's.
pub(super) struct Uplink<'a> {
    pub name: &'a str,
    pub kind: &'a str,
    pub addresses: &'a str,
    pub options: &'a [(&'a str, &'a str)],
}

impl Uplink<'_> {
    pub fn converge(
        &self,
        view: &View,
        transaction: &mut Transaction,
        switch: &Parent<Switch>,
    ) -> Planned<()> {
        let Self { name, kind, addresses, options } = *self;
        let Some(port) = view.port(name)? else {
            let options = map(options.iter().copied());
            let values = json!({"name": name, "type": kind, "addresses": addresses, "options": options});
            switch.add_port::<Port>(transaction, values);
            return Ok(());
        };
        if port.pod().is_some() || !switch.row.is_some_and(|switch| switch.ports.contains(&port.uuid)) {
            return Err(Reason::NameConflict.because(format!("an unrelated port is already named {name}")));
        }
        if port.kind != kind || !port.addresses.iter().eq([addresses]) {
            transaction.update(Port::TABLE, port.uuid, json!({"type": kind, "addresses": addresses}));
        }
        transaction.set_keys(Port::TABLE, port.uuid, "options", &port.options, options);
        Ok(())
    }
}

/// A router port, and the switch port that faces it.
pub(super) struct RouterLink<'a> {
    pub router_port: &'a str,
    pub switch_port: &'a str,
    /// The router's address, with its prefix length.
    pub address: &'a str,
    pub external_ids: &'a [(&'a str, &'a str)],
}

impl RouterLink<'_> {
    pub fn converge(
        &self,
        view: &View,
        transaction: &mut Transaction,
        router: &Parent<Router>,
        switch: &Parent<Switch>,
    ) -> Planned<()> {
        let Self { router_port: name, switch_port, address, external_ids } = *self;
        let mac = match view.router_port(name)? {
            None => {
                // If only the router's end was lost, pods still know it by the address at the switch's end.
                let known = view.port(switch_port)?.and_then(|port| port.macs().next());
                let mac = known.unwrap_or_else(|| view.unused_mac(name)).to_string();
                let external_ids = map(external_ids.iter().copied());
                let values =
                    json!({"name": name, "mac": mac, "networks": address, "external_ids": external_ids});
                router.add_port::<RouterPort>(transaction, values);
                mac
            }
            Some(port) if router.row.is_some_and(|router| router.ports.contains(&port.uuid)) => {
                if !port.networks.iter().eq([address]) {
                    transaction.update(RouterPort::TABLE, port.uuid, json!({"networks": address}));
                }
                transaction.set_keys(
                    RouterPort::TABLE,
                    port.uuid,
                    "external_ids",
                    &port.external_ids,
                    external_ids,
                );
                port.mac.clone()
            }
            Some(_) => {
                return Err(Reason::NameConflict.because(format!("another router has a port named {name}")));
            }
        };
        let uplink =
            Uplink { name: switch_port, kind: "router", addresses: &mac, options: &[("router-port", name)] };
        uplink.converge(view, transaction, switch)
    }
}

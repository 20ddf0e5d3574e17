//! The rows that belong to no network object: the router, the join switch, the default network and node ports.

use ipnet::Ipv4Net;
use serde_json::json;

use super::addresses::{addresses, gateway_of};
use super::link::{Parent, RouterLink};
use super::rows::{OWNER_KEY, Port, Router, Row, Switch};
use super::{Planned, Progress, Reason, Step, View, network};
use crate::ovn::api::mac::Mac;
use crate::ovn::api::names::{self, DEFAULT_SWITCH, JOIN_SWITCH, ROUTER, Subject};
use crate::ovn::api::subnet::Subnet;
use crate::ovn::ovsdb::{Transaction, map};

const ROUTER_MARK: [(&str, &str); 1] = [("ovn4nfv-cluster-router", "yes")];
const JOIN: RouterLink = RouterLink {
    router_port: "rtoj-ovn4nfv-master",
    switch_port: "jtor-ovn4nfv-master",
    address: "100.64.1.1/24",
    external_ids: &[("connect_to_ovn4nfvjoin", "yes")],
};

pub(super) fn converge(view: &View, default_subnet: Option<&Subnet>) -> Planned<Step> {
    let mut transaction = Transaction::default();
    let router = match view.router(ROUTER)? {
        Some(router) => {
            transaction.set_keys(
                Router::TABLE,
                router.uuid,
                "external_ids",
                &router.external_ids,
                &ROUTER_MARK,
            );
            Parent::existing(router)
        }
        None => Parent::insert(&mut transaction, ROUTER, json!({"external_ids": map(ROUTER_MARK)})),
    };
    let join = match view.switch(JOIN_SWITCH)? {
        Some(switch) => Parent::existing(switch),
        None => Parent::insert(&mut transaction, JOIN_SWITCH, json!({})),
    };
    JOIN.converge(view, &mut transaction, &router, &join)?;

    // The router goes in first and alone, so that a refused change to the default network cannot hold it up.
    if let Some(subnet) = default_subnet.filter(|_| transaction.is_empty()) {
        network::converge_switch(view, &mut transaction, &Subject::Cluster, DEFAULT_SWITCH, subnet)?;
    }
    Ok(Step::alone_if_any(transaction))
}

pub(super) fn node_port(view: &View, node: &str) -> Planned<Step> {
    let name = names::node_port(node);
    let switch = default_switch(view)?;
    let (mark, mut transaction) = (Subject::Node(node.to_owned()).to_string(), Transaction::default());
    let ids = [(OWNER_KEY, mark.as_str())];
    match port_of_node(view, node)? {
        Some(port) if switch.ports.contains(&port.uuid) => {
            transaction.expect(Port::TABLE, port.uuid, json!({"external_ids": map(&port.external_ids)}));
            transaction.set_keys(Port::TABLE, port.uuid, "external_ids", &port.external_ids, &ids);
        }
        Some(_) => {
            return Err(Reason::NameConflict.because(format!("another switch has a port named {name}")));
        }
        None => {
            let values = json!({"name": name, "addresses": "dynamic", "external_ids": map(ids)});
            Parent::<Switch>::existing(switch).add_port::<Port>(&mut transaction, values);
        }
    }
    Ok(if transaction.is_empty() { Step::REACHED } else { Step::Commit(transaction) })
}

fn default_switch<'a>(view: &View<'a>) -> Planned<&'a Switch> {
    view.switch(DEFAULT_SWITCH)?
        .ok_or_else(|| Progress::Pending("the default network does not exist yet".into()))
}

/// The addresses that a node's agent gives its interface on the default network.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct NodePort {
    pub address: Ipv4Net,
    pub mac: Mac,
}

impl NodePort {
    /// It changes no row, so any replica can ask.
    pub fn read(view: &View, node: &str) -> Result<Self, Progress> {
        let prefix = gateway_of(default_switch(view)?)?.prefix_len();
        port_of_node(view, node)?;
        let (mac, ip) = addresses(view, &names::node_port(node), DEFAULT_SWITCH)?;
        Ok(Self { address: Ipv4Net::new_assert(ip, prefix), mac })
    }
}

/// The port's name has only 24 bits of a hash, so another node may have got there first.
pub(super) fn port_of_node<'a>(view: &View<'a>, node: &str) -> Planned<Option<&'a Port>> {
    let name = names::node_port(node);
    let port = view.port(&name)?;
    match port.and_then(|port| port.external_ids.get(OWNER_KEY)) {
        Some(owner) if *owner != Subject::Node(node.to_owned()).to_string() => {
            let note =
                format!("node {node} needs port {name}, which belongs to {owner}: their names hash alike");
            Err(Reason::NameConflict.because(note))
        }
        _ => Ok(port),
    }
}

//! The replica as a plan reads it.

use std::cell::RefCell;

use super::replica::{Replica, Table, Topic};
use super::rows::{Port, Router, RouterPort, Row, Switch};
use super::{Planned, Progress, Reason};
use crate::ovn::api::mac::Mac;
use crate::ovn::api::names::{self, DEFAULT_INTERFACE, Name};

/// Notes each lookup by name, so that the plan is made again when the answer changes.
///
/// Scans are not noted, or each new pod would wake its neighbours. A plan that stops because of a port it came
/// across calls `depend_on`.
pub struct View<'a> {
    replica: &'a Replica,
    topics: RefCell<Vec<Topic>>,
}

impl<'a> View<'a> {
    pub fn new(replica: &'a Replica) -> Self {
        Self { replica, topics: RefCell::default() }
    }

    pub fn into_topics(self) -> Vec<Topic> {
        self.topics.into_inner()
    }

    pub(super) fn switch(&self, name: &str) -> Planned<Option<&'a Switch>> {
        self.named(&self.replica.switches, name)
    }

    pub(super) fn router(&self, name: &str) -> Planned<Option<&'a Router>> {
        self.named(&self.replica.routers, name)
    }

    pub(super) fn port(&self, name: &str) -> Planned<Option<&'a Port>> {
        self.named(&self.replica.ports, name)
    }

    pub(super) fn router_port(&self, name: &str) -> Planned<Option<&'a RouterPort>> {
        self.named(&self.replica.router_ports, name)
    }

    fn named<R: Row>(&self, table: &'a Table<R>, name: &str) -> Planned<Option<&'a R>> {
        self.topics.borrow_mut().push(Topic::of::<R>(name));
        let mut rows = table.starting_at(name).take_while(|row| row.name() == name);
        match (rows.next(), rows.next()) {
            (row, None) => Ok(row),
            _ => Err(Reason::NameConflict.because(format!("more than one {} is named {name}", R::TABLE))),
        }
    }

    /// Plan again when `port` changes or goes. Returns its name.
    pub(super) fn depend_on(&self, port: &'a Port) -> &'a str {
        self.topics.borrow_mut().push(Topic::of::<Port>(&port.name));
        &port.name
    }

    /// The outcome of a plan that cannot go on until ovn-northd has dealt with `port`.
    pub(super) fn await_address(&self, port: &'a Port) -> Progress {
        Progress::Pending(format!("ovn-northd has not given port {} an address", self.depend_on(port)))
    }

    /// A change to any of these wakes the pod, so there is nothing to note.
    pub(super) fn ports_of(&self, pod: &Name) -> Vec<&'a Port> {
        let bare = names::pod_port(pod, DEFAULT_INTERFACE);
        let prefix = format!("{bare}_");
        let default = self.replica.ports.starting_at(&bare).take_while(|port| port.name == bare);
        let named = self.replica.ports.starting_at(&prefix).take_while(|port| port.name.starts_with(&prefix));
        default.chain(named).filter(|port| port.pod().is_some()).collect()
    }

    pub(super) fn ports_on(&self, switch: &'a Switch) -> impl Iterator<Item = &'a Port> + use<'a> {
        let ports = &self.replica.ports;
        switch.ports.iter().filter_map(|&uuid| ports.get(uuid))
    }

    pub(super) fn switch_of(&self, port: &Port) -> Option<&'a Switch> {
        self.replica.switches.iter().find(|switch| switch.ports.contains(&port.uuid))
    }

    /// The ports, on any switch, that have `mac`.
    pub(super) fn ports_with(&self, mac: Mac) -> impl Iterator<Item = &'a Port> + use<'a> {
        self.replica.ports.iter().filter(move |port| port.macs().any(|held| held == mac))
    }

    /// An address that no port has, and that is the same for the same `seed` for as long as that holds.
    pub(super) fn unused_mac(&self, seed: &str) -> Mac {
        Mac::derive(seed, |mac| self.ports_with(mac).next().is_some())
    }
}

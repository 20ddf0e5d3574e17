//! A pod's ports.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde_json::json;

use super::addresses::{addresses, gateway_of};
use super::link::Parent;
use super::rows::{POD_UID_KEY, Port, Row, Switch};
use super::{Blocker, Planned, Progress, Reason, Step, View, claim, cluster};
use crate::ovn::api::invalid::Invalid;
use crate::ovn::api::mac::Mac;
use crate::ovn::api::names::{self, DEFAULT_SWITCH, Name};
use crate::ovn::api::reply::Interface;
use crate::ovn::api::request::Attachment;
use crate::ovn::api::subnet::is_host;
use crate::ovn::ovsdb::{Transaction, map, set};

/// The ports that a pod should have.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Ports {
    /// Those it asks for. If there is a default network, `node`'s port is the gateway there.
    Requested { request: Vec<Attachment>, node: Option<String> },
    /// Those its reply describes, which the plugin may have set up already. The request serves only to tell
    /// which network a lost port was on.
    Replied { reply: Vec<Interface>, request: Vec<Attachment> },
    /// Those it has, because its reply cannot be read.
    Unchanged,
}

/// One port, as the request or the reply describes it.
struct Wanted<'a> {
    name: String,
    network: &'a str,
    ip: Option<Ipv4Addr>,
    mac: Option<Mac>,
    source: Source,
}

/// The annotation and the entry in it that a port comes from.
#[derive(Clone, Copy)]
enum Source {
    Request(usize),
    Reply(usize),
}

impl Source {
    fn bad_ip(self, problem: String) -> Progress {
        self.bad("ipAddress", "ip_address", problem)
    }

    fn bad_mac(self, problem: String) -> Progress {
        self.bad("macAddress", "mac_address", problem)
    }

    fn bad(self, request_key: &str, reply_key: &str, problem: String) -> Progress {
        Progress::Blocked(match self {
            Self::Request(n) => {
                Blocker::bad_request(&Invalid::new(format!("interface[{n}].{request_key}"), problem))
            }
            Self::Reply(n) => Blocker::bad_reply(&Invalid::new(format!("[{n}].{reply_key}"), problem)),
        })
    }
}

pub(super) fn converge(view: &View, pod: &Name, uid: &str, ports: &Ports) -> Planned<Step> {
    if let Some(step) = remove(view, pod, |port| port.pod_uid().is_some_and(|owner| owner != uid)) {
        return Ok(step);
    }
    match ports {
        Ports::Requested { request, node } => match allocate(view, pod, uid, request, node.as_deref()) {
            // A request can turn bad by an edit, after its ports were made.
            Err(Progress::Blocked(blocker)) if blocker.reason == Reason::InvalidRequest => {
                remove(view, pod, |_| true).ok_or(Progress::Blocked(blocker))
            }
            step => step,
        },
        Ports::Replied { reply, request } => restore(view, pod, uid, reply, request),
        Ports::Unchanged => Ok(Step::REACHED),
    }
}

/// The step that removes the pod's `unwanted` ports, if it has any.
pub(super) fn remove(view: &View, pod: &Name, unwanted: impl Fn(&Port) -> bool) -> Option<Step> {
    let mut transaction = Transaction::default();
    for port in view.ports_of(pod).into_iter().filter(|port| unwanted(port)) {
        if let Some(switch) = view.switch_of(port) {
            transaction.remove_member(Switch::TABLE, switch.uuid, "ports", port.uuid);
        }
    }
    (!transaction.is_empty()).then_some(Step::Commit(transaction))
}

fn allocate(view: &View, pod: &Name, uid: &str, request: &[Attachment], node: Option<&str>) -> Planned<Step> {
    let wanted = request.iter().enumerate().map(|(index, entry)| Wanted {
        name: names::pod_port(pod, &entry.interface),
        network: &entry.network,
        ip: entry.ip,
        mac: entry.mac,
        source: Source::Request(index),
    });
    let wanted: Vec<_> = wanted.collect();
    if let Some(step) = remove_all_but(view, pod, &wanted) {
        return Ok(step);
    }
    // Whatever the reply will need is looked up first, so that a pod that cannot get one holds no addresses.
    let routes: Vec<_> = request.iter().map(|entry| route(view, entry, node)).collect::<Planned<_>>()?;
    if let Some(step) = create(view, pod, uid, &wanted)? {
        return Ok(step);
    }
    let interfaces = request.iter().zip(&wanted).zip(routes).map(|((entry, wanted), (net, gateway))| {
        let (mac, ip) = addresses(view, &wanted.name, wanted.network)?;
        let address = Ipv4Net::new(ip, net.prefix_len()).unwrap_or(net);
        let (name, default_gateway) = (entry.interface.clone(), entry.default_gateway.clone());
        Ok(Interface { name, address, mac, gateway, default_gateway })
    });
    Ok(Step::Report(Progress::Reached(interfaces.collect::<Planned<_>>()?)))
}

fn restore(view: &View, pod: &Name, uid: &str, reply: &[Interface], request: &[Attachment]) -> Planned<Step> {
    let ports = view.ports_of(pod);
    let wanted = reply.iter().enumerate().map(|(index, interface)| {
        let name = names::pod_port(pod, &interface.name);
        let current = ports.iter().find(|port| port.name == name).and_then(|port| view.switch_of(port));
        let requested =
            request.iter().find(|entry| entry.interface == interface.name).map(|entry| &entry.network);
        let network = current.map(|switch| &switch.name).or(requested).ok_or_else(|| {
            Reason::NetworkUnavailable
                .because(format!("port {name} is gone, and the request does not name its network"))
        })?;
        let (ip, mac) = (Some(interface.address.addr()), Some(interface.mac));
        Ok(Wanted { name, network, ip, mac, source: Source::Reply(index) })
    });
    let wanted: Vec<_> = wanted.collect::<Planned<_>>()?;
    match remove_all_but(view, pod, &wanted) {
        Some(step) => Ok(step),
        None => Ok(create(view, pod, uid, &wanted)?.unwrap_or(Step::REACHED)),
    }
}

fn remove_all_but(view: &View, pod: &Name, wanted: &[Wanted]) -> Option<Step> {
    remove(view, pod, |port| {
        let network = view.switch_of(port).map(|switch| switch.name.as_str());
        !wanted.iter().any(|wanted| wanted.name == port.name && Some(wanted.network) == network)
    })
}

/// The one transaction that creates, adopts and corrects all of the `wanted` ports, if any need it.
fn create(view: &View, pod: &Name, uid: &str, wanted: &[Wanted]) -> Planned<Option<Step>> {
    let mut transaction = Transaction::default();
    let mut has_claims = false;
    let existing = view.ports_of(pod);
    for (index, port) in wanted.iter().enumerate() {
        let switch = switch(view, port.network)?;
        let current = existing.iter().copied().find(|found| found.name == port.name);
        if current.is_none() && view.port(&port.name)?.is_some() {
            return Err(
                Reason::NameConflict.because(format!("an unrelated port is already named {}", port.name))
            );
        }
        let ids = [
            ("pod", "true"),
            ("namespace", &pod.namespace),
            ("logical_switch", port.network),
            (POD_UID_KEY, uid),
        ];
        if let Some(current) = current {
            transaction.set_keys(Port::TABLE, current.uuid, "external_ids", &current.external_ids, &ids);
            if port.is_met_by(current) {
                continue;
            }
        }
        port.check(view, switch, &wanted[..index])?;
        if port.ip.is_some() || port.mac.is_some() {
            claim::expect_unchanged(&mut transaction, switch);
            has_claims = true;
        }
        let addresses = port.addresses(view, current, uid);
        if let Some(current) = current {
            let values = json!({"addresses": addresses, "dynamic_addresses": set::<&str>([])});
            transaction.update(Port::TABLE, current.uuid, values);
        } else {
            let values = json!({"name": port.name, "addresses": addresses, "external_ids": map(ids)});
            Parent::existing(switch).add_port::<Port>(&mut transaction, values);
        }
    }
    let step = if has_claims { Step::CommitAlone } else { Step::Commit };
    Ok((!transaction.is_empty()).then(|| step(transaction)))
}

impl Wanted<'_> {
    /// Where the choice is ours, any address that the port has or is about to get will do.
    fn is_met_by(&self, port: &Port) -> bool {
        let has_any = port.has_dynamic_ip() || (port.ips().next().is_some() && port.macs().next().is_some());
        has_any
            && self.ip.is_none_or(|ip| port.ips().next() == Some(ip))
            && self.mac.is_none_or(|mac| port.macs().next() == Some(mac))
    }

    fn check<'a>(&self, view: &View<'a>, switch: &'a Switch, earlier: &[Wanted]) -> Planned<()> {
        let network = self.network;
        let mut siblings = earlier.iter().filter(|other| other.network == network);
        if let Some(ip) = self.ip {
            let subnet = switch.subnet().or(switch.gateway());
            if let Some(subnet) = subnet.filter(|&subnet| !is_host(subnet, ip)) {
                let problem = format!("{ip} is not a host address in {}, network {network}", subnet.trunc());
                return Err(self.source.bad_ip(problem));
            }
            if siblings.clone().any(|other| other.ip == self.ip) {
                return Err(self.source.bad_ip(format!("{ip} is given twice")));
            }
            claim::check_ip(view, switch, &self.name, ip)?;
        } else if switch.subnet().is_none() {
            return Err(
                Reason::NetworkUnavailable.because(format!("switch {network} has no other_config:subnet"))
            );
        }
        if let Some(mac) = self.mac {
            if siblings.any(|other| other.mac == self.mac) {
                return Err(self.source.bad_mac(format!("{mac} is given twice")));
            }
            claim::check_mac(view, switch, &self.name, mac)?;
        }
        Ok(())
    }

    /// The value for the `addresses` column.
    fn addresses(&self, view: &View, current: Option<&Port>, uid: &str) -> String {
        match (self.mac, self.ip) {
            (None, None) => "dynamic".into(),
            (Some(mac), None) => format!("{mac} dynamic"),
            (mac, Some(ip)) => {
                let mac = mac.or_else(|| current?.macs().next());
                format!("{} {ip}", mac.unwrap_or_else(|| view.unused_mac(&format!("{uid}/{}", self.name))))
            }
        }
    }
}

fn switch<'a>(view: &View<'a>, network: &str) -> Planned<&'a Switch> {
    view.switch(network)?
        .ok_or_else(|| Reason::NetworkUnavailable.because(format!("network {network} does not exist")))
}

/// An interface's subnet, for its prefix length, and its gateway.
fn route(view: &View, entry: &Attachment, node: Option<&str>) -> Planned<(Ipv4Net, Option<Ipv4Addr>)> {
    let network = &entry.network;
    let switch = switch(view, network)?;
    if let Some(address) = entry.provider_address {
        return Ok((address, entry.gateway));
    }
    let net = gateway_of(switch)?;
    let gateway = match (entry.gateway, node) {
        (Some(gateway), _) => gateway,
        (None, Some(node)) if network == DEFAULT_SWITCH => {
            let Some(port) = cluster::port_of_node(view, node)? else {
                return Err(Progress::Pending(format!("node {node} has no port on the default network")));
            };
            addresses(view, &port.name, network)?.1
        }
        (None, _) => net.addr(),
    };
    Ok((net, Some(gateway)))
}

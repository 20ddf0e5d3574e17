//! The switch of a Network or ProviderNetwork, and its link to the outside.

use serde_json::json;

use super::claim::expect_unchanged;
use super::link::{Parent, RouterLink, Uplink};
use super::rows::{OWNER_KEY, Port, Router, Row, Switch};
use super::{Planned, Progress, Reason, Step, View};
use crate::ovn::api::names::{self, DEFAULT_SWITCH, JOIN_SWITCH, Name, ROUTER, Subject};
use crate::ovn::api::subnet::{Pool, Subnet};
use crate::ovn::ovsdb::{Transaction, map};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// A Network, which is attached to the router.
    Routed,
    /// A ProviderNetwork, which is attached to a physical network.
    Provider,
}

impl Kind {
    pub(super) fn subject(self, name: &Name) -> Subject {
        match self {
            Self::Routed => Subject::Network(name.clone()),
            Self::Provider => Subject::ProviderNetwork(name.clone()),
        }
    }
}

pub(super) fn converge(view: &View, kind: Kind, object: &Name, subnet: &Subnet) -> Planned<Step> {
    let name = &object.name;
    if is_built_in(name) {
        return Err(Reason::NameConflict.because(format!("the name {name} belongs to a built-in switch")));
    }
    let mut transaction = Transaction::default();
    let switch = converge_switch(view, &mut transaction, &kind.subject(object), name, subnet)?;
    match kind {
        Kind::Routed => {
            let router = view.router(ROUTER)?;
            let router =
                router.ok_or_else(|| Progress::Pending(format!("router {ROUTER} does not exist yet")))?;
            let link = RouterLink {
                router_port: &names::router_to_switch(name),
                switch_port: &names::switch_to_router(name),
                address: &subnet.gateway.to_string(),
                external_ids: &[],
            };
            link.converge(view, &mut transaction, &Parent::existing(router), &switch)?;
        }
        Kind::Provider => {
            let uplink = Uplink {
                name: &names::localnet_port(name),
                kind: "localnet",
                addresses: "unknown",
                options: &[("network_name", &format!("nw_{name}"))],
            };
            uplink.converge(view, &mut transaction, &switch)?;
        }
    }
    Ok(Step::alone_if_any(transaction))
}

/// Marks an inherited switch as the object's, and changes nothing else.
pub(super) fn adopt(view: &View, kind: Kind, object: &Name) -> Planned<Step> {
    let (owner, mut transaction) = (kind.subject(object), Transaction::default());
    if let Some(switch) = view.switch(&object.name)?.filter(|switch| !is_built_in(&switch.name)) {
        check_owner(view, switch, &owner)?;
        let ids = [(OWNER_KEY, &*owner.to_string())];
        transaction.set_keys(Switch::TABLE, switch.uuid, "external_ids", &switch.external_ids, &ids);
        expect_unchanged(&mut transaction, switch);
    }
    Ok(Step::alone_if_any(transaction))
}

pub(super) fn remove(view: &View, kind: Kind, object: &Name, subnet: Option<&Subnet>) -> Planned<Step> {
    let name = &object.name;
    let mut transaction = Transaction::default();
    if let Some(switch) = view.switch(name)? {
        let was_made_for_it =
            switch.owner().is_some() || subnet.is_some_and(|it| switch.subnet() == Some(it.net()));
        if is_built_in(name) || !was_made_for_it || check_owner(view, switch, &kind.subject(object)).is_err()
        {
            return Ok(Step::REACHED);
        }
        if let Some(port) = attached_ports(view, switch).next() {
            let note = format!("deletion waits for port {} to leave the network", view.depend_on(port));
            return Err(Reason::NetworkInUse.because(note));
        }
        expect_unchanged(&mut transaction, switch);
        transaction.delete(Switch::TABLE, switch.uuid);
    }
    // The switch takes its own ports with it, but not the router's.
    if kind == Kind::Routed
        && let (Some(router), Some(port)) =
            (view.router(ROUTER)?, view.router_port(&names::router_to_switch(name))?)
        && router.ports.contains(&port.uuid)
    {
        transaction.remove_member(Router::TABLE, router.uuid, "ports", port.uuid);
    }
    Ok(Step::alone_if_any(transaction))
}

/// Creates, adopts or updates the switch itself.
pub(super) fn converge_switch<'a>(
    view: &View<'a>,
    transaction: &mut Transaction,
    owner: &Subject,
    name: &str,
    subnet: &Subnet,
) -> Planned<Parent<'a, Switch>> {
    let switch = view.switch(name)?;
    let exclude = exclusions(view, switch, owner, subnet);
    let (net, gateway, mark) = (subnet.net().to_string(), subnet.gateway.to_string(), owner.to_string());
    let config = [("subnet", net.as_str()), ("exclude_ips", &exclude)];
    let ids = [("gateway_ip", gateway.as_str()), (OWNER_KEY, &mark)];

    let Some(switch) = switch else {
        let config = map(config.into_iter().filter(|(_, value)| !value.is_empty()));
        return Ok(Parent::insert(
            transaction,
            name,
            json!({"other_config": config, "external_ids": map(ids)}),
        ));
    };
    check_owner(view, switch, owner)?;
    check_harmless(view, switch, subnet, &exclude)?;
    transaction.set_keys(Switch::TABLE, switch.uuid, "other_config", &switch.other_config, &config);
    transaction.set_keys(Switch::TABLE, switch.uuid, "external_ids", &switch.external_ids, &ids);
    if !transaction.is_empty() {
        expect_unchanged(transaction, switch);
    }
    Ok(Parent::existing(switch))
}

/// ovn-northd knows to skip a router port's address, but would hand any other gateway to a pod.
fn exclusions<'a>(view: &View<'a>, switch: Option<&'a Switch>, owner: &Subject, subnet: &Subnet) -> String {
    let gateway = subnet.gateway.addr();
    if matches!(owner, Subject::Network(_)) || !subnet.pool().contains(gateway) {
        return subnet.exclude.clone();
    }
    // On an adopted switch that may have happened already, and excluding it now would renumber the pod.
    let mut ports = switch.into_iter().flat_map(|switch| view.ports_on(switch));
    if let Some(port) = ports.find(|port| port.has_dynamic_ip() && port.ips().any(|ip| ip == gateway)) {
        view.depend_on(port);
        return subnet.exclude.clone();
    }
    format!("{} {gateway}", subnet.exclude).trim_start().to_owned()
}

/// A switch without an owner is adopted if it looks as if it was made for this kind of object.
fn check_owner<'a>(view: &View<'a>, switch: &'a Switch, wanted: &Subject) -> Planned<()> {
    let name = &switch.name;
    let has_port = |port: String| view.ports_on(switch).any(|found| found.name == port);
    let holder = match (switch.owner(), wanted) {
        (Some(owner), _) if owner == wanted.to_string() => return Ok(()),
        (Some(owner), _) => owner,
        (None, _) if switch.gateway().is_none() => "something outside Kubernetes",
        (None, Subject::Network(_)) if has_port(names::localnet_port(name)) => "a ProviderNetwork",
        (None, Subject::ProviderNetwork(_)) if has_port(names::switch_to_router(name)) => "a Network",
        (None, _) => return Ok(()),
    };
    Err(Reason::NameConflict.because(format!("switch {name} belongs to {holder}")))
}

/// Refuses a change that would leave a running pod with an address or gateway that OVN no longer agrees with.
fn check_harmless<'a>(view: &View<'a>, switch: &'a Switch, subnet: &Subnet, exclude: &str) -> Planned<()> {
    let refuse = |change: String, port| {
        Err(Reason::NetworkInUse.because(format!("{change} while port {} is attached", view.depend_on(port))))
    };
    if let Some(port) = attached_ports(view, switch).next() {
        if let Some(old) = switch.subnet().filter(|&old| old != subnet.net()) {
            return refuse(format!("the subnet cannot change from {old} to {}", subnet.net()), port);
        }
        if let Some(old) = switch.gateway().filter(|&old| old != subnet.gateway) {
            return refuse(format!("the gateway cannot change from {old} to {}", subnet.gateway), port);
        }
    }
    if switch.exclude_ips() != exclude {
        let pool = Pool::new(subnet.net(), exclude);
        for port in attached_ports(view, switch).filter(|port| port.has_dynamic_ip()) {
            if port.dynamic_addresses.is_none() && switch.subnet().is_some() {
                return Err(view.await_address(port));
            }
            if let Some(ip) = port.ips().find(|&ip| !pool.contains(ip)) {
                return refuse(format!("{ip} cannot be excluded"), port);
            }
        }
    }
    Ok(())
}

/// The ports on a switch other than its own link.
fn attached_ports<'a>(view: &View<'a>, switch: &'a Switch) -> impl Iterator<Item = &'a Port> + use<'a> {
    let links = [names::switch_to_router(&switch.name), names::localnet_port(&switch.name)];
    view.ports_on(switch).filter(move |port| port.pod().is_some() || !links.contains(&port.name))
}

fn is_built_in(name: &str) -> bool {
    [JOIN_SWITCH, DEFAULT_SWITCH].contains(&name)
}

//! Briefs the agents that are subscribed to this replica, and records what they were told.

use std::collections::HashMap;

use k8s_openapi::api::coordination::v1::Lease;
use kube::ResourceExt;
use kube::core::SelectorExt;
use kubecast_actors::{Cache, Context, Controller, Key, Next, Reconciler, Result};

use super::{Node, Records, node_cache, report};
use crate::ovn::agents::{Briefing, Hub};
use crate::ovn::api::uplink::{Nodes, Placement, Uplink};
use crate::ovn::api::{CREATED, ProviderNetwork, request::Mode};
use crate::ovn::backend::{Message, Northbound};

/// So that a record fits in an annotation.
const MAX_UPLINKS: usize = 512;

pub fn agents(northbound: &Northbound, hub: &Hub, records: &Records, mode: Mode) -> Controller<Agents> {
    // A network's condition changes with each node that is told, which is nothing to the other nodes.
    let matters = |old: &ProviderNetwork, new: &ProviderNetwork| {
        old.spec != new.spec || is_created(old) != is_created(new) || old.chosen_node() != new.chosen_node()
    };
    let agents = Agents { northbound: northbound.clone(), hub: hub.clone(), records: records.clone(), mode };
    Controller::new("ovn-agents", agents)
        .cache(node_cache())
        .cache(Cache::new().filter(matters))
        .cache(records.cache())
        .owns::<Lease>()
        .triggered_by(&hub.trigger)
        .on_every_replica()
}

pub struct Agents {
    northbound: Northbound,
    hub: Hub,
    records: Records,
    mode: Mode,
}

impl Reconciler for Agents {
    type Resource = Node;

    async fn reconcile(&self, node: &Node, cx: &mut Context) -> Result<Next> {
        let name = node.name_any();
        if !self.hub.is_subscribed(&name) {
            return Ok(Next::Idle);
        }
        let mut briefing = Briefing { recorded: self.records.of(&name, cx)?, ..Briefing::default() };
        if self.mode == Mode::DefaultNetwork {
            // The agent hears of its port once, so it hears nothing until the port has an address.
            match cx.call(&self.northbound.handle, |reply| Message::NodePort(name.clone(), reply)).await? {
                Ok(port) => briefing.port = Some(port),
                Err(progress) => return Ok(report(cx, &progress)),
            }
        }
        choose_uplinks(node, &mut briefing, cx)?;

        let told = self
            .hub
            .has_told(&name, &briefing.uplinks)
            .then(|| self.records.record(&name, &briefing.uplinks));
        self.hub.brief(&name, briefing);
        if let Some(record) = told {
            cx.apply_owned(&record).await?;
        }
        Ok(Next::Idle)
    }

    async fn gone(&self, key: &Key, _: Option<&Node>, _: &mut Context) -> Result<Next> {
        self.hub.dismiss(key.name());
        Ok(Next::Idle)
    }
}

fn is_created(network: &ProviderNetwork) -> bool {
    network.status.as_ref().is_some_and(|status| status.state == CREATED)
}

fn choose_uplinks(node: &Node, briefing: &mut Briefing, cx: &Context) -> Result<()> {
    let Briefing { uplinks, recorded, undecided, .. } = briefing;
    let (networks, gaps) = cx.list::<ProviderNetwork>().partial();
    for gap in gaps {
        let unreadable = gap.key().map(|key| key.name().to_owned());
        undecided.insert(unreadable.ok_or(gap)?);
    }
    let (mut wanted, mut decided) = (Vec::new(), Vec::new());
    for network in &networks {
        let name = network.name_any();
        match Placement::of(&name, &network.spec) {
            Ok(placement) if is_created(network) => {
                let here = placement.filter(|placement| match &placement.nodes {
                    Nodes::Matching(selector) => selector.matches(node.labels()),
                    Nodes::Any => network.chosen_node() == node.metadata.name.as_deref(),
                });
                wanted.extend(here.map(|placement| (name.clone(), placement.uplink, network)));
                decided.push(name);
            }
            _ => drop(undecided.insert(name)),
        }
    }
    // An object of the same name in another namespace has been refused the switch.
    for name in &decided {
        undecided.remove(name);
    }
    uplinks.extend(undecided.iter().filter_map(|name| Some((name.clone(), recorded.get(name)?.clone()))));

    // What the node has goes first, so that a new network cannot take its interface.
    wanted.sort_by_cached_key(|(name, uplink, _)| (recorded.get(name) != Some(uplink), name.clone()));
    let claim = |(name, uplink): (&String, &Uplink)| (uplink.bridged().to_owned(), name.clone());
    let mut taken: HashMap<_, _> = uplinks.iter().map(claim).collect();
    for (name, uplink, network) in wanted {
        let (node, interface) = (node.name_any(), uplink.bridged());
        if let Some(owner) = taken.get(interface) {
            let note = format!("on node {node}, network {owner} has interface {interface}");
            cx.warn_on(&**network, "InterfaceConflict", note);
        } else if uplinks.len() >= MAX_UPLINKS {
            cx.warn_on(
                &**network,
                "TooManyNetworks",
                format!("node {node} has {MAX_UPLINKS} provider networks"),
            );
        } else {
            taken.extend([claim((&name, &uplink))]);
            uplinks.insert(name, uplink);
        }
    }
    Ok(())
}

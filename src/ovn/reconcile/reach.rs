//! Whether a ProviderNetwork has reached its nodes.

use std::collections::HashSet;
use std::fmt::Display;
use std::time::Duration;

use kube::ResourceExt;
use kubecast_actors::{Context, Unknown};

use super::{Node, Records};
use crate::ovn::api::uplink::{Nodes, Placement};
use crate::ovn::api::{CREATED, ProviderNetwork};
use crate::ovn::plan::Reason;
use crate::support::quote::name_some;

/// Nodes are told in a burst, and each would cost a run and a write.
const DEBOUNCE: Duration = Duration::from_millis(250);

/// A network's `Ready` condition, and the node that `any` means.
pub struct Reach {
    pub reason: &'static str,
    pub message: String,
    pub node: Option<String>,
}

impl Reach {
    pub fn new(reason: &'static str, message: impl Display) -> Self {
        Self { reason, message: message.to_string(), node: None }
    }

    pub fn is_ready(&self) -> bool {
        self.reason == CREATED
    }

    /// There are no `records` if agents are not served.
    pub fn of(network: &ProviderNetwork, records: Option<&Records>, cx: &Context) -> Self {
        let unchanged = |reach| Self { node: network.chosen_node().map(str::to_owned), ..reach };
        let by_hand = |why| Self::new(CREATED, format!("{why}, so the nodes' bridges are yours to make"));
        let Some(records) = records else { return unchanged(by_hand("agents are not served")) };
        match Placement::of(&network.name_any(), &network.spec) {
            Ok(None) => by_hand("there is no vlan or direct block"),
            Ok(Some(placement)) => Self::of_placed(network, &placement, records, cx)
                .unwrap_or_else(|unknown| unchanged(Self::new("NodesUnknown", unknown))),
            Err(invalid) => {
                cx.warn(Reason::InvalidSpec.as_str(), &invalid);
                unchanged(Self::new(Reason::InvalidSpec.as_str(), invalid))
            }
        }
    }

    fn of_placed(
        network: &ProviderNetwork,
        placement: &Placement,
        records: &Records,
        cx: &Context,
    ) -> Result<Self, Unknown> {
        cx.debounce(DEBOUNCE);
        let (mut nodes, node): (Vec<_>, _) = match &placement.nodes {
            Nodes::Matching(selector) => {
                (cx.select::<Node>(selector).complete()?.iter().map(|node| node.name_any()).collect(), None)
            }
            Nodes::Any => {
                let node = choose(network, records, cx)?;
                (node.iter().cloned().collect(), node)
            }
        };
        let count = nodes.len();
        let told = HashSet::<_>::from_iter(records.told_of(&network.name_any(), &placement.uplink, cx)?);
        nodes.retain(|node| !told.contains(node));
        nodes.sort();
        let reach = match (count, &placement.nodes) {
            (0, Nodes::Any) => Self::new("NoNodes", "no node's nfn-agent has subscribed"),
            (0, Nodes::Matching(_)) => Self::new("NoNodes", "no node matches"),
            _ if nodes.is_empty() => Self::new(CREATED, format!("nodes told: {count}")),
            _ => {
                let names = name_some(nodes.iter().map(String::as_str));
                Self::new("NodesNotTold", format!("waiting to tell the nfn-agent of {names}"))
            }
        };
        Ok(Self { node, ..reach })
    }
}

/// The choice stands for as long as its Node does, because pods have been placed by it.
fn choose(network: &ProviderNetwork, records: &Records, cx: &Context) -> Result<Option<String>, Unknown> {
    if let Some(chosen) = network.chosen_node()
        && cx.get::<Node>(chosen)?.is_some()
    {
        return Ok(Some(chosen.to_owned()));
    }
    let mut candidates = records.nodes(cx)?;
    candidates.sort();
    for node in candidates {
        if cx.get::<Node>(&node)?.is_some() {
            return Ok(Some(node));
        }
    }
    Ok(None)
}

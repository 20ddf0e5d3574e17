//! What the kernel enforces and has counted, read from the pins alone. It needs no running agent.

use anyhow::Result;
use kubecast_ebpf::{
    flow::FlowTable,
    report::{Counter, Totals},
};

use super::{
    counters::{self, RuleCounters},
    flows::Flows,
    json,
    links::{Attachment, Link},
    manifest::Manifest,
    pins::{Pinned, Pins},
};
use crate::firewall::{api::InterfaceStatus, model::Rule};

#[derive(Debug, Default)]
pub struct Snapshot {
    /// Whether `kubecast firewall detach` holds.
    pub detached: bool,
    /// Of the rules in the kernel.
    pub digest: Option<String>,
    /// Each with the way it is attached now.
    pub interfaces: Vec<(InterfaceStatus, Option<Attachment>)>,
    /// By policy and order.
    pub rules: Vec<(Rule, Counter)>,
    pub totals: Totals,
    /// Absent unless some enforced rule lets replies pass.
    pub flows: Option<FlowCount>,
    /// Whether these rules stand in for newer ones that cut the node off.
    pub rolled_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize)]
pub struct FlowCount {
    pub live: u64,
    pub limit: u64,
}

impl Snapshot {
    pub fn read(pins: &Pins) -> Result<Self> {
        let lock = pins.lock_to_read()?;
        let mut snapshot = Self { detached: pins.is_detached(), ..Self::default() };
        let Some(manifest) = json::read::<Manifest>(pins, Pinned::Manifest)? else { return Ok(snapshot) };
        let counters = RuleCounters::open(pins)?;
        for (number, rule) in manifest.rules.counted() {
            snapshot.rules.push((rule.clone(), counters.get(number)?));
        }
        snapshot.rules.sort_by(|(a, _), (b, _)| (&a.policy, a).cmp(&(&b.policy, b)));
        snapshot.totals = counters::totals(pins)?;
        snapshot.interfaces = interfaces(pins, &manifest)?;
        (snapshot.digest, snapshot.rolled_back) = (manifest.digest, manifest.rolled_back);
        let flows = Flows::open(pins, FlowTable::Enforced)?;
        // Counting a full table takes long enough to hold up a swap.
        drop(lock);
        snapshot.flows =
            flows.map(|flows| FlowCount { live: flows.live() as u64, limit: flows.capacity.into() });
        Ok(snapshot)
    }
}

/// The manifest's interfaces, corrected for links that have gone since it was written.
pub(super) fn interfaces(
    pins: &Pins,
    manifest: &Manifest,
) -> Result<Vec<(InterfaceStatus, Option<Attachment>)>> {
    let links = Link::all(pins)?;
    let check = |status: &InterfaceStatus| {
        let on_it = |link: &&Link| manifest.devices.get(&link.ifindex) == Some(&status.name);
        match links
            .iter()
            .filter(on_it)
            .filter_map(|link| link.attachment)
            .find(|way| *way != Attachment::Egress)
        {
            None if status.enforced => (not_enforced(&status.name, "its link is gone"), None),
            attachment => (status.clone(), attachment),
        }
    };
    Ok(manifest.interfaces.iter().map(check).collect())
}

pub(super) fn not_enforced(name: &str, why: impl Into<String>) -> InterfaceStatus {
    InterfaceStatus { name: name.into(), message: Some(why.into()), ..InterfaceStatus::default() }
}

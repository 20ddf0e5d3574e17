//! What the kernel enforces and has counted, read from the pins alone. It needs no running agent.

use anyhow::Result;
use kubecast_ebpf::{
    flow_table::FlowTable,
    report::{Counter, Totals},
};

use super::{
    attach::{Attached, Attachment},
    counters::{self, RuleCounters},
    flows::Flows,
    json,
    manifest::{Manifest, not_enforced},
    pins::{Pinned, Pins},
};
use crate::firewall::{api::InterfaceStatus, model::AnyRule};

#[derive(Debug, Default)]
pub struct Snapshot {
    /// Whether `kubecast firewall detach` holds.
    pub detached: bool,
    /// Of the rules in the kernel.
    pub digest: Option<String>,
    /// Each with the way it is attached now.
    pub interfaces: Vec<(InterfaceStatus, Option<Attachment>)>,
    /// By policy and order.
    pub rules: Vec<(AnyRule, Counter)>,
    pub totals: Totals,
    /// Absent unless some enforced rule lets replies pass.
    pub flows: Option<FlowCount>,
    /// Whether these rules stand in for newer ones that cut the node off.
    pub rolled_back: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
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
        snapshot.rules.sort_by(|(a, _), (b, _)| (a.policy(), a).cmp(&(b.policy(), b)));
        snapshot.totals = counters::totals(pins)?;
        snapshot.interfaces = interfaces(pins, &manifest)?;
        (snapshot.digest, snapshot.rolled_back) = (manifest.digest, manifest.rolled_back);
        let flows = Flows::open(pins, FlowTable::Enforced)?;
        // Counting the largest table takes long enough to hold up a swap.
        drop(lock);
        if let Some(flows) = flows {
            snapshot.flows = Some(FlowCount { live: flows.live()? as u64, limit: flows.capacity() as u64 });
        }
        Ok(snapshot)
    }
}

/// The manifest's interfaces, corrected for attachments that have gone or been overtaken since it was written.
pub(super) fn interfaces(
    pins: &Pins,
    manifest: &Manifest,
) -> Result<Vec<(InterfaceStatus, Option<Attachment>)>> {
    let indexes: Vec<_> = manifest.interfaces.iter().map(|status| manifest.index_of(&status.name)).collect();
    let attached = Attached::on(pins, indexes.iter().flatten().copied())?;
    let check = |(status, ifindex): (&InterfaceStatus, Option<u32>)| {
        let filters = attached.iter().filter_map(|it| Some((it.is_overtaken(), it.way_on(ifindex?)?)));
        let best = filters.filter(|(_, way)| way.filters()).min_by_key(|(is_overtaken, _)| *is_overtaken);
        let status = match best {
            None if status.enforced => not_enforced(&status.name, "its link is gone"),
            Some((true, _)) if status.enforced => {
                not_enforced(&status.name, "another's program runs before ours")
            }
            _ => status.clone(),
        };
        (status, best.map(|(_, way)| way))
    };
    Ok(manifest.interfaces.iter().zip(indexes).map(check).collect())
}

//! What the kernel enforces and has counted, read from the pins alone. It needs no running agent.

use anyhow::Result;
use kubecast_ebpf::report::{Counter, Totals};

use super::{
    counters::{self, RuleCounters},
    links::{Attachment, Link},
    manifest::Manifest,
    pins::{Pinned, Pins},
};
use crate::firewall::{api::InterfaceStatus, rules::Rule};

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
}

impl Snapshot {
    pub fn read(pins: &Pins) -> Result<Self> {
        let _lock = pins.lock_to_read()?;
        let mut snapshot = Self { detached: pins.is_detached(), ..Self::default() };
        if !pins.map(Pinned::Manifest).exists() {
            return Ok(snapshot);
        }
        let manifest = Manifest::read(pins)?;
        let counters = RuleCounters::open(pins)?;
        for (number, rule) in manifest.rules.counted() {
            snapshot.rules.push((rule.clone(), counters.get(number)?));
        }
        snapshot.rules.sort_by(|(a, _), (b, _)| (&a.policy, a).cmp(&(&b.policy, b)));
        snapshot.totals = counters::totals(pins)?;
        snapshot.interfaces = interfaces(pins, &manifest)?;
        snapshot.digest = manifest.digest;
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
        match links.iter().filter(on_it).find_map(|link| link.attachment) {
            None if status.enforced => (not_enforced(&status.name, "its link is gone"), None),
            attachment => (status.clone(), attachment),
        }
    };
    Ok(manifest.interfaces.iter().map(check).collect())
}

pub(super) fn not_enforced(name: &str, why: impl Into<String>) -> InterfaceStatus {
    InterfaceStatus { name: name.into(), message: Some(why.into()), ..InterfaceStatus::default() }
}

//! What the numbers in the kernel stand for, pinned beside them for the next agent and for `status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use super::devices::{Device, Devices};
use crate::firewall::{api::InterfaceStatus, compile::RuleNumbers};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    /// Of the merged rules in the table.
    pub digest: Option<String>,
    /// Those of the ordered policies in the table.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub revisions: Vec<String>,
    /// Whether they stand in for newer ones that cut the node off.
    pub rolled_back: bool,
    pub rules: RuleNumbers,
    pub interfaces: Vec<InterfaceStatus>,
    /// The name of each device that packets are judged on.
    pub devices: BTreeMap<u32, String>,
    /// The index of each interface that the rules know by another name than its main one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub other_names: BTreeMap<String, u32>,
}

impl Manifest {
    /// Takes in the result of a sync.
    pub fn record(&mut self, mut interfaces: Vec<InterfaceStatus>, devices: &Devices) {
        for status in interfaces.iter_mut().filter(|status| status.enforced && status.message.is_none()) {
            // Better hooks are tried only when one is attached, and why they failed stays true.
            let before = self
                .interfaces
                .iter()
                .find(|it| it.name == status.name && it.attachment == status.attachment);
            status.message =
                before.and_then(|it| it.message.clone()).filter(|message| message.starts_with("using "));
        }
        self.interfaces = interfaces;
        self.devices =
            devices.values().flat_map(Device::family).map(|it| (it.ifindex, it.name.clone())).collect();
        let renamed = devices.iter().filter(|(name, device)| **name != device.name);
        self.other_names = renamed.map(|(name, device)| (name.clone(), device.ifindex)).collect();
    }

    pub fn index_of(&self, interface: &str) -> Option<u32> {
        let by_main_name =
            || self.devices.iter().find(|(_, name)| *name == interface).map(|(ifindex, _)| *ifindex);
        self.other_names.get(interface).copied().or_else(by_main_name)
    }
}

pub fn not_enforced(name: &str, why: impl Into<String>) -> InterfaceStatus {
    InterfaceStatus { name: name.into(), message: Some(why.into()), ..InterfaceStatus::default() }
}

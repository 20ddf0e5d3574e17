//! What the numbers in the kernel stand for, pinned beside them for the next agent and for `status`.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::firewall::{api::InterfaceStatus, compile::RuleNumbers};

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Manifest {
    /// Of the rules in the table.
    pub digest: Option<String>,
    /// Whether they stand in for newer ones that cut the node off.
    pub rolled_back: bool,
    pub rules: RuleNumbers,
    pub interfaces: Vec<InterfaceStatus>,
    /// The name of each bound ifindex.
    pub devices: BTreeMap<u32, String>,
}

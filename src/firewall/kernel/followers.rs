//! Filters on drop events, which the programs apply before their rate limit.

use anyhow::{Context, Result};
use ipnet::IpNet;
use kubecast_ebpf::{
    IntoBytes,
    report::{Follower, MAX_FOLLOWERS, RULE_COUNTERS},
};
use serde::{Deserialize, Serialize};

use super::{
    events::{DropEvent, TransportHeader, as_in_events},
    programs::Programs,
    sys,
};
use crate::firewall::compile::RuleNumbers;

/// Which events a follower wants. The default selects all.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct EventFilter {
    pub source: Option<IpNet>,
    /// The destination port.
    pub port: Option<u16>,
    pub policy: Option<String>,
}

impl EventFilter {
    pub fn selects(&self, event: &DropEvent) -> bool {
        let port = match event.header {
            Some(TransportHeader::Ports { destination_port, .. }) => Some(destination_port),
            _ => None,
        };
        self.source.is_none_or(|cidr| event.source.is_some_and(|source| cidr.contains(&source)))
            && self.port.is_none_or(|wanted| port == Some(wanted))
            && self.policy.as_deref().is_none_or(|wanted| event.policy.as_deref() == Some(wanted))
    }

    /// Hands filters to the programs, and says how many they have now.
    pub(super) fn install(programs: &Programs, filters: &[Self], numbers: &RuleNumbers) -> Result<u32> {
        let filters = &filters[..filters.len().min(MAX_FOLLOWERS)];
        for (index, filter) in (0u32..).zip(filters) {
            sys::update(programs.map("followers"), index.as_bytes(), filter.to_kernel(numbers).as_bytes())
                .context("cannot give the kernel a follower's filter")?;
        }
        Ok(filters.len() as u32)
    }

    fn to_kernel(&self, numbers: &RuleNumbers) -> Follower {
        let words = |address| {
            let bits = u128::from_le_bytes(as_in_events(address).1);
            [bits as u64, (bits >> 64) as u64]
        };
        let mut rules = [0; RULE_COUNTERS / 8];
        for (number, _) in
            numbers.counted().filter(|(_, rule)| rule.policy().map(|it| &**it) == self.policy.as_deref())
        {
            rules[number as usize / 8] |= 1 << (number % 8);
        }
        Follower {
            used_until: 0,
            network: self.source.map(|cidr| words(cidr.network())).unwrap_or_default(),
            mask: self.source.map(|cidr| words(cidr.netmask())).unwrap_or_default(),
            port: self.port.map_or(u32::MAX, Into::into),
            ip_version: self.source.map_or(0, |cidr| as_in_events(cidr.addr()).0.into()),
            any_rule: self.policy.is_none().into(),
            rules,
        }
    }
}

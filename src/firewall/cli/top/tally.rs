//! Drops, counted by source, port and rule.

use std::{cmp::Reverse, collections::HashMap, ops::AddAssign};

use kubecast_ebpf::packet::Defect;
use serde::{Deserialize, Serialize};

use crate::firewall::{
    kernel::{DropEvent, Fate, Snapshot, TransportHeader},
    model::Direction,
};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct Count {
    pub dropped: u64,
    /// Passed, though audited policies would have dropped them.
    pub audited: u64,
}

impl Count {
    fn new(packets: u64, is_audit: bool) -> Self {
        if is_audit { Self { dropped: 0, audited: packets } } else { Self { dropped: packets, audited: 0 } }
    }

    pub fn sum(self) -> u64 {
        self.dropped.saturating_add(self.audited)
    }
}

impl AddAssign for Count {
    fn add_assign(&mut self, other: Self) {
        self.dropped = self.dropped.saturating_add(other.dropped);
        self.audited = self.audited.saturating_add(other.audited);
    }
}

#[derive(Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Counts(HashMap<String, Count>);

impl Counts {
    pub fn add(&mut self, name: String, count: Count) {
        if count.sum() > 0 {
            *self.0.entry(name).or_default() += count;
        }
    }

    pub fn total(&self) -> Count {
        let mut total = Count::default();
        self.0.values().for_each(|count| total += *count);
        total
    }

    /// The largest, in order.
    pub fn top(&self, most: usize) -> Vec<(String, Count)> {
        let mut rows = Vec::from_iter(&self.0);
        rows.sort_by_key(|(name, count)| (Reverse(count.sum()), *name));
        rows.into_iter().take(most).map(|(name, count)| (name.clone(), *count)).collect()
    }

    /// What the kernel has counted so far for each rule that drops, of one policy or of all.
    pub fn of_rules(snapshot: &Snapshot, policy: Option<&str>) -> Self {
        let mut counts = Self::default();
        for (rule, counter) in snapshot.rules.iter().filter(|(rule, _)| rule.denies()) {
            let owner = rule.policy().map(|it| &**it);
            if policy.is_none() || policy == owner {
                let name = rule_name(owner, rule.named().map(|it| &*it.name), rule.order(), rule.direction());
                counts.add(name, Count::new(counter.packets, rule.is_audit()));
            }
        }
        for (defect, counter) in
            Defect::ALL.iter().zip(snapshot.totals.defective).filter(|_| policy.is_none())
        {
            counts.add(format!("({})", defect.name()), Count::new(counter.packets, false));
        }
        counts
    }

    /// How much counters have grown. One that has shrunk has started again.
    pub fn since(&self, earlier: &Self) -> Self {
        let (mut growth, grown) = (Self::default(), |now: u64, then| now.checked_sub(then).unwrap_or(now));
        for (name, now) in &self.0 {
            let then = earlier.0.get(name).copied().unwrap_or_default();
            let count = Count {
                dropped: grown(now.dropped, then.dropped),
                audited: grown(now.audited, then.audited),
            };
            growth.add(name.clone(), count);
        }
        growth
    }
}

/// The same for a counter and for an event.
fn rule_name(policy: Option<&str>, name: Option<&str>, order: u32, direction: Direction) -> String {
    let rule = name.map_or_else(|| format!("order {order}"), str::to_owned);
    format!("{}/{rule}{}", policy.unwrap_or("-"), suffix(direction))
}

fn suffix(direction: Direction) -> &'static str {
    if direction.is_ingress() { "" } else { " (egress)" }
}

/// The drops of some nodes over some time. It is also a line of the relay.
#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Tally {
    /// How many events `sources` and `ports` were counted from.
    pub sampled: u64,
    pub sources: Counts,
    pub ports: Counts,
    pub rules: Counts,
    pub nodes: Counts,
}

impl Tally {
    /// The most sources and ports that are kept of one period. A scan or a forged flood has no end of them.
    pub const KEPT: usize = 1_000;

    pub fn count(&mut self, event: &DropEvent) {
        let one = Count::new(1, event.action == Fate::Audit);
        self.sampled += 1;
        if let Some(source) = event.source {
            self.sources.add(source.to_string(), one);
        }
        if let Some(protocol) = &event.protocol {
            let port = match event.header {
                Some(TransportHeader::Ports { destination_port, .. }) => {
                    format!("{protocol}/{destination_port}")
                }
                Some(TransportHeader::Icmp { icmp_type, .. }) => format!("{protocol}/{icmp_type}"),
                None if protocol.parse::<u8>().is_ok() => format!("ip/{protocol}"),
                None => protocol.clone(),
            };
            self.ports.add(port + suffix(event.direction), one);
        }
        let rule = match event.order {
            Some(order) => rule_name(event.policy.as_deref(), event.rule.as_deref(), order, event.direction),
            None => format!("({})", event.reason.as_deref().unwrap_or("unknown")),
        };
        self.rules.add(rule, one);
    }

    pub fn merge(&mut self, other: &Self) {
        self.sampled = self.sampled.saturating_add(other.sampled);
        let ours = [&mut self.sources, &mut self.ports, &mut self.rules, &mut self.nodes];
        for (ours, theirs) in ours.into_iter().zip([&other.sources, &other.ports, &other.rules, &other.nodes])
        {
            theirs.0.iter().for_each(|(name, count)| ours.add(name.clone(), *count));
        }
    }

    #[must_use]
    pub fn trimmed(self) -> Self {
        let trim = |counts: &Counts| Counts(counts.top(Self::KEPT).into_iter().collect());
        Self { sources: trim(&self.sources), ports: trim(&self.ports), ..self }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn dropped(rows: &[(&str, u64)]) -> Counts {
        Counts(rows.iter().map(|(name, packets)| (name.to_string(), Count::new(*packets, false))).collect())
    }

    #[test]
    fn growth_allows_for_rules_that_come_go_and_start_again() {
        let earlier = dropped(&[("busy", 5), ("idle", 5), ("reset", 5), ("gone", 5)]);
        let now = dropped(&[("busy", 8), ("idle", 5), ("reset", 2), ("new", 1)]);
        assert_eq!(now.since(&earlier), dropped(&[("busy", 3), ("reset", 2), ("new", 1)]));
    }

    #[test]
    fn a_flood_of_sources_is_trimmed_to_the_largest() {
        let mut tally = Tally { sources: dropped(&[("worst", 2)]), ..Tally::default() };
        (0..5_000).for_each(|source| tally.sources.add(source.to_string(), Count::new(1, false)));
        let kept = tally.trimmed().sources.top(usize::MAX);
        assert_eq!((kept.len(), &*kept[0].0), (Tally::KEPT, "worst"));
    }
}

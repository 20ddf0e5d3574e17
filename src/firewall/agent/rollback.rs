//! Decides which change is at fault for a dropped packet, and for how long it is held back. It is pure.

use std::{collections::BTreeSet, fmt, sync::Arc};

use crate::firewall::{
    api::RETRY_ANNOTATION,
    model::{Action, Match, NodeRules, Rule, Transport, enclosing},
    wire::{DroppedPacket, Hold, PolicyVersion},
};

/// The kernel's word that a rule dropped a packet which the node needed.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub packet: DroppedPacket,
    pub rule: Rule,
}

/// The rules for the kernel, and how they differ from the NodeState's.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub rules: Arc<NodeRules>,
    pub rollback: Option<Rollback>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    /// Of the NodeState's rules.
    pub digest: String,
    pub holds: Vec<Hold>,
    /// The value that the retry annotation had.
    pub retry: Option<String>,
}

impl From<Arc<NodeRules>> for Target {
    fn from(rules: Arc<NodeRules>) -> Self {
        Self { rules, rollback: None }
    }
}

impl Target {
    /// What follows when the NodeState has `desired`. A policy stays held back until it changes, another policy lets
    /// the packet pass, or `retry` has a new value.
    pub fn follow(&self, desired: Arc<NodeRules>, retry: Option<&String>) -> Self {
        let rollback = self.rollback.as_ref().filter(|it| retry.is_none() || retry == it.retry.as_ref());
        let Some(rollback) = rollback else { return desired.into() };
        let digest = desired.digest();
        if digest == rollback.digest {
            return self.clone();
        }
        let still_applies = |hold: &&Hold| {
            hold.policy.as_ref().is_some_and(|it| it.digest == desired.of_policy(&it.name).digest())
                && drops(&desired, &hold.packet)
        };
        let holds: Vec<_> = rollback.holds.iter().filter(still_applies).cloned().collect();
        if holds.is_empty() {
            return desired.into();
        }
        let held = holds.iter().filter_map(|hold| Some(hold.policy.as_ref()?.name.clone())).collect();
        match desired.reverting(&held, &self.rules) {
            Ok(rules) if rules != *desired => {
                let rollback = Rollback { digest, holds, retry: rollback.retry.clone() };
                Self { rules: rules.into(), rollback: Some(rollback) }
            }
            _ => desired.into(),
        }
    }

    /// Takes out as little of the change from `confirmed` as lets the packet pass.
    pub fn roll_back(&self, confirmed: &Arc<NodeRules>, evidence: &Evidence, retry: Option<&String>) -> Self {
        let mut rollback = self.rollback.clone().unwrap_or_else(|| Rollback {
            digest: self.rules.digest(),
            holds: Vec::new(),
            retry: retry.cloned(),
        });
        let Evidence { packet, rule } = evidence;
        let owner = rule.policy.as_ref().map(|name| format!(" of policy {name}")).unwrap_or_default();
        let hold = |policy| Hold { policy, packet: packet.clone(), rule: format!("{rule}{owner}") };
        let reverted = culprits(&self.rules, confirmed, packet)
            .and_then(|names| Some((self.rules.reverting(&names, confirmed).ok()?, names)));
        let Some((rules, names)) = reverted else {
            rollback.holds.push(hold(None));
            return Self { rules: confirmed.clone(), rollback: Some(rollback) };
        };
        for name in names {
            // For one that is held already, these rules have the earlier version and not the NodeState's.
            if !rollback.holds.iter().flat_map(|hold| &hold.policy).any(|held| held.name == name) {
                let digest = self.rules.of_policy(&name).digest();
                rollback.holds.push(hold(Some(PolicyVersion { name, digest })));
            }
        }
        Self { rules: rules.into(), rollback: Some(rollback) }
    }
}

/// Policies whose earlier versions together let the packet pass. One may be at fault without owning the rule that
/// drops, by having lost an Allow.
fn culprits(rules: &NodeRules, confirmed: &NodeRules, packet: &DroppedPacket) -> Option<BTreeSet<Arc<str>>> {
    let [mut now, then] = [rules, confirmed].map(|it| it.for_source(&packet.interface, packet.source.ip()));
    let mut culprits = BTreeSet::new();
    while let Some(rule) = dropping_rule(&now, packet) {
        let mut changed = Vec::from_iter(&now.policies() | &then.policies());
        changed.retain(|name| !culprits.contains(name) && now.of_policy(name) != then.of_policy(name));
        let without_change =
            |name: Arc<str>| Some((now.reverting(&[name.clone()].into(), &then).ok()?, name));
        // Best is a policy that is a cure by itself, and then the one whose rule it is.
        let (reverted, name) = (changed.into_iter().filter_map(without_change))
            .min_by_key(|(rules, name)| (drops(rules, packet), rule.policy.as_ref() != Some(name)))?;
        culprits.insert(name);
        now = reverted;
    }
    (!culprits.is_empty()).then_some(culprits)
}

pub fn drops(rules: &NodeRules, packet: &DroppedPacket) -> bool {
    dropping_rule(rules, packet).is_some()
}

fn dropping_rule<'a>(rules: &'a NodeRules, packet: &DroppedPacket) -> Option<&'a Rule> {
    let groups = rules.interfaces.get(&packet.interface)?.groups();
    let group = enclosing(packet.source.ip().into())
        .find_map(|cidr| groups.iter().find(|group| group.cidrs.binary_search(&cidr).is_ok()))?;
    let service = match packet.protocol {
        DroppedPacket::TCP => Match::port(Transport::Tcp, packet.port),
        DroppedPacket::UDP => Match::port(Transport::Udp, packet.port),
        _ => Match::Icmpv6 { kind: packet.port.try_into().ok()?, code: 0 },
    };
    let applies = |rule: &&Rule| rule.matcher.contains(service) && !(rule.allow_replies && packet.reply);
    group.rules.enforced.iter().find(applies).filter(|rule| rule.action == Action::Deny)
}

impl Rollback {
    /// The policies that are held back, if all others are in force.
    pub fn policies(&self) -> Option<Vec<String>> {
        let names = self.holds.iter().map(|hold| Some(hold.policy.as_ref()?.name.to_string()));
        names.collect::<Option<Vec<_>>>().filter(|names| !names.is_empty())
    }
}

impl fmt::Display for Rollback {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        const MAX_HOLDS: usize = 3;
        if self.holds.is_empty() {
            f.write_str("the new rules cut the node off, so it keeps the earlier ones; ")?;
        }
        for Hold { policy, packet, rule } in self.holds.iter().rev().take(MAX_HOLDS) {
            match policy {
                Some(PolicyVersion { name, .. }) => write!(f, "the change to policy {name} is held back")?,
                None => f.write_str("all changes are held back")?,
            }
            let DroppedPacket { interface, source, protocol, port, reply } = packet;
            let name = if *protocol == DroppedPacket::TCP { "TCP" } else { "UDP" };
            let packets = match *protocol {
                DroppedPacket::ICMPV6 => format!("ICMPv6 type {port} from {}", source.ip()),
                _ if *reply || source.port() != 0 => format!("{name} replies from {source}"),
                _ => format!("{name} from {} to port {port}", source.ip()),
            };
            write!(
                f,
                ": {rule} dropped {packets} on {}, which cut the node off; ",
                interface.escape_debug()
            )?;
        }
        write!(f, "allow those packets, or retry by annotating the NodeState with {RETRY_ANNOTATION}")
    }
}

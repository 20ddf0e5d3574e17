//! Decides which change is at fault for a dropped packet, and for how long it is held back. It is pure.

use std::{collections::BTreeSet, fmt, sync::Arc};

use crate::firewall::{
    api::RETRY_ANNOTATION,
    model::{AnyRule, BoundPolicy, NodeRules, Policies, Tiers},
    wire::{DroppedPacket, HeldPolicy, Hold, PolicyVersion},
};

/// The kernel's word that a rule dropped a packet which the node needed.
#[derive(Clone, Debug, PartialEq)]
pub struct Evidence {
    pub packet: DroppedPacket,
    pub rule: AnyRule,
}

/// What the cluster asks of the node.
#[derive(Clone, Debug, Default)]
pub struct Wanted {
    /// The NodeState's rules. Absent while they are unknown or refused, so that those in force stay.
    pub merged: Option<Arc<NodeRules>>,
    /// The value of the NodeState's retry annotation.
    pub retry: Option<String>,
    pub policies: Policies,
    /// The versions in force of the policies that are held back, with their lists and interfaces brought up to date.
    pub stand_ins: Policies,
}

/// The rules for the kernel, and how they differ from the wanted ones.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Target {
    pub rules: Tiers,
    pub held: HeldBack,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct HeldBack {
    pub merged: Option<Rollback>,
    pub ordered: Vec<HeldPolicy>,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Rollback {
    /// Of the NodeState's rules.
    pub digest: String,
    pub holds: Vec<Hold>,
    /// The value that the retry annotation had.
    pub retry: Option<String>,
}

impl From<Tiers> for Target {
    fn from(rules: Tiers) -> Self {
        Self { rules, held: HeldBack::default() }
    }
}

impl Target {
    /// These rules, with the ordered policies as they are wanted.
    pub fn wanted(&self) -> Tiers {
        self.held
            .ordered
            .iter()
            .fold(self.rules.clone(), |rules, it| rules.with_policy(&it.name, it.wanted.as_ref()))
    }

    /// What follows if nothing is held back.
    pub fn plainly(&self, wanted: &Wanted) -> Tiers {
        Tiers::new(wanted.merged.as_ref().unwrap_or(&self.rules.merged).clone(), wanted.policies.clone())
    }

    /// What follows from new wishes. A policy stays held back until it is edited or retried, or the packet would pass.
    pub fn follow(&self, wanted: &Wanted) -> Self {
        let plainly = self.plainly(wanted);
        let (merged, rollback) = match &wanted.merged {
            Some(_) => self.follow_merged(&plainly, wanted.retry.as_ref()),
            None => (self.rules.merged.clone(), self.held.merged.clone()),
        };
        let before = self.wanted();
        let still_applies = |held: &&HeldPolicy| {
            let [then, now] =
                [held.wanted.as_ref(), plainly.policy(&held.name)].map(|it| it.map(|it| &it.policy));
            then == now && (drops(&plainly, &held.packet) || !drops(&before, &held.packet))
        };
        let renewed =
            |held: &HeldPolicy| HeldPolicy { wanted: plainly.policy(&held.name).cloned(), ..held.clone() };
        let ordered: Vec<_> = self.held.ordered.iter().filter(still_applies).map(renewed).collect();

        let mut rules = plainly.with_merged(merged);
        for held in &ordered {
            rules = rules.with_policy(&held.name, self.rules.policy(&held.name));
        }
        // So that a node that joins is admitted, and a rule expires, under a held policy too.
        let is_understood = ordered.iter().all(|held| drops(&before, &held.packet));
        for fresh in wanted
            .stand_ins
            .iter()
            .filter(|it| is_understood && ordered.iter().any(|held| held.name == *it.name()))
        {
            rules = freshen(rules, fresh, |rules| !ordered.iter().any(|held| drops(rules, &held.packet)));
        }
        Self { rules, held: HeldBack { merged: rollback, ordered } }
    }

    fn follow_merged(&self, wanted: &Tiers, retry: Option<&String>) -> (Arc<NodeRules>, Option<Rollback>) {
        let (desired, released) = (&wanted.merged, (wanted.merged.clone(), None));
        let rollback = self.held.merged.as_ref().filter(|it| retry.is_none() || retry == it.retry.as_ref());
        let Some(rollback) = rollback else { return released };
        let digest = desired.digest();
        let is_cured = |hold: &Hold| {
            drops(&self.wanted().with_merged(desired.clone()), &hold.packet) && !drops(wanted, &hold.packet)
        };
        if digest == rollback.digest && !rollback.holds.iter().any(is_cured) {
            return (self.rules.merged.clone(), Some(rollback.clone()));
        }
        let still_applies = |hold: &&Hold| {
            hold.policy.as_ref().is_some_and(|it| it.digest == desired.of_policy(&it.name).digest())
                && drops(wanted, &hold.packet)
        };
        let holds: Vec<_> = rollback.holds.iter().filter(still_applies).cloned().collect();
        let held: BTreeSet<_> =
            holds.iter().filter_map(|hold| Some(hold.policy.as_ref()?.name.clone())).collect();
        match desired.reverting(&held, &self.rules.merged) {
            Ok(rules) if !held.is_empty() && rules != **desired => {
                (rules.into(), Some(Rollback { digest, holds, retry: rollback.retry.clone() }))
            }
            _ => released,
        }
    }

    /// Takes out as little of the change from `confirmed` as lets the packet pass.
    pub fn roll_back(&self, confirmed: &Tiers, evidence: &Evidence, retry: Option<&String>) -> Self {
        let Evidence { packet, rule } = evidence;
        let hold = |policy| Hold { policy, packet: packet.clone(), rule: rule.to_string() };
        let traced = Culprits::of(&self.rules, confirmed, packet)
            .and_then(|it| Some((self.rules.merged.reverting(&it.merged, &confirmed.merged).ok()?, it)));
        let (merged, holds, names) = match traced {
            Some((_, Culprits { merged, ordered })) if merged.is_empty() => {
                (self.rules.merged.clone(), Vec::new(), ordered)
            }
            Some((rules, Culprits { merged, ordered })) => {
                let version = |name: Arc<str>| PolicyVersion {
                    digest: self.rules.merged.of_policy(&name).digest(),
                    name,
                };
                (rules.into(), merged.into_iter().map(|name| hold(Some(version(name)))).collect(), ordered)
            }
            None => {
                let rest = self.rules.with_merged(confirmed.merged.clone());
                let is_untraced = self.rules.merged != confirmed.merged;
                let names = match Culprits::of(&rest, confirmed, packet) {
                    Some(culprits) => culprits.ordered,
                    None if is_untraced && drops(&self.rules, packet) => BTreeSet::new(),
                    None => changed_policies(&rest, confirmed, &packet.interface),
                };
                (confirmed.merged.clone(), Vec::from_iter(is_untraced.then(|| hold(None))), names)
            }
        };

        let (mut held, wanted) = (self.held.clone(), self.wanted());
        for hold in holds {
            let fresh =
                || Rollback { digest: self.rules.merged.digest(), holds: Vec::new(), retry: retry.cloned() };
            let holds = &mut held.merged.get_or_insert_with(fresh).holds;
            // For one that is held already, these rules have the earlier version and not the NodeState's.
            let is_held =
                |new: &PolicyVersion| holds.iter().flat_map(|it| &it.policy).any(|it| it.name == new.name);
            if !hold.policy.as_ref().is_some_and(is_held) {
                holds.push(hold);
            }
        }
        let mut rules = self.rules.with_merged(merged);
        for name in names {
            rules = rules.with_policy(&name, confirmed.policy(&name));
            let wanted = wanted.policy(&name).cloned();
            held.ordered.push(HeldPolicy { name, wanted, packet: packet.clone(), rule: rule.to_string() });
        }
        Self { rules, held }
    }
}

/// Takes over the interfaces, each list and each expiry of `fresh`, one by one, where the result is harmless.
fn freshen(mut rules: Tiers, fresh: &BoundPolicy, is_harmless: impl Fn(&Tiers) -> bool) -> Tiers {
    let mut try_out = |edit: &dyn Fn(&mut BoundPolicy)| {
        let Some(mut version) = rules.policy(fresh.name()).cloned() else { return };
        edit(Arc::make_mut(&mut version));
        let edited = rules.with_policy(fresh.name(), Some(&version));
        if edited != rules && is_harmless(&edited) {
            rules = edited;
        }
    };
    fresh
        .lists
        .iter()
        .for_each(|(name, list)| try_out(&|it| drop(it.lists.insert(name.clone(), list.clone()))));
    fresh.absent.iter().for_each(|rule| try_out(&|it| it.absent.extend([*rule])));
    try_out(&|it| it.interfaces.retain(|name| fresh.interfaces.contains(name)));
    fresh.interfaces.iter().for_each(|name| try_out(&|it| it.interfaces.extend([name.clone()])));
    rules
}

/// Policies whose earlier versions together let a packet pass. One may be at fault without owning the rule that drops,
/// by having lost an Allow.
#[derive(Default)]
struct Culprits {
    merged: BTreeSet<Arc<str>>,
    ordered: BTreeSet<Arc<str>>,
}

impl Culprits {
    fn of(rules: &Tiers, confirmed: &Tiers, packet: &DroppedPacket) -> Option<Self> {
        let slice =
            |it: &Tiers| it.with_merged(it.merged.for_source(&packet.interface, packet.source.ip()).into());
        let (mut now, then, mut culprits) = (slice(rules), slice(confirmed), Self::default());
        dropping_rule(&now, packet)?;
        while let Some(rule) = dropping_rule(&now, packet) {
            let mut changed = &now.merged.policies() | &then.merged.policies();
            changed.retain(|name| {
                !culprits.merged.contains(name) && now.merged.of_policy(name) != then.merged.of_policy(name)
            });
            let merged = changed.into_iter().filter_map(|name| {
                let reverted = now.merged.reverting(&[name.clone()].into(), &then.merged).ok()?;
                Some((now.with_merged(reverted.into()), name, false))
            });
            let ordered = changed_policies(&now, &then, &packet.interface).into_iter();
            let ordered = ordered.map(|name| (now.with_policy(&name, then.policy(&name)), name, true));
            // Best is a policy that is a cure by itself, and then the one whose rule it is.
            let (reverted, name, is_ordered) =
                merged.chain(ordered).min_by_key(|(rules, name, is_ordered)| {
                    (
                        drops(rules, packet),
                        (rule.policy(), rule.named().is_some()) != (Some(name), *is_ordered),
                    )
                })?;
            if is_ordered { &mut culprits.ordered } else { &mut culprits.merged }.insert(name);
            now = reverted;
        }
        Some(culprits)
    }
}

/// The ordered policies that differ, and are on the interface in either version.
fn changed_policies(now: &Tiers, then: &Tiers, interface: &str) -> BTreeSet<Arc<str>> {
    let names = now.ordered_on(interface).chain(then.ordered_on(interface)).map(|it| it.name());
    names.filter(|name| now.policy(name) != then.policy(name)).cloned().collect()
}

pub fn drops(rules: &Tiers, packet: &DroppedPacket) -> bool {
    dropping_rule(rules, packet).is_some()
}

fn dropping_rule(rules: &Tiers, packet: &DroppedPacket) -> Option<AnyRule> {
    rules.decide(&packet.interface, packet.packet(), false).rule.filter(AnyRule::denies)
}

/// What a rule did, as the middle of a sentence.
pub fn describe(rule: &str, packet: &DroppedPacket) -> String {
    let DroppedPacket { interface, source, protocol, port, reply, direction, .. } = packet;
    let name = if *protocol == DroppedPacket::TCP { "TCP" } else { "UDP" };
    let packets = match *protocol {
        DroppedPacket::ICMPV6 if direction.is_ingress() => format!("ICMPv6 type {port} from {}", source.ip()),
        DroppedPacket::ICMPV6 => format!("ICMPv6 type {port} to {}", source.ip()),
        _ if !direction.is_ingress() && source.port() == 0 => {
            format!("{name} answers from port {port} to {}", source.ip())
        }
        _ if !direction.is_ingress() => format!("{name} to {source}"),
        _ if *reply || source.port() != 0 => format!("{name} replies from {source}"),
        _ => format!("{name} from {} to port {port}", source.ip()),
    };
    format!("{rule} dropped {packets} on {}, which cut the node off", interface.escape_debug())
}

pub fn describe_held(HeldPolicy { name, wanted, packet, rule }: &HeldPolicy) -> String {
    let dropped = describe(rule, packet);
    match wanted {
        Some(_) => format!(
            "the change to policy {name} is held back: {dropped}; allow those packets, or retry by annotating the policy with {RETRY_ANNOTATION}"
        ),
        None => format!(
            "the removal of policy {name} is held back: {dropped}; allow those packets in another policy"
        ),
    }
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
            write!(f, ": {}; ", describe(rule, packet))?;
        }
        write!(f, "allow those packets, or retry by annotating the NodeState with {RETRY_ANNOTATION}")
    }
}

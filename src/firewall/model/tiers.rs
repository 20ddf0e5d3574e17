//! All the rules of one node, in the order in which they are tried.

use std::{collections::BTreeSet, sync::Arc};

use super::{
    AnyRule, BoundPolicy, Direction, Family, InterfaceRules, Mode, NamedRule, NodeRules, Packet, Rule,
    RuleAction, Tier, Traffic,
};

/// Ordered policies.
pub type Policies = Vec<Arc<BoundPolicy>>;

/// The Admin tier, the merged IngressNodeFirewalls, and the Baseline tier. It is cheap to clone and to compare.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Tiers {
    pub merged: Arc<NodeRules>,
    /// By rank.
    ordered: Policies,
}

/// How enforced rules deal with a packet.
#[derive(Debug, Default)]
pub struct Decision {
    /// The Pass rules that it met.
    pub passes: Vec<NamedRule>,
    /// With none, it passes.
    pub rule: Option<AnyRule>,
}

impl From<NodeRules> for Tiers {
    fn from(merged: NodeRules) -> Self {
        Self::new(merged.into(), Vec::new())
    }
}

impl Tiers {
    pub fn new(merged: Arc<NodeRules>, mut ordered: Policies) -> Self {
        ordered.sort_by(|a, b| a.policy.rank().cmp(&b.policy.rank()));
        Self { merged, ordered }
    }

    pub fn ordered(&self) -> &Policies {
        &self.ordered
    }

    pub fn policy(&self, name: &str) -> Option<&Arc<BoundPolicy>> {
        self.ordered.iter().find(|it| **it.name() == *name)
    }

    /// The same with another version of one ordered policy, or with none.
    #[must_use]
    pub fn with_policy(&self, name: &str, version: Option<&Arc<BoundPolicy>>) -> Self {
        let others = self.ordered.iter().filter(|it| **it.name() != *name);
        Self::new(self.merged.clone(), others.chain(version).cloned().collect())
    }

    #[must_use]
    pub fn with_merged(&self, merged: Arc<NodeRules>) -> Self {
        Self { merged, ordered: self.ordered.clone() }
    }

    #[must_use]
    pub fn without_interface(&self, interface: &str) -> Self {
        let mut rest = self.clone();
        Arc::make_mut(&mut rest.merged).interfaces.remove(interface);
        for policy in rest.ordered.iter_mut().filter(|it| it.interfaces.contains(interface)) {
            Arc::make_mut(policy).interfaces.remove(interface);
        }
        rest
    }

    pub fn interfaces(&self) -> BTreeSet<&String> {
        self.merged.interfaces.keys().chain(self.ordered.iter().flat_map(|it| &it.interfaces)).collect()
    }

    pub fn merged_on(&self, interface: &str) -> Option<&InterfaceRules> {
        self.merged.interfaces.get(interface)
    }

    pub fn ordered_on<'a>(&'a self, interface: &str) -> impl Iterator<Item = &'a Arc<BoundPolicy>> {
        self.ordered.iter().filter(move |it| it.interfaces.contains(interface))
    }

    /// Whether two interfaces have the same rules.
    pub fn agree_on(&self, one: &str, other: &str) -> bool {
        self.merged_on(one) == self.merged_on(other) && self.ordered_on(one).eq(self.ordered_on(other))
    }

    /// Every rule on an interface, some of them repeatedly.
    pub fn rules_on<'a>(&'a self, interface: &'a str) -> impl Iterator<Item = AnyRule> {
        let merged =
            self.merged_on(interface).into_iter().flat_map(InterfaceRules::all).cloned().map(AnyRule::Merged);
        merged.chain(
            self.ordered_on(interface)
                .flat_map(|it| it.all_rules())
                .map(|rule| AnyRule::Named(rule.named.clone())),
        )
    }

    /// Tries the rules one by one, as the manual describes it. Verdicts in bulk come from the compiler.
    pub fn decide(&self, interface: &str, packet: Packet, filter_other_protocols: bool) -> Decision {
        let mut decision = Decision::default();
        let mut try_tier = |tier: Tier| {
            let policies = self
                .ordered_on(interface)
                .filter(|it| (it.policy.tier, it.policy.mode) == (tier, Mode::Enforce));
            let rule = policies
                .flat_map(|it| it.all_rules().find(|rule| it.matches(rule, packet)))
                .next()?
                .named
                .clone();
            if rule.action == RuleAction::Pass {
                decision.passes.push(rule);
                return None;
            }
            Some(AnyRule::Named(rule))
        };
        let merged = || {
            let is_seen = filter_other_protocols
                || !matches!(packet.traffic, Traffic::Other(number) if !Family::BOTH.map(Family::icmp).contains(&number));
            let rules =
                self.merged_on(interface).filter(|_| is_seen && packet.direction == Direction::Ingress)?;
            let applies = |rule: &&Rule| {
                rule.matcher.contains(packet.narrowest_match()) && !(rule.allow_replies && packet.answers())
            };
            rules.for_source(packet.remote)?.enforced.iter().find(applies).cloned().map(AnyRule::Merged)
        };
        decision.rule = try_tier(Tier::Admin).or_else(merged).or_else(|| try_tier(Tier::Baseline));
        decision
    }
}

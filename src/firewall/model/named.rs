//! A rule as counters, events and messages cite it.

use std::{fmt, sync::Arc};

use serde::{Deserialize, Serialize};

use super::{Action, Rule, RuleAction};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Direction {
    #[default]
    Ingress,
    Egress,
}

impl Direction {
    pub const BOTH: [Self; 2] = [Self::Ingress, Self::Egress];

    pub fn is_ingress(&self) -> bool {
        *self == Self::Ingress
    }
}

/// As the field of a policy is named.
impl fmt::Display for Direction {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(if self.is_ingress() { "ingress" } else { "egress" })
    }
}

/// A rule of an ordered policy. The pinned manifest holds these as they are, so fields may only be added.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct NamedRule {
    pub policy: Arc<str>,
    pub direction: Direction,
    /// Its place in its list, from 1.
    pub place: u32,
    pub name: Arc<str>,
    pub action: RuleAction,
    /// Whether it stands for verdicts that audited policies would give.
    pub audit: bool,
    /// Whether this is a Deny that does not apply to replies.
    pub allow_replies: bool,
    /// The packets that it applies to, in words.
    pub packets: Arc<str>,
}

impl NamedRule {
    const EXCESS: &str = "over its rate limit";

    /// What stands for the packets over this rule's rate limit.
    #[must_use]
    pub fn excess(&self) -> Self {
        Self { action: RuleAction::Deny, packets: Self::EXCESS.into(), ..self.clone() }
    }

    /// What stands for packets that would pass because no rule would match them any more.
    pub fn no_rule(policy: Arc<str>, direction: Direction) -> Self {
        let (name, packets) = ("(none)".into(), "what no rule would match".into());
        Self {
            policy,
            direction,
            place: 0,
            name,
            action: RuleAction::Accept,
            audit: true,
            allow_replies: false,
            packets,
        }
    }
}

/// A rule of either kind of policy.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum AnyRule {
    /// Of an IngressNodeFirewall.
    Merged(Rule),
    Named(NamedRule),
}

impl AnyRule {
    pub fn policy(&self) -> Option<&Arc<str>> {
        match self {
            Self::Merged(rule) => rule.policy.as_ref(),
            Self::Named(rule) => Some(&rule.policy),
        }
    }

    pub fn named(&self) -> Option<&NamedRule> {
        if let Self::Named(rule) = self { Some(rule) } else { None }
    }

    pub fn merged(&self) -> Option<&Rule> {
        if let Self::Merged(rule) = self { Some(rule) } else { None }
    }

    /// Its `order`, or its place in its list.
    pub fn order(&self) -> u32 {
        match self {
            Self::Merged(rule) => rule.order,
            Self::Named(rule) => rule.place,
        }
    }

    pub fn direction(&self) -> Direction {
        self.named().map_or(Direction::Ingress, |rule| rule.direction)
    }

    /// As its policy spells it.
    pub fn action(&self) -> String {
        match self {
            Self::Merged(rule) => rule.action.to_string(),
            Self::Named(rule) => format!("{:?}", rule.action),
        }
    }

    pub fn denies(&self) -> bool {
        match self {
            Self::Merged(rule) => rule.action == Action::Deny,
            Self::Named(rule) => rule.action == RuleAction::Deny,
        }
    }

    pub fn is_audit(&self) -> bool {
        match self {
            Self::Merged(rule) => rule.audit,
            Self::Named(rule) => rule.audit,
        }
    }

    pub fn is_excess(&self) -> bool {
        self.named().is_some_and(|rule| *rule.packets == *NamedRule::EXCESS)
    }

    pub fn allows_replies(&self) -> bool {
        match self {
            Self::Merged(rule) => rule.allow_replies,
            Self::Named(rule) => rule.allow_replies,
        }
    }

    /// The packets that it applies to, in words.
    pub fn packets(&self) -> String {
        match self {
            Self::Merged(rule) => rule.packets(),
            Self::Named(rule) => rule.packets.to_string(),
        }
    }

    /// The same rule, standing for the verdicts that it would give if audited policies were enforced.
    #[must_use]
    pub fn audited(&self) -> Self {
        match self.clone() {
            Self::Merged(rule) => Self::Merged(Rule { audit: true, ..rule }),
            Self::Named(rule) => Self::Named(NamedRule { audit: true, ..rule }),
        }
    }

    /// What its counter goes by. A named rule keeps its counter when it is moved or edited.
    #[must_use]
    pub fn identity(&self) -> Self {
        match self.clone() {
            Self::Named(rule) => {
                Self::Named(NamedRule { place: 0, allow_replies: false, packets: Arc::default(), ..rule })
            }
            merged => merged,
        }
    }
}

impl fmt::Display for AnyRule {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Merged(rule) => write!(f, "{rule}")?,
            Self::Named(NamedRule { direction, name, action, packets, .. }) => {
                let egress = if direction.is_ingress() { "" } else { "egress " };
                write!(f, "{egress}rule {name} ({action:?} {packets})")?;
            }
        }
        self.policy().iter().try_for_each(|policy| write!(f, " of policy {policy}"))
    }
}

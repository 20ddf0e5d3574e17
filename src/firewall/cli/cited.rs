//! A rule as `explain` and `diff` cite it.

use std::fmt;

use serde::Serialize;

use crate::firewall::{
    api::ordered::LimitKey,
    model::{AnyRule, Direction, NamedRule, OrderedPolicy, OrderedRule, Tier, Tiers},
};

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Cited {
    policy: Option<String>,
    /// Of a named rule, its place in its list.
    order: u32,
    action: String,
    #[serde(rename = "match")]
    matcher: String,
    /// What an IngressNodeFirewall's range of ports really has.
    #[serde(skip_serializing_if = "Option::is_none")]
    covers: Option<String>,
    #[serde(flatten)]
    pub named: Option<Named>,
    #[serde(skip)]
    words: String,
}

/// What only the rules of NodeFirewallPolicies have.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Named {
    name: String,
    direction: Direction,
    pub tier: Tier,
    pub priority: u16,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<Limit>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Limit {
    pub per_minute: u32,
    pub burst: u32,
    pub by: LimitKey,
}

impl Cited {
    /// `rule` is one of `tiers`, or stands for one.
    pub fn new(rule: &AnyRule, tiers: &Tiers) -> Self {
        let named = |named: &NamedRule| {
            let policy = &tiers.policy(&named.policy)?.policy;
            let is_it =
                |it: &&OrderedRule| (it.direction(), it.named.place) == (named.direction, named.place);
            Some(Named::new(named, policy, policy.rules.iter().find(is_it)))
        };
        Self {
            policy: rule.policy().map(ToString::to_string),
            order: rule.order(),
            action: rule.action(),
            matcher: rule.packets(),
            covers: rule.merged().and_then(|rule| rule.covers()),
            named: rule.named().and_then(named),
            words: rule.to_string(),
        }
    }
}

impl Named {
    fn new(named: &NamedRule, policy: &OrderedPolicy, rule: Option<&OrderedRule>) -> Self {
        let limit = rule.and_then(|rule| rule.limit);
        Self {
            name: named.name.to_string(),
            direction: named.direction,
            tier: policy.tier,
            priority: policy.priority,
            rate_limit: limit.map(|it| Limit { per_minute: it.per_minute, burst: it.burst, by: it.by }),
            expires_at: rule.and_then(|rule| rule.expires).map(|time| time.to_string()),
        }
    }
}

impl fmt::Display for Cited {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.words)?;
        self.covers.iter().try_for_each(|ports| write!(f, " (it covers {ports})"))
    }
}

//! The rules that the kernel is meant to have. They are pinned before it gets them, so that the next agent
//! carries on with no API server, even from the middle of a trial.

use std::{collections::BTreeSet, sync::Arc};

use serde::{Deserialize, Serialize};

use crate::firewall::model::NodeRules;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    pub rules: Arc<NodeRules>,
    /// What to go back to, for as long as `rules` are on trial.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub fallback: Option<Arc<NodeRules>>,
    /// The digest of the rules that `rules` stand in for, because they cut the node off.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub rolled_back: Option<String>,
    /// The interfaces that were not being filtered during the trial, and so have yet to have theirs.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub untried: BTreeSet<String>,
}

impl Intent {
    /// What follows `current` when the NodeState has `rules`.
    pub fn after(current: Option<&Self>, rules: Arc<NodeRules>) -> Self {
        match current {
            Some(current) if current.rules == rules => Self { rolled_back: None, ..current.clone() },
            Some(current) if current.rolled_back.as_ref().is_some_and(|it| *it == rules.digest()) => {
                current.clone()
            }
            _ => {
                let proven = current.map(|current| current.fallback.as_ref().unwrap_or(&current.rules));
                Self { rules, fallback: Some(proven.cloned().unwrap_or_default()), ..Self::default() }
            }
        }
    }

    /// Ends the trial in favour of the rules.
    pub fn kept(&self) -> Self {
        Self { fallback: None, ..self.clone() }
    }

    /// Ends the trial against them.
    pub fn rolled_back(&self) -> Self {
        let rules = self.fallback.clone().unwrap_or_default();
        let rolled_back = self.rolled_back.clone().or_else(|| Some(self.rules.digest()));
        Self { rules, fallback: None, rolled_back, untried: BTreeSet::new() }
    }

    /// Puts the rules on trial again if untried interfaces have come to be filtered.
    pub fn with_trial_of(mut self, is_filtered: impl Fn(&str) -> bool) -> Self {
        if self.fallback.is_none() && self.untried.iter().any(|name| is_filtered(name)) {
            let mut tried = NodeRules::clone(&self.rules);
            tried.interfaces.retain(|name, _| !(self.untried.contains(name) && is_filtered(name)));
            self.fallback = Some(Arc::new(tried));
        }
        self
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn on(interface: &str) -> Arc<NodeRules> {
        Arc::new(NodeRules { interfaces: [(interface.into(), Default::default())].into() })
    }

    #[test]
    fn the_fallback_is_the_last_rules_to_have_passed_their_trial() {
        let first = Intent::after(None, on("a"));
        assert_eq!(first.fallback, Some(Arc::default()));
        let second = Intent::after(Some(&first.kept()), on("b"));
        assert_eq!(Intent::after(Some(&second), on("c")).fallback, Some(on("a")));
    }

    #[test]
    fn rules_that_were_rolled_back_are_not_tried_again_until_others_have_come() {
        let good = Intent::after(None, on("good")).kept();
        let back = Intent::after(Some(&good), on("bad")).rolled_back();
        assert_eq!((&back.rules, &back.rolled_back), (&on("good"), &Some(on("bad").digest())));
        assert_eq!(Intent::after(Some(&back), on("bad")), back);
        assert_eq!(Intent::after(Some(&back), on("good")), good);
    }
}

//! What a NodeState asks of the node, and whether that can be taken at its word.

use std::{collections::BTreeSet, sync::Arc};

use kube::ResourceExt;

use crate::firewall::{
    api::{NodeState, RETRY_ANNOTATION},
    model::NodeRules,
    wire::{
        Problem,
        provenance::{ANNOTATION, MergeErrorKind, PolicyRecord},
    },
};

pub struct Desired {
    pub rules: Arc<NodeRules>,
    /// The value of the retry annotation.
    pub retry: Option<String>,
    annotation: Annotation,
}

/// The state of the provenance annotation.
enum Annotation {
    /// As with upstream's operator.
    Absent,
    /// Damaged, from a later release, or about another spec.
    Unreadable,
    Read(Vec<PolicyRecord>),
}

impl Desired {
    /// With the CIDRs and rules that had to be left out.
    pub fn read(state: &NodeState) -> (Self, Vec<Problem>) {
        let (rules, problems, provenance) = NodeRules::with_provenance(state);
        let annotation = match provenance {
            Some(provenance) => Annotation::Read(provenance.policies),
            None if state.annotations().contains_key(ANNOTATION) => Annotation::Unreadable,
            None => Annotation::Absent,
        };
        let retry = state.annotations().get(RETRY_ANNOTATION).cloned();
        (Self { rules: rules.into(), retry, annotation }, problems)
    }

    /// What is wrong with the annotation, if anything is.
    pub fn warning(&self) -> Option<String> {
        matches!(self.annotation, Annotation::Unreadable).then(|| {
            format!("the annotation {ANNOTATION} cannot be read or is about another spec, so allowReplies and audit rules are unknown")
        })
    }

    /// Why these rules must not replace `current`: they lack something that no policy's author took away.
    pub fn would_lose_from(&self, current: &NodeRules) -> Option<String> {
        match &self.annotation {
            Annotation::Unreadable => self.warning().filter(|_| !current.interfaces.is_empty()),
            Annotation::Absent => (current.all().any(|rule| rule.allow_replies && !rule.audit))
                .then(|| format!("the annotation {ANNOTATION} is gone, and with it allowReplies")),
            Annotation::Read(_) => None,
        }
    }

    /// Adds the rules that invalid or oversized policies have in `current`. The operator keeps those from one NodeState
    /// to the next, unless the first was deleted.
    pub fn keep_refused_policies(&mut self, current: &NodeRules) -> Option<Kept> {
        let Annotation::Read(records) = &self.annotation else { return None };
        let is_refused = |record: &&PolicyRecord| {
            let reason = record.error.as_ref().map(|error| error.reason);
            !record.audit && matches!(reason, Some(MergeErrorKind::Invalid | MergeErrorKind::OverLimit))
        };
        let lost = &current.policies() - &self.rules.policies();
        let names: BTreeSet<_> =
            records.iter().filter(is_refused).filter_map(|it| lost.get(&*it.name)).cloned().collect();
        if names.is_empty() {
            return None;
        }
        let rules = self.rules.reverting(&names, current).unwrap_or_else(|_| current.clone());
        let digest = std::mem::replace(&mut self.rules, rules.into()).digest();
        Some(Kept { digest, policies: names.iter().map(ToString::to_string).collect() })
    }
}

/// Policies whose rules stay in force although the NodeState lacks them.
pub struct Kept {
    /// Of the NodeState's own rules.
    pub digest: String,
    pub policies: Vec<String>,
}

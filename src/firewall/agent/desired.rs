//! What a NodeState asks of the node, and whether that can be taken at its word.

use std::sync::Arc;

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
            // The operator keeps a refused policy's rules from the NodeState before, unless that was deleted.
            Annotation::Read(records) => records.iter().find_map(|record| {
                let has_rules = |rules: &NodeRules| {
                    rules.all().any(|rule| !rule.audit && rule.policy.as_deref() == Some(&record.name))
                };
                let error = record.error.as_ref().filter(|it| it.reason <= MergeErrorKind::OverLimit)?;
                (!record.audit && has_rules(current) && !has_rules(&self.rules)).then(|| {
                    format!(
                        "policy {} would lose its rules until it is fixed: {}",
                        record.name, error.message
                    )
                })
            }),
        }
    }
}

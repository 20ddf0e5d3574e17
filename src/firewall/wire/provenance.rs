//! The NodeState annotation that carries what upstream's schema has no place for: each rule's policy, the
//! audit rules, which rules let replies pass, and how each policy fared in the merge.
//!
//! The API server caps annotations at 256 KiB, so this one holds no CIDR. It runs parallel to the entries of
//! the spec, and grows with the number of rules only.

use std::collections::{BTreeMap, BTreeSet};

use kube::core::ObjectMeta;
use serde::{Deserialize, Serialize};

use crate::firewall::{api::RuleSpec, model::Policy};

/// The annotation's key.
pub const ANNOTATION: &str = "kubecast.io/provenance";

/// The format's version. An agent that finds any other keeps the rules it has, or with none enforces the spec.
pub const VERSION: u32 = 1;

/// The annotation's value.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Provenance {
    pub version: u32,
    /// The digest of the rules that the spec and this annotation describe together. It shows when someone
    /// else has rewritten the spec, and it is what the agent reports once the kernel has those rules.
    pub digest: String,
    /// Every policy that selected the node.
    pub policies: Vec<PolicyRecord>,
    /// The policy names that the fields below refer to by index.
    pub names: Vec<String>,
    /// The distinct audit rules, each with its policy.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audit_rules: Vec<(Option<usize>, RuleSpec)>,
    /// Those of them that let replies pass, as ascending indexes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audit_replies: Vec<usize>,
    /// For each interface, one item per entry of the spec.
    pub interfaces: BTreeMap<String, Vec<EntryProvenance>>,
}

impl Provenance {
    /// Reads the annotation, if it is there and in a format that we know.
    pub fn of(metadata: &ObjectMeta) -> Option<Self> {
        let text = metadata.annotations.as_ref()?.get(ANNOTATION)?;
        serde_json::from_str::<Self>(text).ok().filter(|provenance| provenance.version == VERSION)
    }
}

/// What goes with one entry of the spec.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct EntryProvenance {
    /// The policy of each of the entry's rules, as an index into `names`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub from: Vec<Option<usize>>,
    /// The entry's audit rules, as indexes into `audit_rules`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub audit: Vec<usize>,
    /// The entry's rules that let replies pass, as ascending indexes.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub replies: Vec<usize>,
    /// Only audit policies name these CIDRs, and the entry's rules are those of the next broader CIDR.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub inherited: bool,
}

/// One version of a policy, and how it fared on this node.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct PolicyRecord {
    pub name: String,
    pub uid: String,
    pub generation: i64,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub audit: bool,
    #[serde(rename = "setback", skip_serializing_if = "Option::is_none")]
    pub error: Option<MergeError>,
    /// The policies that have some of this one's rules too, and that `from` names for them.
    #[serde(rename = "creditedTo", skip_serializing_if = "BTreeSet::is_empty")]
    pub credited_to: BTreeSet<String>,
}

impl PolicyRecord {
    /// The record of this version of a policy, with no error.
    pub fn of(policy: &Policy) -> Self {
        let Policy { generation, audit, .. } = *policy;
        Self { name: policy.name.to_string(), uid: policy.uid.clone(), generation, audit, ..Self::default() }
    }

    /// Whether it is about this very version. The mode is part of that, as changing it starts no generation.
    pub fn is_of(&self, policy: &Policy) -> bool {
        (&*self.name, &self.uid, self.generation, self.audit)
            == (&*policy.name, &policy.uid, policy.generation, policy.audit)
    }
}

/// What went wrong with a policy in a merge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct MergeError {
    pub reason: MergeErrorKind,
    pub message: String,
}

impl MergeErrorKind {
    pub fn because(self, message: String) -> MergeError {
        MergeError { reason: self, message }
    }
}

/// The kinds of error, worst first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum MergeErrorKind {
    /// The policy cannot be understood.
    Invalid,
    /// The policy would take the node past a limit.
    OverLimit,
    /// An interface is held at its current rules because of another policy.
    Frozen,
    /// A rule lost its slot to another policy's.
    Conflict,
    /// A rule kept a slot that another policy also wants. All of this policy is in the spec.
    Contested,
}

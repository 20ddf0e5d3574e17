//! From the Deployment's state, and whatever stands in the way, to conditions.

use k8s_openapi::api::apps::v1::Deployment;

use super::spec::Invalid;

const AVAILABLE: &str = "MinimumReplicasAvailable";
const NOT_AVAILABLE: &str = "MinimumReplicasNotAvailable";

/// Why the spec is not being applied.
#[derive(Debug, thiserror::Error)]
pub enum Blocker {
    #[error(transparent)]
    Invalid(Invalid),
    #[error("{kind} {name} {whose}")]
    NameInUse { kind: &'static str, name: String, whose: String },
    #[error("{0}")]
    Refused(String),
    #[error("waiting for NetworkAttachmentDefinitions: {}{}", names.join(", "), String::from_iter(hints.iter().map(Hint::text)))]
    MissingAttachments { names: Vec<String>, hints: Vec<Hint> },
    #[error("waiting until the old {kind} is gone")]
    Terminating { kind: &'static str },
}

#[derive(Debug)]
pub enum Hint {
    NoCrd,
    NoConfigMap,
}

impl Hint {
    fn text(&self) -> &'static str {
        match self {
            Self::NoCrd => "; their CRD, which comes with Multus, is not installed",
            Self::NoConfigMap => "; the ConfigMap is gone, and the new addresses do not fit the running pod",
        }
    }
}

impl Blocker {
    fn reason(&self) -> &'static str {
        match self {
            Self::Invalid(_) => "InvalidSpec",
            Self::NameInUse { .. } => "NameInUse",
            Self::Refused(_) => "WriteRefused",
            Self::MissingAttachments { .. } => "AttachmentsMissing",
            Self::Terminating { .. } => "ChildTerminating",
        }
    }

    /// Whether a person has to act. The other cases clear by themselves while an installation's objects arrive.
    fn is_stalled(&self) -> bool {
        matches!(self, Self::Invalid(_) | Self::NameInUse { .. } | Self::Refused(_))
    }
}

/// The state of the pod of the Deployment's current template.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Rollout {
    Absent,
    Starting,
    Available,
    Failing,
}

impl Rollout {
    pub fn of(deployment: &Deployment) -> Self {
        let is_current = deployment
            .status
            .as_ref()
            .filter(|status| status.observed_generation >= deployment.metadata.generation);
        let Some(status) = is_current else { return Self::Starting };
        let find = |type_: &str, value: &str| {
            status.conditions.iter().flatten().find(|it| it.type_ == type_ && it.status == value)
        };
        let missed_deadline = find("Progressing", "False")
            .is_some_and(|it| it.reason.as_deref() == Some("ProgressDeadlineExceeded"));
        let has_old_pod = status.replicas.unwrap_or(0) > status.updated_replicas.unwrap_or(0);
        if missed_deadline || find("ReplicaFailure", "True").is_some() {
            Self::Failing
        } else if find("Available", "True").is_some() && !has_old_pod {
            Self::Available
        } else {
            Self::Starting
        }
    }
}

/// A condition, before it has a time and a generation.
pub struct PlannedCondition {
    pub type_: &'static str,
    pub holds: bool,
    pub reason: &'static str,
    pub message: String,
}

/// `Available` is about the pod alone, so it stays true while a bad edit is held back. It comes last, where
/// readers of Nephio's history of conditions look for it.
pub fn conditions(kind: &str, rollout: Rollout, blocker: Option<&Blocker>) -> [PlannedCondition; 3] {
    let pod = match rollout {
        Rollout::Absent => (NOT_AVAILABLE, format!("{kind} has no Deployment.")),
        Rollout::Starting => (NOT_AVAILABLE, format!("{kind} pod(s) is(are) starting.")),
        Rollout::Available => (AVAILABLE, format!("{kind} pods are available.")),
        Rollout::Failing => (NOT_AVAILABLE, format!("{kind} pod(s) is(are) failing.")),
    };
    let (stalled, progress) = match blocker {
        Some(blocker) => (blocker.is_stalled(), (blocker.reason(), blocker.to_string())),
        None => (rollout == Rollout::Failing, pod.clone()),
    };
    let available = rollout == Rollout::Available;
    let condition = |type_, holds, (reason, message)| PlannedCondition { type_, holds, reason, message };
    [
        condition("Reconciling", !stalled && (blocker.is_some() || !available), progress.clone()),
        condition("Stalled", stalled, progress),
        condition("Available", available, pod),
    ]
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    fn rollout(status: Value) -> Rollout {
        Rollout::of(
            &serde_json::from_value(json!({"metadata": {"generation": 2}, "status": status})).unwrap(),
        )
    }

    #[test]
    fn conditions_count_by_type_and_status_in_any_order() {
        let up = json!({"type": "Available", "status": "True"});
        let down = json!({"type": "Available", "status": "False"});
        let failure = |status| json!({"type": "ReplicaFailure", "status": status});
        let late = json!({"type": "Progressing", "status": "False", "reason": "ProgressDeadlineExceeded"});
        for (conditions, expected) in [
            (json!([]), Rollout::Starting),
            (json!([down]), Rollout::Starting),
            (json!([failure("False"), up]), Rollout::Available),
            (json!([down, failure("True")]), Rollout::Failing),
            (json!([down, late]), Rollout::Failing),
        ] {
            assert_eq!(rollout(json!({"observedGeneration": 2, "conditions": conditions})), expected);
        }
    }

    #[test]
    fn the_previous_pod_does_not_make_a_change_available() {
        let status = |observed, updated| {
            let conditions = json!([{"type": "Available", "status": "True"}]);
            json!({"observedGeneration": observed, "replicas": 1, "updatedReplicas": updated, "conditions": conditions})
        };
        assert_eq!(rollout(status(1, 1)), Rollout::Starting);
        assert_eq!(rollout(status(2, 0)), Rollout::Starting);
        assert_eq!(rollout(status(2, 1)), Rollout::Available);
    }
}

//! What the map owner tells the reconciler.

use std::sync::Arc;

use super::{desired::Kept, rollback::Rollback};
use crate::firewall::{api::Enforcement, kernel::Synced, model::NodeRules};

const DETACHED: &str = "detached by `kubecast firewall detach`; `kubecast firewall detach --undo` ends that";

pub struct Report {
    /// Absent while that is about to be decided. The reconciler is woken when it has been.
    pub enforcement: Option<Enforcement>,
    /// What has happened since the last report.
    pub notices: Vec<Notice>,
}

/// What a teardown would remove.
pub enum CurrentRules {
    None,
    /// An earlier agent's filters, whose rules cannot be read back.
    Unknown,
    Known(Arc<NodeRules>),
}

/// A Warning Event to be.
pub struct Notice {
    pub reason: &'static str,
    pub note: String,
}

/// The status for the last install, if there was one. `refusal` says why that was not of the NodeState's rules.
pub fn enforcement(
    synced: Option<&Synced>,
    refusal: Option<&str>,
    rollback: Option<Rollback>,
    kept: Option<&Kept>,
) -> Enforcement {
    let interfaces = synced.map(|synced| synced.interfaces.clone()).unwrap_or_default();
    let enforced = interfaces.iter().filter(|interface| interface.enforced).count();
    let summary = format!("enforcing on {enforced}/{} interfaces", interfaces.len());
    let digest = synced.and_then(|synced| synced.digest.clone());
    let error = synced.and_then(|synced| synced.error.as_ref()).map(ToString::to_string);
    let kernel = Enforcement { digest, interfaces, ..Enforcement::default() };
    match (error.or(refusal.map(Into::into)), rollback) {
        _ if synced.is_some_and(|synced| synced.detached) => {
            Enforcement { summary: Some("detached".into()), message: Some(DETACHED.into()), ..kernel }
        }
        (None, Some(rollback)) => Enforcement {
            summary: Some(format!("RolledBack; {summary}")),
            message: Some(rollback.to_string()),
            held_back: (rollback.policies())
                .map(|held| held.into_iter().chain(kept.iter().flat_map(|it| it.policies.clone())).collect())
                .unwrap_or_default(),
            rolled_back: Some(kept.map_or(rollback.digest, |kept| kept.digest.clone())),
            ..kernel
        },
        (None, None) if let Some(Kept { digest, policies }) = kept => Enforcement {
            summary: Some(summary),
            message: Some(format!(
                "policy {} keeps its last good rules until it is fixed",
                policies.join(", ")
            )),
            held_back: policies.clone(),
            rolled_back: Some(digest.clone()),
            ..kernel
        },
        (message, _) => Enforcement { summary: Some(summary), message, ..kernel },
    }
}

//! Keeps an `RmdWorkload`'s per-node entries through one run.

use std::{collections::BTreeMap, fmt::Display, net::SocketAddr};

use http::StatusCode;

use crate::rmd::{
    api::WorkloadState,
    backend::sync::{self, NodeSync},
    plan::{desired::Desired, report},
};

const SUCCESS: &str = "Success: ";
const FAIL: &str = "Fail: ";

pub type States = BTreeMap<String, WorkloadState>;

/// A daemon to call.
pub struct Call<'a> {
    pub node: String,
    pub address: SocketAddr,
    /// `None` takes the workload off.
    pub wanted: Option<&'a Desired>,
}

pub type CallResult = Result<Option<StatusCode>, sync::Error>;

impl Call<'_> {
    pub async fn make(self, mut sync: NodeSync<'_>) -> (Self, NodeSync<'_>, CallResult) {
        let result = match self.wanted {
            Some(wanted) => sync.place(wanted).await,
            None => sync.remove().await.map(|()| None),
        };
        (self, sync, result)
    }
}

/// The nodes' entries, as one run leaves them.
pub struct Entries {
    pub states: States,
    pub should_retry: bool,
}

impl Entries {
    pub fn has_failed(&self, node: &str) -> bool {
        self.states.get(node).is_some_and(|state| state.response.starts_with(FAIL))
    }

    /// What is known of the workload on that node stays.
    pub fn fail(&mut self, node: &str, cause: impl Display) {
        self.states.entry(node.to_owned()).or_default().response = format!("{FAIL}{cause}");
    }

    pub fn record(&mut self, Call { node, wanted, .. }: &Call, sync: &NodeSync, result: CallResult) {
        let mut state = self.states.remove(node).unwrap_or_default();
        if let Some(observed) = &sync.observed {
            let listed = observed.as_ref().map(report::workload_state).unwrap_or_default();
            state = WorkloadState { response: state.response, claimed: state.claimed, ..listed };
        }
        state.claimed |= wanted.is_some();
        match result {
            Ok(_) if wanted.is_none() => return,
            Ok(None) if state.response.starts_with(SUCCESS) => {}
            Ok(code) => state.response = format!("{SUCCESS}{}", code.unwrap_or(StatusCode::OK).as_u16()),
            Err(error) => {
                state.response = format!("{FAIL}{error}");
                self.should_retry |= error.is_outage() || wanted.is_none();
            }
        }
        self.states.insert(node.clone(), state);
    }

    pub fn first_failure(&self) -> Option<String> {
        let mut failures =
            self.states.iter().filter_map(|(node, it)| Some((node, it.response.strip_prefix(FAIL)?)));
        let (node, cause) = failures.next()?;
        Some(match failures.count() {
            0 => format!("{node}: {cause}"),
            others => format!("{node}: {cause}; other nodes that fail: {others}"),
        })
    }
}

/// Claims the nodes that are about to get the workload.
pub fn claim(states: &mut States, calls: &[Call]) {
    for call in calls.iter().filter(|call| call.wanted.is_some()) {
        let state = states.entry(call.node.clone()).or_default();
        if !state.may_hold() {
            *state = WorkloadState { response: "Pending".into(), claimed: true, ..WorkloadState::default() };
        }
    }
}

//! Keeps an `RmdWorkload`'s per-node entries through one run.

use std::{collections::BTreeMap, fmt::Display, net::SocketAddr};

use http::StatusCode;

use super::{
    api::WorkloadState,
    report,
    visit::{self, Visit},
    wanted::Wanted,
};

const SUCCESS: &str = "Success: ";
const FAIL: &str = "Fail: ";

pub type States = BTreeMap<String, WorkloadState>;

/// A daemon to call.
pub struct Stop<'a> {
    pub node: String,
    pub address: SocketAddr,
    /// `None` takes the workload off.
    pub wanted: Option<&'a Wanted>,
}

pub type Outcome = Result<Option<StatusCode>, visit::Error>;

impl Stop<'_> {
    pub async fn make(self, mut visit: Visit<'_>) -> (Self, Visit<'_>, Outcome) {
        let outcome = match self.wanted {
            Some(wanted) => visit.place(wanted).await,
            None => visit.remove().await.map(|()| None),
        };
        (self, visit, outcome)
    }
}

/// The nodes' entries, as one run leaves them.
pub struct Round {
    pub states: States,
    pub should_retry: bool,
}

impl Round {
    pub fn has_failed(&self, node: &str) -> bool {
        self.states.get(node).is_some_and(|state| state.response.starts_with(FAIL))
    }

    /// What is known of the workload on that node stays.
    pub fn fail(&mut self, node: &str, cause: impl Display) {
        self.states.entry(node.to_owned()).or_default().response = format!("{FAIL}{cause}");
    }

    pub fn record(&mut self, Stop { node, wanted, .. }: &Stop, visit: &Visit, outcome: Outcome) {
        let mut state = self.states.remove(node).unwrap_or_default();
        if let Some(seen) = &visit.seen {
            let listed = seen.as_ref().map(report::workload_state).unwrap_or_default();
            state = WorkloadState { response: state.response, claimed: state.claimed, ..listed };
        }
        state.claimed |= wanted.is_some();
        match outcome {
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

/// Claims the nodes that are about to get the workload, and says whether any is new.
pub fn claim(states: &mut States, stops: &[Stop]) -> bool {
    let mut any_new = false;
    for stop in stops.iter().filter(|stop| stop.wanted.is_some()) {
        let state = states.entry(stop.node.clone()).or_default();
        if !state.may_hold() {
            *state = WorkloadState { response: "Pending".into(), claimed: true, ..WorkloadState::default() };
            any_new = true;
        }
    }
    any_new
}

//! The `Ready` condition and the Events that follow each run's result.

use super::{
    Context,
    compare::{conditions_of, type_of},
    conditions::READY,
};
use crate::core::{Error, PERSISTENT_FAILURES, Result, Severity, json};

/// How a run ended, as far as its object is told.
#[derive(Clone, Copy)]
pub(crate) enum Outcome<'a> {
    Reconciled,
    /// `finalize` is not done yet.
    Finalizing,
    Failed(&'a Error),
}

impl Context {
    /// Does nothing unless the controller [reports `Ready`](crate::Controller::reports_ready).
    pub(crate) async fn report(&self, outcome: Outcome<'_>) -> Result<()> {
        if !self.env.reports_ready || self.subject.is_none() {
            return Ok(());
        }
        let stored = self.subject_status()?.status;
        let was_ready =
            conditions_of(&stored).iter().find(|it| type_of(it) == READY).map(|it| it["status"] == "True");
        let is_set_by_run = self.conditions.lock().set.contains(READY);
        let mut condition = match outcome {
            Outcome::Failed(error) if !self.is_worth_reporting(error) => return Ok(()),
            // The run's own word stands, unless it claimed success and then failed.
            Outcome::Failed(error) if is_set_by_run && was_ready != Some(true) => {
                self.warn(reason_of(error), error);
                return Ok(());
            }
            Outcome::Reconciled | Outcome::Finalizing if is_set_by_run => return Ok(()),
            Outcome::Reconciled => self.condition(READY, true, "Reconciled", ""),
            Outcome::Finalizing => self.condition(READY, false, "Finalizing", "the clean-up is under way"),
            Outcome::Failed(error) => self.condition(READY, false, reason_of(error), error),
        };
        // If the run has edited its own spec, no other run follows to observe that generation.
        if let Some(written) = self.subject.as_ref().and_then(|subject| self.as_last_written(subject)) {
            condition.observed_generation = json::read(&written.json, ["metadata", "generation"]);
        }
        let (reason, message) = (condition.reason.clone(), condition.message.clone());
        let written = self.set_condition(condition).await.map_err(|mut error| {
            if error.has_code(404) {
                // The object has just gone, and then so does this error. Or its kind has no status.
                error.severity = Severity::Quiet;
            }
            error.context("reporting Ready")
        });
        let is_news = written.as_ref().map_or(!self.env.rest.is_cut_off(), |written| written.changed());
        match outcome {
            Outcome::Failed(_) if is_news => self.warn(&reason, message),
            Outcome::Reconciled if is_news && written.is_ok() && was_ready == Some(false) => {
                self.inform(&reason, "it is ready again");
            }
            _ => {}
        }
        written.map(drop)
    }

    /// A conflict or a cache that is still loading would make the condition flap.
    fn is_worth_reporting(&self, error: &Error) -> bool {
        error.severity != Severity::Quiet || self.failures.saturating_add(1) >= PERSISTENT_FAILURES
    }
}

fn reason_of(error: &Error) -> &'static str {
    error.reason.unwrap_or(if error.is_terminal() { "TerminalError" } else { "ReconcileFailed" })
}

//! What went wrong in a run, gathered so that one bad item stops no other.

use std::{
    collections::HashMap,
    fmt::Display,
    time::{Duration, Instant},
};

use kubecast_actors::{Context, Error, Next, Result};

/// Events expire, so a problem that lasts is reported again this often. Reporting it in every run would use up the
/// object's rate limit for Events and hide the next problem.
const REPEAT_INTERVAL: Duration = Duration::from_mins(10);

type Warning = (&'static str, String);

#[derive(Default)]
pub struct Problems {
    warnings: Vec<Warning>,
    failure: Option<Error>,
}

#[derive(Default)]
struct LastReported(HashMap<Warning, Instant>);

impl Problems {
    /// Something that retrying will not cure.
    pub fn warn(&mut self, reason: &'static str, note: impl Display) {
        self.warnings.push((reason, note.to_string()));
    }

    /// Something to retry. A conflict is part of normal work, and gets no Event.
    pub fn fail(&mut self, reason: &'static str, error: Error) {
        if !error.is_conflict() {
            self.warn(reason, &error);
        }
        if self.failure.as_ref().is_none_or(Error::is_conflict) {
            self.failure = Some(error);
        }
    }

    /// Records the Events and ends the run, asking for another within `wake_in`.
    pub fn finish(self, cx: &mut Context, wake_in: Option<Duration>) -> Result<Next> {
        let reminder = (!self.warnings.is_empty()).then_some(REPEAT_INTERVAL);
        let LastReported(before) = std::mem::take(cx.state());
        for warning in self.warnings {
            let recently = before.get(&warning).copied().filter(|at| at.elapsed() < REPEAT_INTERVAL);
            if recently.is_none() {
                cx.warn(warning.0, &warning.1);
            }
            cx.state::<LastReported>().0.insert(warning, recently.unwrap_or_else(Instant::now));
        }
        self.failure
            .map_or(Ok(wake_in.into_iter().chain(reminder).min().map_or(Next::Idle, Next::After)), Err)
    }
}

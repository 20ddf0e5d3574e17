//! What a kind actor tells the debug endpoint: names, counts and times, never an object's contents.

use std::time::Instant;

use serde::Serialize;

use crate::{
    context::Environment,
    core::Key,
    queue::{Action, Cause, Phase, Slot},
};

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct KindReport {
    pub(crate) name: String,
    pub(crate) kind: String,
    /// `running`, `standby`, `catching up` or `parked: ` and why.
    pub(crate) state: String,
    pub(crate) objects: usize,
    pub(crate) actors: usize,
    pub(crate) queued: usize,
    pub(crate) runs: u64,
    pub(crate) running: Vec<RunReport>,
}

#[derive(Serialize)]
pub(crate) struct RunReport {
    pub(crate) object: String,
    pub(crate) seconds: f64,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct ObjectReport {
    pub(crate) controller: String,
    pub(crate) kind: String,
    pub(crate) object: String,
    pub(crate) state: &'static str,
    pub(crate) has_actor: bool,
    pub(crate) runs: u32,
    pub(crate) last_run: Option<LastRun>,
    pub(crate) failures: u32,
    pub(crate) last_error: Option<String>,
    pub(crate) next_timer: Option<NextTimer>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct LastRun {
    pub(crate) seconds_ago: f64,
    pub(crate) causes: Vec<&'static str>,
    /// The other object whose change caused it.
    pub(crate) origin: Option<String>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct NextTimer {
    pub(crate) in_seconds: f64,
    pub(crate) cause: &'static str,
}

impl ObjectReport {
    pub(super) fn new(env: &Environment, key: &Key, slot: &Slot, has_actor: bool) -> Self {
        let now = Instant::now();
        let describe = |(source, key): &(usize, Key)| match env.sources.get(*source) {
            Some(declared) => format!("{} {key}", declared.kind.kind),
            None => key.to_string(),
        };
        Self {
            controller: env.name.to_string(),
            kind: env.primary().kind.kind.clone(),
            object: key.to_string(),
            state: match slot.phase {
                Phase::Idle => "idle",
                Phase::Debouncing { .. } => "debouncing",
                Phase::Queued { .. } => "queued",
                Phase::Running { .. } => "running",
            },
            has_actor,
            runs: slot.state.lock().run,
            last_run: slot.last_start.as_ref().map(|(at, causes)| LastRun {
                seconds_ago: (now - *at).as_secs_f64(),
                causes: causes.names(),
                origin: causes.origin.as_ref().map(describe),
            }),
            failures: slot.failures,
            last_error: slot.last_error.as_deref().map(Into::into),
            next_timer: slot.timer.map(|timer| NextTimer {
                in_seconds: (timer.due - now).as_secs_f64(),
                cause: match timer.action {
                    Action::Wake(cause) => Cause::NAMES[cause as usize],
                    Action::EndDebounce => "debounce",
                    Action::Forget => "forget",
                },
            }),
        }
    }
}

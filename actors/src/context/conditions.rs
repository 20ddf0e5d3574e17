//! Conditions, and how `set_status` and `set_condition` share their list.
//!
//! `set_status` removes the conditions that it is not given, and cannot know that a `set_condition` will follow. If
//! each undid the other, every run would write twice. So a removal waits for the end of the run, unless it costs
//! nothing and the controller has never set that type by itself.

use std::{collections::HashSet, fmt::Display};

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use serde_json::{Value, json};

use super::{
    Context,
    compare::{self, conditions_of, keep_transition_times, type_of},
    status::StatusView,
    written::Written,
};
use crate::core::{Error, Result, json};

pub(crate) const READY: &str = "Ready";

/// The API server refuses a longer condition message.
const MAX_MESSAGE_BYTES: usize = 32_768;
/// A controller that makes types up from its objects must not grow without bound.
const MAX_REMEMBERED_TYPES: usize = 256;

/// What one run has done to its object's conditions.
#[derive(Default)]
pub(super) struct RunConditions {
    /// The types that `set_condition` has set.
    pub(super) set: HashSet<String>,
    /// The types that `set_status` left out and has not removed yet.
    left_out: HashSet<String>,
    /// What `set_status` wants in place of a list with nothing in it: `[]` or null.
    when_empty: Value,
    /// Those that `set_status` has removed, whose times count if they come back.
    removed: Vec<Value>,
}

impl Context {
    /// A condition that has observed the current generation of this run's object. `reason` is one CamelCase word.
    pub fn condition(&self, type_: &str, holds: bool, reason: &str, message: impl Display) -> Condition {
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Condition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            observed_generation: self
                .subject
                .as_deref()
                .and_then(|it| json::read(&it.json, ["metadata", "generation"])),
            last_transition_time: Time(Timestamp::now()),
        }
    }

    /// Puts `condition` in place of those of its type in `status.conditions`, leaving the rest of the status. A
    /// [`set_status`](Self::set_status) in the same run, before or after, does not remove it.
    pub async fn set_condition(&self, condition: Condition) -> Result<Written> {
        if !self.env.primary().projection.is_whole() {
            // A list is replaced whole, so conditions that the view has dropped would be lost.
            return Err(Error::terminal(
                "set_condition needs a cache that is neither trimmed nor metadata-only",
            ));
        }
        let view = self.subject_status()?;
        let (before, is_replaced) =
            (conditions_of(&view.status), |other: &Value| type_of(other) == condition.type_);
        let mut conditions: Vec<Value> = before.iter().filter(|other| !is_replaced(other)).cloned().collect();
        let place = before.iter().position(is_replaced).unwrap_or(before.len());
        conditions.insert(place, serde_json::to_value(&condition)?);
        let (known, mut wanted) = (json!({"conditions": before}), json!({"conditions": conditions}));
        {
            let (mut run, mut ever_set) = (self.conditions.lock(), self.env.condition_types.lock());
            keep_transition_times(&mut wanted, &json!({"conditions": run.removed}));
            if ever_set.len() < MAX_REMEMBERED_TYPES {
                ever_set.insert(condition.type_.clone());
            }
            run.set.insert(condition.type_);
        }
        self.write_status(view, known, wanted).await
    }

    /// Adds to `wanted` the stored conditions that it lacks, but for those that can be removed at once.
    pub(super) fn keep_left_out_conditions(&self, view: &StatusView, known: &Value, wanted: &mut Value) {
        let mut run = self.conditions.lock();
        if !wanted.is_object() || (wanted["conditions"].is_null() && known["conditions"].is_null()) {
            return;
        }
        if let Some(given) = wanted.get_mut("conditions").and_then(Value::as_array_mut)
            && self.env.reports_ready
        {
            // It is most likely a copy of the last run's, and the end of this run would undo it.
            given.retain(|it| type_of(it) != READY);
        }
        let given = conditions_of(wanted).to_vec();
        let is_left_out = |stored: &&Value| given.iter().all(|it| type_of(it) != type_of(stored));
        let left_out: Vec<_> = conditions_of(&view.status).iter().filter(is_left_out).cloned().collect();
        run.left_out = left_out.iter().map(|it| type_of(it).to_owned()).collect();
        if left_out.is_empty() {
            return;
        }
        run.when_empty = if wanted["conditions"].is_array() { json!([]) } else { Value::Null };
        let mut with_all = wanted.clone();
        with_all["conditions"] = json!([&given[..], &left_out[..]].concat());
        keep_transition_times(&mut with_all, &view.status);
        let writes_anyway = compare::merge_patch(&view.status, known, &with_all).is_some();

        let ever_set = self.env.condition_types.lock();
        let stays =
            |it: &Value| !writes_anyway || run.set.contains(type_of(it)) || ever_set.contains(type_of(it));
        let (kept, removed): (Vec<_>, Vec<_>) = left_out.into_iter().partition(stays);
        run.removed.extend(removed);
        if !kept.is_empty() {
            wanted["conditions"] = json!([given, kept].concat());
        }
    }

    /// Ends a run by removing the conditions that `set_status` left out and no `set_condition` set. A run that
    /// failed may have stopped short of a `set_condition`, so it leaves the types that the controller is known to set.
    pub(crate) async fn remove_left_out_conditions(&self, run_result: Result<(), &Error>) -> Result<()> {
        let RunConditions { set, mut left_out, when_empty, .. } =
            std::mem::take(&mut *self.conditions.lock());
        left_out.retain(|it| {
            !set.contains(it) && (run_result.is_ok() || !self.env.condition_types.lock().contains(it))
        });
        if left_out.is_empty() {
            return Ok(());
        }
        let view = self.subject_status()?;
        let before = conditions_of(&view.status);
        let after: Vec<_> = before.iter().filter(|it| !left_out.contains(type_of(it))).collect();
        if after.len() == before.len() {
            return Ok(());
        }
        let wanted = json!({"conditions": if after.is_empty() { when_empty } else { json!(after) }});
        let known = json!({"conditions": before});
        self.write_status(view, known, wanted).await.map(drop)
    }
}

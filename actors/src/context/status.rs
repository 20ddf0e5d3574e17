//! Status and conditions, written only when they change.

use std::fmt::Display;

use k8s_openapi::{
    apimachinery::pkg::apis::meta::v1::{Condition, Time},
    jiff::Timestamp,
};
use serde::{Serialize, de::DeserializeOwned};
use serde_json::{Value, json};

use super::{
    Context, compare,
    write::{Base, Request, Target, Written},
};
use crate::{
    cache::Entry,
    client::MERGE_PATCH,
    core::{Error, Object, Result, digest, json},
};

/// The API server refuses a longer condition message.
const MAX_MESSAGE_BYTES: usize = 32_768;
const TRANSITION_TIME: &str = "lastTransitionTime";

impl Context {
    /// Makes `status` the status of this run's object, sending only what differs.
    ///
    /// Fields and map entries that `S` could hold and `status` lacks are removed. Fields that `S` does not have
    /// are left alone, so two controllers can share a status; a `serde_json::Value` has them all.
    /// In `conditions`, each one keeps its stored
    /// `lastTransitionTime` until its `status` flips. A field that the CRD prunes causes no repeated writes.
    ///
    /// The comparison is with the cached object, so a trimmed view must keep the status.
    pub async fn set_status<S: Serialize + DeserializeOwned + Sync>(&self, status: &S) -> Result<Written> {
        let (target, base, stored) = self.subject_status()?;
        self.write_status(target, base, as_seen_by::<S>(&stored), stored, serde_json::to_value(status)?).await
    }

    /// Like [`set_status`](Self::set_status), on another object that this run has read.
    pub async fn set_status_of<K: Object, S: Serialize + DeserializeOwned + Sync>(
        &self,
        object: &K,
        status: &S,
    ) -> Result<Written> {
        let (target, base, latest) = self.aim_at(object)?;
        let stored = match latest {
            Some(latest) => status_of(&latest),
            None => serde_json::to_value(object)?.get_mut("status").map(Value::take).unwrap_or_default(),
        };
        self.write_status(target, base, as_seen_by::<S>(&stored), stored, serde_json::to_value(status)?).await
    }

    /// A condition that has observed the current generation of this run's object. `reason` is one CamelCase word.
    pub fn condition(&self, type_: &str, holds: bool, reason: &str, message: impl Display) -> Condition {
        let generation = |subject: &Entry| json::read(&subject.json, ["metadata", "generation"]);
        let mut message = message.to_string();
        message.truncate(message.floor_char_boundary(MAX_MESSAGE_BYTES));
        Condition {
            type_: type_.into(),
            status: if holds { "True" } else { "False" }.into(),
            reason: reason.into(),
            message,
            observed_generation: self.subject.as_deref().and_then(generation),
            last_transition_time: Time(Timestamp::now()),
        }
    }

    /// Puts `condition` in place of those of its type in `status.conditions`, leaving the rest of the status.
    pub async fn set_condition(&self, condition: Condition) -> Result<Written> {
        if !self.env.primary().stores.iter().all(|store| store.projection.is_whole()) {
            // A list is replaced whole, so conditions that the view has dropped would be lost.
            return Err(Error::terminal(
                "set_condition needs a cache that is neither trimmed nor metadata-only",
            ));
        }
        let (target, base, stored) = self.subject_status()?;
        let before = stored["conditions"].as_array().cloned().unwrap_or_default();
        let is_replaced = |other: &Value| other["type"] == *condition.type_;
        let mut conditions: Vec<Value> = before.iter().filter(|other| !is_replaced(other)).cloned().collect();
        conditions.insert(
            before.iter().position(is_replaced).unwrap_or(before.len()),
            serde_json::to_value(&condition)?,
        );
        let (known, wanted) = (json!({"conditions": before}), json!({"conditions": conditions}));
        self.write_status(target, base, known, stored, wanted).await
    }

    fn subject_status(&self) -> Result<(Target, Base, Value)> {
        let subject =
            self.subject.as_ref().ok_or_else(|| Error::terminal("an object that is gone has no status"))?;
        let (target, base, latest) =
            self.aim(self.env.primary().kind.clone(), self.key.clone(), Base::of(subject));
        Ok((target, base, status_of(latest.as_ref().unwrap_or(subject))))
    }

    async fn write_status(
        &self,
        target: Target,
        base: Base,
        known: Value,
        stored: Value,
        mut wanted: Value,
    ) -> Result<Written> {
        json::drop_nulls(&mut wanted);
        let mut timeless = wanted.clone();
        conditions(&mut timeless).for_each(|condition| drop(condition.remove(TRANSITION_TIME)));
        for condition in conditions(&mut wanted) {
            let same =
                |old: &&Value| ["type", "status"].iter().all(|name| old.get(name) == condition.get(*name));
            let old = stored["conditions"].as_array().into_iter().flatten().find(same);
            if let Some(time) = old.and_then(|old| old.get(TRANSITION_TIME)) {
                condition.insert(TRANSITION_TIME.into(), time.clone());
            }
        }
        // A field that the server prunes would differ for ever, so compare with what our last write left too.
        let sent = target.sent(("status", timeless));
        let as_left = self.last_applied(&sent).is_some_and(|last_applied| {
            last_applied.version == base.digest()
                || last_applied.contents == Some(digest((&base.uid, &stored)))
        });
        let Some(patch) = compare::merge_patch(&stored, &known, &wanted).filter(|_| !as_left) else {
            return Ok(Written::unchanged(&base.version));
        };
        let mut body = json!({"status": patch});
        base.guard(&mut body);
        let request =
            Request { subresource: "/status", ..Request::patch("writing the status of", MERGE_PATCH) };
        let (written, stored) = self.write(&target, request, &body).await?;
        self.remember_applied(sent, &stored, Some(digest((&stored.uid, status_of(&stored)))));
        Ok(written)
    }
}

fn status_of(entry: &Entry) -> Value {
    json::read(&entry.json, ["status"])
}

/// The part of `stored` that `S` has fields for. If it does not fit `S`, which it may when another writer
/// came first, nothing in it is known to be ours.
fn as_seen_by<S: Serialize + DeserializeOwned>(stored: &Value) -> Value {
    let mut known = S::deserialize(stored).and_then(serde_json::to_value).unwrap_or_default();
    json::drop_nulls(&mut known);
    known
}

fn conditions(status: &mut Value) -> impl Iterator<Item = &mut serde_json::Map<String, Value>> {
    let list = status.get_mut("conditions").and_then(Value::as_array_mut);
    list.into_iter().flatten().filter_map(Value::as_object_mut)
}

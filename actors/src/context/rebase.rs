//! Writes that survive other people's changes to the same object.
//!
//! A write carries the version that it is based on. An object that changes faster than it runs would never get its
//! status, or lose its finalizer. So after a conflict, those writes are sent again as a JSON patch that tests only
//! what they depend on. The server applies that to the newest version, in one step.

use std::sync::Arc;

use serde_json::{Value, json, value::RawValue};

use super::{
    Context,
    write::{Guard, Request, Target},
    written::Written,
};
use crate::{
    cache::Entry,
    client::JSON_PATCH,
    core::{Error, Result, json},
};

/// What shows whether an object still asks for what the run saw: its generation, or else its `spec` and `data`.
pub(super) struct Spec(Vec<(&'static str, Value)>);

impl Spec {
    pub(super) fn of(object: &[u8]) -> Self {
        Self(match json::read(object, ["metadata", "generation"]) {
            Value::Null => {
                vec![("/spec", json::read(object, ["spec"])), ("/data", json::read(object, ["data"]))]
            }
            generation => vec![("/metadata/generation", generation)],
        })
    }
}

/// A JSON patch whose every change is tested first.
pub(super) struct Operations(Vec<Value>);

impl Operations {
    pub(super) fn on(uid: &str) -> Self {
        let mut operations = Self(Vec::new());
        operations.test("/metadata/uid", &json!(uid));
        operations
    }

    /// The API server takes a missing member to be null.
    pub(super) fn test(&mut self, path: &str, value: &Value) {
        self.0.push(json!({"op": "test", "path": path, "value": value}));
    }

    pub(super) fn test_spec(&mut self, Spec(fields): &Spec) {
        fields.iter().for_each(|(path, value)| self.test(path, value));
    }

    /// Sets a member of the object at `path`, whatever it held.
    pub(super) fn set(&mut self, path: &str, member: &str, value: &Value) {
        self.0.push(json!({"op": "add", "path": pointer(path, member), "value": value}));
    }

    /// Does what the merge patch `patch` would do to `seen`, provided that each part it touches is still as seen.
    pub(super) fn change(&mut self, path: &str, seen: &Value, patch: &Value) {
        match (seen, patch) {
            (Value::Object(_), Value::Object(patch)) => {
                patch.iter().for_each(|(name, patch)| self.change(&pointer(path, name), &seen[name], patch));
            }
            (Value::Array(seen), Value::Array(wanted)) if path == "/status/conditions" => {
                self.change_conditions(path, seen, wanted);
            }
            (_, Value::Null) => {
                self.test(path, seen);
                self.0.push(json!({"op": "remove", "path": path}));
            }
            _ => {
                self.test(path, seen);
                self.0.push(json!({"op": "add", "path": path, "value": patch}));
            }
        }
    }

    /// Conditions can have different writers, so each is changed by itself.
    fn change_conditions(&mut self, path: &str, seen: &[Value], wanted: &[Value]) {
        // From the end, so that a removal moves none of those that are still to come.
        for (index, old) in seen.iter().enumerate().rev() {
            let (path, new) =
                (format!("{path}/{index}"), wanted.iter().find(|new| new["type"] == old["type"]));
            match new {
                Some(new) if new == old => {}
                Some(new) => {
                    self.test(&path, old);
                    self.0.push(json!({"op": "replace", "path": path, "value": new}));
                }
                None => self.change(&path, old, &Value::Null),
            }
        }
        for new in wanted.iter().filter(|new| seen.iter().all(|old| old["type"] != new["type"])) {
            self.set(path, "-", new);
        }
    }

    /// The server's `test` compares strings as JSON text, so they must be escaped as Go escapes them.
    fn encode(&self) -> Result<Box<RawValue>> {
        let escape = |text: String, letter| text.replace(letter, &format!("\\u{:04x}", u32::from(letter)));
        let text =
            ['<', '>', '&', '\u{2028}', '\u{2029}'].into_iter().fold(json!(self.0).to_string(), escape);
        Ok(RawValue::from_string(text)?)
    }
}

fn pointer(path: &str, member: &str) -> String {
    format!("{path}/{}", member.replace('~', "~0").replace('/', "~1"))
}

/// Unlike a patch that leaves an invalid object, one that does not apply names no field.
fn did_not_apply(error: &Error) -> bool {
    let causes = error.status().and_then(|status| status.details.as_ref()).map(|details| &details.causes);
    error.has_code(422) && causes.is_none_or(Vec::is_empty)
}

impl Context {
    /// Sends `body`. After a conflict, tries each of `fallbacks` until one applies; if none does, the conflict stands.
    pub(super) async fn write_or_rebase(
        &self,
        target: &Target,
        request: Request<'_>,
        body: &Value,
        fallbacks: &[Operations],
    ) -> Result<(Written, Arc<Entry>, Guard)> {
        let conflict = match self.write(target, request.clone(), body).await {
            Err(error) if error.is_conflict() => error,
            result => return result.map(|(written, stored)| (written, stored, Guard::Version)),
        };
        for operations in fallbacks {
            let request = Request { content_type: JSON_PATCH, guard: Guard::Tests, ..request.clone() };
            match self.write(target, request, &operations.encode()?).await {
                Err(error) if did_not_apply(&error) => {}
                result => return result.map(|(written, stored)| (written, stored, Guard::Tests)),
            }
        }
        Err(conflict)
    }
}

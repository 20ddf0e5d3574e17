//! A validator's answer.

use std::fmt::Display;

use kube::core::response::StatusCause;
use serde_json::{Value, json};

/// More would make an answer that nobody reads.
const MAX_LISTED: usize = 100;

/// Admits an object unless a problem has been added. A refusal reaches the user as a 422 that lists each field.
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct Verdict {
    problems: Vec<StatusCause>,
    warnings: Vec<String>,
}

impl Verdict {
    /// No problems and no warnings.
    pub fn allow() -> Self {
        Self::default()
    }

    /// Refuses the object because the value at `field`, such as `spec.ports[2]`, is wrong.
    pub fn invalid(self, field: impl Display, message: impl Display) -> Self {
        self.refuse("FieldValueInvalid", field, message)
    }

    /// Refuses the object because the value at `field` is well-formed but not allowed.
    pub fn forbidden(self, field: impl Display, message: impl Display) -> Self {
        self.refuse("FieldValueForbidden", field, message)
    }

    /// Adds a warning, which `kubectl` prints whether or not the object is admitted.
    pub fn warn(mut self, warning: impl Display) -> Self {
        // It travels in an HTTP header, and the API server drops one with a control character.
        self.warnings.push(warning.to_string().replace(char::is_control, " "));
        self
    }

    /// Whether the object would be admitted.
    pub fn is_allowed(&self) -> bool {
        self.problems.is_empty()
    }

    /// The field and the message of each problem, for tests.
    pub fn problems(&self) -> impl Iterator<Item = (&str, &str)> {
        self.problems.iter().map(|problem| (problem.field.as_str(), problem.message.as_str()))
    }

    /// The warnings, for tests.
    pub fn warnings(&self) -> &[String] {
        &self.warnings
    }

    fn refuse(mut self, reason: &str, field: impl Display, message: impl Display) -> Self {
        let (field, message) = (field.to_string(), message.to_string());
        self.problems.push(StatusCause { reason: reason.into(), field, message });
        self
    }

    /// The `response` of an AdmissionReview, without its UID.
    pub(super) fn into_response(mut self, group: &str, kind: &str, name: &str) -> Value {
        let unlisted = self.problems.len().saturating_sub(MAX_LISTED);
        self.problems.truncate(MAX_LISTED);
        self.warnings.truncate(MAX_LISTED);
        let mut response = json!({"allowed": self.is_allowed(), "warnings": self.warnings});
        if !self.is_allowed() {
            let mut problems: Vec<_> =
                self.problems.iter().map(|it| format!("{}: {}", it.field, it.message)).collect();
            problems.extend((unlisted > 0).then(|| format!("and {unlisted} more")));
            response["status"] = json!({
                "status": "Failure", "code": 422, "reason": "Invalid",
                "message": format!("{kind} {name:?} is invalid: {}", problems.join("; ")),
                "details": {"group": group, "kind": kind, "name": name, "causes": self.problems},
            });
        }
        response
    }
}

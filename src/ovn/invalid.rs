//! The error for input that no retry can mend.

use std::fmt::Display;

/// A field and what is wrong with it.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{field}: {problem}")]
pub struct Invalid {
    pub field: String,
    pub problem: String,
}

impl Invalid {
    pub fn new(field: impl Display, problem: impl Display) -> Self {
        Self { field: field.to_string(), problem: problem.to_string() }
    }

    /// `field` holds `value` where it should hold what `expected` describes.
    pub fn value(field: impl Display, value: &str, expected: impl Display) -> Self {
        // The value ends up in an Event, whose note is short.
        let shown: String = value.chars().take(64).collect();
        let cut = if shown.len() < value.len() { "..." } else { "" };
        Self::new(field, format!("{shown:?}{cut} is not {expected}"))
    }
}

//! The error for input that no retry can fix.

use std::fmt::Display;

use crate::support::quote::quoted;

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
        Self::new(field, format!("{} is not {expected}", quoted(value)))
    }
}

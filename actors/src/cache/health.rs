//! Whether a store can answer, and how its watch is doing.

use std::{fmt, time::Instant};

#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Availability {
    /// The first list is under way.
    Loading,
    Synced,
    /// The API server does not serve the kind.
    Missing,
    Forbidden(String),
    /// No list has succeeded yet, for some other reason.
    Failing(String),
}

impl fmt::Display for Availability {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Loading => f.write_str("still loading"),
            Self::Synced => f.write_str("synced"),
            Self::Missing => f.write_str("not served; install its CRD"),
            Self::Forbidden(answer) => write!(f, "forbidden; grant list and watch: {answer}"),
            Self::Failing(error) => write!(f, "cannot be listed: {error}"),
        }
    }
}

#[derive(Clone)]
pub(crate) struct Health {
    pub(crate) availability: Availability,
    pub(crate) last_contact: Instant,
    /// Since when and why the watch has been failing. A synced store keeps answering meanwhile.
    pub(crate) failure: Option<(Instant, String)>,
}

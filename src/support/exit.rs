//! How a command that compares two things ends, as `diff` and `kubectl diff` do.

#[derive(Debug, thiserror::Error)]
pub enum Exit {
    /// Ends with 1 and no message, since the output says it all.
    #[error("there are differences")]
    Differs,
    /// Ends with 2.
    #[error("{0:#}")]
    Trouble(anyhow::Error),
}

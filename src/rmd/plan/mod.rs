//! Pure functions: what a spec asks of a daemon, how to get there, and how to report it.

pub mod change;
pub mod claim;
pub mod desired;
pub mod report;

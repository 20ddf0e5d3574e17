//! From rules to the kernel's table. The same table answers for `explain`, and the same steps for `diff`.
//!
//! An interface with only IngressNodeFirewalls is compiled by `merged`. For any other, all three tiers become one list
//! of `steps`. A `partition` cuts the addresses into classes that no step tells apart, a `chain` finds the step that
//! decides each service for a class, `outcomes` says what the kernel does then, and `ordered` writes that down.

mod chain;
mod diff;
mod encode;
mod explain;
mod intervals;
mod merged;
mod numbers;
mod ordered;
mod outcomes;
mod partition;
mod services;
mod steps;
mod table;
#[cfg(test)]
mod tests;

pub use diff::{Change, Effect, Scope, changes};
pub use encode::TableFull;
pub use explain::Verdict;
pub use numbers::RuleNumbers;
pub use services::Services;
pub use steps::group_addresses;
pub use table::{Bound, BridgeRole, Compiled, check_fit};

//! From rules to the kernel's table. The same table answers for `explain`.

mod explain;
mod intervals;
mod numbers;

mod table;

pub use explain::{Traffic, Verdict};
pub use numbers::RuleNumbers;
pub use table::{Bound, BridgeRole, Compiled, TableFull, check_fit};

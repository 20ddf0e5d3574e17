//! From rules to the kernel's table. The same table answers for `explain`.

mod explain;
mod numbers;
mod ranges;
mod table;

pub use explain::{Traffic, Verdict};
pub use numbers::RuleNumbers;
pub use table::{Bound, Compiled, TableFull, check_fit};

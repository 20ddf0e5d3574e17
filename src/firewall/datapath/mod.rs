//! From rules to the kernel: the compiler, and the maps, programs and links that carry its output.

mod compile;
mod explain;
mod numbers;
mod ranges;

pub use compile::{Bound, Compiled, TableFull, check_fit};
pub use explain::{Traffic, Verdict};

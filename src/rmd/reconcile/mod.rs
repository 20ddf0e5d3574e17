//! `config` runs the daemons and keeps an `RmdNodeState` for each node, `node_state` polls each daemon into it, and
//! `workload` places `RmdWorkload`s. A poll that finds a change wakes the workloads on that node, which is how they
//! return to a daemon that restarted empty.

mod capacity;
pub mod config;
mod daemon_set;
mod entries;
pub mod locate;
pub mod node_state;
mod upstream;
pub mod workload;

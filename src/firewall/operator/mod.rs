//! The firewall's part of `kubecast operator`.

pub mod daemon_set;
pub mod keyring;
pub mod progress;

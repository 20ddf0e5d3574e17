//! The firewall agent on a real kernel.

//! The OVN controller on a real OVN.

//! OVN pod networking.

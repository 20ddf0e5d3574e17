//! The firewall operator on a real API server.
